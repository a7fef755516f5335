"""The options that the commands share, and the image that they name."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_diff.commands import psfs
from spectral_diff.commands.axes import Layout
from spectral_diff.commands.files import formats
from spectral_diff.commands.files.picture import Picture

PSF_HELP = f"An image, a text table, a .mat file, or {psfs.NAMED}."

Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
Axes = Annotated[
    str | None,
    typer.Option(help="A letter for each axis: T for frames, C for channels, and Z, Y and X."),
]
ChannelAxis = Annotated[
    int | None, typer.Option(help="The axis of the channels, if the file does not say.")
]
Volume = Annotated[bool, typer.Option("--volume", help="Read every axis as spatial.")]
Series = Annotated[
    str | None,
    typer.Option(help="Which image of a file of several: its name, or its number from 0."),
]
Pedestal = Annotated[float | None, typer.Option(help="The PSF's dark level; found by default.")]
PsfAsIs = Annotated[
    bool,
    typer.Option("--psf-as-is", help="Ignore a PSF file's pixel size, and allow it several spots."),
]


def open_picture(
    path: Path, series: str | None, layout: Layout, sources: list[psfs.Source], sigma: float | None
) -> Picture:
    """The image with its axes settled, if `sigma` suits its type."""
    psf_is_a_stack = any(source.is_a_stack for source in sources)
    picture = layout.settled(formats.read(path, series), path, psf_is_a_stack)
    if sigma is not None:
        _refuse_sigma_in_counts(sigma, picture)
    return picture


def _refuse_sigma_in_counts(sigma: float, picture: Picture) -> None:
    """An integer file is scaled to 0–1, so a noise level above 1 was meant in counts."""
    if picture.full_scale > 1 and sigma > 1:
        raise ValueError(
            f"--sigma counts this file's full range, {picture.full_scale:g}, as 1. "
            f"For {sigma:g} counts, pass {sigma / picture.full_scale:.4g}."
        )
