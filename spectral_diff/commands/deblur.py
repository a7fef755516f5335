"""`spectral-diff deblur`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import spectral_diff as sd
from spectral_diff.commands import writing
from spectral_diff.commands.messages import plain_messages
from spectral_diff.commands.options import (
    PSF_HELP,
    ChannelAxis,
    Force,
    Pedestal,
    Volume,
    open_picture,
    refuse_sigma_in_counts,
)
from spectral_diff.commands.reading import read_picture


def deblur(
    image: Annotated[Path, typer.Argument(help="PNG, JPEG, TIFF, .npy or FITS.")],
    psf: Annotated[str, typer.Option(help=PSF_HELP)],
    out: Annotated[Path, typer.Option("--out", "-o", help="For the posterior mean.")],
    std: Annotated[Path | None, typer.Option(help="For each pixel's standard deviation.")] = None,
    sigma: Annotated[
        float | None,
        typer.Option(help="The noise level; fitted by default. Integers are scaled to 0–1."),
    ] = None,
    as_float: Annotated[
        bool, typer.Option("--float", help="Write floats, unrounded and unclipped.")
    ] = False,
    mask: Annotated[
        Path | None, typer.Option(help="A grey image, non-zero where pixels are missing.")
    ] = None,
    periodic: Annotated[bool, typer.Option("--periodic", help="The blur wraps around.")] = False,
    spacing: Annotated[
        str | None, typer.Option(help="The pixel's size along each axis, as Z,Y,X.")
    ] = None,
    centre: Annotated[bool, typer.Option(help="Move a PSF that is off centre.")] = True,
    turn: Annotated[bool, typer.Option(help="Turn the PSF by 180°, if that fits clearly.")] = True,
    resize: Annotated[bool, typer.Option(help="Resize the PSF, if that fits clearly.")] = True,
    adaptive: Annotated[
        bool, typer.Option(help="Let contrast and noise vary over the image. Slower, and better.")
    ] = True,
    channel_axis: ChannelAxis = None,
    volume: Volume = False,
    pedestal: Pedestal = None,
    force: Force = False,
) -> None:
    """Deblur an image, fitting its spectrum and noise level."""
    with plain_messages():
        picture, kernel = open_picture(image, psf, channel_axis, volume)
        floats = replace(picture, pixels=np.broadcast_to(np.float32(0), picture.pixels.shape))
        writing.require_writable(out, floats if as_float else picture, force)
        if std is not None:
            writing.require_writable(std, floats, force)
            if std.resolve() == out.resolve():
                raise ValueError("--out and --std name the same file.")
        if sigma is not None:
            refuse_sigma_in_counts(sigma, picture)
        missing = None if picture.alpha is None or not picture.alpha.any() else picture.alpha == 0
        if mask is not None:
            missing = (read_picture(mask).pixels != 0) | (False if missing is None else missing)
        result = sd.deblur(
            picture.pixels,
            kernel,
            picture.channel_axis,
            sigma=None if sigma is None else sigma * picture.full_scale,
            mask=missing,
            periodic=periodic,
            spacing=spacing and [float(x) for x in spacing.split(",")],
            pedestal=pedestal,
            centre=centre,
            turn=turn,
            resize=resize,
            adaptive=adaptive,
        )
        stored = (writing.as_float if as_float else writing.stored_like)(result.mean, picture)
        writing.write(out, writing.encode_picture(stored, out), force)
        if std is not None:
            stored = replace(writing.as_float(result.std, picture), profile=None)
            writing.write(std, writing.encode_picture(stored, std), force)
        typer.echo(
            f"σ = {result.sigma / picture.full_scale:.4g} ({result.sigma:.4g} in file units), "
            f"{'fitted' if sigma is None else 'as given'}. {result.unconstrained:.0%} of the "
            "posterior variance lies at frequencies that the data can't constrain."
        )
