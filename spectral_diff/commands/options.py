"""The options that the commands share, and the image and PSF that they name."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from spectral_diff.commands.reading import NAMED_PSFS, Picture, read_picture, read_psf
from spectral_diff.model import checks
from spectral_diff.model.grid import Grid

PSF_HELP = f"An image, a text table, or {NAMED_PSFS}."

Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
ChannelAxis = Annotated[
    int | None, typer.Option(help="The axis of the channels, if the file does not say.")
]
Volume = Annotated[bool, typer.Option("--volume", help="Read every axis as spatial.")]
Pedestal = Annotated[float | None, typer.Option(help="The PSF's dark level; found by default.")]


def open_picture(
    path: Path, psf: str | None, channel_axis: int | None, volume: bool
) -> tuple[Picture, Any]:
    """The image, with its channel axis settled, and the PSF if one is named."""
    picture = read_picture(path)
    shape = picture.pixels.shape
    if volume and channel_axis is not None:
        raise ValueError("--volume and --channel-axis contradict each other. Pass one.")
    if volume or channel_axis is not None:
        picture = replace(picture, channel_axis=channel_axis, unsure=False)
    ndim = len(Grid.of(shape, picture.channel_axis, str(path)).spatial)
    kernel: Any = None if psf is None else read_psf(psf, ndim)
    if picture.unsure and len(shape) == 3:
        if psf is not None and kernel.ndim == 3 and Path(psf).is_file():
            picture = replace(picture, channel_axis=None)
        elif min(shape) <= 4:
            raise ValueError(
                f"{path} has shape {shape}, and does not say whether its short axis holds colours "
                f"or slices. Pass --channel-axis {int(np.argmin(shape))}, or --volume."
            )
    if picture.channel_axis is not None:
        axis = checks.count(picture.channel_axis, "--channel-axis", -len(shape), len(shape) - 1)
        picture = replace(picture, channel_axis=axis % len(shape))
    stack = len(shape) - (picture.channel_axis is not None) == 3 and not picture.unsure
    return picture, kernel[None] if stack and np.ndim(kernel) == 2 else kernel


def refuse_sigma_in_counts(sigma: float, picture: Picture) -> None:
    """An integer file is scaled to 0–1, so a noise level above 1 was meant in counts."""
    if picture.full_scale > 1 and sigma > 1:
        raise ValueError(
            f"--sigma counts this file's full range, {picture.full_scale:g}, as 1. "
            f"For {sigma:g} counts, pass {sigma / picture.full_scale:.4g}."
        )
