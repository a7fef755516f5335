"""A smooth spectrum: piecewise linear in log |f| and, in 2-D, in the direction."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import each
from spectral_diff.model.grid import Grid

DIRECTIONS = 32
_BITS = 46  # of a float's 52, those that lie between two entries of the table


@dataclass(frozen=True)
class Radial:
    """log λ (C, K) at the log radii `knots`, flat below the first, and the noise that goes with it.

    Attributes:
        spacing: The pixel's size along each axis.
        mixing: The orthogonal matrix that turns these channels into the image's.
        by_direction: The log of a factor on λ in each sector.
        too_sharp: Whether the image has detail that the blur cannot have let through.
    """

    knots: NDArray
    log_lam: NDArray
    spacing: NDArray
    sigma: float
    mixing: NDArray
    by_direction: NDArray | None = None
    too_sharp: bool = False

    def at(self, frequencies: list[NDArray]) -> NDArray:
        """λ (C, ...)."""
        first, table = self._table
        places = (_squared_radius(frequencies, self.spacing).view(np.int64) - first) * 2.0**-_BITS
        if self.by_direction is None:
            return _interpolated(table, places)
        return _interpolated(table, places) * around(self.by_direction, frequencies)

    def spectra(self, grid: Grid) -> NDArray:
        """λ (C, F), on any grid."""
        out = np.empty((len(self.log_lam), *grid.half))
        each(lambda slab: np.copyto(out[:, slab], self.at(grid.frequencies(slab))), grid.slabs())
        return out.reshape(len(out), -1)

    @cached_property
    def _table(self) -> tuple[int, NDArray]:
        """λ at 64 values of |f|² per octave, and the bits of the first value.

        Between them, the bits of a float are linear in it, so a look-up needs no logarithm.
        """
        low, high = np.exp(2 * self.knots[[0, -1]]).view(np.int64) >> _BITS
        radii = 0.5 * np.log((np.arange(low, high + 2) << _BITS).view(float))
        return low << _BITS, np.exp([np.interp(radii, self.knots, x) for x in self.log_lam])


def _squared_radius(frequencies: list[NDArray], spacing: NDArray) -> NDArray:
    terms = [(f / step) ** 2 for f, step in zip(frequencies, spacing, strict=True)]
    return sum(terms, np.array(1e-300))


def log_radius(frequencies: list[NDArray], spacing: NDArray) -> NDArray:
    return 0.5 * np.log(_squared_radius(frequencies, spacing))


def direction(frequencies: list[NDArray]) -> NDArray:
    """From 0 to DIRECTIONS over the half plane. In the last column, f and −f must agree."""
    down, across = frequencies
    slant = down / (np.abs(down) + (across + 1e-300))
    np.abs(slant, out=slant, where=across == 0.5)
    return (slant + 1) * (DIRECTIONS / 2)


def around(logs: NDArray, frequencies: list[NDArray]) -> NDArray:
    """The factor at these frequencies, from its log in each sector."""
    return _interpolated(np.exp([[*logs, logs[0]]]), direction(frequencies))[0]


def _interpolated(tables: NDArray, places: NDArray) -> NDArray:
    """Each row of `tables` at fractional indices, and flat beyond its ends."""
    out = np.empty((len(tables), *places.shape))
    _interpolate(tables, places.ravel(), out.reshape(len(tables), -1))
    return out


@kernel
def _interpolate(tables: NDArray, places: NDArray, out: NDArray) -> None:
    for i in range(len(places)):
        place = min(max(places[i], 0.0), tables.shape[1] - 1.0)
        below = np.uint32(min(place, tables.shape[1] - 2.0))
        share = place - below
        for c in range(len(tables)):
            out[c, i] = (1 - share) * tables[c, below] + share * tables[c, below + np.uint32(1)]
