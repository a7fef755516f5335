"""Operators once they know the grid that they act on. `operators` makes them, and checks their fit.

Images here are stacks (C, *spatial). `seen` is a boolean tile (C, *sides) that repeats over one.
"""

import math
import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import transfer
from spectral_diff.model.blocks.lattice import Lattice
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import Part


@dataclass(frozen=True, eq=False)
class Stage(ABC):
    """One operator, on the images of `grid`."""

    grid: Grid

    @property
    def output(self) -> Grid:
        return self.grid

    @property
    def period(self) -> tuple[int, ...]:
        """The least shift of its input, along each axis, that only shifts its output."""
        return (1,) * len(self.grid.spatial)

    @property
    def stride(self) -> tuple[int, ...]:
        """The input's pixels for each of the output's."""
        return (1,) * len(self.grid.spatial)

    @property
    def gain(self) -> float:
        """A bound on the factor by which it multiplies an image's length."""
        return 1.0

    @abstractmethod
    def apply(self, stack: NDArray) -> NDArray: ...

    @abstractmethod
    def adjoint(self, stack: NDArray) -> NDArray: ...

    @abstractmethod
    def seen(self, before: NDArray) -> NDArray:
        """Which values of the output are not always zero, given those of the input."""

    @abstractmethod
    def adjoint_on(self, waves: NDArray, lattice: Lattice, part: Part) -> NDArray:
        """The adjoint on some blocks' aliases (k, n, B). `lattice` is the input's."""


@dataclass(frozen=True, eq=False)
class Blurring(Stage):
    """`psfs` has one for all channels, or one for each."""

    psfs: tuple[NDArray, ...]

    @cached_property
    def h(self) -> NDArray:
        each = [transfer.of_psf(psf, self.grid) for psf in self.psfs]
        return np.array(each) if len(each) > 1 else each[0][None]

    @property
    def gain(self) -> float:
        return max(np.abs(psf).sum() for psf in self.psfs)

    def apply(self, stack: NDArray) -> NDArray:
        return self._filtered(stack, self.h)

    def adjoint(self, stack: NDArray) -> NDArray:
        return self._filtered(stack, self.h.conj())

    def _filtered(self, stack: NDArray, h: NDArray) -> NDArray:
        return replace(self.grid, channel_axis=0).filter(stack, operator.imul, h)

    def seen(self, before: NDArray) -> NDArray:
        return np.ones((self.grid.channels, *self.period), bool)

    def adjoint_on(self, waves: NDArray, lattice: Lattice, part: Part) -> NDArray:
        h = lattice.aliases(part).gather(self.h)
        by_channel = waves.reshape(len(waves), self.grid.channels, *h.shape[1:])
        return (by_channel * h.conj()).reshape(waves.shape)


@dataclass(frozen=True, eq=False)
class Decimation(Stage):
    factors: tuple[int, ...]

    @property
    def output(self) -> Grid:
        spatial = np.floor_divide(self.grid.spatial, self.factors)
        return replace(self.grid, spatial=tuple(spatial.tolist()))

    @property
    def period(self) -> tuple[int, ...]:
        return self.factors

    @property
    def stride(self) -> tuple[int, ...]:
        return self.factors

    @property
    def _kept(self) -> tuple[slice, ...]:
        return slice(None), *(slice(None, None, factor) for factor in self.factors)

    def apply(self, stack: NDArray) -> NDArray:
        return stack[self._kept].copy()

    def adjoint(self, stack: NDArray) -> NDArray:
        out = np.zeros((self.grid.channels, *self.grid.spatial), stack.dtype)
        out[self._kept] = stack
        return out

    def seen(self, before: NDArray) -> NDArray:
        return tiled(before, np.lcm(before.shape[1:], self.factors))[self._kept]

    def adjoint_on(self, waves: NDArray, lattice: Lattice, part: Part) -> NDArray:
        count = waves.shape[-1]
        cells = waves.reshape(-1, *np.floor_divide(lattice.cell, self.factors), count)
        spread = np.tile(cells / math.sqrt(math.prod(self.factors)), (*self.factors, 1))
        return spread.reshape(len(waves), -1, count)


@dataclass(frozen=True, eq=False)
class Masking(Stage):
    tile: NDArray  # (C, *sides)

    @property
    def period(self) -> tuple[int, ...]:
        return self.tile.shape[1:]

    def apply(self, stack: NDArray) -> NDArray:
        return np.where(tiled(self.tile, self.grid.spatial), stack, 0)

    def adjoint(self, stack: NDArray) -> NDArray:
        return self.apply(stack)

    def seen(self, before: NDArray) -> NDArray:
        sides = np.lcm(before.shape[1:], self.period)
        return tiled(before, sides) & tiled(self.tile, sides)

    def adjoint_on(self, waves: NDArray, lattice: Lattice, part: Part) -> NDArray:
        kept = tiled(self.tile, lattice.cell).reshape(-1, 1)
        return lattice.to_aliases(lattice.to_planes(waves, part) * kept, part)


@dataclass(frozen=True, eq=False)
class Mixing(Stage):
    matrix: NDArray  # (C′, C)

    @property
    def output(self) -> Grid:
        return replace(self.grid, channels=len(self.matrix))

    @property
    def gain(self) -> float:
        return float(np.linalg.norm(self.matrix, 2))

    def apply(self, stack: NDArray) -> NDArray:
        return np.tensordot(self.matrix.astype(stack.dtype), stack, 1)

    def adjoint(self, stack: NDArray) -> NDArray:
        return np.tensordot(self.matrix.T.astype(stack.dtype), stack, 1)

    def seen(self, before: NDArray) -> NDArray:
        return np.tensordot(self.matrix != 0, before, 1)

    def adjoint_on(self, waves: NDArray, lattice: Lattice, part: Part) -> NDArray:
        by_channel = waves.reshape(len(waves), len(self.matrix), -1)
        mixed = np.einsum("dc,kdi->kci", self.matrix, by_channel)
        return mixed.reshape(len(waves), -1, waves.shape[-1])


def tiled(tile: NDArray, sides: tuple[int, ...] | NDArray) -> NDArray:
    """A tile (C, *smaller sides), repeated to these."""
    return np.tile(tile, np.floor_divide(sides, tile.shape[1:]))
