"""Many small positive definite systems, with the systems along the last axis.

LAPACK takes them one at a time, and has no batched triangular solve. With NumPy's routines,
`deblur` takes 1.5 to 2 times as long at 512². Here the loops vectorise across a group of
systems.

A factor is (entries, parts, lanes): the lower triangle row by row, with the diagonal inverted, in a
real part and, if it has one, an imaginary part.
"""

import math
from functools import partial

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import chunks, each

_LANES = 32  # a group has a multiple of this many systems; with fewer, LLVM does not vectorise


class Factors:
    """The Cholesky factors of the matrices values[layout].sum(axis=2).

    `values` is (entries, n), real or complex, and `layout` is (size, size, terms). The matrices are
    scaled to a first entry of 1, and `ridge` is added to their diagonals: to precondition, one of
    round-off's size saves a pivot. The factors are computed in float64 and stored in `dtype`.
    """

    def __init__(
        self, values: NDArray, layout: NDArray, ridge: float = 1e-14, dtype: DTypeLike = float
    ) -> None:
        size = len(layout)
        entries = _parts(values)
        _, count, parts = entries.shape
        fit_in_cache = min(max(2**12 // (parts * size**2), 1), 4) * _LANES
        fewest_groups = math.ceil(count / fit_in_cache)
        lanes = min(_LANES * math.ceil(count / (_LANES * fewest_groups)), count)
        groups = math.ceil(count / lanes)

        self._factors = np.empty((groups, size * (size + 1) // 2, parts, lanes), dtype)
        first_entries = values[layout[0, 0]].real.sum(axis=0)
        self._scales = np.pad(1 / first_entries, (0, lanes), "edge")
        factorise = partial(_factorise, entries, layout, self._scales, ridge, self._factors)
        each(lambda run: factorise(run.start, run.stop), chunks(groups, 2**21 // size**3))

    def solve(self, x: NDArray, out: NDArray) -> NDArray:
        """Solve for the right-hand sides x (size, n). `out` may be x."""
        solve = partial(_solve, self._factors, self._scales, _parts(x), _parts(out))
        runs = chunks(len(self._factors), 2**15 // len(x) ** 2)
        each(lambda run: solve(run.start, run.stop), runs)
        return out


def _parts(values: NDArray) -> NDArray:
    return values[..., None].view(float)


@register_jitable(fastmath={"contract"}, forceinline=True)
def _subtract(total: NDArray, a: NDArray, i: int, b: NDArray, j: int, sign: float) -> None:
    """total −= a[i] b[j], with the imaginary part of b[j] times `sign`."""
    i = np.uintp(i)  # type: ignore[assignment]
    j = np.uintp(j)  # type: ignore[assignment]
    if len(total) == 1:
        for n in range(total.shape[1]):
            total[0, n] -= a[i, 0, n] * b[j, 0, n]
        return
    for n in range(total.shape[1]):
        re = b[j, 0, n]
        im = sign * b[j, 1, n]
        total[0, n] -= a[i, 0, n] * re - a[i, 1, n] * im
        total[1, n] -= a[i, 0, n] * im + a[i, 1, n] * re


@register_jitable(fastmath={"contract"}, forceinline=True)
def _add(total: NDArray, values: NDArray, i: int, scales: NDArray, first: int) -> None:
    """total += scales · values[i], from the system `first` on. The last one fills spare lanes."""
    for part in range(len(total)):
        for n in range(total.shape[1]):
            at = np.uintp(min(first + n, values.shape[1] - 1))
            total[part, n] += scales[np.uintp(first + n)] * values[i, at, part]


@register_jitable(forceinline=True)
def _move(out: NDArray, i: int, total: NDArray, factor: NDArray, j: int) -> None:
    """out[i] = total · factor[j], which is real; and clear `total`."""
    i = np.uintp(i)  # type: ignore[assignment]
    j = np.uintp(j)  # type: ignore[assignment]
    for part in range(len(total)):
        for n in range(total.shape[1]):
            out[i, part, n] = factor[j, 0, n] * total[part, n]
            total[part, n] = 0.0


@kernel
def _factorise(
    values: NDArray,
    layout: NDArray,
    scales: NDArray,
    ridge: float,
    factors: NDArray,
    start: int,
    stop: int,
) -> None:
    _, entries, parts, lanes = factors.shape
    factor = np.zeros((entries, parts, lanes))
    total = np.zeros((parts, lanes))
    for group in range(start, stop):
        for i in range(len(layout)):
            for j in range(i + 1):
                row = i * (i + 1) // 2
                column = j * (j + 1) // 2
                for term in range(layout.shape[2]):
                    _add(total, values, layout[i, j, term], scales, group * lanes)
                for k in range(j):
                    _subtract(total, factor, row + k, factor, column + k, -1.0)
                if i > j:
                    _move(factor, row + j, total, factor, column + j)
            for n in range(lanes):
                factor[i * (i + 3) // 2, 0, n] = 1 / np.sqrt(total[0, n] + ridge)
            total[:] = 0
        source = factor.reshape(-1)
        target = factors[group].reshape(-1)
        for n in range(len(source)):
            target[n] = source[n]


@kernel
def _solve(
    factors: NDArray, scales: NDArray, x: NDArray, out: NDArray, start: int, stop: int
) -> None:
    parts, lanes = factors.shape[2:]
    total = np.zeros((parts, lanes))
    y = np.empty((len(x), parts, lanes))
    for group in range(start, stop):
        factor = factors[group]
        first = group * lanes
        for i in range(len(x)):
            row = i * (i + 1) // 2
            _add(total, x, i, scales, first)
            for k in range(i):
                _subtract(total, y, k, factor, row + k, 1.0)
            _move(y, i, total, factor, row + i)
        for i in range(len(x) - 1, -1, -1):
            for part, n in np.ndindex(total.shape):
                total[part, n] = y[i, part, n]
            for k in range(i + 1, len(x)):
                _subtract(total, y, k, factor, k * (k + 1) // 2 + i, -1.0)
            _move(y, i, total, factor, i * (i + 3) // 2)
            for part in range(parts):
                for n in range(min(lanes, x.shape[1] - first)):
                    out[i, np.uintp(first + n), part] = y[i, part, n]
