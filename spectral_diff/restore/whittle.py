"""A smooth spectrum and a noise level, by Whittle's likelihood.

The periodogram of the blurred image has mean g λ + σ². log λ is piecewise linear in log |f|, with a
penalty on its bends, and is fitted to bins of (|f|, g). In 2-D it has a term for the direction too.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.model.grid import Grid
from spectral_diff.model.modes import power
from spectral_diff.restore.periodogram import Periodogram

_SHORT = 128  # pixels; on a shorter axis, the smear of the window is corrected
_KNOTS_PER_OCTAVE = 2
_BEND = 0.5  # the expected change of slope at a knot
_DIRECTIONS, _TURN = 32, 0.3  # sectors, and the expected change of log λ from one to the next
_RINGS_PER_OCTAVE, _LEVELS = 8, 48  # bins in log |f| and in −log g


@dataclass(frozen=True)
class Radial:
    """log λ (C, K) at the log radii `knots`, flat below the first, plus a term per direction."""

    knots: NDArray
    log_lam: NDArray
    spacing: NDArray
    sigma: float
    by_direction: NDArray | None = None

    def at(self, frequencies: list[NDArray]) -> NDArray:
        """λ (C, ...)."""
        log_radius = _log_radius(frequencies, self.spacing)
        logs = np.array([np.interp(log_radius, self.knots, values) for values in self.log_lam])
        if self.by_direction is not None:
            logs += _around(self.by_direction, _direction(frequencies))
        return np.exp(logs, out=logs)

    def spectra(self, grid: Grid) -> NDArray:
        """λ (C, F), on any grid."""
        return grid.tabulate(self.at, (len(self.log_lam),))


class _Bins(NamedTuple):
    size: NDArray  # in frequencies
    log_radius: NDArray
    g: NDArray
    power: NDArray  # (C, bins)


def _log_radius(frequencies: list[NDArray], spacing: NDArray) -> NDArray:
    squares = sum((f / step) ** 2 for f, step in zip(frequencies, spacing, strict=True))
    return 0.5 * np.log(np.maximum(squares, 1e-300))


def _direction(frequencies: list[NDArray]) -> NDArray:
    """From 0 to _DIRECTIONS over the half plane. In the last column, f and −f must agree."""
    down, across = frequencies
    slant = np.where(across == 0.5, np.abs(down), down) / (np.abs(down) + across + 1e-300)
    return (slant + 1) * (_DIRECTIONS / 2)


def _around(values: NDArray, direction: NDArray) -> NDArray:
    return np.interp(direction, np.arange(_DIRECTIONS + 1), np.append(values, values[0]))


def fit_radial(
    stack: NDArray, psf: NDArray, sigma: float | None, spacing: NDArray | None, periodic: bool
) -> Radial:
    """Fit uncorrelated channels (C, *spatial) of zero mean, which share their noise level.

    A volume's `spacing` is fitted too, if it is None.
    """
    shape = stack.shape[1:]
    h, sides = fft.multiplier(psf, shape), [n for n in shape if n > 1]

    def fitted(data: Periodogram) -> Radial:
        if spacing is None and len(shape) == 3 and min(shape) > 3:
            return _fit_with_spacing(data, sigma)
        steps = np.ones(len(shape)) if spacing is None else spacing
        radial = _fit(_binned(data, steps), sigma, steps, len(sides))[0]
        if len(shape) != 2 or min(shape) < 16:
            return radial
        by_direction = _fit_directions(data, radial)
        turned = data._replace(
            g=data.g * np.exp(_around(by_direction, _direction(data.frequencies)))
        )
        return replace(_fit(_binned(turned, steps), sigma, steps, 2)[0], by_direction=by_direction)

    radial = fitted(raw := Periodogram.of(stack, h, periodic))
    # A short window smears a steep spectrum outwards. The last fit tells by how much.
    for _ in range(2 if not periodic and min(sides) < _SHORT else 0):
        expected = power(h) * radial.spectra(raw.grid) + radial.sigma**2
        radial = fitted(raw._replace(power=raw.power / raw.smear(expected)))
    return radial


def _binned(data: Periodogram, spacing: NDArray) -> _Bins:
    log_radius = _log_radius(data.frequencies, spacing)
    ring = ((log_radius - log_radius.min()) * (_RINGS_PER_OCTAVE / math.log(2))).astype(int)
    level = np.clip(6 - 2 * np.log(data.g + 1e-300), 0, _LEVELS - 1).astype(int)
    key, terms = ring * _LEVELS + level, (1, log_radius, data.g, *data.power)
    sums = np.array([np.bincount(key, data.weight * x) for x in terms])
    size, *totals = sums[:, sums[0] > 0]
    means = np.array(totals) / size
    return _Bins(size, means[0], means[1], means[2:])


def _fit_with_spacing(data: Periodogram, sigma: float | None) -> Radial:
    """With the likeliest spacing of a volume's slices, whose own pixels are taken to be square."""
    from scipy.optimize import minimize_scalar

    fits = {}

    def misfit(value: float) -> float:
        spacing = np.exp([value, 0, 0])
        fits[value], penalty = _fit(_binned(data, spacing), sigma, spacing, 3)
        mean = data.g * fits[value].at(data.frequencies) + fits[value].sigma ** 2
        return (data.weight * (np.log(mean) + data.power / mean)).sum() / 2 + penalty + value**2

    return fits[minimize_scalar(misfit, bounds=(-2.5, 2.5), options={"xatol": 0.05}).x]


def _fit_directions(data: Periodogram, radial: Radial) -> NDArray:
    """The log factor on λ in each sector, by Fisher scoring on the frequencies that show signal."""
    signal = data.g * radial.at(data.frequencies) / radial.sigma**2
    shown = signal > 0.1
    sectors = np.rint(_direction(data.frequencies)).astype(int) % _DIRECTIONS
    sector, weight = (np.broadcast_to(x, shown.shape)[shown] for x in (sectors, data.weight / 2))
    signal, observed = signal[shown], data.power[shown] / radial.sigma**2
    turns = (np.roll(np.eye(_DIRECTIONS), 1, 0) - np.eye(_DIRECTIONS)) / _TURN
    prior, logs = turns.T @ turns + np.eye(_DIRECTIONS), np.zeros(_DIRECTIONS)
    for _ in range(4):
        inverse = 1 / (signal * np.exp(logs)[sector] + 1)
        share = weight * (1 - inverse)
        score, information = (
            np.bincount(sector, share * x, _DIRECTIONS)
            for x in (observed * inverse - 1, 1 - inverse)
        )
        logs += np.clip(np.linalg.solve(prior + np.diag(information), score - prior @ logs), -1, 1)
    return logs


def _fit(bins: _Bins, sigma: float | None, spacing: NDArray, ndim: int) -> tuple[Radial, float]:
    """The best spectrum and its penalty. The unknowns are a level and slopes per channel, and σ."""
    from scipy.optimize import least_squares

    low, high = bins.log_radius.min(), bins.log_radius.max() + 0.1
    knots = np.linspace(
        low, high, max(2, math.ceil((high - low) / math.log(2) * _KNOTS_PER_OCTAVE))
    )
    channels, width = len(bins.power), knots[1] - knots[0]

    def design(at: NDArray) -> NDArray:
        return np.column_stack([np.ones(len(at)), np.clip(at[:, None] - knots[:-1], 0, width)])

    ramps, interval = design(bins.log_radius), ((bins.log_radius - low) / width).astype(int)
    total = max(np.average(bins.power.max(axis=0), weights=bins.size), 1e-100)
    observed, root = np.maximum(bins.power, 1e-14 * total), np.sqrt(bins.size / 2)
    bends = np.kron(np.eye(channels), np.diff(np.eye(len(knots))[1:], axis=0)) / _BEND
    bends = np.column_stack([bends, np.zeros(len(bends))])

    def parts(x: NDArray) -> tuple[NDArray, float]:
        """g λ (C, bins) and σ²."""
        signal = bins.g * np.exp(np.minimum(x[:-1].reshape(channels, -1) @ ramps.T, 300))
        return signal, math.exp(x[-1]) if sigma is None else sigma**2

    def deviance(x: NDArray) -> tuple[NDArray, NDArray]:
        """Residuals whose squares are twice the misfit, and their slopes in the log mean."""
        signal, noise = parts(x)
        log = np.log(observed / (signal + noise))
        value = np.sign(log) * np.sqrt(2 * np.maximum(np.expm1(log) - log, 0))
        near = np.abs(log) < 1e-4
        return root * value, -root * np.where(near, 1, np.expm1(log) / np.where(near, 1, value))

    def jacobian(x: NDArray) -> NDArray:
        signal, noise = parts(x)
        slope = deviance(x)[1] / (signal + noise)
        spectral = np.einsum("cd,cb,bk->cbdk", np.eye(channels), slope * signal, ramps)
        by_noise = slope.ravel() * (noise if sigma is None else 0)
        return np.vstack([np.column_stack([spectral.reshape(slope.size, -1), by_noise]), bends])

    def solve(guess: NDArray, steepest: NDArray) -> NDArray:
        """With the slopes (C, K − 1) no higher than `steepest`."""
        upper = np.append(np.column_stack([np.full(channels, np.inf), steepest]), np.inf)
        lower = np.column_stack([np.full(channels, math.log(total) - 60), -12 + 0 * steepest])
        lower = np.append(lower, math.log(1e-10 * total))
        return least_squares(
            lambda x: np.append(deviance(x)[0], bends @ x),
            np.clip(guess, lower + 1e-3, upper - 1e-3),
            jacobian,
            (lower, upper),
            ftol=1e-5,
            max_nfev=100,
        ).x

    def by_interval(values: NDArray) -> NDArray:
        sums = [np.bincount(interval, bins.size * x, len(knots) - 1) for x in (values, 1)]
        return sums[0] / np.where(sums[1] > 0, sums[1], np.nan)

    quiet = np.argsort(bins.log_radius - np.log(bins.g + 1e-12))[-max(len(bins.g) // 5, 1) :]
    noise = np.average(observed[:, quiet].min(axis=0), weights=bins.size[quiet])
    bright = np.maximum(observed - noise, 0.1 * noise) * np.exp(2 * (bins.log_radius - low))
    guess = np.full((channels, len(knots)), -2.0)
    guess[:, 0] = np.average(np.log(bright), axis=1, weights=bins.g**2 + 1e-300)

    # Where the blur is strong λ may not rise, or it would explain any colour in the noise.
    steepest = np.tile(np.where(by_interval(bins.g) < 0.1, 0.0, 4.0), (channels, 1))
    x = solve(np.append(guess, math.log(noise)), steepest)
    # Past the last frequencies that show any signal, λ must fall fast enough for a finite variance.
    signal, noise = parts(x)
    faint = np.array([~(by_interval(ratio) > 0.1) for ratio in signal / noise])
    beyond = np.logical_and.accumulate(faint[:, ::-1], axis=1)[:, ::-1]
    x = solve(x, np.where(beyond, -ndim - 0.5, steepest))
    log_lam = x[:-1].reshape(channels, -1) @ design(knots).T
    return Radial(knots, log_lam, spacing, math.sqrt(parts(x)[1])), ((bends @ x) ** 2).sum() / 2
