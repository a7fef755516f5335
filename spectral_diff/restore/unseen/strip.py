"""The exact inverse of a stationary precision on a strip of a periodic field."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import add_at, taken
from spectral_diff.engine.cholesky import Factors
from spectral_diff.engine.memory import require_memory


class Strip:
    """The lines `gap` along one axis, which are wholly unseen.

    The strip is periodic along the other axes, so one FFT splits it into small systems.

    Args:
        unseen: The mask (C, *spatial) whose pixels, in order, are the unknowns.
        lags: The unitary inverse transform (C, C, *spatial) of the precision's spectrum.
    """

    def __init__(self, unseen: NDArray, axis: int, gap: NDArray, lags: NDArray) -> None:
        channels = len(unseen)
        spatial = unseen.shape[1:]
        self.along = (*spatial[:axis], *spatial[axis + 1 :]) or (1,)
        size = channels * len(gap)
        require_memory(8 * fft.half_size(self.along) * size**2, f"A border of {spatial} pixels")

        inside = np.zeros(unseen.shape, bool)
        inside.swapaxes(0, axis + 1)[gap] = True
        index = np.flatnonzero(inside[unseen])
        index = index.reshape(channels, *spatial[:axis], len(gap), *spatial[axis + 1 :])
        self.index = np.moveaxis(index, axis + 1, 1).reshape(-1)

        needed, which = np.unique((gap[:, None] - gap) % spatial[axis], return_inverse=True)
        stack = np.moveaxis(lags.take(needed, axis + 2), axis + 2, 2).reshape(-1, *self.along)
        pairs = len(needed) * np.arange(channels**2).reshape(channels, 1, channels, 1)
        layout = (pairs + which.reshape(len(gap), 1, len(gap))).reshape(size, size, 1)
        self._factors = Factors(fft.forward(stack / math.sqrt(spatial[axis]), float), layout)

    def add_solution(self, target: NDArray, out: NDArray) -> None:
        """Solve on the strip for its part of `target`, and add the result to its part of `out`."""
        waves = fft.forward(taken(target, self.index).reshape(-1, *self.along), float)
        solution = fft.inverse(self._factors.solve(waves, waves), self.along, overwrite=True)
        add_at(out, self.index, solution.reshape(-1))
