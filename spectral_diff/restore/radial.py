"""A smooth spectrum: piecewise linear in log |f| and, in 2-D, in the direction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.grid import Grid

DIRECTIONS = 32


@dataclass(frozen=True)
class Radial:
    """log λ (C, K) at the log radii `knots`, flat below the first, and the noise that goes with it.

    Attributes:
        spacing: The pixel's size along each axis.
        by_direction: A term that is added to log λ in each sector.
        too_sharp: Whether the image has detail that the blur cannot have let through.
    """

    knots: NDArray
    log_lam: NDArray
    spacing: NDArray
    sigma: float
    by_direction: NDArray | None = None
    too_sharp: bool = False

    def at(self, frequencies: list[NDArray]) -> NDArray:
        """λ (C, ...)."""
        radius = log_radius(frequencies, self.spacing)
        logs = np.array([np.interp(radius, self.knots, values) for values in self.log_lam])
        if self.by_direction is not None:
            logs += around(self.by_direction, frequencies)
        return np.exp(logs, out=logs)

    def spectra(self, grid: Grid) -> NDArray:
        """λ (C, F), on any grid."""
        return self.at(grid.frequencies()).reshape(len(self.log_lam), -1)


def log_radius(frequencies: list[NDArray], spacing: NDArray) -> NDArray:
    squares = sum((f / step) ** 2 for f, step in zip(frequencies, spacing, strict=True))
    return 0.5 * np.log(np.maximum(squares, 1e-300))


def direction(frequencies: list[NDArray]) -> NDArray:
    """From 0 to DIRECTIONS over the half plane. In the last column, f and −f must agree."""
    down, across = frequencies
    slant = np.where(across == 0.5, np.abs(down), down) / (np.abs(down) + across + 1e-300)
    return (slant + 1) * (DIRECTIONS / 2)


def around(values: NDArray, frequencies: list[NDArray]) -> NDArray:
    """Values per sector, interpolated to these frequencies."""
    closed = np.append(values, values[0])
    return np.interp(direction(frequencies), np.arange(DIRECTIONS + 1), closed)
