"""The solve for a plain border around one channel, with no FFT in its iterations.

The border is a strip beyond each axis. About the point where the strips cross, Hartley's transform
makes everything real: Q is diagonal, and a strip of width w spans w fixed waves along its axis,
times anything along the others. So Q_uu is a few thin matrix products, and each strip alone splits
into w×w systems. Those of the first strip eliminate it. The others' precondition what is left.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import hartley
from spectral_diff.engine.blas import serial_blas
from spectral_diff.engine.cholesky import Factors
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model.grid import Grid
from spectral_diff.restore.unseen import iteration

Shape = tuple[int, ...]
WIDEST = 128  # past this, the products cost more than FFTs
_STIFFEST = 1e12  # from about 1e13, round-off in the elimination can stall the solve


class BorderSolver:
    """For an image of `shape` in the corner of a field of `size`, whose precision is q (F,).

    The unknowns are the waves' coefficients in each later strip, (w, *other axes), end to end.
    """

    @staticmethod
    def suits(grid: Grid, shape: Shape, condition: float) -> bool:
        """Whether narrow strips cross in one channel, and Q's `condition` number is moderate."""
        widths = np.subtract(grid.spatial, shape)
        widest = np.minimum(WIDEST, grid.pixels // np.array(grid.spatial))
        narrow = (widths <= widest).all()
        crossed = widths[-1] > 0 and widths[:-1].any()
        return bool(grid.channels == 1 and narrow and crossed and condition < _STIFFEST)

    @serial_blas()
    def __init__(self, q: NDArray, size: Shape, shape: Shape) -> None:
        self._size = _as_three_axes(size)
        seen = _as_three_axes(shape)
        widths = np.subtract(self._size, seen).tolist()
        self._centre = [n + m - 1 for n, m in zip(self._size, seen, strict=True)]
        self._q = hartley.forward(q, [0, 0, 0], np.empty(self._size))
        strips = [_Strip(self._size, axis, width) for axis, width in enumerate(widths) if width]
        self._first = strips[0]
        self._later = strips[1:]
        self._ends = np.cumsum([math.prod(strip.shape) for strip in self._later])

        # The first strip works on columns of the field, and the later ones on slabs.
        across = math.prod(self._size[1:])
        self._columns = chunks(across, 128 * max(1024 // self._size[0], 1))
        self._slabs = chunks(self._size[0], max(CHUNK // across, 64 // self._size[1], 1))
        self._exact = each(self._exact_factors, self._columns)
        self._rough = each(self._rough_factors, self._slabs)

    def _exact_factors(self, columns: slice) -> Factors:
        return self._first.factors(self._q.reshape(len(self._q), -1)[:, columns], ridge=0.0)

    def _rough_factors(self, slab: slice) -> list[Factors]:
        return [strip.factors(self._q[slab], dtype=np.float32) for strip in self._later]

    @serial_blas()
    def fill(self, modes: NDArray, tolerance: float) -> None:
        """As `Field.fill`."""
        field = hartley.forward(modes, self._centre, np.empty(self._size))
        target = self._pull(field)
        x = iteration.solve(partial(self._apply, field), self._precondition, target, tolerance)

        hartley.forward(modes, self._centre, field)
        each(partial(self._expand, -x, field, True), self._slabs)
        each(partial(self._eliminate, field, False), range(len(self._columns)))
        hartley.inverse(field, self._centre, modes)

    def _apply(self, field: NDArray, x: NDArray) -> NDArray:
        """The system's matrix times the unknowns x. `field` is scratch memory."""
        each(partial(self._expand, x, field, False), self._slabs)
        return self._pull(field)

    def _by_strip(self, x: NDArray, slab: slice) -> list[NDArray]:
        """Views of the unknowns in a slab, for each later strip."""
        pieces = zip(np.split(x, self._ends[:-1]), self._later, strict=True)
        return [piece.reshape(strip.shape)[:, slab] for piece, strip in pieces]

    def _expand(self, x: NDArray, field: NDArray, add: bool, slab: slice) -> None:
        """Put the unknowns into a slab of `field`, or `add` them to it."""
        tile = field[slab]
        for strip, unknowns in zip(self._later, self._by_strip(x, slab), strict=True):
            if add:
                tile += strip.expand(unknowns, np.empty(tile.shape))
            else:
                strip.expand(unknowns, tile)
            add = True

    def _eliminate(self, field: NDArray, weigh: bool, index: int) -> None:
        """Give the first strip its likeliest values in some columns; if `weigh`, multiply by Q."""
        columns = self._columns[index]
        values = field.reshape(len(field), -1)
        q = self._q.reshape(values.shape)
        tile = np.empty((len(q), columns.stop - columns.start))
        _weigh(values, q, columns.start, tile)
        pull = self._first.waves.T @ tile
        np.matmul(self._first.waves, self._exact[index].solve(pull, pull), tile)
        _subtract(values, q, columns.start, tile, weigh)

    def _pull(self, field: NDArray) -> NDArray:
        """Q·field on the later strips, once the first is eliminated. `field` is destroyed."""
        out = np.empty(self._ends[-1])
        each(partial(self._eliminate, field, True), range(len(self._columns)))
        each(partial(self._contract, field, out), self._slabs)
        lines: list[NDArray] = []
        for unknowns in self._by_strip(out, slice(None)):
            lines.extend(unknowns if unknowns.shape[2] > 1 else unknowns.T)
        each(self._clear_crossing, lines)
        return out

    def _contract(self, field: NDArray, out: NDArray, slab: slice) -> None:
        for strip, unknowns in zip(self._later, self._by_strip(out, slab), strict=True):
            strip.contract(strip.waves, field[slab], unknowns)

    def _clear_crossing(self, lines: NDArray) -> None:
        """On the first strip the pull is zero, but for round-off that no iteration could remove."""
        lines -= self._first.waves @ (self._first.waves.T @ lines)

    def _precondition(self, residual: NDArray) -> NDArray:
        out = np.empty(len(residual))
        each(partial(self._sweep, residual, out), range(len(self._slabs)))
        return out

    def _sweep(self, residual: NDArray, out: NDArray, index: int) -> None:
        """In one slab, solve each strip for what the one before it has left, there and back."""
        slab = self._slabs[index]
        q = self._q[slab]
        sources = self._by_strip(residual, slab)
        solutions = self._by_strip(out, slab)
        order = (0, 1, 0) if len(self._later) > 1 else (0,)
        for turn, k in enumerate(order):
            strip = self._later[k]
            explained = np.zeros(sources[k].shape)
            if turn:
                before = order[turn - 1]
                tile = self._later[before].expand(solutions[before], np.empty(q.shape))
                tile *= q
                strip.contract(strip.waves, tile, explained)
            left = (sources[k] - explained).reshape(len(explained), -1)
            solutions[k][...] = self._rough[index][k].solve(left, left).reshape(explained.shape)


def _as_three_axes(shape: Shape) -> Shape:
    """The sides in the order of the half spectrum, with an axis of 1 in the middle of an image."""
    return (shape[-1], *[1] * (3 - len(shape)), *shape[:-1])


class _Strip:
    """The waves cas(θa) (n, width) of the last lines along an axis; a is 0 in their middle."""

    def __init__(self, size: Shape, axis: int, width: int) -> None:
        n = size[axis]
        self.axis = axis
        self.shape = (width, *size[:axis], *size[axis + 1 :])
        require_memory(4 * width * math.prod(self.shape), f"A border {width} pixels wide")
        at_lines = hartley.phases(n, np.arange(1 - width, width, 2))
        self.waves = (at_lines.real + at_lines.imag) / math.sqrt(n)

        # cas(θa) cas(θb) = sin θ(a + b) + cos θ(a − b)
        at_lags = hartley.phases(n, 2 * np.arange(1 - width, width)) / n
        sines = at_lags.imag
        cosines = at_lags.real[:, width - 1 :]
        self._products = np.hstack([sines, cosines])
        a, b = np.indices((width, width))
        self._layout = np.dstack([a + b, sines.shape[1] + np.abs(a - b)])

    def factors(self, q: NDArray, **options: Any) -> Factors:
        sums = np.empty((self._products.shape[1], *np.delete(q.shape, self.axis)))
        self.contract(self._products, q, sums)
        return Factors(sums.reshape(len(sums), -1), self._layout, **options)

    def expand(self, unknowns: NDArray, tile: NDArray) -> NDArray:
        lines, weights = self._matrices(tile, unknowns)
        np.matmul(self.waves, weights, lines)
        return tile

    def contract(self, waves: NDArray, tile: NDArray, unknowns: NDArray) -> None:
        np.matmul(waves.T, *self._matrices(tile, unknowns))

    def _matrices(self, tile: NDArray, unknowns: NDArray) -> tuple[NDArray, NDArray]:
        """Matching views whose columns run along the axis."""
        if self.axis == 2:
            return tile.reshape(-1, tile.shape[2]).T, unknowns.reshape(len(unknowns), -1)
        return tile, unknowns.swapaxes(0, self.axis)


@kernel
def _weigh(values: NDArray, q: NDArray, first: int, tile: NDArray) -> None:
    """tile = values·q, in the columns from `first` on."""
    for i in range(len(tile)):
        row = values[i, first:]
        weights = q[i, first:]
        out = tile[i]
        for j in range(len(out)):
            out[j] = row[j] * weights[j]


@kernel
def _subtract(values: NDArray, q: NDArray, first: int, tile: NDArray, weigh: bool) -> None:
    """Take `tile` off the columns of `values` from `first` on; if `weigh`, multiply them by q."""
    for i in range(len(tile)):
        row = values[i, first:]
        weights = q[i, first:]
        term = tile[i]
        for j in range(len(term)):
            row[j] = (row[j] - term[j]) * (weights[j] if weigh else 1.0)
