"""A smooth radial spectrum and a noise level, by Whittle's likelihood.

The periodogram of the blurred image has mean g λ(|f|) + σ². log λ is piecewise linear in log |f|,
with a penalty on its bends, and is fitted to bins of (|f|, g).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.pool import BLOCK, blocks, each, summed
from spectral_diff.model.grid import Grid
from spectral_diff.model.modes import power

_TAPER = 0.25  # the share of each axis over which the window falls to zero
_RAMP = 32  # pixels; a steeper fall leaks low frequencies into those that the blur has dimmed
_SHORT = 128  # pixels; on a shorter axis, the smear of the window is corrected
_KNOTS_PER_OCTAVE = 2
_BEND = 0.5  # the expected change of slope at a knot
_RINGS_PER_OCTAVE, _LEVELS = 8, 48  # bins in log |f| and in −log g


@dataclass(frozen=True)
class Radial:
    """λ for each channel, as log λ (C, K) at the log radii `knots`. It is flat below the first."""

    knots: NDArray
    log_lam: NDArray
    spacing: NDArray
    sigma: float

    def spectra(self, grid: Grid) -> list[NDArray]:
        """λ (F,) for each channel, on any grid."""

        def spectrum(values: NDArray) -> NDArray:
            return grid.tabulate(
                lambda f: np.exp(np.interp(_log_radius(f, self.spacing), self.knots, values))
            )

        return [spectrum(values) for values in self.log_lam]


class _Bins(NamedTuple):
    size: NDArray  # in frequencies
    log_radius: NDArray
    g: NDArray
    power: NDArray  # (C, bins)


def _log_radius(frequencies: list[NDArray], spacing: NDArray) -> NDArray:
    squares = sum((f / step) ** 2 for f, step in zip(frequencies, spacing, strict=True))
    return 0.5 * np.log(np.maximum(squares, 1e-300))


def fit_radial(
    stack: NDArray, psf: NDArray, sigma: float | None, spacing: NDArray | None, periodic: bool
) -> Radial:
    """Fit uncorrelated channels (C, *spatial) of zero mean, which share their noise level.

    A volume's `spacing` is fitted too, if it is None.
    """
    grid = Grid(stack.shape[1:])
    windows = [] if periodic else np.ix_(*map(_window, grid.spatial))
    raw, g = _periodogram(stack, windows), power(fft.multiplier(psf, grid.spatial))
    fit_spacing = spacing is None and len(grid.spatial) == 3 and min(grid.spatial) > 3
    steps = np.ones(len(grid.spatial)) if spacing is None else spacing
    weight, sides = grid.weights(slice(0, grid.size)), [n for n in grid.spatial if n > 1]

    def fitted(periodogram: NDArray) -> Radial:
        spacing = _fit_spacing(grid, periodogram, g, sigma) if fit_spacing else steps
        bins = _binned(grid.tabulate(lambda f: _log_radius(f, spacing)), g, periodogram, weight)
        return _fit(bins, sigma, spacing, len(sides))[0]

    radial = fitted(raw)
    # A short window smears a steep spectrum outwards. The last fit tells by how much.
    for _ in range(2 if windows and min(sides) < _SHORT else 0):
        expected = g * np.array(radial.spectra(grid)) + radial.sigma**2
        radial = fitted(
            raw * expected / np.maximum(_smeared(grid, expected, windows), 0.1 * radial.sigma**2)
        )
    return radial


def _window(length: int) -> NDArray:
    """Tukey's, with a mean square of 1."""
    edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    ramp = max(_TAPER * length / 2, min(length / 2, _RAMP))
    window = np.sin(np.pi / 2 * np.minimum(edge / ramp, 1)) ** 2
    return window / np.sqrt(np.mean(window**2))


def _smeared(grid: Grid, spectra: NDArray, windows: Sequence[NDArray]) -> NDArray:
    """The mean periodogram (C, F), under these windows, of fields with these spectra."""
    lags = fft.inverse(spectra + 0j, grid.spatial, overwrite=True)
    for window in windows:
        overlap = fft.inverse(power(fft.forward(window.reshape(1, -1), float)) + 0j, (window.size,))
        lags *= overlap.reshape(window.shape) / overlap[0, 0]
    return fft.forward(lags, float).real


def _periodogram(stack: NDArray, windows: Sequence[NDArray]) -> NDArray:
    """|DFT|² (C, F), under a window along each axis, if there are any."""
    if windows:
        first, *others = windows
        rest, given, stack = math.prod(others), stack, np.empty_like(stack)
        slabs = blocks(len(first), BLOCK * len(first) // stack[0].size)
        each(lambda s: np.multiply(given[:, s], first[s] * rest, out=stack[:, s]), slabs)
    waves = fft.forward(stack, float)
    out = np.empty(waves.shape)
    each(lambda block: np.copyto(out[:, block], power(waves[:, block])), blocks(waves.shape[1]))
    return out


def _binned(log_radius: NDArray, g: NDArray, periodogram: NDArray, weight: NDArray) -> _Bins:
    """Means over bins, without the first frequency, which is zero."""
    lowest, density = log_radius[1:].min(), _RINGS_PER_OCTAVE / math.log(2)
    size = _LEVELS * (int((log_radius.max() - lowest) * density) + 1)

    def work(part: slice) -> dict:
        block = slice(max(part.start, 1), part.stop)
        ring = ((log_radius[block] - lowest) * density).astype(int)
        level = np.clip(-2 * np.log(g[block]), 0, _LEVELS - 1).astype(int)
        terms = (1, log_radius[block], g[block], *periodogram[:, block])
        key = ring * _LEVELS + level
        return {"sums": np.array([np.bincount(key, weight[block] * x, size) for x in terms])}

    sums = summed(work, blocks(len(g)))["sums"]
    count, *totals = sums[:, sums[0] > 0]
    means = np.array(totals) / count
    return _Bins(count, means[0], means[1], means[2:])


def _fit_spacing(grid: Grid, periodogram: NDArray, g: NDArray, sigma: float | None) -> NDArray:
    """The likeliest spacing of a volume's slices, whose own pixels are taken to be square."""
    from scipy.optimize import minimize_scalar

    # All low frequencies and a thinned, reweighted share of the many high ones are enough.
    chance = np.minimum(1, 3e3 / (grid.size * np.maximum(grid.radius(), 1e-9) ** 3))
    index = np.flatnonzero(np.random.default_rng(0).random(grid.size) < chance)
    at = np.unravel_index(index, grid.half)
    frequencies = [np.broadcast_to(f, grid.half)[at] for f in grid.frequencies()]
    g, periodogram = g[index], periodogram[:, index]
    weight = grid.weights(slice(0, grid.size))[index]

    def misfit(value: float) -> float:
        spacing = np.exp([value, 0, 0])
        log_radius = _log_radius(frequencies, spacing)
        radial, penalty = _fit(_binned(log_radius, g, periodogram, weight), sigma, spacing, 3)
        lam = np.exp([np.interp(log_radius, radial.knots, x) for x in radial.log_lam])
        mean = (g * lam + radial.sigma**2)[:, 1:]
        likelihood = (weight[1:] * (np.log(mean) + periodogram[:, 1:] / mean)).sum() / 2
        return likelihood + penalty + value**2

    best = minimize_scalar(misfit, bounds=(-2.5, 2.5), options={"xatol": 0.05}).x
    return np.exp([best, 0, 0])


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
