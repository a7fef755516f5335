"""One channel's radial spectrum and noise level, fitted to bins of (|f|, g)."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_KNOTS_PER_OCTAVE = 2
_BEND = 0.5  # the expected change of slope at a knot
_USUAL_SLOPE = -2.5  # settles what the data leave open: a flat tail is noise
_SLOPE_STD = 8.0
_CLEAR = 0.1  # mean g down to which λ is read off, and from which it is capped
_DIM = 0.03
_HEADROOM = 4.0  # of the cap over the extrapolated spectrum


class Bins(NamedTuple):
    """Means over bins. A bin stands for `size` frequencies, and was measured on `drawn`."""

    size: NDArray
    drawn: NDArray
    log_radius: NDArray
    g: NDArray
    power: NDArray


class Curve:
    """Whittle's likelihood as least squares. The unknowns are a level, the slopes and log σ²."""

    def __init__(self, bins: Bins, ndim: int, capped: bool) -> None:
        self.bins = bins
        self.ndim = ndim
        low = bins.log_radius.min()
        high = bins.log_radius.max() + 0.1
        count = max(2, math.ceil((high - low) / math.log(2) * _KNOTS_PER_OCTAVE))
        self.knots = np.linspace(low, high, count)
        self.ramps = self._design(bins.log_radius)
        self.at_knots = self._design(self.knots)
        self.interval = np.searchsorted(self.knots, bins.log_radius, "right") - 1
        self.total = max(np.average(bins.power, weights=bins.size), 1e-100)
        self.observed = np.maximum(bins.power, 1e-14 * self.total)
        # The power where least signal gets through bounds σ², or a grating would pass for noise.
        quiet = np.argsort(bins.log_radius - np.log(bins.g + 1e-12))[-max(len(bins.g) // 5, 1) :]
        power = np.average(self.observed[quiet], weights=bins.size[quiet])
        self.quiet = max(power, 1e-10 * self.total)
        slopes = np.eye(count + 1)[1:-1]
        self.prior = np.vstack([np.diff(slopes, axis=0) / _BEND, slopes / _SLOPE_STD])
        self.usual = np.append(0, np.full(count, _USUAL_SLOPE))
        self.passed = np.maximum.accumulate(np.nan_to_num(self._by_interval(bins.g))[::-1])[::-1]
        self.cap = self._cap() if capped else np.full(count, 1e3)

    def _design(self, at: NDArray) -> NDArray:
        """The matrix that maps the unknowns to log λ at these log radii."""
        rises = np.clip(at[:, None] - self.knots[:-1], 0, self.knots[1] - self.knots[0])
        return np.column_stack([np.ones(len(at)), rises, np.zeros(len(at))])

    def _by_interval(self, values: NDArray) -> NDArray:
        size = self.bins.size
        length = len(self.knots) - 1
        sums, counts = (np.bincount(self.interval, x, length) for x in (size * values, size))
        return sums / np.where(counts > 0, counts, np.nan)

    def _cap(self) -> NDArray:
        """The highest log λ at each knot: a generous extrapolation, where the blur is strong.

        Without it, any power that the model lacks (a wrong PSF, JPEG's noise, a clipped highlight)
        would be read as an enormous signal under a tiny g.
        """
        level = np.log(self._by_interval(self.observed) / self._by_interval(self.bins.g + 1e-300))
        clear = np.flatnonzero((self.passed > _CLEAR) & np.isfinite(level))[-4:]
        middles = (self.knots[1:] + self.knots[:-1]) / 2
        last = clear[-1] if len(clear) else 0
        slope = -2.0
        if len(clear) > 2:
            slope = np.clip(np.polyfit(middles[clear], level[clear], 1)[0] + 0.5, -2, 0)
        anchor = level[last] if len(clear) else math.log(self.total * self.bins.size.sum())
        line = anchor + math.log(_HEADROOM) + slope * (self.knots - middles[last])
        return np.where(np.append(1, self.passed) < _DIM, line, 1e3)

    def _signal(self, x: NDArray) -> NDArray:
        return self.bins.g * np.exp(np.minimum(self.ramps @ x, 300))

    def _terms(self, sigma: float | None, x: NDArray) -> tuple[NDArray, NDArray]:
        """Residuals whose squares are twice the misfit, and their Jacobian."""
        root_size = np.sqrt(self.bins.size / 2)
        signal = self._signal(x)
        noise = math.exp(x[-1]) if sigma is None else sigma**2
        log_ratio = np.log(self.observed / (signal + noise))
        excess = np.expm1(log_ratio)
        deviance = np.sign(log_ratio) * np.sqrt(2 * np.maximum(excess - log_ratio, 0))
        near = np.abs(log_ratio) < 1e-4
        slope = -root_size * np.where(near, 1, excess / (deviance + near)) / (signal + noise)
        jacobian = (slope * signal)[:, None] * self.ramps
        jacobian[:, -1] = slope * noise * (sigma is None)

        wall = math.sqrt(self.bins.size.sum())
        over_cap = wall * np.maximum(self.at_knots @ x - self.cap, 0)
        return (
            np.concatenate([root_size * deviance, self.prior @ (x - self.usual), over_cap]),
            np.vstack([jacobian, self.prior, wall * (over_cap > 0)[:, None] * self.at_knots]),
        )

    def _solve(self, guess: NDArray, steepest: NDArray, sigma: float | None) -> NDArray:
        from scipy.optimize import least_squares

        floor = math.log(self.total)
        lower = np.concatenate([[floor - 60], np.full(len(steepest), -12), [floor - 23]])
        upper = np.concatenate([[np.inf], steepest, [math.log(4 * self.quiet)]])
        guess = np.clip(guess, lower, upper)
        terms = functools.lru_cache(1)(lambda *x: self._terms(sigma, np.array(x)))
        x = least_squares(
            lambda x: terms(*x)[0], guess, lambda x: terms(*x)[1], (lower, upper), ftol=1e-5
        ).x
        return x if sigma is None else np.append(x[:-1], 2 * math.log(sigma))

    def fit(self, sigma: float | None) -> NDArray:
        """The unknowns, for a given σ or a free one."""
        bins = self.bins
        noise = self.quiet
        guess = np.append(self.usual[:-1], math.log(noise))
        bright = np.log(np.maximum(self.observed - noise, 0.1 * noise)) - self.ramps @ guess
        guess[0] = np.average(bright, weights=bins.g**2 + 1e-300)
        steepest = np.where(self.passed < _CLEAR, 0.0, 4.0)
        steepest[-3:] = -1.5  # in the top octave, or a sharp image's noise would pass for signal
        x = self._solve(guess, steepest, sigma)
        # Past the last frequencies that show signal, λ must fall fast enough for a finite variance.
        faint = ~(self._by_interval(self._signal(x)) > 0.1 * math.exp(x[-1]))
        beyond = np.logical_and.accumulate(faint[::-1])[::-1]
        return self._solve(x, np.where(beyond, -self.ndim - 0.5, steepest), sigma)

    def unexplained(self, x: NDArray) -> float:
        """The most power that a dim bin surely has beyond its signal, if that is well above σ².

        Near the zeros of a motion blur, a photo's own edges leave some, so more is allowed there.
        """
        signal = self._signal(x)
        bins = self.bins
        spare = self.observed * np.exp(-7 / np.sqrt(bins.drawn)) - signal
        allowed = math.exp(x[-1]) * np.where(self.passed[self.interval] < _DIM, 1.5, 4)
        return spare.max(
            where=(bins.g < _DIM) & (spare > np.maximum(2 * signal, allowed)), initial=0
        )

    def penalty(self, x: NDArray) -> float:
        return ((self.prior @ (x - self.usual)) ** 2).sum() / 2
