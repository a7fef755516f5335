"""Where among the frequencies an error lies."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import chunks, each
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
    def of(cls, grid: Grid, squares: NDArray) -> "Maps":
        """From bias² and spread², (2, C, F), which are destroyed."""
        radius = grid.radius()
        density = min(max(grid.spatial), 512)

        def work(block: slice) -> NDArray:
            ring = np.rint(radius[block] * density).astype(int)
            weight = grid.weights(block)
            summed = squares[..., block].sum(axis=1)
            squares[:, 0, block] = np.sqrt(summed)
            terms = (1, radius[block], *summed)
            return np.array([np.bincount(ring, weight * x, density + 1) for x in terms])

        sums = np.sum(each(work, chunks(grid.size)), axis=0)
        centres, *rings = sums[1:, sums[0] > 0] / sums[0, sums[0] > 0]
        bias, spread = (grid.unfold(half) for half in squares[:, 0])
        return cls(bias, spread, centres, np.sqrt(rings[0]), np.sqrt(rings[1]))
