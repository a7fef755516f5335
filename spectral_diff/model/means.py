"""The mean of every mode. One that is constant in space is stored by its frequency zero alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.tiling import Part


@dataclass(frozen=True, eq=False)
class Means:
    """Complex values (C, F). `stored` holds them all or, as (C, 1), the only ones not zero."""

    stored: NDArray

    @property
    def constant(self) -> bool:
        """Whether the mean image is constant in each channel."""
        return self.stored.shape[1] == 1

    def at(self, part: Part) -> NDArray:
        """The values (C, n) in full, in float64. They must not be written to."""
        if not self.constant:
            return np.ascontiguousarray(self.stored[:, part], complex)
        count = part.stop - part.start if isinstance(part, slice) else len(part)
        values = np.zeros((len(self.stored), count), complex)
        values[:, _zero_in(part)] = self.stored
        return values

    def put(self, part: slice, values: NDArray) -> None:
        """Set a part to `values`, which must be zero wherever nothing is stored."""
        target = self.stored[:, part]
        target[...] = values[:, : target.shape[1]]

    def at_zero(self) -> NDArray:
        """A view (C, 1) of the values at frequency zero."""
        return self.stored[:, :1]

    def apply(self, linear: Callable[[NDArray], NDArray]) -> Means:
        """The means after a function that treats each frequency alike, and keeps zeros zero."""
        return Means(linear(self.stored))


def _zero_in(part: Part) -> Part:
    if isinstance(part, slice):
        return slice(1 if part.start == 0 else 0)
    return part == 0
