"""The eigenvalues and basis of a C×C covariance at each frequency."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power, scaled
from spectral_diff.engine.basis import RUN, Basis
from spectral_diff.engine.jacobi import eigh
from spectral_diff.engine.jit import kernel
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import place


def rank_one(grid: Grid, x: NDArray, floor: float) -> tuple[NDArray, Basis]:
    """Eigenvalues (C, F) and basis of x xᴴ, for x (C, F), which is overwritten.

    Only the first eigenvalue is not zero, and it is zero too where it is at most `floor`.
    """
    values = np.zeros(x.shape, x.real.dtype)
    tiling = grid.tiling()
    if grid.channels == 1:
        return tiling.fill(values, partial(_power_above, floor), x), None
    tiling.map(lambda part: _align(x, values[0], part.start, part.stop, floor), place)
    return values, x


def _power_above(floor: float, x: NDArray) -> NDArray:
    squares = power(x)
    squares[squares <= floor] = 0
    return squares


@kernel
def _align(x: NDArray, norms: NDArray, start: int, stop: int, floor: float) -> None:
    """Replace each vector x[:, f] by the reflection that takes the first axis to its direction."""
    scale = np.empty(RUN)
    for first in range(start, stop, RUN):
        run = slice(first, min(first + RUN, stop))
        total = norms[run]
        head = x[0, run]
        for c in range(len(x)):
            values = x[c, run]
            for i in range(len(values)):
                total[i] += values[i].real ** 2 + values[i].imag ** 2
        for i in range(len(head)):
            norm = np.sqrt(total[i])
            size = np.sqrt(head[i].real ** 2 + head[i].imag ** 2)
            head[i] = head[i] * (1 + norm / size) if size > 1e-100 * norm else norm + 0j
            scale[i] = 1 / np.sqrt(norm * (norm + size)) if total[i] > floor else 0.0
            total[i] *= total[i] > floor
        for c in range(len(x)):
            values = x[c, run]
            for i in range(len(values)):
                values[i] = complex(scale[i] * values[i].real, scale[i] * values[i].imag)


def diagonalise(grid: Grid, matrices: NDArray, scale: float = 1.0) -> tuple[NDArray, Basis]:
    """Eigenvalues (C, F) and basis of `scale` times Hermitian matrices (C, C, F).

    The basis takes the matrices' memory.
    """
    below_diagonal = (matrices[i, j] for i in range(grid.channels) for j in range(i))
    if not any(entry.any() for entry in below_diagonal):
        values = np.einsum("ccf->cf", matrices).real
        return values if values.flags.c_contiguous and scale == 1 else scaled(values, scale), None
    values = np.empty(matrices.shape[1:], matrices.real.dtype)
    basis = matrices.astype(np.result_type(matrices, 1j), copy=False)
    tiling = grid.tiling(matrices=True)
    tiling.map(partial(_diagonalise, scale), matrices, values, basis, label="Diagonalising")
    return values, basis


def _diagonalise(scale: float, matrices: NDArray, values: NDArray, basis: NDArray) -> None:
    found, basis[...] = eigh(matrices)
    above_round_off = np.abs(found) > round_off(values.dtype) * found[0]
    values[...] = scale * found * above_round_off


def round_off(dtype: np.dtype) -> float:
    """The relative size under which a computed value is taken for a structural zero."""
    return 1e-13 if np.finfo(dtype).bits == 64 else 2e-7
