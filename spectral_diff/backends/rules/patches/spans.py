"""The plane of (λ, g): its cells, and the patches that are made of them.

Along each axis a cell is an octave, read off a float's exponent. Three are special: cell 0 is zero
alone, cell 1 has all that is too small for the others, and the last has all that is too large, or
negative. A span is a run of cells, and a patch is a span of λ by a span of g.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.patches.chebyshev import POINTS
from spectral_diff.engine.jit import kernel

CELLS = 193
OCTAVES = 4  # in a span that has not been split
_ONE = 128  # the cell that starts at 1
_BIAS = 1023  # the exponent bits of 1


@kernel
def cells(lam: NDArray, g: NDArray) -> NDArray:
    """Each mode's flat index into a table (CELLS, CELLS)."""
    flat = np.zeros(len(lam), np.uint16)
    for values in (lam, g):
        bits = values.view(np.uint64)
        for i in range(len(values)):
            exponent = np.int64(bits[i] >> np.uint64(52))  # the sign is its top bit
            cell = min(max(exponent - _BIAS + _ONE, 1), CELLS - 1)
            flat[i] = flat[i] * CELLS + (cell if values[i] else 0)
    return flat


class Coordinate(NamedTuple):
    """The map of a span onto [−1, 1]: x ↦ stretch·(s − centre)/(s + centre), s = √(x + shift).

    It sends the negative axis, where the steps have their poles, to a circle well outside. So a
    polynomial in it converges as fast over four octaves as one in x does over one.
    """

    shift: float
    centre: float
    stretch: float


class Span(NamedTuple):
    """The cells from `first` up to `stop`. If `first` is 1, it reaches down towards zero."""

    first: int
    stop: int

    @property
    def cells(self) -> slice:
        return slice(self.first, self.stop)

    def pieces(self) -> list[Span]:
        """The two spans that it splits into; or itself alone, if it is one cell."""
        if self.stop - self.first == 1:
            return [self]
        middle = max((self.first + self.stop) // 2, self.stop - OCTAVES)
        return [Span(self.first, middle), Span(middle, self.stop)]


class Patch(NamedTuple):
    lam: Span
    g: Span

    @property
    def cells(self) -> tuple[slice, slice]:
        return self.lam.cells, self.g.cells

    def pieces(self) -> list[Patch]:
        """The patches that it splits into, if any."""
        found = [Patch(lam, g) for lam in self.lam.pieces() for g in self.g.pieces()]
        return [patch for patch in found if patch != self]


def edges(smooth_below: float) -> list[int]:
    """Where an axis is first cut into spans. One span takes all under about `smooth_below`."""
    cell = _ONE + math.floor(math.log2(max(smooth_below, 2.0**-_ONE)))
    lowest = min(max(cell // OCTAVES * OCTAVES, OCTAVES), CELLS - 1)
    return [0, 1, *range(lowest, CELLS, OCTAVES)]


@functools.cache
def coordinate(span: Span) -> Coordinate:
    if span.first == 0:
        return Coordinate(shift=1.0, centre=1.0, stretch=0.0)
    high = 2.0 ** (span.stop - _ONE)
    shift = 0.0 if span.first > 1 else high / (2**OCTAVES - 1)
    low = 2.0 ** (span.first - _ONE) if span.first > 1 else shift
    top = math.sqrt(high + shift)
    centre = math.sqrt(top * math.sqrt(low))
    return Coordinate(shift, centre, (top + centre) / (top - centre))


@functools.cache
def _span_nodes(span: Span) -> NDArray:
    if span.first == 0:
        return np.zeros(len(POINTS))
    shift, centre, stretch = coordinate(span)
    roots = centre * (stretch + POINTS) / (stretch - POINTS)
    return np.maximum(roots**2 - shift, 2.0**-_ONE * shift)  # a rule may jump at zero itself


def nodes(patches: list[Patch]) -> tuple[NDArray, NDArray]:
    """λ and g, each (patches, N, N), where both coordinates are at Chebyshev points."""
    lam = np.array([_span_nodes(patch.lam) for patch in patches])
    g = np.array([_span_nodes(patch.g) for patch in patches])
    return np.repeat(lam[:, :, None], len(POINTS), 2), np.repeat(g[:, None], len(POINTS), 1)
