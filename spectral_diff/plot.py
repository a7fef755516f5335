"""Pictures of results. Each function returns its figure, and draws on `ax` if that is given."""

from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from spectral_diff.analysis.audit.audit import Audit
from spectral_diff.analysis.compare import Report, Result
from spectral_diff.analysis.table import Table
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.restore.deblur import Deblurred

__all__ = ["audit", "budgets", "curves", "deblurred", "frequency_map", "gallery", "profile"]


def curves(report: Report, *, support: bool = False, ax: Any = None) -> Figure:
    """W₂ along time, on a log axis, from `compare(..., curves=True)`; or W₂ on the `support`."""
    figure, (axis,) = _axes(ax, 1, 1, (6, 4))
    values = [_filled(row, "curve_support" if support else "curve", "curves") for row in report]
    _lines(axis, report, [(np.arange(len(y)), y) for y in values])
    axis.set(xlabel="t (the chain runs from left to right)", xlim=(max(map(len, values)) - 1, 0))
    where = ", on the support" if support else ""
    axis.set_ylabel(f"W₂ to the true $p_t(\\cdot \\mid v)${where}")
    return figure


def budgets(rows: Iterable[Result | Report], *, support: bool = False, ax: Any = None) -> Figure:
    """W₂ against the denoiser's evaluations, with a line through the rows that share a name.

    `rows` is a report, or several. A chain that diverges leaves a gap, which the legend names.
    """
    figure, (axis,) = _axes(ax, 1, 1, (7.5, 4.5))
    by_name: dict[str, list[Result]] = {}
    for item in rows:
        for row in item if isinstance(item, Table) else [checks.instance(item, "Each row", Result)]:
            by_name.setdefault(row.name, []).append(row)
    lines = []
    labels = []
    for i, named in enumerate(by_name.values()):
        style = "osD^vPX"[i % 7] + ("-" if i < 10 else "--")  # the colours repeat after ten
        named.sort(key=lambda row: row.nfe)
        errors = [np.nan if x.diverged else x.w2_support if support else x.w2 for x in named]
        lines += axis.plot([row.nfe for row in named], errors, style, markersize=4)
        gaps = ", ".join(str(row.nfe) for row in named if row.diverged)
        labels.append(f"{named[0].name} (diverged at {gaps})" if gaps else named[0].name)
    axis.set(xscale="log", yscale="log", xlabel="evaluations of the denoiser (NFE)")
    axis.set_ylabel("W₂ on the support" if support else "W₂")
    axis.grid(alpha=0.3)
    _legend(axis, lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    return figure


def profile(report: Report, *, ax: Any = None) -> Figure:
    """W₂ against |f|, from `compare(..., maps=True)`."""
    figure, (axis,) = _axes(ax, 1, 1, (6, 4))
    maps = [_filled(row, "maps", "maps") for row in report]
    _lines(axis, report, [(x.radius, np.hypot(x.radial_bias, x.radial_spread)) for x in maps])
    axis.set(xlabel="|f|, in cycles per pixel", ylabel="W₂ per frequency (root mean square)")
    return figure


def frequency_map(report: Report | Result, *, ax: Any = None) -> Figure:
    """Each sampler's W₂ per frequency, from `compare(..., maps=True)`. `ax` has one per row."""
    rows = [report] if isinstance(report, Result) else list(report)
    figure, axes = _axes(ax, 1, len(rows), (3.2, 3.2))
    maps = [np.fft.fftshift(_filled(row, "maps", "maps").w2) for row in rows]
    maps = [np.atleast_2d(x[len(x) // 2] if x.ndim == 3 else x) for x in maps]
    stable = [x for x, row in zip(maps, rows, strict=True) if not row.diverged] or [np.ones(1)]
    top = max(*(x.max() for x in stable), 1e-30)
    norm = LogNorm(np.clip(min(np.quantile(x, 0.01) for x in stable), 1e-6 * top, top / 10), top)
    for axis, values, row in zip(axes, maps, rows, strict=True):
        options = {"norm": norm, "cmap": "magma", "extent": (-0.5, 0.5, 0.5, -0.5)}
        shown = axis.imshow(np.clip(values, norm.vmin, top), **options)
        axis.set_title(row.label, parse_math=False)
        axis.set(xlabel="cycles per pixel", xticks=[-0.5, 0, 0.5], yticks=[-0.5, 0, 0.5])
    figure.colorbar(shown, ax=list(axes), label="W₂ per frequency", shrink=0.8)
    return figure


def gallery(
    posterior: Gaussian,
    laws: Mapping[str, Gaussian],
    *,
    truth: ArrayIn | None = None,
    observation: ArrayIn | None = None,
    rng: Seed = 0,
    zoom: int | None = None,
    ax: Any = None,
) -> Figure:
    """The truth and the observation, then a sample, the mean and the bias of each law.

    All samples share one noise, so they differ only by the samplers' errors. `zoom` shows only a
    corner that many pixels wide. `ax` has 3 rows and 2 columns more than there are laws.
    """
    grid = posterior.grid
    figure, flat = _axes(ax, 3, len(laws) + 2, (2.1, 2.2))
    axes = flat.reshape(3, -1)
    seed = np.random.default_rng(rng).integers(2**63)
    corner = (slice(zoom),) * min(len(grid.spatial), 2)

    def view(image: ArrayIn, name: str = "laws") -> NDArray:
        return _view(grid, grid.check(image, name))[corner]

    limits = _limits(view(posterior.sample(rng=seed)))
    if truth is not None:
        _show(axes[0, 0], view(truth, "truth"), "truth", limits)
    if observation is not None:
        _show(axes[1, 0], _enlarged(grid, observation)[corner], "observation", limits)
    for column, (name, law) in zip(
        axes.T[1:], [("posterior", posterior), *laws.items()], strict=True
    ):
        _show(column[0], view(law.sample(rng=seed)), f"{name}: sample", limits)
        _show(column[1], view(law.mean), "mean", limits)
    biases = [view(law.mean) - view(posterior.mean) for law in laws.values()]
    biases = [x.mean(axis=-1) if x.ndim == 3 else x for x in biases]
    reach = max([1e-12, *(np.quantile(np.abs(x), 0.995) for x in biases)])
    for axis, bias in zip(axes[2, 2:], biases, strict=True):
        shown = _show(axis, bias, "bias", (-reach, reach), "RdBu_r")
    for axis in flat:
        if not axis.has_data():
            axis.set_axis_off()
    if biases and shown:
        scale = axes[2, 1].inset_axes((0.8, 0.05, 0.07, 0.9))
        figure.colorbar(shown, cax=scale, location="left", label="mean − posterior mean")
    return figure


def audit(result: Audit, *, ax: Any = None) -> Figure:
    """The variance ratio and the bias per band, with the range of 99% of exact ratios."""
    from scipy.special import chdtri

    figure, (axis,) = _axes(ax, 1, 1, (6, 4))
    bands = list(result.bands)
    freedom = np.array([band.size * max(result.count - 1, 1) for band in bands])
    low, high = (chdtri(freedom, p) / freedom for p in (0.995, 0.005))
    places = np.arange(len(bands))
    ratios = [band.variance_ratio for band in bands]
    axis.bar(places, high - low, 1, low, color="0.85", label="exact samples (99%)")
    axis.axhline(1, color="0.5", linewidth=0.8)
    axis.plot(places, ratios, "o-", label="variance ÷ the truth's")
    axis.plot(places, [band.bias for band in bands], "s-", label="bias, in standard deviations")
    axis.set_xticks(places, [f"{band.low:.2g}\nto {band.high:.2g}" for band in bands])
    axis.set(xlabel="|f|, in cycles per pixel", ylim=(0, None))
    axis.set_title(f"{result.verdict}: {result.summary}", fontsize="medium", wrap=True)
    axis.legend()
    return figure


def deblurred(result: Deblurred, image: ArrayIn | None = None, *, ax: Any = None) -> Figure:
    """The blurred `image` if it is given, the mean, a sample and the standard deviation."""
    grid = Grid.of(result.mean.shape, result.channel_axis, "result")
    panels = {"mean": result.mean, "a sample": result.sample(rng=0)}
    if image is not None:
        panels = {"blurred": checks.numbers(image, "image"), **panels}
    figure, axes = _axes(ax, 1, len(panels) + 1, (3.2, 3.2))
    for axis, (title, values) in zip(axes, panels.items(), strict=False):
        _show(axis, _view(grid, values), title, _limits(_view(grid, result.mean)))
    std = _view(grid, result.std)
    std = std.mean(axis=-1) if std.ndim == 3 else std
    if shown := _show(axes[-1], std, "standard deviation", (0, std.max()), "viridis"):
        figure.colorbar(shown, ax=axes[-1], shrink=0.8)
    return figure


def _axes(ax: Any, rows: int, columns: int, size: tuple[float, float]) -> tuple[Figure, NDArray]:
    if ax is None:
        ax = plt.subplots(
            rows, columns, figsize=(columns * size[0], rows * size[1]), layout="constrained"
        )[1]
    axes = np.ravel(ax)
    if len(axes) != rows * columns:
        raise ValueError(f"ax must hold {rows} × {columns} axes, got {len(axes)}.")
    return axes[0].figure, axes


def _filled(row: Result, field: str, option: str) -> Any:
    if getattr(row, field) is None:
        raise ValueError(f"The report has no {option}. Make it with compare(..., {option}=True).")
    return getattr(row, field)


def _lines(axis: Any, report: Report, points: list[tuple[NDArray, NDArray]]) -> None:
    """A line per sampler on a log axis, scaled to those that did not diverge."""
    axis.set_yscale("log")
    lines = [axis.plot(x, np.where(y > 0, np.minimum(y, 1e30), np.nan))[0] for x, y in points]
    stable = [y[y > 0] for (_, y), row in zip(points, report, strict=True) if not row.diverged]
    if stable := [y for y in stable if len(y)]:
        # A chain can blow up on the way and come back; such a peak leaves the picture.
        top = max(1e3 * min(y.max() for y in stable), *(10 * y[0] for y in stable))
        top = min(top, 2 * max(y.max() for _, y in points))
        axis.set_ylim(max(min(y.min() for y in stable), 1e-9 * top) / 2, top)
    axis.grid(alpha=0.3)
    _legend(axis, lines, [row.label for row in report])


def _legend(axis: Any, lines: list, names: Iterable[str], **options: Any) -> None:
    # Names go in afterwards, as plain text: matplotlib reads "$" and a leading "_" as markup.
    legend = axis.legend(lines, ["."] * len(lines), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def _view(grid: Grid, image: NDArray) -> NDArray:
    """What is drawn of an image: a volume's middle slice; RGB, or else the first channel."""
    stack = grid.channels_first(image)
    stack = stack[:, stack.shape[1] // 2] if stack.ndim == 4 else stack
    return np.moveaxis(stack, 0, -1) if len(stack) == 3 and stack.ndim == 3 else stack[0]


def _enlarged(grid: Grid, observation: ArrayIn) -> NDArray:
    """What is drawn of an observation, with its pixels repeated up to the image's size."""
    values = np.ma.filled(observation, 0) if np.ma.is_masked(observation) else observation
    values = checks.numbers(values, "observation")
    while values.ndim > len(grid.shape) and len(values) == 1:
        values = values[0]
    own = Grid.of(
        values.shape, grid.channel_axis if values.ndim > len(grid.spatial) else None, "observation"
    )
    if len(own.spatial) != len(grid.spatial) or np.mod(grid.spatial, own.spatial).any():
        raise ValueError(
            f"observation must have the image's spatial shape, {grid.spatial}, or sides that "
            f"divide those; got shape {values.shape}."
        )
    stack = own.channels_first(values)
    for axis, factor in enumerate(np.floor_divide(grid.spatial, own.spatial), 1):
        stack = stack.repeat(factor, axis)
    return _view(Grid(grid.spatial, own.channels, 0), stack)


def _limits(values: NDArray) -> tuple[float, float]:
    low, high = np.quantile(values, [0.002, 0.998])
    return low, high if high > low else low + 1


def _show(axis: Any, values: NDArray, title: str, limits: tuple, colours: str = "gray") -> Any:
    axis.set_title(title, fontsize="medium", parse_math=False)
    low, high = limits
    if values.ndim == 1:
        axis.plot(values)
        return None
    axis.set(xticks=[], yticks=[])
    if values.ndim == 3:
        return axis.imshow(np.nan_to_num(np.clip((values - low) / (high - low), 0, 1)))
    return axis.imshow(values, colours, vmin=low, vmax=high)
