"""`spectral-diff compare`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import spectral_diff as sd
from spectral_diff.commands import psfs
from spectral_diff.commands.axes import Layout
from spectral_diff.commands.files import atomic, reports
from spectral_diff.commands.files.picture import Picture
from spectral_diff.commands.frames import Frame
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
    open_picture,
)
from spectral_diff.commands.samplers import NAMED_SAMPLERS, named, weighted, work
from spectral_diff.commands.tasks import NAMED_TASKS, Task, cropped
from spectral_diff.model.grid import Grid

_DATA = Path(__file__).parents[1] / "data"
_TABLES = ("report", "causes", "stability")
_FIGURES = ("curves", "gallery", "frequencies", "profile")
_FILES = [f"{x}.{end}" for x in _TABLES for end in ("csv", "json")] + [f"{x}.png" for x in _FIGURES]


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
            help=f"{PSF_HELP} Only deblur and sr have one by default.",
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
    axes: Axes = None,
    channel_axis: ChannelAxis = None,
    volume: Volume = False,
    series: Series = None,
    pedestal: Pedestal = None,
    psf_as_is: PsfAsIs = False,
    force: Force = False,
) -> None:
    """Degrade a sample of a texture, and print each sampler's exact error against the posterior."""
    with plain_messages():
        if out is not None:
            for name in _FILES:
                atomic.require_free(out / name, force)
        chosen = Task.named(task)
        samplers = named(names or ["dps,pigdm,cgdm"])
        if steps is not None and nfe is not None:
            raise ValueError("--steps and --nfe contradict each other. Pass one.")
        if alpha is not None and not any(isinstance(x, sd.DPS) for x in samplers):
            raise ValueError("--alpha is DPS's weight, but --samplers does not name dps.")
        path = texture or _DATA / ("cat.png" if chosen.in_colour else "grass.png")
        sources = [psfs.Source(x, psf_as_is) for x in filter(None, [blur or chosen.blur])]
        layout = Layout(axes, channel_axis, volume)
        picture = open_picture(path, series, layout, sources, sigma)
        pixels = _only_frame(picture, path)
        grid = Grid.of(pixels.shape, picture.channel_axis, "texture")
        if steps is not None or nfe is not None:
            samplers = [x.with_budget(nfe) if nfe else x.with_steps(steps or 0) for x in samplers]
        if texture is None and crop is None:
            fixed = steps is not None or nfe is not None
            samplers, crop = _affordable(chosen, grid, samplers, fixed, out is not None)
        pixels = pixels if crop is None else cropped(pixels, grid, crop)
        pixels = np.divide(pixels, picture.full_scale, dtype=float)
        prior = sd.Gaussian.from_texture(pixels, grid.channel_axis)
        kernel = _kernel(sources, picture, prior.grid, pedestal)
        operator = chosen.operator(prior.grid, kernel, seed)
        problem = sd.Problem.from_operator(prior, operator, sigma, data_range)
        minutes = chosen.seconds(prior.grid, work(samplers), out is not None) / 60
        if minutes > 2:
            say("Note", f"This may take {minutes:,.0f} minutes. --crop and --steps shorten it.")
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


def _only_frame(picture: Picture, path: Path) -> NDArray:
    first, *others = picture.frames()
    if others:
        raise ValueError(
            f"{path} has {len(others) + 1} frames, and a texture is one. Save one of them, or name "
            "the axes otherwise with --axes."
        )
    return Frame.of(picture, first).pixels


def _kernel(
    sources: list[psfs.Source], picture: Picture, grid: Grid, pedestal: float | None
) -> NDArray | None:
    if not sources:
        return None
    kernel, *others = psfs.fitted(sources, picture, grid.spatial, pedestal, centre=False)
    if others:
        raise ValueError("The PSF is in colour, but here one serves all channels. Save it in grey.")
    return kernel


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
        say("Note", f"To suit the task and to save time, this uses {' and '.join(cuts)}.")
    return choices[count], side


def _write_tables(folder: Path, tables: list[Any], force: bool) -> None:
    for name, table in zip(_TABLES, tables, strict=True):
        atomic.write(folder / f"{name}.csv", reports.encode_csv(table.records()), force)
        atomic.write(folder / f"{name}.json", reports.encode_json(table.records()), force)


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
        atomic.write(folder / f"{name}.png", reports.encode_figure(figure), force)
        plt.close(figure)
