"""`spectral-diff deblur`."""

from pathlib import Path
from typing import Annotated

import typer

from spectral_diff.commands import psfs
from spectral_diff.commands.axes import Layout
from spectral_diff.commands.files import formats
from spectral_diff.commands.messages import plain_messages, say
from spectral_diff.commands.options import (
    PSF_HELP,
    Axes,
    ChannelAxis,
    Force,
    Pedestal,
    PsfAsIs,
    Series,
    Volume,
)
from spectral_diff.commands.restoring import Job


def deblur(
    images: Annotated[list[Path], typer.Argument(help="PNG, JPEG, TIFF, .npy or FITS.")],
    psf: Annotated[list[str], typer.Option(help=f"{PSF_HELP} Repeat it for each channel.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="For the result. For several images, a folder.")
    ],
    std: Annotated[
        Path | None, typer.Option(help="The same, for each pixel's standard deviation.")
    ] = None,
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
    axes: Axes = None,
    channel_axis: ChannelAxis = None,
    volume: Volume = False,
    series: Series = None,
    pedestal: Pedestal = None,
    psf_as_is: PsfAsIs = False,
    force: Force = False,
) -> None:
    """Deblur images, fitting the spectrum and the noise of each."""
    with plain_messages():
        steps = spacing and [float(x) for x in spacing.split(",")]
        job = Job(
            sources=[psfs.Source(x, psf_as_is) for x in psf],
            layout=Layout(axes, channel_axis, volume),
            series=series,
            mask=None if mask is None else formats.read(mask, hint="Save the mask by itself."),
            sigma=sigma,
            pedestal=pedestal,
            centre=centre,
            as_float=as_float,
            force=force,
            model={
                "adaptive": adaptive,
                "periodic": periodic,
                "spacing": steps,
                "turn": turn,
                "resize": resize,
            },
        )
        if std is not None and std.resolve() == out.resolve():
            raise ValueError("--out and --std name the same file.")
        if len(images) == 1 and not out.is_dir():
            typer.echo(job.run(images[0], out, std))
            return
        means = _in_folder(out, images, as_float)
        stds = [None] * len(images) if std is None else _in_folder(std, images, as_float=True)

    failed = 0
    for image, mean, deviation in zip(images, means, stds, strict=True):
        try:
            with plain_messages(f"{image}: "):
                typer.echo(f"{mean}: {job.run(image, mean, deviation)}")
        except typer.Exit:
            failed += 1
        except Exception as error:  # not even a fault of ours may cost the other files
            say(f"{image}: Error", repr(error))
            failed += 1
    if failed:
        say("Error", f"{failed} of {len(images)} images were not deblurred.")
        raise typer.Exit(1)


def _in_folder(folder: Path, images: list[Path], as_float: bool) -> list[Path]:
    """Each image's own name, or that of a TIFF if its format cannot hold the result."""
    if folder.is_file() or (formats.of(folder) and not folder.is_dir()):
        raise ValueError(f"Several images go to a folder, but {folder} names a file.")
    unfit = (None, formats.PNG, formats.JPEG) if as_float else (None,)
    paths = [folder / (x.stem + ".tif" if formats.of(x) in unfit else x.name) for x in images]
    inputs = {image.resolve() for image in images}
    names: set[str] = set()
    for path in paths:
        if path.resolve() in inputs:
            raise ValueError(f"{path} is one of the images. Name another folder.")
        if path.name.lower() in names:
            raise ValueError(f"Two images would both be written to {path}. Rename one.")
        names.add(path.name.lower())
    folder.mkdir(parents=True, exist_ok=True)
    return paths
