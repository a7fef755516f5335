"""An image as a lattice of cells, and the frequencies that alias on that lattice.

Each value of a cell, taken from every cell, makes a small image: a plane. A block is one frequency
of the planes' half spectrum. It has two sets of coordinates, a unitary map apart: the planes'
coefficients there, and the whole image's coefficients at the block's aliases. Both are (..., n, B),
with the channel as the slowest index of the n values.
"""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.blas import serial_blas
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import Part, Source, Tiling, indices

_ENTRIES = 1 << 18  # of one matrix for each block of a part
_FEWEST = 8  # blocks in a part, unless they are huge; kernels take that many at once


class Aliases(NamedTuple):
    """Where the aliases (S, B) of some blocks are stored in the image's half spectrum.

    Of f and −f, the one with the lower index stands for both. `mirrored` marks those stored as −f.
    """

    stored: NDArray
    mirrored: NDArray

    def gather(self, half: NDArray) -> NDArray:
        """The values (..., S, B) of spectra (..., F) of real arrays."""
        return self.restore(half[..., self.stored])

    def restore(self, values: NDArray) -> NDArray:
        """The values (..., S, B) at the aliases, from those that are `stored`."""
        return np.where(self.mirrored, values.conj(), values)


@dataclass(frozen=True)
class BlockTiling(Tiling):
    """A tiling whose work calls BLAS, which has the threads to itself if there is only one part."""

    def map[Result](
        self, function: Callable[..., Result], *sources: Source, label: str | None = None
    ) -> list[Result]:
        with serial_blas() if self.length < self.size else nullcontext():
            return super().map(function, *sources, label=label)

    def sum[Result](
        self, function: Callable[..., Result], *sources: Source, label: str | None = None
    ) -> Result:
        with serial_blas() if self.length < self.size else nullcontext():
            return super().sum(function, *sources, label=label)


@dataclass(frozen=True)
class Planes(Grid):
    """The grid of a lattice's planes, which are its channels."""

    def tiling(self, length: int | None = None, *, matrices: bool = True) -> Tiling:
        in_cache = _ENTRIES // self.channels**2
        shared_out = math.ceil(self.size / 8)
        groups = max(min(in_cache, shared_out) // _FEWEST, 1)
        return BlockTiling(self.spatial, length or (groups * _FEWEST if in_cache >= _FEWEST else 1))


@dataclass(frozen=True)
class Lattice:
    """The images of a `grid`, cut into cells of this shape."""

    grid: Grid
    cell: tuple[int, ...]

    @cached_property
    def planes(self) -> Planes:
        counts = tuple(n // side for n, side in zip(self.grid.spatial, self.cell, strict=True))
        return Planes(counts, self.grid.channels * math.prod(self.cell), 0)

    def split(self, images: NDArray) -> NDArray:
        """The planes (..., n, *counts) of images (..., *shape)."""
        stack = self.grid.channels_first(images)
        lead = stack.shape[: -len(self.cell) - 1]
        counts = self.planes.spatial
        cut = stack.reshape(-1, *np.ravel([counts, self.cell], "F"))
        return cut.transpose(self._cell_axes_first).reshape(*lead, -1, *counts)

    def join(self, planes: NDArray) -> NDArray:
        """The inverse of `split`."""
        lead = planes.shape[: -len(self.cell) - 1]
        cut = planes.reshape(-1, *self.cell, *self.planes.spatial)
        stack = cut.transpose(np.argsort(self._cell_axes_first))
        return self.grid.as_given(stack.reshape(*lead, -1, *self.grid.spatial))

    def repeated(self, values: NDArray) -> NDArray:
        """The image that has these n values in every cell."""
        column = values.reshape(-1, *[1] * len(self.cell))
        return self.join(np.broadcast_to(column, self.planes.shape))

    @property
    def _cell_axes_first(self) -> list[int]:
        stop = 2 * len(self.cell) + 1
        return [0, *range(2, stop, 2), *range(1, stop, 2)]

    def _blocks(self, part: Part) -> list[NDArray]:
        """The blocks' frequencies along each axis, in cycles per image."""
        last, *others = np.unravel_index(indices(part), self.planes.half)
        return [*others, last]

    @cached_property
    def _places(self) -> NDArray:
        """The S places in a cell, along each axis."""
        return np.indices(self.cell).reshape(len(self.cell), -1, 1)

    def frequencies(self, part: Part) -> NDArray:
        """The aliases' frequencies (axes, S, B), in cycles per image, from 0 up."""
        axes = zip(self._blocks(part), self.planes.spatial, self._places, strict=True)
        return np.array([block + count * place for block, count, place in axes])

    def cycles_per_pixel(self, part: Part) -> NDArray:
        """The aliases' frequencies (axes, S, B), from −½ to ½."""
        turns = self.frequencies(part) / np.reshape(self.grid.spatial, (-1, 1, 1))
        return turns - (turns > 0.5)

    def both_indices(self, part: Part) -> tuple[NDArray, NDArray]:
        """The indices (S, B) of each alias and of its opposite. Those from F on are not stored."""
        axes = np.roll(self.frequencies(part), 1, axis=0)
        sizes = np.roll(self.grid.spatial, 1)
        own, opposite = (np.ravel_multi_index(tuple(x), sizes, "wrap") for x in (axes, -axes))
        return own, opposite

    def aliases(self, part: Part) -> Aliases:
        own, opposite = self.both_indices(part)
        return Aliases(np.minimum(own, opposite), opposite < own)

    def to_planes(self, waves: NDArray, part: Part) -> NDArray:
        """From the aliases' coordinates to the planes'."""
        by_place = self._over_cell(np.fft.ifftn, waves)
        return by_place * self._shifts(part)

    def to_aliases(self, waves: NDArray, part: Part) -> NDArray:
        """The inverse of `to_planes`."""
        return self._over_cell(np.fft.fftn, waves * self._shifts(part).conj())

    def _over_cell(self, transform: Callable[..., NDArray], waves: NDArray) -> NDArray:
        cells = waves.reshape(-1, *self.cell, waves.shape[-1])
        axes = range(1, len(self.cell) + 1)
        return transform(cells, axes=axes, norm="ortho").reshape(waves.shape)

    def _shifts(self, part: Part) -> NDArray:
        """The phase (n, B) that each plane gains from its place in the cell."""
        axes = zip(self._blocks(part), self._places, self.grid.spatial, strict=True)
        turns = sum(block * place / size for block, place, size in axes)
        return np.tile(np.exp(2j * np.pi * turns), (self.grid.channels, 1))
