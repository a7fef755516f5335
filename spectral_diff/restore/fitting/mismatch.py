"""How far a PSF is from the blur that made an image, as the zeros of g show.

The periodogram is taken to be (g + ε²) λ + σ², where ε is the PSF's relative error. λ gets a free
factor in each small cell of frequencies, so that only g's own detail counts as evidence.
"""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power
from spectral_diff.restore.fitting.periodogram import Periodogram
from spectral_diff.restore.fitting.radial import Radial, log_radius

FEWEST_PIXELS = 90**2  # in a smaller image, chance and the window pass for faults of the PSF
_CELLS = 24, 24, 8  # along each axis, for 1, 2 and 3 of them
_MOST = 1 << 14  # frequencies that are looked at
_ERRORS = np.array([0, 0.02, 0.04, 0.065, 0.1, 0.15, 0.23, 0.35])
_CLEAR = 8  # nats, by which an error must fit better than none
_FACTORS = np.geomspace(0.66, 1 / 0.66, 11)
_SURE = 40  # nats, by which another size must fit better
_RINGS = 17  # for each factor of e in |f|
_FLATTEST = -1.0  # the slope of log λ that few photos pass
_USUAL = -2.0
_NARROWEST = 0.7  # the least factor that is taken on a guess


class Evidence:
    """The frequencies of the first component at which an error of the PSF could show."""

    def __init__(self, data: Periodogram, radial: Radial) -> None:
        signal = radial.at(data.frequencies)[0] / radial.sigma**2
        loud = np.flatnonzero(signal > 3)
        self._picked = picked = loud[:: len(loud) // _MOST + 1]
        self._data = data
        self._signal = signal[picked]
        self._observed = np.log(data.power[0, picked] / radial.sigma**2 + 1e-9) + np.euler_gamma
        count = _CELLS[len(data.frequencies) - 1]
        places = [np.rint(count * f[picked]).astype(int) for f in data.frequencies]
        self._cells = np.ravel_multi_index(places, [count + 1] * len(places), "wrap")

    def misfit(self, g: NDArray, error: float) -> float:
        """In nats, for g at all the periodogram's frequencies. A log's variance is π²/6."""
        ratios = (g[self._picked] + error**2) * self._signal
        logs = np.zeros(self._cells.max(initial=0) + 1)
        for _ in range(4):
            signal = ratios * np.exp(logs)[self._cells]
            slope = signal / (1 + signal)
            pull = np.bincount(self._cells, slope * (self._observed - np.log1p(signal)), len(logs))
            stiffness = np.bincount(self._cells, slope * slope, len(logs)) + 1
            logs += np.clip((pull - logs) / stiffness, -2, 2)
        gaps = self._observed - np.log1p(ratios * np.exp(logs)[self._cells])
        return float(np.square(gaps).sum() + np.square(logs).sum()) / (math.pi**2 / 3)

    def error(self) -> float:
        """The likeliest ε, or 0 if no other is clearly likelier."""
        misfits = [self.misfit(self._data.g, 0)]
        for error in _ERRORS[1:]:
            misfits.append(self.misfit(self._data.g, error))
            if misfits[-1] > min(misfits) + _CLEAR / 2:
                break
        best = int(np.argmin(misfits))
        if misfits[best] > misfits[0] - _CLEAR:
            return 0.0
        return _vertex(_ERRORS, misfits, best)

    def size(self, psf: NDArray, error: float) -> float:
        """The factor on the PSF's size that fits best, or 1 if none is surely better."""

        def misfit(factor: float) -> float:
            scaled = resized(psf, factor, self._data.grid.spatial)
            g = power(fft.multiplier(scaled, self._data.grid.spatial)[self._data.kept])
            return self.misfit(g, 0.05)

        misfits = list(map(misfit, _FACTORS))
        factor = _vertex(_FACTORS, misfits, int(np.argmin(misfits)))
        if abs(math.log(factor)) < 0.04:
            return 1.0
        nearby = factor * np.geomspace(0.96, 1 / 0.96, 5)
        misfits = list(map(misfit, nearby))
        surely = min(misfits) < self.misfit(self._data.g, error) - _SURE
        fits = min(misfits) < len(self._picked)  # chance alone gives half a nat for each
        return _vertex(nearby, misfits, int(np.argmin(misfits))) if surely and fits else 1.0


def narrowing(data: Periodogram, radial: Radial) -> float:
    """The factor by which a PSF whose g has no zeros seems too wide, or else 1.

    A scene's spectrum falls, as about |f|^−2.5. Under too wide a PSF, it seems to turn upwards at
    the last frequencies that show signal. For a Gaussian, log g is as the square of the width.
    """
    radii = log_radius(data.frequencies, radial.spacing)
    rings = np.rint((radii - radii.min()) * _RINGS).astype(int)
    counts = np.bincount(rings)
    log_g = np.log(data.g)
    terms = radii, log_g, log_g**2, np.log(data.power[0] / radial.sigma**2 + 1e-9)
    radius, log_g, square, log_power = (
        np.bincount(rings, x) / np.maximum(counts, 1) for x in terms
    )
    signal = np.exp(log_power + np.euler_gamma) - 1
    shown = np.flatnonzero((signal > 0.7) & (counts > 8))
    if not len(shown) or len(data.frequencies) == 1:  # a signal's spectrum may have any shape
        return 1.0
    reach = radius[shown[-1]] - radius
    last = np.flatnonzero((reach >= 0) & (reach < 0.55) & (signal > 0.2) & (counts > 8))
    round_and_smooth = (np.diff(log_g[last]) < 0).all() and (square - log_g**2)[last].max(
        initial=0
    ) < 1
    grating = (terms[-1] - log_power[rings])[np.isin(rings, last)].max(initial=0) > 7
    if len(last) < 5 or grating or not round_and_smooth:
        return 1.0
    weights = np.sqrt(counts[last] / 2) * signal[last] / (1 + signal[last])
    (slope, _), covariance = np.polyfit(
        radius[last], np.log(signal[last]), 1, w=weights, cov="unscaled"
    )
    of_g = np.polyfit(radius[last], log_g[last], 1, w=weights)[0]
    if of_g > -2 or slope - of_g < _FLATTEST + math.sqrt(covariance[0, 0]):
        return 1.0
    return math.sqrt(max((slope - _USUAL) / of_g, _NARROWEST**2))


def _vertex(places: NDArray, values: list[float], least: int) -> float:
    """The minimum of the parabola through the least value and its neighbours."""
    if not 0 < least < len(values) - 1:
        return float(places[least])
    near = slice(least - 1, least + 2)
    bend, slope, _ = np.polyfit(places[near], values[near], 2)
    return float(-slope / (2 * bend)) if bend > 0 else float(places[least])


def resized(psf: NDArray, factors: float | NDArray, spatial: tuple[int, ...]) -> NDArray:
    """The PSF stretched about its origin, and no larger than the image. A line keeps its light."""
    from scipy.interpolate import PchipInterpolator

    sides = zip(psf.shape, spatial, np.broadcast_to(factors, psf.ndim), strict=True)
    for axis, (n, most, factor) in enumerate(sides):
        if n == 1 or factor == 1:
            continue
        length = min(2 * math.ceil((n // 2 + 0.5) * factor - 0.5) + 1, most)
        before = np.arange(n + 1) - n // 2 - 0.5
        after = (np.arange(length + 1) - length // 2 - 0.5) / factor
        light = PchipInterpolator(
            before, np.cumulative_sum(psf, axis=axis, include_initial=True), axis
        )
        psf = np.diff(light(np.clip(after, before[0], before[-1])), axis=axis)
    return psf / psf.sum()
