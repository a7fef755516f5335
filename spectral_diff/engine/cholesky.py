"""Many small positive definite systems, with the systems along the last axis.

LAPACK takes them one at a time, and has no batched triangular solve. Here the loops vectorise
across a group of systems. A factor is (entries, 2, lanes): the lower triangle row by row, in real
and imaginary parts, with the diagonal inverted.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import blocks, each

_LANES = 32  # systems in a group; with fewer, LLVM does not vectorise


class Factors:
    """The Cholesky factors of the matrices values[layout] (size, size, n), to precondition with.

    The diagonal is raised by round-off's size, so that no pivot is lost to it.
    """

    def __init__(self, values: NDArray, layout: NDArray) -> None:
        size, count = len(layout), values.shape[1]
        lanes = min(_LANES, count)
        groups = -(-count // lanes)
        self._factors = np.empty((groups, size * (size + 1) // 2, 2, lanes))
        each(
            lambda part: _factorise(values, layout, self._factors, part.start, part.stop),
            blocks(groups, 2**20 // size**3),
        )

    def solve(self, x: NDArray) -> NDArray:
        """Solve for the right-hand sides x (size, n), in place."""
        parts = blocks(len(self._factors), 2**14 // len(x) ** 2)
        each(lambda part: _solve(self._factors, x, part.start, part.stop), parts)
        return x


@register_jitable(fastmath={"contract"}, forceinline=True)
def _subtract(total: NDArray, a: NDArray, i: int, b: NDArray, j: int, sign: float) -> None:
    """total −= a[i] b[j], with the imaginary part of b[j] times `sign`."""
    i, j = np.uintp(i), np.uintp(j)  # type: ignore[assignment]
    for n in range(total.shape[1]):
        re, im = b[j, 0, n], sign * b[j, 1, n]
        total[0, n] -= a[i, 0, n] * re - a[i, 1, n] * im
        total[1, n] -= a[i, 0, n] * im + a[i, 1, n] * re


@register_jitable(forceinline=True)
def _load(total: NDArray, row: NDArray, group: int) -> None:
    for n in range(total.shape[1]):
        z = row[min(group * total.shape[1] + n, len(row) - 1)]
        total[0, n], total[1, n] = z.real, z.imag


@register_jitable(forceinline=True)
def _store(out: NDArray, total: NDArray, scale: NDArray) -> None:
    for n in range(len(scale)):
        out[0, n], out[1, n] = scale[n] * total[0, n], scale[n] * total[1, n]


@kernel
def _factorise(values: NDArray, layout: NDArray, factors: NDArray, start: int, stop: int) -> None:
    lanes = factors.shape[3]
    total = np.empty((2, lanes))
    for group in range(start, stop):
        factor = factors[group]
        for i in range(len(layout)):
            for j in range(i + 1):
                row, column = i * (i + 1) // 2, j * (j + 1) // 2
                _load(total, values[layout[i, j]], group)
                for k in range(j):
                    _subtract(total, factor, row + k, factor, column + k, -1.0)
                if i > j:
                    _store(factor[row + j], total, factor[column + j, 0])
            for n in range(lanes):
                raised = 1e-14 * values[layout[i, i], min(group * lanes + n, values.shape[1] - 1)]
                factor[i * (i + 3) // 2, 0, n] = 1 / np.sqrt(total[0, n] + raised.real)


@kernel
def _solve(factors: NDArray, x: NDArray, start: int, stop: int) -> None:
    lanes = factors.shape[3]
    total, y, ones = np.empty((2, lanes)), np.empty((len(x), 2, lanes)), np.ones(lanes)
    for group in range(start, stop):
        factor = factors[group]
        for i in range(len(x)):
            row = i * (i + 1) // 2
            _load(total, x[i], group)
            for k in range(i):
                _subtract(total, y, k, factor, row + k, 1.0)
            _store(y[i], total, factor[row + i, 0])
        for i in range(len(x) - 1, -1, -1):
            _store(total, y[i], ones)
            for k in range(i + 1, len(x)):
                _subtract(total, y, k, factor, k * (k + 1) // 2 + i, -1.0)
            _store(y[i], total, factor[i * (i + 3) // 2, 0])
            out = x[i, group * lanes : (group + 1) * lanes]
            for n in range(len(out)):
                out[n] = complex(y[i, 0, n], y[i, 1, n])
