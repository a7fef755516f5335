"""A whole operator on a grid: its stages, its cell, and its matrix on each block."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import checks
from spectral_diff.model.blocks.lattice import Lattice
from spectral_diff.model.blocks.stages import Stage, tiled
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import Part, indices


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Stages in the order applied, and a `cell` of their input with which they all repeat."""

    stages: tuple[Stage, ...]
    cell: tuple[int, ...]

    @classmethod
    def of(cls, stages: list[Stage]) -> Pipeline:
        """With the least cell, which must divide the image."""
        spatial = stages[0].grid.spatial
        cell = stride = np.ones(len(spatial), int)
        for stage in stages:
            cell = np.lcm(cell, stride * stage.period)
            stride = stride * stage.stride
        if (spatial % cell).any():
            raise _does_not_divide(spatial, cell)
        return cls(tuple(stages), tuple(cell.tolist()))

    @cached_property
    def lattices(self) -> list[Lattice]:
        """That of each stage's input, and then that of the output. All have the same blocks."""
        found = [Lattice(self.stages[0].grid, self.cell)]
        for stage in self.stages:
            cell = np.floor_divide(found[-1].cell, stage.stride)
            found.append(Lattice(stage.output, tuple(cell.tolist())))
        return found

    @property
    def output(self) -> Grid:
        return self.stages[-1].output

    @cached_property
    def gain(self) -> float:
        """A bound on the factor by which it multiplies an image's length."""
        return math.prod(stage.gain for stage in self.stages)

    @cached_property
    def seen(self) -> NDArray:
        """Whether each of the output's planes is observed."""
        first = self.stages[0].grid
        seen = np.ones((first.channels, *[1] * len(self.cell)), bool)
        for stage in self.stages:
            seen = stage.seen(seen)
        return tiled(seen, self.lattices[-1].cell).ravel()

    def apply(self, image: NDArray) -> NDArray:
        stack = _as_floats(self.stages[0].grid.channels_first(image))
        for stage in self.stages:
            stack = stage.apply(stack)
        return self.output.as_given(stack)

    def adjoint(self, image: NDArray) -> NDArray:
        stack = _as_floats(self.output.channels_first(image))
        for stage in reversed(self.stages):
            stack = stage.adjoint(stack)
        return self.stages[0].grid.as_given(stack)

    def adjoint_on(self, part: Part) -> NDArray:
        """What the adjoint makes of each of the m observed planes, on the aliases: (m, n, B)."""
        *inputs, output = self.lattices
        units = np.eye(len(self.seen))[self.seen, :, None] * np.ones(len(indices(part)))
        waves = output.to_aliases(units, part)
        for stage, lattice in zip(self.stages[::-1], inputs[::-1], strict=True):
            waves = stage.adjoint_on(waves, lattice, part)
        return waves


def _as_floats(values: NDArray) -> NDArray:
    return values.astype(checks.precision(values), copy=False)


def sides(shape: tuple[int, ...] | NDArray) -> str:
    """A shape, as messages give it."""
    return "×".join(map(str, shape))


def _does_not_divide(spatial: tuple[int, ...], cell: NDArray) -> ValueError:
    below = spatial // cell * cell
    above = np.ceil(spatial / cell).astype(int) * cell
    choices = " or ".join(sides(x) for x in (below, above) if math.prod(x))
    colour = " If an axis holds colours, name it with `channel_axis`." * (len(spatial) == 3)
    return ValueError(
        f"The operator repeats every {sides(cell)} pixels, which does not divide the image's "
        f"{sides(spatial)}. Use an image of {choices}, or another factor or tile.{colour}"
    )
