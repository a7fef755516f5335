"""The `spectral-diff` command."""

import atexit
import gc
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import spectral_diff as sd
from spectral_diff.commands import writing
from spectral_diff.commands.reading import NAMED_PSFS, Picture, read_picture, read_psf
from spectral_diff.commands.samplers import NAMED_SAMPLERS, named, weighted, work
from spectral_diff.commands.tasks import NAMED_TASKS, Task, cropped
from spectral_diff.engine import console
from spectral_diff.model import checks
from spectral_diff.model.grid import Grid
from spectral_diff.restore import measured

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)

_DATA = Path(__file__).parents[1] / "data"
_PSF_HELP = f"An image, a text table, or {NAMED_PSFS}."
_TABLES = ("report", "causes", "stability")
_FIGURES = ("curves", "gallery", "frequencies", "profile")
_FILES = [f"{x}.{end}" for x in _TABLES for end in ("csv", "json")] + [f"{x}.png" for x in _FIGURES]

Force = Annotated[bool, typer.Option("--force", help="Replace files that exist.")]
ChannelAxis = Annotated[
    int | None, typer.Option(help="The axis of the channels, if the file does not say.")
]
Volume = Annotated[bool, typer.Option("--volume", help="Read every axis as spatial.")]
Pedestal = Annotated[float | None, typer.Option(help="The PSF's dark level; found by default.")]


def run() -> None:
    """The command. Its imports leave many objects and no garbage, so it seldom looks for any."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=console.SPELL)
    app()


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"spectral-diff {sd.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Exact errors of diffusion posterior samplers, and deblurring with error bars."""


def _say(kind: str, message: Any) -> None:
    """Print to standard error, with Python's keywords spelled as options."""
    text = (
        str(message)
        .replace("`centre=False`", "--no-centre")
        .replace("`turn=False`", "--no-turn")
        .replace("`pedestal=0`", "--pedestal 0")
        .replace(", or another factor or tile", ", or --crop")
        .replace("a tile that repeats sooner, or a smaller image", "--crop")
    )
    for name in ("pedestal", "channel_axis", "sigma"):
        text = text.replace(f"`{name}`", "--" + name.replace("_", "-"))
    typer.echo(
        f"{kind}: {text}".replace("the Problem a data_range", "--data-range, the data_range"),
        err=True,
    )


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Show warnings and users' mistakes as single lines on standard error."""
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("Note", message)
        try:
            yield
        except (ValueError, TypeError, OSError, MemoryError, ArithmeticError, ImportError) as error:
            _say("Error", error)
            raise typer.Exit(1) from None


def _open(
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


def _refuse_sigma_in_counts(sigma: float, picture: Picture) -> None:
    """An integer file is scaled to 0–1, so a noise level above 1 was meant in counts."""
    if picture.full_scale > 1 and sigma > 1:
        raise ValueError(
            f"--sigma counts this file's full range, {picture.full_scale:g}, as 1. "
            f"For {sigma:g} counts, pass {sigma / picture.full_scale:.4g}."
        )


@app.command()
def compare(
    texture: Annotated[
        Path | None,
        typer.Argument(help="The default is a CC0 photo of grass, or in colour of a cat."),
    ] = None,
    task: Annotated[str, typer.Option(help=f"One of {NAMED_TASKS}.")] = "deblur",
    blur: Annotated[
        str | None,
        typer.Option(
            "--blur",
            "--psf",
            help=f"{_PSF_HELP} Only deblur and sr have one by default.",
        ),
    ] = None,
    sigma: Annotated[
        float, typer.Option(help="The noise level. Integer files are scaled to 0–1.")
    ] = 0.04,
    steps: Annotated[
        int | None, typer.Option(help="Each sampler's steps; by default, as published.")
    ] = None,
    nfe: Annotated[
        int | None, typer.Option(min=1, help="Or each sampler's calls of the denoiser.")
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option("--samplers", help=f"Some of {NAMED_SAMPLERS}; by default, the first three."),
    ] = None,
    crop: Annotated[
        int | None, typer.Option(min=1, help="Use only the middle of the texture, this wide.")
    ] = None,
    alpha: Annotated[float | None, typer.Option(help="DPS's weight; tuned by default.")] = None,
    safe: Annotated[
        bool, typer.Option(help="Tune only among weights at which no step amplifies an error.")
    ] = True,
    seed: Annotated[
        int, typer.Option(min=0, help="For the truth, the noise and a random mask.")
    ] = 0,
    average: Annotated[
        bool, typer.Option("--average", help="Average over all observations.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="Run the whole study, and write it to this folder.")
    ] = None,
    data_range: Annotated[float | None, typer.Option(help="The value that counts as 1.")] = None,
    channel_axis: ChannelAxis = None,
    volume: Volume = False,
    pedestal: Pedestal = None,
    force: Force = False,
) -> None:
    """Degrade a sample of a texture, and print each sampler's exact error against the posterior."""
    with _plain_messages():
        if out is not None:
            for name in _FILES:
                writing.require_free(out / name, force)
        chosen = Task.named(task)
        samplers = named(names or ["dps,pigdm,cgdm"])
        if steps is not None and nfe is not None:
            raise ValueError("--steps and --nfe contradict each other. Pass one.")
        if alpha is not None and not any(isinstance(x, sd.DPS) for x in samplers):
            raise ValueError("--alpha is DPS's weight, but --samplers does not name dps.")
        path = texture or _DATA / ("cat.png" if chosen.in_colour else "grass.png")
        picture, kernel = _open(path, blur or chosen.blur, channel_axis, volume)
        _refuse_sigma_in_counts(sigma, picture)
        grid = Grid.of(picture.pixels.shape, picture.channel_axis, "texture")
        if steps is not None or nfe is not None:
            samplers = [x.with_budget(nfe) if nfe else x.with_steps(steps or 0) for x in samplers]
        if texture is None and crop is None:
            fixed = steps is not None or nfe is not None
            samplers, crop = _affordable(chosen, grid, samplers, fixed, out is not None)
        pixels = picture.pixels if crop is None else cropped(picture.pixels, grid, crop)
        pixels = np.divide(pixels, picture.full_scale, dtype=float)
        prior = sd.Gaussian.from_texture(pixels, grid.channel_axis)
        if kernel is not None:
            kernel, notes = measured.prepare(kernel, prior.grid.spatial, pedestal, centre=False)
            for note in notes:
                warnings.warn(note, stacklevel=1)
        operator = chosen.operator(prior.grid, kernel, seed)
        problem = sd.Problem.from_operator(prior, operator, sigma, data_range)
        minutes = chosen.seconds(prior.grid, work(samplers), out is not None) / 60
        if minutes > 2:
            _say("Note", f"This may take {minutes:,.0f} minutes. --crop and --steps shorten it.")
        samplers = [weighted(x, problem, alpha, safe) for x in samplers]
        truth = prior.sample(rng=seed)
        v = problem.observe(truth, rng=seed + 1)

        if out is None:
            tables: list[Any] = [sd.compare(problem, samplers, None if average else v)]
        else:
            out.mkdir(parents=True, exist_ok=True)
            study = sd.study(problem, samplers, None if average else v)
            tables = [getattr(study, name) for name in _TABLES]
            _write_tables(out, tables, force)
            _write_figures(out, study.report, problem, samplers, truth, v, force)
        for table in filter(None, tables):
            typer.echo(f"{table}\n")
        tuned = f"tuned for the lowest W₂ {'among safe weights' if safe else 'in exact arithmetic'}"
        for dps in (x for x in samplers if isinstance(x, sd.DPS)):
            typer.echo(f"α_DPS = {dps.alpha:.6g}, {tuned if alpha is None else 'as given'}.")


def _affordable(
    task: Task, grid: Grid, samplers: list[sd.Linear], fixed: bool, whole_study: bool
) -> tuple[list[sd.Linear], int]:
    """The samplers and the crop for a shipped texture. Cuts that were not asked for get a note."""
    choices = {work(samplers): samplers}
    if not fixed:
        shorter = [x.with_budget(min(x.nfe, 100)) for x in samplers]
        choices.setdefault(work(shorter), shorter)
    count, side = task.within_patience(grid, list(choices), whole_study)
    cuts = [f"a {side}×{side} crop (--crop)"] * (side < min(grid.spatial))
    cuts += ["100 steps at most (--steps)"] * (choices[count] is not samplers)
    if cuts:
        _say("Note", f"To suit the task and to save time, this uses {' and '.join(cuts)}.")
    return choices[count], side


def _write_tables(folder: Path, tables: list[Any], force: bool) -> None:
    for name, table in zip(_TABLES, tables, strict=True):
        writing.write(folder / f"{name}.csv", writing.encode_csv(table.records()), force)
        writing.write(folder / f"{name}.json", writing.encode_json(table.records()), force)


def _write_figures(
    folder: Path,
    report: Any,
    problem: sd.Problem,
    samplers: list,
    truth: NDArray,
    v: NDArray,
    force: bool,
) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    laws = {x.name: x.law(problem, v) for x in samplers if not report[x.name].diverged}
    figures = (
        sd.plot.curves(report, support=problem.prior.channel_axis is not None),
        sd.plot.gallery(problem.posterior(v), laws, truth=truth, observation=v, zoom=128),
        sd.plot.frequency_map(report),
        sd.plot.profile(report),
    )
    for name, figure in zip(_FIGURES, figures, strict=True):
        writing.write(folder / f"{name}.png", writing.encode_figure(figure), force)
        plt.close(figure)


@app.command()
def deblur(
    image: Annotated[Path, typer.Argument(help="PNG, JPEG, TIFF, .npy or FITS.")],
    psf: Annotated[str, typer.Option(help=_PSF_HELP)],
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
    channel_axis: ChannelAxis = None,
    volume: Volume = False,
    pedestal: Pedestal = None,
    force: Force = False,
) -> None:
    """Deblur an image, fitting its spectrum and noise level."""
    with _plain_messages():
        picture, kernel = _open(image, psf, channel_axis, volume)
        floats = replace(picture, pixels=np.broadcast_to(np.float32(0), picture.pixels.shape))
        writing.require_writable(out, floats if as_float else picture, force)
        if std is not None:
            writing.require_writable(std, floats, force)
            if std.resolve() == out.resolve():
                raise ValueError("--out and --std name the same file.")
        if sigma is not None:
            _refuse_sigma_in_counts(sigma, picture)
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
