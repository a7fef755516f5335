"""The solve for a plain border around one channel, with no FFT in its iterations.

The border is a strip beyond each axis. About the point where the strips cross, Hartley's transform
makes everything real: Q is diagonal, and a strip of width w spans w fixed waves along its axis,
times anything along the others. So Q_uu is a few thin matrix products, and each strip alone splits
into w×w systems. Those of the first strip eliminate it. The others' precondition what is left.
"""

import math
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
from spectral_diff.restore.unseen import conjugate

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
        narrow = widths <= np.minimum(WIDEST, grid.pixels // np.array(grid.spatial))
        crossed = grid.channels == 1 and widths[-1] and widths[:-1].any() and narrow.all()
        return bool(crossed and condition < _STIFFEST)

    @serial_blas()
    def __init__(self, q: NDArray, size: Shape, shape: Shape) -> None:
        self._size, seen = ((x[-1], *[1] * (3 - len(x)), *x[:-1]) for x in (size, shape))
        self._centre = [n + m - 1 for n, m in zip(self._size, seen, strict=True)]
        self._q = hartley.forward(q, [0, 0, 0], np.empty(self._size))
        pairs = enumerate(zip(self._size, seen, strict=True))
        self._first, *self._later = (_Strip(self._size, i, n - m) for i, (n, m) in pairs if n > m)
        self._ends = np.cumsum([math.prod(strip.shape) for strip in self._later])

        across = math.prod(self._size[1:])
        self._columns = chunks(across, 128 * max(1024 // self._size[0], 1))
        self._slabs = chunks(self._size[0], max(CHUNK // across, 64 // self._size[1], 1))
        flat = self._q.reshape(-1, across)
        self._exact = each(
            lambda part: self._first.factors(flat[:, part], ridge=0.0), self._columns
        )
        self._rough = each(
            lambda slab: [strip.factors(self._q[slab], dtype=np.float32) for strip in self._later],
            self._slabs,
        )

    @serial_blas()
    def fill(self, modes: NDArray, tolerance: float) -> None:
        """As `Field.fill`."""
        field = hartley.forward(modes, self._centre, np.empty(self._size))

        def apply(x: NDArray, out: NDArray) -> None:
            self._expand(x, field, keep=False)
            self._pull(field, out)

        self._pull(field, target := np.empty(self._ends[-1]))
        x = conjugate.solve(apply, self._precondition, target, tolerance)
        self._expand(-x, hartley.forward(modes, self._centre, field), keep=True)
        self._eliminate(field, weigh=False)
        hartley.inverse(field, self._centre, modes)

    def _parts(self, x: NDArray, slab: slice) -> list[NDArray]:
        pairs = zip(self._later, self._ends, strict=True)
        return [x[end - math.prod(s.shape) : end].reshape(s.shape)[:, slab] for s, end in pairs]

    def _expand(self, x: NDArray, field: NDArray, keep: bool) -> None:
        """Put the unknowns into `field`, or add them to it."""

        def work(slab: slice) -> None:
            tile = field[slab]
            for i, (strip, part) in enumerate(zip(self._later, self._parts(x, slab), strict=True)):
                if keep or i:
                    tile += strip.expand(part, np.empty(tile.shape))
                else:
                    strip.expand(part, tile)

        each(work, self._slabs)

    def _eliminate(self, field: NDArray, weigh: bool) -> None:
        """Give the first strip its most likely values; with `weigh`, then multiply by Q."""
        values, q = (x.reshape(len(x), -1) for x in (field, self._q))

        def work(i: int) -> None:
            part = self._columns[i]
            tile = np.empty((len(q), part.stop - part.start))
            _weigh(values, q, part.start, tile)
            pull = self._first.waves.T @ tile
            np.matmul(self._first.waves, self._exact[i].solve(pull, pull), tile)
            _subtract(values, q, part.start, tile, weigh)

        each(work, range(len(self._columns)))

    def _pull(self, field: NDArray, out: NDArray) -> None:
        """Q·field on the later strips, once the first is eliminated."""

        def work(slab: slice) -> None:
            for strip, part in zip(self._later, self._parts(out, slab), strict=True):
                strip.contract(strip.waves, field[slab], part)

        # Where they cross the first it is zero, but for round-off that no iteration could remove.
        def clear(lines: NDArray) -> None:
            lines -= self._first.waves @ (self._first.waves.T @ lines)

        self._eliminate(field, weigh=True)
        each(work, self._slabs)
        parts = self._parts(out, slice(None))
        each(clear, [x for part in parts for x in (part if part.shape[2] > 1 else part.T)])

    def _precondition(self, residual: NDArray, out: NDArray) -> None:
        """A symmetric sweep: each strip is solved for what the one before it has left."""

        def work(i: int) -> None:
            slab = self._slabs[i]
            last = None
            sources = self._parts(residual, slab)
            targets = self._parts(out, slab)
            for k in (0, 1, 0) if len(self._later) > 1 else (0,):
                strip = self._later[k]
                x = np.zeros(sources[k].shape)
                if last is not None:
                    tile = self._later[last].expand(targets[last], np.empty(self._q[slab].shape))
                    strip.contract(strip.waves, np.multiply(tile, self._q[slab], tile), x)
                flat = np.subtract(sources[k], x, x).reshape(len(x), -1)
                last = k
                targets[k][...] = self._rough[i][k].solve(flat, flat).reshape(x.shape)

        each(work, range(len(self._slabs)))


class _Strip:
    """The waves cas(θa) (n, w) of the last w lines along an axis; a is 0 in their middle."""

    def __init__(self, size: Shape, axis: int, w: int) -> None:
        n = size[axis]
        self.axis = axis
        self.shape = (w, *size[:axis], *size[axis + 1 :])
        require_memory(4 * w * math.prod(self.shape), f"A border {w} pixels wide")
        z = hartley.phases(n, np.arange(1 - w, w, 2))
        self.waves = (z.real + z.imag) / math.sqrt(n)
        # cas(θa) cas(θb) = sin θ(a + b) + cos θ(a − b)
        z = hartley.phases(n, 2 * np.arange(1 - w, w)) / n
        (a, b) = np.indices((w, w))
        self._products = np.hstack([z.imag, z.real[:, w - 1 :]])
        self._layout = np.dstack([a + b, 2 * w - 1 + np.abs(a - b)])

    def factors(self, q: NDArray, **options: Any) -> Factors:
        sums = np.empty((self._products.shape[1], *np.delete(q.shape, self.axis)))
        self.contract(self._products, q, sums)
        return Factors(sums.reshape(len(sums), -1), self._layout, **options)

    def expand(self, part: NDArray, tile: NDArray) -> NDArray:
        lines, weights = self._matrices(tile, part)
        np.matmul(self.waves, weights, lines)
        return tile

    def contract(self, waves: NDArray, tile: NDArray, part: NDArray) -> None:
        np.matmul(waves.T, *self._matrices(tile, part))

    def _matrices(self, tile: NDArray, part: NDArray) -> tuple[NDArray, NDArray]:
        """Matching views whose columns run along the axis."""
        if self.axis == 2:
            return tile.reshape(-1, tile.shape[2]).T, part.reshape(len(part), -1)
        return tile, part.swapaxes(0, self.axis)


@kernel
def _weigh(values: NDArray, q: NDArray, first: int, tile: NDArray) -> None:
    for i in range(len(tile)):
        a = values[i, first:]
        b = q[i, first:]
        out = tile[i]
        for j in range(len(out)):
            out[j] = a[j] * b[j]


@kernel
def _subtract(values: NDArray, q: NDArray, first: int, tile: NDArray, weigh: bool) -> None:
    for i in range(len(tile)):
        a = values[i, first:]
        b = q[i, first:]
        term = tile[i]
        for j in range(len(term)):
            a[j] = (a[j] - term[j]) * (b[j] if weigh else 1.0)
