"""A smooth spectrum: piecewise linear in log |f| and, in 2-D, in the direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import each
from spectral_diff.model.grid import Grid

DIRECTIONS = 32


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
        radius = log_radius(frequencies, self.spacing)
        lam = np.exp([np.interp(radius, self.knots, x) for x in self.log_lam])
        return lam if self.by_direction is None else lam * around(self.by_direction, frequencies)

    def spectra(self, grid: Grid) -> NDArray:
        """λ (C, F), on any grid."""
        out = np.empty((len(self.log_lam), *grid.half))
        each(lambda slab: np.copyto(out[:, slab], self.at(grid.frequencies(slab))), grid.slabs())
        return out.reshape(len(out), -1)


def log_radius(frequencies: list[NDArray], spacing: NDArray) -> NDArray:
    """log |f|, for pixels of this size."""
    squares = [(f / step) ** 2 for f, step in zip(frequencies, spacing, strict=True)]
    return 0.5 * np.log(sum(squares, np.array(1e-300)))


def direction(frequencies: list[NDArray]) -> NDArray:
    """From 0 to DIRECTIONS over the half plane. In the last column, f and −f must agree."""
    down, across = frequencies
    slant = down / (np.abs(down) + (across + 1e-300))
    np.abs(slant, out=slant, where=across == 0.5)
    return (slant + 1) * (DIRECTIONS / 2)


def around(logs: NDArray, frequencies: list[NDArray]) -> NDArray:
    """The factor at these frequencies, from its log in each sector."""
    factors = np.exp([*logs, logs[0]])
    return np.interp(direction(frequencies), np.arange(len(factors)), factors)
