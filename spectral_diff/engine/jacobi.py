"""Decompositions of many tiny matrices, by one-sided Jacobi rotations (Hestenes 1958).

LAPACK takes microseconds for each 3×3 matrix. Here eight are turned at once, in vector registers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import lanes as vectors
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.lanes import (
    add_product,
    any_positive,
    conj,
    dot,
    inlined,
    lanes,
    maximum,
    real,
    sqrt,
    where_positive,
    zero_like,
)

_MOST_SWEEPS = 30  # convergence is quadratic, and takes about 5
_WIDEST = 32  # beyond this, LAPACK is faster
_NULL = 1e-36  # the squared norm of a column that counts as zero


def orthogonalise(matrices: NDArray, rows: int) -> NDArray:
    """Turn each [M; E] into [U; E V] in place, where M = U S Vᴴ, and return S, largest first.

    `matrices` is (height, C, n), and M, its first `rows` ≥ C rows, has a norm of about 1.
    Where S is zero, the column of U may be too.
    """
    if matrices.shape[1] > _WIDEST:
        stack = np.moveaxis(matrices, -1, 0)
        stack[:, :rows], norms, turn = np.linalg.svd(stack[:, :rows], full_matrices=False)
        stack[:, rows:] = stack[:, rows:] @ turn.conj().swapaxes(1, 2)
        return norms.T
    _, width, count = matrices.shape
    columns = vectors.pack(matrices.swapaxes(0, 1))
    norms = vectors.empty((len(columns), width), float)
    _orthogonalise(columns, rows, norms)
    matrices[...] = vectors.unpack(columns, count).swapaxes(0, 1)
    return vectors.unpack(norms, count)


def eigh(matrices: NDArray) -> tuple[NDArray, NDArray]:
    """The eigenvalues (C, n), largest first, and eigenvectors of Hermitian matrices (C, C, n)."""
    size = len(matrices)
    vectors = np.add(matrices, matrices.swapaxes(0, 1).conj(), order="C", dtype=complex)
    scale = np.maximum(np.abs(vectors).max(axis=(0, 1)), 1e-300)
    vectors *= 1 / scale
    np.einsum("ccf->cf", vectors)[...] += size + 1  # positive definite now, so U = V
    return (orthogonalise(vectors, size) - (size + 1)) * (scale / 2), vectors


@kernel
def _orthogonalise(packed: NDArray, rows: int, norms: NDArray) -> None:
    for group in range(len(packed)):
        columns = lanes(packed)[group]
        sweep(columns, rows, 1e-30, 1 + 1e-14)
        for c in range(len(columns)):
            square = real(dot(columns[c], columns[c], rows))
            length = lanes(norms)[group, c] = sqrt(square)
            scale = where_positive(square - _NULL, 1.0 / length, zero_like(length))
            for r in range(rows):
                columns[c, r] = scale * columns[c, r]


@inlined
def sweep(columns: Any, rows: int, slack: float, disorder: float) -> None:
    """Turn pairs of columns until a whole round of pairs needs no turn.

    A pair needs one if its squared cosine is over `slack`, or if the second's squared length is
    over `disorder` times the first's. Both are taken on the first `rows` entries.
    """
    width = len(columns)
    pairs = width * (width - 1) // 2
    settled = 0
    for _ in range(_MOST_SWEEPS):
        for p in range(width):
            for q in range(p + 1, width):
                aa, bb, ab = _gram(columns[p], columns[q], rows)
                cross = real(ab * conj(ab))
                need = maximum(cross - slack * aa * bb, bb - disorder * aa)
                settled += 1
                if any_positive(where_positive(bb - _NULL, need, zero_like(need))):
                    _turn(columns[p], columns[q], 0.5 * (aa - bb), ab, cross)
                    settled = 0
                if settled == pairs:
                    return


@inlined
def _gram(a: Any, b: Any, rows: int) -> tuple[Any, Any, Any]:
    """‖a‖², ‖b‖² and aᴴb."""
    aa = bb = real(zero_like(a[0]))
    ab = zero_like(a[0])
    for r in range(rows):
        aa = real(add_product(aa, a[r], conj(a[r])))
        bb = real(add_product(bb, b[r], conj(b[r])))
        ab = add_product(ab, conj(a[r]), b[r])
    return aa, bb, ab


@inlined
def _turn(a: Any, b: Any, gap: Any, ab: Any, cross: Any) -> None:
    """Make a ← u a + v b, where (u, v) is the Gram matrix's leading eigenvector, and b the rest."""
    reach = maximum(gap, -gap) + sqrt(gap * gap + cross) + 1e-150
    scale = 1.0 / sqrt(reach * reach + cross)
    u = where_positive(-gap, ab * scale, reach * scale)
    v = where_positive(-gap, reach * scale, conj(ab) * scale)
    for r in range(len(a)):
        x = a[r]
        y = b[r]
        a[r] = add_product(x * u, y, v)
        b[r] = add_product(y * conj(u), -x, conj(v))
