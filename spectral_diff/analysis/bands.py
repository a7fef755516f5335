"""An audit's evidence, by band of frequencies: its statistics, and what they say in words."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.finding import deviance, shown
from spectral_diff.engine.jit import kernel
from spectral_diff.model.grid import Grid

_EDGES = np.array([0, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1])  # cycles per pixel
_BAND_OF_RING = np.searchsorted(_EDGES, np.arange(64) / 64, "right") - 1
BANDS = len(_EDGES) - 1


@dataclass(frozen=True)
class Band:
    """The samples against the reference, in one band of frequencies on the support.

    Attributes:
        low: The band's lower edge, in cycles per pixel.
        high: Its upper edge.
        size: Its number of frequencies, over all channels.
        bias: The root mean square bias, in the reference's standard deviations. It needs two
            samples: with one, it counts as variance.
        variance_ratio: The samples' variance over the reference's.
    """

    low: float
    high: float
    size: int
    bias: float
    variance_ratio: float


def band_numbers(grid: Grid) -> NDArray:
    """Each frequency's band, (F,)."""
    return _BAND_OF_RING.astype(np.uint16)[(64 * grid.radius()).astype(np.uint8)]


@kernel
def group_sums(
    shift: NDArray,
    s2: NDArray,
    lam: NDArray,
    weight: NDArray,
    groups: NDArray,
    count: int,
    floor: float,
) -> NDArray:
    """Each of `count` groups' weighted sums of (λ, shift, s2)/λ, over the modes with λ > floor."""
    sums = np.zeros((3, count))
    for i in range(len(lam)):
        if lam[i] > floor:
            scale = weight[i] / lam[i]
            sums[0, groups[i]] += weight[i]
            sums[1, groups[i]] += scale * shift[i]
            sums[2, groups[i]] += scale * s2[i]
    return sums


def pooled(sums: NDArray) -> NDArray:
    """From sums (3, kinds, BANDS), flat groups: each kind's bands, and then their union."""
    return np.concatenate([sums, sums.sum(axis=2, keepdims=True)], axis=2).reshape(3, -1)


def in_bands(band: int) -> str:
    """Words to add for one of the `pooled` bands."""
    if band == BANDS:
        return ""
    if band == BANDS - 1:
        return f", above {_EDGES[band]:.2g} cycles per pixel"
    return f", from {_EDGES[band]:.2g} to {_EDGES[band + 1]:.2g} cycles per pixel"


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
        ratio = (ratios if n > 1 else shifts)[i] / size
        bias = math.sqrt(max(shift - ratio / n, 0)) if n > 1 else math.nan
        high = min(_EDGES[i + 1], highest)
        bands.append(Band(float(_EDGES[i]), float(high), size, bias, float(ratio)))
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
    found = []
    if len(bands):
        sizes = np.array([band.size for band in bands])
        limit = min(3, np.abs(scores).max())
        if run := _strongest(scores[:, -1] * (np.abs(scores[:, -1]) >= limit)):
            ratio = np.average([bands[i].variance_ratio for i in run], weights=sizes[run])
            what = "variance" if scores.shape[1] == 2 else "squared error"
            found.append(f"{what} {shown(ratio)} of the truth {_where(bands, run)}")
        biased = np.array([band.bias > 0 for band in bands]) & (scores[:, 0] >= limit)
        if run := _strongest(scores[:, 0] * biased):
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
