"""The one owner of work on a half spectrum: its parts, their weights, and the pool.

A block is a set of frequencies that the problem ties together. For a blur it is one frequency,
with all its channels. A part is a run of blocks, which one thread works on while it is in cache.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.pool import chunks, each, summed

Part = slice | NDArray  # frequencies of the half spectrum: a run of them, or their indices
Source = NDArray | Callable[[Any], Any] | None


def cut(source: Source, part: Part) -> Any:
    """What a source holds for a part: an array's last axis is sliced, and a function is called."""
    if source is None:
        return None
    return source(part) if callable(source) else source[..., part]


def place(part: slice) -> slice:
    """A source for functions that must know which part they are working on."""
    return part


def indices(part: Part) -> NDArray:
    return np.arange(part.start, part.stop) if isinstance(part, slice) else part


@dataclass(frozen=True)
class Tiling:
    """The half spectrum of images of this `spatial` shape, cut into parts of `length` blocks.

    The parts do not depend on the number of threads, so neither does any result.
    """

    spatial: tuple[int, ...]
    length: int

    @property
    def size(self) -> int:
        """The number of blocks."""
        return fft.half_size(self.spatial)

    @property
    def paired(self) -> slice:
        """The blocks whose conjugates are not stored: all but the end planes of the halved axis."""
        plane = math.prod(self.spatial[:-1])
        return slice(plane, plane * ((self.spatial[-1] + 1) // 2))

    def parts(self, within: slice | None = None) -> list[slice]:
        """The parts of the whole half spectrum, or of a run of it."""
        if within is None:
            return chunks(self.size, self.length)
        pieces = chunks(within.stop - within.start, self.length)
        return [slice(within.start + x.start, within.start + x.stop) for x in pieces]

    def map[Result](
        self, function: Callable[..., Result], *sources: Source, label: str | None = None
    ) -> list[Result]:
        """Call `function` on each part's `cut` of the sources. A `label` names a progress bar."""
        return each(_on_part(function, sources), self.parts(), label)

    def sum[Result](
        self, function: Callable[..., Result], *sources: Source, label: str | None = None
    ) -> Result:
        """The sum of what `map` would return."""
        return summed(_on_part(function, sources), self.parts(), label)

    def fill(
        self,
        out: NDArray,
        function: Callable[..., NDArray],
        *sources: Source,
        label: str | None = None,
    ) -> NDArray:
        """Put what `map` would return into the parts of `out` (..., F), and return that."""
        self.map(np.copyto, out, _on_part(function, sources), label=label)
        return out

    def weights(self, part: Part) -> NDArray:
        """How many frequencies each block stands for: 1 where −f is stored too, otherwise 2."""
        first = self.paired.start
        stop = self.paired.stop
        if not isinstance(part, slice):
            return 1.0 + ((part >= first) & (part < stop))
        weights = np.ones(part.stop - part.start)
        weights[max(first - part.start, 0) : max(stop - part.start, 0)] = 2
        return weights

    def noise_scale(self, part: Part) -> NDArray:
        """The factor that makes complex noise, with standard parts, the spectrum of white noise.

        Where f and −f are both stored, their noises are independent. The inverse transform keeps
        the Hermitian part, which has half the variance; so there the factor is 1, and not √½.
        """
        return 1 / np.sqrt(self.weights(part))

    def total(self, values: NDArray) -> float:
        """The sum over the full spectrum of values (..., F) that are even in f."""
        return float(self.sum(weighted_sum, values, self.weights))

    def real(self, part: slice) -> NDArray:
        """The positions in a part at which f = −f, so that a coefficient is real."""
        sides = (self.spatial[-1], *self.spatial[:-1])
        ends = [[0] if n % 2 else [0, n // 2] for n in sides]
        real = np.ravel_multi_index(np.ix_(*ends), fft.half_shape(self.spatial)).reshape(-1)
        return real[(real >= part.start) & (real < part.stop)] - part.start


def weighted_sum(values: NDArray, weights: NDArray) -> float:
    """The sum of values (..., n), each times its block's weight."""
    return np.einsum("...n,n->...", values, weights).sum()


def _on_part[Result](function: Callable[..., Result], sources: tuple) -> Callable[[slice], Result]:
    return lambda part: function(*(cut(source, part) for source in sources))
