"""Filling holes: with what they might have held, for the fit; and smoothly, for the result."""

import math
import operator

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.grid import Grid
from spectral_diff.restore.adaptive import spectra
from spectral_diff.restore.fitting.periodogram import taper

_SWEEPS = 6  # for each fit
_FITS = 5


def refilled(
    plane: NDArray, holes: NDArray, psf: NDArray, sigma: float | None, spacing: NDArray | None
) -> NDArray:
    """Holes get the Wiener filter's values again and again, and then noise like the rest's."""
    grid = Grid(plane.shape)
    level = plane.mean(dtype=float)
    size = float(np.ptp(plane))
    weights = taper(plane.shape, 8)
    image = ((plane - level) / size).astype(np.float32)
    share = float(np.sum(taper(plane.shape) ** 2, where=holes, dtype=float) / plane.size)
    places = np.flatnonzero(holes)
    noise = np.random.default_rng(0).standard_normal(len(places), np.float32)
    deviation = 0.0
    for number in range(_FITS):
        data, g = spectra.periodogram(image[None], psf)
        radial = spectra.rough(data, psf, sigma and sigma / size, spacing)
        spacing = radial.spacing
        before = deviation
        deviation = radial.sigma
        if number:  # the holes showed the noise that they were given
            unmixed = (radial.sigma**2 - share * before**2) / (1 - share)
            deviation = math.sqrt(np.clip(unmixed, radial.sigma**2 / 4, 4 * radial.sigma**2))

        signal = g * radial.spectra(grid)[0]
        wiener = (signal / (signal + deviation**2)).astype(np.float32)
        tapered = image * weights
        for _ in range(_SWEEPS):
            filled = grid.filter(tapered, operator.imul, wiener).take(places)
            tapered.put(places, filled)
        image.put(places, np.clip(filled / weights.take(places), -1, 1) + deviation * noise)
        if share < 0.02 or abs(before / deviation - 1) < 0.15:
            break
    return np.where(holes, level + size * image, plane)


def span(planes: NDArray, holes: NDArray) -> None:
    """Give each hole a mean of the values around it, weighted by their nearness. In place."""
    grid = Grid(holes.shape)
    reach = 4 * np.pi * grid.radius()
    falling = (1 + reach) * np.exp(-reach)  # in space, as a power of the distance
    weights = np.abs(grid.filter(1.0 - holes, operator.imul, falling)) + 1e-12
    for plane in planes:
        sums = grid.filter(np.where(holes, np.float64(0), plane), operator.imul, falling)
        np.copyto(plane, np.clip(sums / weights, plane.min(), plane.max()), "same_kind", holes)
