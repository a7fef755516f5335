"""The tapered periodogram, at enough frequencies to fit a smooth spectrum on."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power
from spectral_diff.model.grid import Grid
from spectral_diff.restore.measured import extent

_TAPER = 0.25  # the share of each axis over which the window falls to zero
# The least fall, in pixels and in widths of the PSF. A steeper one leaks low frequencies into those
# that the blur has dimmed.
_RAMP = 32
_RAMP_WIDTHS = 10
_PER_OCTAVE = 1 << 15  # frequencies that are kept


class Periodogram(NamedTuple):
    """`power` (C, n) and g at the indices `kept`; each stands for `weight` frequencies."""

    grid: Grid
    windows: Sequence[NDArray]
    short: bool  # whether an axis is so short that the window smears the spectrum
    kept: NDArray
    frequencies: list[NDArray]
    weight: NDArray
    mixing: NDArray  # turns the components back into channels
    g: NDArray
    power: NDArray
    waves: NDArray  # the components' coefficients

    @classmethod
    def of(
        cls, stack: NDArray, levels: NDArray, psf: NDArray, h: NDArray, periodic: bool
    ) -> Periodogram:
        """Of the principal components of a stack (C, *spatial), less its `levels` (C,)."""
        grid = Grid(stack.shape[1:])
        windows = []
        short = False
        for axis, length in enumerate(() if periodic else grid.spatial):
            ramp = max(_RAMP, _RAMP_WIDTHS * extent(psf, axis, 1 / 6) / 2)
            windows.append(window(length, ramp))
            short |= length > 1 and length < 4 * ramp

        kept, frequencies, weight = _thinned(grid)
        waves = fft.forward(stack, float, levels, windows).take(kept, axis=1)
        covariance = ((weight * waves) @ waves.conj().T).real
        mixing = np.linalg.eigh(covariance).eigenvectors[:, ::-1]  # the strongest first
        components = mixing.T @ waves
        return cls(
            grid=grid,
            windows=windows,
            short=short,
            kept=kept,
            frequencies=frequencies,
            weight=weight,
            mixing=mixing,
            g=power(h[kept]),
            power=power(components),
            waves=components,
        )

    def smear(self, spectra: NDArray) -> NDArray:
        """The factor (C, n) by which the window changes the periodogram of these spectra (C, F)."""
        seen = smeared(spectra, self.grid.spatial, self.windows)
        return np.maximum(seen[:, self.kept], spectra.min()) / spectra[:, self.kept]


def smeared(spectra: NDArray, spatial: tuple[int, ...], windows: Sequence[NDArray]) -> NDArray:
    """The mean periodogram of fields with these spectra (C, F), under a window along each axis."""
    lags = fft.inverse(spectra + 0j, spatial, overwrite=True)
    for along in np.ix_(*windows):
        waves = fft.forward(along.reshape(1, -1), float)
        overlap = fft.inverse(power(waves) + 0j, (along.size,))
        lags *= overlap.reshape(along.shape) / overlap[0, 0]
    return fft.forward(lags, float).real


def window(length: int, least: float = _RAMP) -> NDArray:
    """Tukey's, with a mean square of 1."""
    edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    ramp = max(_TAPER * length / 2, min(length / 2, least))
    values = np.sin(np.pi / 2 * np.minimum(edge / ramp, 1)) ** 2
    return values / np.sqrt(np.mean(values**2))


def taper(shape: tuple[int, ...], least: float = _RAMP) -> NDArray:
    """A `window` along each axis, in float32."""
    return math.prod(np.ix_(*(window(n, least).astype(np.float32) for n in shape)))  # type: ignore[return-value]


@functools.lru_cache(maxsize=2)
def _thinned(grid: Grid) -> tuple[NDArray, list[NDArray], NDArray]:
    """Indices into F, their frequencies and their weights.

    They hold every low frequency but zero, and a fixed random share of each higher octave.
    """
    *others, halved = (np.ravel(f) for f in grid.frequencies())
    axes = [halved, *others]  # in the order of the half spectrum
    rng = np.random.default_rng(0)
    places = []
    weights = []
    reach = 0.5
    while reach:
        box = [np.flatnonzero(np.abs(f) <= reach) for f in axes]
        drawn, weight = _drawn_from(box, rng)
        reach = reach / 2 if weight > 1 else 0  # what lies within is left to the next round
        outside = np.any([np.abs(f[i]) > reach for f, i in zip(axes, drawn, strict=True)], axis=0)
        places.append(drawn[:, outside])
        weights.append(np.full(outside.sum(), weight))

    place = np.hstack(places)
    index = np.ravel_multi_index(tuple(place), grid.half)
    halved, *others = (f[i] for f, i in zip(axes, place, strict=True))
    return index, [*others, halved], np.concatenate(weights) * grid.tiling().weights(index)


def _drawn_from(box: list[NDArray], rng: np.random.Generator) -> tuple[NDArray, float]:
    """Some points (axes, n) of a box, given by its indices; and how many each stands for."""
    sides = [len(side) for side in box]
    size = math.prod(sides)
    count = min(size, 2 * _PER_OCTAVE)
    flat = np.sort(rng.choice(size, count, replace=False, shuffle=False))
    within = np.unravel_index(flat, sides)
    return np.array([side[i] for side, i in zip(box, within, strict=True)]), size / count
