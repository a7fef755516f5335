"""A smooth spectrum and a noise level, by Whittle's likelihood.

The periodogram of the blurred image has mean g λ + σ².
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power
from spectral_diff.engine.blas import serial_blas
from spectral_diff.restore.fitting.curve import Bins, Curve
from spectral_diff.restore.fitting.periodogram import Periodogram
from spectral_diff.restore.fitting.radial import DIRECTIONS, Radial, around, direction, log_radius

_CAUTION = 1.5  # such noise is stronger still inside the passband, where it cannot be measured
_TURN = 0.3  # the expected change of log λ from one sector to the next
_RINGS_PER_OCTAVE = 8  # bins in log |f| and in −log g
_LEVELS = 48


@serial_blas()
def fit_radial(
    stack: NDArray,
    levels: NDArray,
    psf: NDArray,
    sigma: float | None,
    spacing: NDArray | None,
    periodic: bool,
) -> Radial:
    """Fit the principal components of a stack (C, *spatial), which share their noise level.

    `levels` are the channels' means. A volume's `spacing` is fitted too, if it is None.
    """
    h = fft.multiplier(psf, stack.shape[1:])
    data = Periodogram.of(stack, levels, psf, h, periodic)
    return fit_periodogram(data, power(h) if data.short else None, sigma, spacing)


def fit_periodogram(
    raw: Periodogram, g: NDArray | None, sigma: float | None, spacing: NDArray | None
) -> Radial:
    """`fit_radial`, from its periodogram. g (F,) is needed if that has a short window."""
    radial = _fitted(raw, sigma, spacing)
    # A short window smears a steep spectrum outwards. The last fit tells by how much.
    for _ in range(2 if raw.short else 0):
        expected = g * radial.spectra(raw.grid) + radial.sigma**2
        radial = _fitted(raw._replace(power=raw.power / raw.smear(expected)), sigma, spacing)
    return radial


def typical(data: Periodogram, sigma: float | None, spacing: NDArray | None) -> Radial:
    """A quick fit, with no directions, which ignores sharp peaks."""
    return _fit(data, _spacing(data, sigma, spacing), sigma, typical=True)


def _spacing(data: Periodogram, sigma: float | None, given: NDArray | None) -> NDArray:
    shape = data.grid.spatial
    if given is None and len(shape) == 3 and min(shape) > 3:
        return _fit_spacing(data, sigma)
    return np.ones(len(shape)) if given is None else given


def _fitted(data: Periodogram, sigma: float | None, spacing: NDArray | None) -> Radial:
    shape = data.grid.spatial
    steps = _spacing(data, sigma, spacing)
    floor = _noise_floor(data, steps)
    level = floor if sigma is None else sigma
    radial = _fit(data, steps, level, capped=floor is not None)
    if floor is not None:
        return replace(radial, too_sharp=True)
    if len(shape) != 2 or min(shape) < 16:
        return radial
    by_direction = _fit_directions(data, radial)
    turned = data._replace(g=data.g * around(by_direction, data.frequencies))
    return replace(_fit(turned, steps, sigma), by_direction=by_direction)


def _curves(
    data: Periodogram, spacing: NDArray, capped: bool = False, typical: bool = False
) -> list[Curve]:
    """A curve per channel. A bin's `typical` power ignores sharp peaks, such as a grating's."""
    values = np.log(data.power + 1e-300) if typical else data.power
    radius = log_radius(data.frequencies, spacing)
    ring = ((radius - radius.min()) * (_RINGS_PER_OCTAVE / math.log(2))).astype(int)
    level = np.clip(6 - 2 * np.log(data.g + 1e-300), 0, _LEVELS - 1).astype(int)
    key = ring * _LEVELS + level
    terms = (1, radius, data.g, *values)
    sums = np.array([np.bincount(key), *(np.bincount(key, data.weight * x) for x in terms)])
    drawn, size, *totals = sums[:, sums[0] > 0]
    radii, g, *powers = np.array(totals) / size
    ndim = sum(n > 1 for n in data.grid.spatial)
    powers = np.exp(np.add(powers, np.euler_gamma * (1 - 1 / drawn))) if typical else powers
    return [Curve(Bins(size, drawn, radii, g, x), ndim, capped) for x in powers]


def _shared(curves: list[Curve], sigma: float | None) -> list[NDArray]:
    """Fits with one σ, the noisiest channel's: a grey or compressed image's colours have none."""
    fits = [curve.fit(sigma) for curve in curves]
    most = max(x[-1] for x in fits)
    pairs = zip(curves, fits, strict=True)
    return [
        np.append(x[:-1], most) if x[-1] > most - 0.02 else c.fit(math.exp(most / 2))
        for c, x in pairs
    ]


def _noise_floor(data: Periodogram, spacing: NDArray) -> float | None:
    """A σ that covers the detail which the blur cannot have let through; None if there is none."""
    curves = _curves(data, spacing, capped=True, typical=True)
    sigma = None
    for _ in range(3):
        excess = max(c.unexplained(x) for c, x in zip(curves, _shared(curves, sigma), strict=True))
        if not excess:
            break
        sigma = math.sqrt(excess)
    return sigma and _CAUTION * sigma


def _fit(
    data: Periodogram,
    spacing: NDArray,
    sigma: float | None,
    capped: bool = False,
    typical: bool = False,
) -> Radial:
    curves = _curves(data, spacing, capped, typical)
    fits = _shared(curves, sigma)
    log_lam = np.array([curve.at_knots @ x for curve, x in zip(curves, fits, strict=True)])
    sigma = sigma or math.exp(fits[0][-1] / 2)
    return Radial(curves[0].knots, log_lam, spacing, sigma, data.mixing)


def _fit_spacing(data: Periodogram, sigma: float | None) -> NDArray:
    """The likeliest spacing of a volume's slices, whose own pixels are taken to be square."""
    from scipy.optimize import minimize_scalar

    first = data._replace(power=data.power[:1])

    def misfit(value: float) -> float:
        spacing = np.exp([value, 0, 0])
        (curve,) = _curves(first, spacing)
        x = curve.fit(sigma)
        log_lam = (curve.at_knots @ x)[None]
        radial = Radial(curve.knots, log_lam, spacing, math.exp(x[-1] / 2), np.eye(1))
        mean = data.g * radial.at(data.frequencies) + radial.sigma**2
        likelihood = (data.weight * (np.log(mean) + first.power / mean)).sum() / 2
        return likelihood + curve.penalty(x) + value**2

    return np.exp([minimize_scalar(misfit, bounds=(-2.5, 2.5), options={"xatol": 0.05}).x, 0, 0])


def _fit_directions(data: Periodogram, radial: Radial) -> NDArray:
    """The log factor on λ in each sector, by Fisher scoring on the frequencies that show signal."""
    signal = data.g * radial.at(data.frequencies) / radial.sigma**2
    shown = signal > 0.1
    sectors = np.rint(direction(data.frequencies)).astype(int) % DIRECTIONS
    sector, weight = (np.broadcast_to(x, shown.shape)[shown] for x in (sectors, data.weight / 2))
    signal = signal[shown]
    observed = data.power[shown] / radial.sigma**2
    turns = (np.roll(np.eye(DIRECTIONS), 1, 0) - np.eye(DIRECTIONS)) / _TURN
    prior = turns.T @ turns + np.eye(DIRECTIONS)
    logs = np.zeros(DIRECTIONS)
    for _ in range(4):
        inverse = 1 / (signal * np.exp(logs)[sector] + 1)
        share = weight * (1 - inverse)
        score, information = (
            np.bincount(sector, share * x, DIRECTIONS)
            for x in (observed * inverse - 1, 1 - inverse)
        )
        logs += np.clip(np.linalg.solve(prior + np.diag(information), score - prior @ logs), -1, 1)
    return logs
