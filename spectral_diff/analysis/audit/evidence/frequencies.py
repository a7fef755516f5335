"""Errors by orientation, at single frequencies, and scattered over many frequencies."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.finding import Finding, in_groups, upper_tail
from spectral_diff.analysis.audit.moments import Moments
from spectral_diff.analysis.bands import BANDS, group_sums, in_bands, pooled
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import each
from spectral_diff.model.grid import Grid, Part

_SLOPES = 5  # a direction's components are rounded to −1, −½, 0, ½ or 1 of its largest


def by_orientation(moments: Moments, bands: NDArray) -> list[Finding]:
    """Test each direction (8 in an image, 49 in a volume), in each band and in all."""
    law = moments.law
    ndim = len(law.grid.spatial)
    if ndim == 1:
        return []
    count = _SLOPES**ndim // 2 + 1
    directions = _directions(law.grid)

    def work(part: Part) -> NDArray:
        groups = bands[part[1]] + BANDS * directions[part[1]].astype(np.uint16)
        weight = law.grid.weights(part[1])
        return group_sums(
            *moments.at(part), law.lam[part], weight, groups, count * BANDS, moments.floor
        )

    def where(group: int) -> str:
        direction, band = divmod(group, BANDS + 1)
        slopes = 1 - np.array(np.unravel_index(direction, [_SLOPES] * ndim)) / 2
        return f"at frequencies along {_vector(slopes)}{in_bands(band)}"

    sums = np.sum(each(work, law.grid.parts()), axis=0).reshape(3, count, BANDS)
    return in_groups(pooled(sums), moments.count, where)


def _directions(grid: Grid) -> NDArray:
    """Each frequency's direction (F,), as a number whose digits are its rounded components."""
    out = np.empty(grid.half, np.uint8)
    last = _SLOPES ** len(grid.spatial) - 1

    def work(slab: slice) -> None:
        axes = [f.astype(np.float32) for f in grid.frequencies(slab)]
        scale = 2 / (functools.reduce(np.maximum, [np.abs(f) for f in axes]) + 1e-30)
        number = functools.reduce(lambda n, f: _SLOPES * n + np.rint(f * scale) + 2, axes, 0)
        out[slab] = np.minimum(number, last - number)  # f and −f are one direction

    each(work, grid.slabs())
    return out.reshape(-1)


def by_frequency(moments: Moments) -> list[Finding]:
    """Test each frequency's mean and variance, and how far the variances scatter in all."""
    law = moments.law
    count = moments.count

    def work(part: Part) -> tuple[NDArray, NDArray]:
        shift, s2 = moments.at(part)
        lam = law.lam[part]
        weight = law.grid.weights(part[1])
        real = law.grid.real_in(part[1])
        real = real[lam[real] > moments.floor]
        spread = s2 if count > 1 else shift
        single = _extremes(shift[real], spread[real], lam[real], weight[real], moments.floor)[1]
        weight[real] = 0
        extremes, double = _extremes(shift, spread, lam, weight, moments.floor)
        picked = np.append(real, np.unique(extremes[extremes >= 0]))
        sizes = np.where(np.arange(len(picked)) < len(real), 1.0, 2.0)
        suspects = sizes, sizes * shift[picked] / lam[picked], sizes * s2[picked] / lam[picked]
        return np.array([*suspects, part[1].start + picked]), np.array([single, double])

    suspects, scatters = zip(*each(work, law.grid.parts()), strict=True)
    *sums, indices = np.hstack(suspects)
    sizes, gaps = np.sum(scatters, axis=0).T
    modes = sizes / [1, 2]  # that hold one real number, and two
    if not modes.any():
        return []

    def where(i: int) -> str:
        return f"at the frequency {_vector(law.grid.frequency(int(indices[i])))}"

    single = in_groups(np.array(sums), count, where, modes.sum())
    return [*single, _scattered(modes, gaps.sum(), max(count - 1, 1))]


@kernel
def _extremes(
    shift: NDArray, spread: NDArray, lam: NDArray, weight: NDArray, floor: float
) -> tuple[NDArray, NDArray]:
    """Three positions: of the largest shift/λ, and of the largest and least r = spread/λ.

    Then two weighted sums: of 1, and of r − 1 − log r.
    """
    places = np.full(3, -1)
    most_shift = -1.0
    most = -1.0
    least = math.inf
    size = 0.0
    total = 0.0
    product = 1.0
    for i in range(len(lam)):
        if lam[i] <= floor or weight[i] == 0:
            continue
        inverse = 1 / np.float64(lam[i])
        ratio = min(max(spread[i] * inverse, 1e-30), 1e30)
        if shift[i] * inverse > most_shift:
            most_shift = shift[i] * inverse
            places[0] = i
        if ratio > most:
            most = ratio
            places[1] = i
        if ratio < least:
            least = ratio
            places[2] = i
        size += weight[i]
        total += weight[i] * (ratio - 1)
        product *= ratio * ratio if weight[i] == 2 else ratio
        if not 1e-200 < product < 1e200:  # one logarithm serves many modes
            total -= math.log(product)
            product = 1.0
    return places, np.array([size, total - math.log(product)])


def _scattered(modes: NDArray, gaps: float, freedom: int) -> Finding:
    """The modes' deviances have known moments, and their sum is close to a χ² variable."""
    from scipy.special import digamma, polygamma

    each_freedom = freedom * np.array([1, 2])
    half = each_freedom / 2
    mean = modes @ (each_freedom * (np.log(half) - digamma(half)))
    variance = modes @ (each_freedom**2 * polygamma(1, half) - 2 * each_freedom)
    score = (freedom * gaps - mean) / math.sqrt(variance)
    p_value = upper_tail(score, 2 * mean**2 / variance)
    return Finding(p_value, "variances that are too high at some frequencies and too low at others")


def _vector(values: NDArray | tuple[float, ...]) -> str:
    return "(" + ", ".join(f"{x + 0.0:.3g}" for x in values) + ")"
