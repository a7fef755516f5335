"""Decompositions of many tiny matrices, by one-sided Jacobi rotations (Hestenes 1958).

LAPACK takes microseconds for each 3×3 matrix. Here the matrices lie along the last axis, so that
loops vectorise across them. In the kernel, a column is (2, height, run): real and imaginary parts.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel

_RUN = 128  # matrices that are turned together
_MOST_SWEEPS = 30  # convergence is quadratic, and takes about 5
_WIDEST = 16  # beyond this, LAPACK is faster
_NULL = 1e-36  # the squared norm of a column that counts as zero


def orthogonalise(matrices: NDArray, rows: int) -> NDArray:
    """Turn each [M; E] into [U; E V] in place, where M = U S Vᴴ, and return S, largest first.

    `matrices` is (height, C, n), and M, its first `rows` ≥ C rows, has a norm of about 1.
    Where S is zero, the column of U may be too.
    """
    if matrices.shape[1] > _WIDEST or matrices.dtype.kind != "c":
        stack = np.moveaxis(matrices, -1, 0)
        stack[:, :rows], norms, turn = np.linalg.svd(stack[:, :rows], full_matrices=False)
        stack[:, rows:] = stack[:, rows:] @ turn.conj().swapaxes(1, 2)
        return norms.T
    norms = np.empty(matrices.shape[1:])
    _orthogonalise(matrices, rows, norms)
    return norms


def eigh(matrices: NDArray) -> tuple[NDArray, NDArray]:
    """The eigenvalues (C, n), largest first, and eigenvectors of Hermitian matrices (C, C, n)."""
    size = len(matrices)
    vectors = np.add(matrices, matrices.swapaxes(0, 1).conj(), order="C", dtype=complex)
    scale = np.maximum(np.abs(vectors).max(axis=(0, 1)), 1e-300)
    vectors *= 1 / scale
    np.einsum("ccf->cf", vectors)[...] += size + 1  # positive definite now, so U = V
    return (orthogonalise(vectors, size) - (size + 1)) * (scale / 2), vectors


@kernel
def _orthogonalise(matrices: NDArray, rows: int, norms: NDArray) -> None:
    height, width, count = matrices.shape
    columns = np.zeros((width, 2, height, _RUN))
    gram = np.empty((4, _RUN))
    for start in range(0, count, _RUN):
        for r, c in np.ndindex(height, width):
            entries = matrices[r, c, start : start + _RUN]
            for i in range(len(entries)):
                columns[c, 0, r, i] = entries[i].real
                columns[c, 1, r, i] = entries[i].imag
        _sweep(columns, rows, gram)
        for c in range(width):
            _gram(columns[c], columns[c], rows, gram)
            lengths = norms[c, start : start + _RUN]
            scale = gram[1]
            for i in range(len(lengths)):
                lengths[i] = np.sqrt(gram[0, i])
                scale[i] = 1 / lengths[i] if gram[0, i] > _NULL else 0.0
            for r in range(height):
                entries = matrices[r, c, start : start + _RUN]
                for i in range(len(entries)):
                    factor = scale[i] if r < rows else 1.0
                    entries[i] = complex(factor * columns[c, 0, r, i], factor * columns[c, 1, r, i])


@register_jitable
def _sweep(columns: NDArray, rows: int, gram: NDArray) -> None:
    """Turn pairs of columns until a whole round of pairs needs no turn."""
    width = len(columns)
    last = 0
    for pair in range(_MOST_SWEEPS * width**2):
        if pair > last + width**2:
            break
        p, q = divmod(pair % width**2, width)
        if p < q:
            _gram(columns[p], columns[q], rows, gram)
            if _unsettled(gram):
                _turn(columns[p], columns[q], gram)
                last = pair


@register_jitable
def _gram(a: NDArray, b: NDArray, rows: int, gram: NDArray) -> None:
    """‖a‖², ‖b‖² and the two parts of aᴴb."""
    gram[:] = 0
    for r in range(rows):
        for i in range(_RUN):
            x = complex(a[0, r, i], a[1, r, i])
            y = complex(b[0, r, i], b[1, r, i])
            gram[0, i] += (x.conjugate() * x).real
            gram[1, i] += (y.conjugate() * y).real
            gram[2, i] += (x.conjugate() * y).real
            gram[3, i] += (x.conjugate() * y).imag


@register_jitable
def _unsettled(gram: NDArray) -> int:
    """How many pairs are not orthogonal, or not in order."""
    count = 0
    for i in range(_RUN):
        aa = gram[0, i]
        bb = gram[1, i]
        cross = gram[2, i] ** 2 + gram[3, i] ** 2
        count += (bb > _NULL) & ((cross > 1e-30 * aa * bb) | (bb > (1 + 1e-14) * aa))
    return count


@register_jitable(error_model="numpy")
def _turn(a: NDArray, b: NDArray, gram: NDArray) -> None:
    """Make a ← u a + v b, where (u, v) is the Gram matrix's leading eigenvector, and b the rest."""
    for i in range(_RUN):
        gap = (gram[0, i] - gram[1, i]) / 2
        cross = gram[2, i] ** 2 + gram[3, i] ** 2
        reach = abs(gap) + np.sqrt(gap * gap + cross) + 1e-150
        scale = 1 / np.sqrt(reach * reach + cross)
        long = reach * scale
        re = gram[2, i] * scale
        im = gram[3, i] * scale
        gram[0, i], gram[1, i] = (long, 0.0) if gap >= 0 else (re, im)
        gram[2, i], gram[3, i] = (re, -im) if gap >= 0 else (long, 0.0)
    for r in range(a.shape[1]):
        ar = a[0, r]
        ai = a[1, r]
        br = b[0, r]
        bi = b[1, r]
        for i in range(_RUN):
            u = complex(gram[0, i], gram[1, i])
            v = complex(gram[2, i], gram[3, i])
            x = complex(ar[i], ai[i])
            y = complex(br[i], bi[i])
            x, y = x * u + y * v, y * u.conjugate() - x * v.conjugate()
            ar[i] = x.real
            ai[i] = x.imag
            br[i] = y.real
            bi[i] = y.imag
