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

    @classmethod
    def of(
        cls, stack: NDArray, levels: NDArray, psf: NDArray, h: NDArray, periodic: bool
    ) -> "Periodogram":
        """Of the principal components of a stack (C, *spatial), less its `levels` (C,)."""
        grid = Grid(stack.shape[1:])
        ramps = [max(_RAMP, _RAMP_WIDTHS * extent(psf, i, 1 / 6) / 2) for i in range(psf.ndim)]
        sides = [] if periodic else list(zip(grid.spatial, ramps, strict=True))
        windows = [_window(*x) for x in sides]
        short = any(1 < n < 4 * k for n, k in sides)
        index, frequencies, weight = _thinned(grid)
        waves = fft.forward(stack, float, levels, windows).take(index, axis=1)
        mixing = np.linalg.eigh(((weight * waves) @ waves.conj().T).real)[1][:, ::-1]
        powers = power(h[index]), power(mixing.T @ waves)
        return cls(grid, windows, short, index, frequencies, weight, mixing, *powers)

    def smear(self, spectra: NDArray) -> NDArray:
        """The factor (C, n) by which the window changes the periodogram of these spectra (C, F)."""
        lags = fft.inverse(spectra + 0j, self.grid.spatial, overwrite=True)
        for window in np.ix_(*self.windows):
            waves = fft.forward(window.reshape(1, -1), float)
            overlap = fft.inverse(power(waves) + 0j, (window.size,))
            lags *= overlap.reshape(window.shape) / overlap[0, 0]
        smeared = np.maximum(fft.forward(lags, float).real[:, self.kept], spectra.min())
        return smeared / spectra[:, self.kept]


def _window(length: int, least: float) -> NDArray:
    """Tukey's, with a mean square of 1."""
    edge = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
    ramp = max(_TAPER * length / 2, min(length / 2, least))
    window = np.sin(np.pi / 2 * np.minimum(edge / ramp, 1)) ** 2
    return window / np.sqrt(np.mean(window**2))


@functools.lru_cache(maxsize=2)
def _thinned(grid: Grid) -> tuple[NDArray, list[NDArray], NDArray]:
    """Indices into F, their frequencies and their weights: every low frequency but zero, and a
    fixed random share of each higher octave."""
    *others, last = (np.ravel(f) for f in grid.frequencies())
    axes = [last, *others]
    rng = np.random.default_rng(0)
    found = []
    reach = 0.5
    while reach:
        box = [np.flatnonzero(np.abs(f) <= reach) for f in axes]
        size = math.prod(map(len, box))
        drawn = np.sort(rng.choice(size, min(size, 2 * _PER_OCTAVE), replace=False, shuffle=False))
        at = [
            side[i] for side, i in zip(box, np.unravel_index(drawn, [*map(len, box)]), strict=True)
        ]
        reach = reach / 2 if len(drawn) < size else 0
        kept = np.any([np.abs(f[i]) > reach for f, i in zip(axes, at, strict=True)], axis=0)
        found.append((np.array(at)[:, kept], np.full(kept.sum(), size / len(drawn))))
    where, weight = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    last, *others = (f[i] for f, i in zip(axes, where, strict=True))
    index = np.ravel_multi_index(tuple(where), grid.half)
    return index, [*others, last], weight * grid.tiling().weights(index)
