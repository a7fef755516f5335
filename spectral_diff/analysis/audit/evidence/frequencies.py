"""Errors by orientation, at single frequencies, and scattered over many frequencies."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.finding import Finding, in_groups, upper_tail
from spectral_diff.analysis.audit.evidence.radii import group_sums, in_bands, pooled
from spectral_diff.analysis.audit.moments import Moments, Seen
from spectral_diff.analysis.bands import BANDS
from spectral_diff.engine.jit import kernel
from spectral_diff.model.tiling import place

_SLOPES = 5  # a direction's components are rounded to −1, −½, 0, ½ or 1 of its largest


def by_orientation(moments: Moments, bands: NDArray) -> list[Finding]:
    """Test each direction (8 in an image, 49 in a volume), in each band and in all."""
    law = moments.law
    ndim = len(law.grid.spatial)
    if ndim == 1:
        return []
    count = _SLOPES**ndim // 2 + 1
    groups = bands + BANDS * law.grid.tabulate(_direction, np.uint16)

    def where(group: int) -> str:
        direction, band = divmod(group, BANDS + 1)
        slopes = 1 - np.array(np.unravel_index(direction, [_SLOPES] * ndim)) / 2
        return f"at frequencies along {_vector(slopes)}{in_bands(band)}"

    def in_part(seen: Seen, its_groups: NDArray) -> NDArray:
        return group_sums(seen, its_groups, count * BANDS, moments.floor)

    sums = moments.tiling.sum(in_part, moments.at, groups).reshape(3, count, BANDS)
    return in_groups(pooled(sums), moments.count, where)


def _direction(frequencies: list[NDArray]) -> NDArray:
    """Each frequency's direction, as a number whose digits are its rounded components."""
    axes = [f.astype(np.float32) for f in frequencies]
    scale = 2 / (functools.reduce(np.maximum, [np.abs(f) for f in axes]) + 1e-30)
    number = functools.reduce(lambda n, f: _SLOPES * n + np.rint(f * scale) + 2, axes, 0)
    opposite = _SLOPES ** len(axes) - 1 - number
    return np.minimum(number, opposite)  # f and −f are one direction


def by_frequency(moments: Moments, named: bool = True) -> list[Finding]:
    """Test each mode's mean and variance, and how far the variances scatter in all.

    Modes are `named` by their frequency, if they have only one.
    """
    law = moments.law
    count = moments.count
    found = moments.tiling.map(functools.partial(_suspects, moments), place, moments.at)
    suspects, scatters = zip(*found, strict=True)
    *sums, indices = np.hstack(suspects)
    sizes, gaps = np.sum(scatters, axis=0).T
    modes = sizes / [1, 2]  # that hold one real number, and two
    if not modes.any():
        return []

    def where(i: int) -> str:
        if not named:
            return "along one of the reference's eigenvectors"
        return f"at the frequency {_vector(law.grid.frequency(int(indices[i])))}"

    single = in_groups(np.array(sums), count, where, modes.sum())
    return [*single, _scattered(modes, gaps.sum(), max(count - 1, 1))]


def _suspects(moments: Moments, part: slice, seen: Seen) -> tuple[NDArray, NDArray]:
    """A part's real modes and its most extreme complex ones, and the sums of `_extremes` on each.

    A mode has its size, its two sums for `in_groups`, and its frequency.
    """
    real = moments.tiling.real(part)
    tested = seen if moments.count > 1 else seen._replace(variance=seen.shift)
    real_modes, complex_modes = tested.split(real)
    _, real_sums = _extremes(real_modes, moments.floor)
    extremes, complex_sums = _extremes(complex_modes, moments.floor)

    channels, which = np.nonzero(real_modes.lam > moments.floor)
    singles = np.ravel_multi_index((channels, real[which]), seen.lam.shape)
    picked = np.append(singles, np.unique(extremes[extremes >= 0]))
    sizes = np.where(np.arange(len(picked)) < len(singles), 1.0, 2.0)
    scale = sizes / seen.lam.flat[picked]
    frequencies = part.start + picked % len(seen.weight)
    suspects = sizes, scale * seen.shift.flat[picked], scale * seen.variance.flat[picked]
    return np.array([*suspects, frequencies]), np.array([real_sums, complex_sums])


@kernel
def _extremes(seen: Seen, floor: float) -> tuple[NDArray, NDArray]:
    """Three flat positions: of the largest shift/λ, and of the largest and least r = variance/λ.

    Then two weighted sums: of 1, and of r − 1 − log r.
    """
    places = np.full(3, -1)
    most_shift = most = -1.0
    least = math.inf
    size = total = 0.0
    product = 1.0
    for c, i in np.ndindex(seen.lam.shape):
        weight = seen.weight[i]
        if seen.lam[c, i] <= floor or weight == 0:
            continue
        position = c * len(seen.weight) + i
        inverse = 1 / seen.lam[c, i]
        shift = seen.shift[c, i] * inverse
        ratio = min(max(seen.variance[c, i] * inverse, 1e-30), 1e30)
        if shift > most_shift:
            most_shift = shift
            places[0] = position
        if ratio > most:
            most = ratio
            places[1] = position
        if ratio < least:
            least = ratio
            places[2] = position
        size += weight
        total += weight * (ratio - 1)
        product *= ratio * ratio if weight == 2 else ratio
        if product <= 1e-200 or product >= 1e200:  # one logarithm serves many modes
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
