"""Where among the frequencies an error lies."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import halves
from spectral_diff.model.grid import Grid


@dataclass(frozen=True, eq=False)
class Maps:
    """An error by frequency, with the channels' squares summed.

    Attributes:
        bias: The bias at each frequency, laid out as `np.fft.fftn` does.
        spread: The error in standard deviation, likewise.
        radius: The mean |f| of each ring of frequencies, in cycles per pixel.
        radial_bias: The root mean square of `bias` in each ring.
        radial_spread: That of `spread`.
    """

    bias: NDArray
    spread: NDArray
    radius: NDArray
    radial_bias: NDArray
    radial_spread: NDArray

    @property
    def w2(self) -> NDArray:
        """W₂ at each frequency. Its squares sum to the square of the total."""
        return np.hypot(self.bias, self.spread)

    @classmethod
    def of(cls, grid: Grid, errors: NDArray) -> Maps:
        """From the bias and the spread on the half spectrum, (2, F)."""
        tiling = grid.tiling()
        by_ring = partial(_ring_sums, min(max(grid.spatial), 512))
        sums = tiling.sum(by_ring, grid.radius(), errors, tiling.weights)
        sizes, *totals = sums[:, sums[0] > 0]
        radius, bias2, spread2 = totals / sizes
        bias, spread = (halves.unfold(grid, half) for half in errors)
        return cls(bias, spread, radius, np.sqrt(bias2), np.sqrt(spread2))


def _ring_sums(density: int, radius: NDArray, errors: NDArray, weight: NDArray) -> NDArray:
    """Each ring's sums of 1, |f|, bias² and spread². Rings are 1/density wide."""
    ring = np.rint(radius * density).astype(int)
    terms = 1, radius, *errors**2
    return np.array([np.bincount(ring, weight * x, density + 1) for x in terms])
