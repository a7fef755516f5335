"""Errors by band of |f|: their statistics, and what they say in words."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.finding import deviance, shown
from spectral_diff.analysis.audit.moments import Seen
from spectral_diff.analysis.bands import BANDS, EDGES, Band
from spectral_diff.engine.jit import kernel
from spectral_diff.model.grid import Grid


@kernel
def group_sums(modes: Seen, groups: NDArray, count: int, floor: float) -> NDArray:
    """Each of `count` groups' weighted sums of 1, shift/λ and variance/λ, where λ > floor."""
    sums = np.zeros((3, count))
    for c, i in np.ndindex(modes.lam.shape):
        if modes.lam[c, i] > floor:
            scale = modes.weight[i] / modes.lam[c, i]
            sums[0, groups[i]] += modes.weight[i]
            sums[1, groups[i]] += scale * modes.shift[c, i]
            sums[2, groups[i]] += scale * modes.variance[c, i]
    return sums


def pooled(sums: NDArray) -> NDArray:
    """From sums (3, kinds, BANDS), flat groups: each kind's bands, and then their union."""
    return np.concatenate([sums, sums.sum(axis=2, keepdims=True)], axis=2).reshape(3, -1)


def in_bands(band: int) -> str:
    """Words to add for one of the `pooled` bands."""
    if band == BANDS:
        return ""
    if band == BANDS - 1:
        return f", above {EDGES[band]:.2g} cycles per pixel"
    return f", from {EDGES[band]:.2g} to {EDGES[band + 1]:.2g} cycles per pixel"


def explained(sums: NDArray, n: int) -> float:
    """The deviance of the bands' means and variances."""
    sizes, shifts, ratios = sums[:, sums[0] > 0]
    of_variances = deviance(ratios / sizes, (n - 1) * sizes)
    return float((deviance(n * shifts / sizes, sizes) + of_variances).sum())


def scored(sums: NDArray, n: int, grid: Grid) -> tuple[list[Band], NDArray]:
    """The bands, and for each the normal scores of its mean and of its variance.

    Whitened, each is a χ² variable, and all of them are independent.
    """
    (sizes, shifts, ratios) = sums
    highest = math.hypot(*(k // 2 / k for k in grid.spatial))
    bands = []
    scores = []
    for i in np.flatnonzero(sizes):
        size = int(sizes[i])
        shift = shifts[i] / size
        ratio = ratios[i] / size if n > 1 else shift
        bias = math.sqrt(max(shift - ratio / n, 0)) if n > 1 else math.nan
        high = min(EDGES[i + 1], highest)
        bands.append(Band(float(EDGES[i]), float(high), size, bias, float(ratio)))
        tests = [(n * shift, size), (ratio, (n - 1) * size)]
        scores.append([_score(*test) for test in tests[:n]])
    return bands, np.array(scores)


def _score(ratio: float, freedom: int) -> float:
    """The standard normal value as extreme as χ² = ratio·freedom."""
    from scipy.special import chdtr, chdtrc, ndtri

    below = chdtr(freedom, ratio * freedom)
    above = chdtrc(freedom, ratio * freedom)
    return float(np.fmax(np.fmin(ndtri(below) if below < above else -ndtri(above), 40), -40))


def combined(scores: NDArray) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(scores.size, (scores**2).sum())) if scores.size else 1.0


def clauses(bands: list[Band], scores: NDArray) -> list[str]:
    """What is wrong with the variance and with the mean, in words."""
    if not bands:
        return []
    found = []
    sizes = np.array([band.size for band in bands])
    of_means = scores[:, 0]
    of_variances = scores[:, -1]
    limit = min(3, np.abs(scores).max())
    if run := _strongest(of_variances * (np.abs(of_variances) >= limit)):
        ratio = np.average([bands[i].variance_ratio for i in run], weights=sizes[run])
        what = "variance" if scores.shape[1] == 2 else "squared error"
        found.append(f"{what} {shown(ratio)} of the truth {_where(bands, run)}")
    biased = np.array([band.bias > 0 for band in bands]) & (of_means >= limit)
    if run := _strongest(of_means * biased):
        bias = math.sqrt(np.average([bands[i].bias ** 2 for i in run], weights=sizes[run]))
        found.append(f"bias of {bias:.2g} standard deviations {_where(bands, run)}")
    return found


def _strongest(scores: NDArray) -> list[int]:
    """The run of neighbouring bands, with scores of one sign, that carries the most evidence."""
    groups = itertools.groupby(range(len(scores)), lambda i: np.sign(scores[i]))
    runs = [list(run) for sign, run in groups if sign]
    return max(runs, key=lambda run: (scores[run] ** 2).sum(), default=[])


def _where(bands: list[Band], run: list[int]) -> str:
    low = bands[run[0]].low
    high = bands[run[-1]].high
    return {
        (True, True): "at all frequencies",
        (True, False): f"below {high:.2g} cycles per pixel",
        (False, True): f"above {low:.2g} cycles per pixel",
        (False, False): f"between {low:.2g} and {high:.2g} cycles per pixel",
    }[run[0] == 0, run[-1] == len(bands) - 1]
