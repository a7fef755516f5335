"""The eigenvalues and basis of a C×C covariance at each frequency."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power, scaled
from spectral_diff.engine.basis import RUN, Basis
from spectral_diff.engine.jacobi import eigh
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each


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


def rank_one(x: NDArray, floor: float) -> tuple[NDArray, Basis]:
    """Eigenvalues (C, F) and basis of x xᴴ, for x (C, F), which is overwritten.

    Only the first eigenvalue is not zero, and it is zero too where it is at most `floor`.
    """
    values = np.zeros(x.shape, x.real.dtype)

    def grey(part: slice) -> None:
        values[0, part] = squares = power(x[0, part])
        values[0, part][squares <= floor] = 0

    def colour(part: slice) -> None:
        _align(x, values[0], part.start, part.stop, floor)

    each(grey if len(x) == 1 else colour, chunks(x.shape[1]))
    return values, None if len(x) == 1 else x


def diagonalise(matrices: NDArray, scale: float = 1.0) -> tuple[NDArray, Basis]:
    """Eigenvalues (C, F) and basis of `scale` times Hermitian matrices (C, C, F).

    The basis takes the matrices' memory.
    """
    channels = len(matrices)
    if not any(matrices[i, j].any() for i in range(channels) for j in range(i)):
        values = np.einsum("ccf->cf", matrices).real
        return values if values.flags.c_contiguous and scale == 1 else scaled(values, scale), None
    values = np.empty(matrices.shape[1:], matrices.real.dtype)
    basis = matrices.astype(np.result_type(matrices, 1j), copy=False)

    def work(block: slice) -> None:
        found, basis[..., block] = eigh(matrices[..., block])
        values[:, block] = scale * found * (np.abs(found) > round_off(values.dtype) * found[0])

    each(work, chunks(values.shape[1], CHUNK // channels**2), "Diagonalising")
    return values, basis


def round_off(dtype: np.dtype) -> float:
    """The relative size under which a computed value is taken for a structural zero."""
    return 1e-13 if np.finfo(dtype).bits == 64 else 2e-7
