"""A unitary C×C change of basis at each frequency.

A basis is None (the identity), a (C, F) array w that stands for the reflection I − w wᴴ, or a
(C, C, F) array whose [:, j, f] is the j-th vector. A reflection costs one image to store, not C.
Slicing the last axis of either array gives the basis at fewer frequencies.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.engine.fft import Update
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.matrices import stacked, unstacked

Basis = NDArray | None
RUN = 256  # frequencies that a kernel works on together
_SHORT = 4  # terms in a product's sums, up to which a call to BLAS for each matrix does not pay


@kernel
def _reflect(w: NDArray, x: NDArray, start: int, stop: int, back: bool) -> None:
    dot = np.empty(RUN, x.dtype)
    for item in x:
        for first in range(start, stop, RUN):
            run = slice(first, min(first + RUN, stop))
            dot[:] = 0
            for c in range(len(w)):
                vector = w[c, run]
                values = item[c, run]
                for i in range(len(values)):
                    dot[i] += vector[i].conjugate() * values[i]
            for c in range(len(w)):
                vector = w[c, run]
                values = item[c, run]
                for i in range(len(values)):
                    values[i] -= vector[i] * dot[i]


@kernel
def _multiply(u: NDArray, x: NDArray, start: int, stop: int, back: bool) -> None:
    old = np.empty((len(u), RUN), x.dtype)
    for item in x:
        for first in range(start, stop, RUN):
            run = slice(first, min(first + RUN, stop))
            for c in range(len(u)):
                values = item[c, run]
                for i in range(len(values)):
                    old[c, i] = values[i]
                    values[i] = 0
            for c, j in np.ndindex(u.shape[:2]):
                entry = u[c, j, run] if back else u[j, c, run]
                values = item[c, run]
                for i in range(len(values)):
                    values[i] += (entry[i] if back else entry[i].conjugate()) * old[j, i]


def rotate(basis: Basis, x: NDArray, part: slice, *, back: bool = False) -> None:
    """Turn x[..., part] into the basis, or back, in place. x (..., C, K) is contiguous."""
    if basis is not None:
        apply = _reflect if basis.ndim == 2 else _multiply
        apply(basis, x.reshape(-1, *x.shape[-2:]), part.start, part.stop, back)


def rotated(basis: Basis, x: NDArray, *, back: bool = False) -> NDArray:
    """A copy of x (C, K), turned into the basis at its first K frequencies, or back."""
    out = x.copy()
    rotate(basis, out, slice(0, x.shape[1]), back=back)
    return out


def rotation(basis: Basis, *, back: bool = False) -> Update | None:
    """`rotate`, for a transform to do on its way."""
    return None if basis is None else Update(len(basis), partial(rotate, basis, back=back))


def same(one: Basis, other: Basis) -> bool:
    """Whether two bases are stored alike, and so are surely equal."""
    return one is other or np.array_equal(one, other)  # type: ignore[arg-type]


def vector(basis: Basis, channels: int, j: int) -> NDArray:
    """The j-th vector, as an array that broadcasts to (C, n)."""
    if basis is None:
        return np.eye(channels)[j, :, None]
    if basis.ndim == 3:
        return basis[:, j]
    out = basis * -basis[j].conj()
    out[j] += 1
    return out


def vectors(basis: Basis, channels: int, count: int) -> NDArray:
    """The basis at its `count` frequencies, as matrices (C, C, count) in float64."""
    return factor(basis, np.ones((channels, count)))


def factor(basis: Basis, values: NDArray) -> NDArray:
    """F (C, k, n) with F Fᴴ the matrices that have this basis and these eigenvalues (C, n).

    Columns that are zero at every frequency are left out.
    """
    channels, count = values.shape
    kept = np.flatnonzero(values.any(axis=1)).tolist()
    out = np.empty((channels, len(kept), count), complex)
    for column, j in enumerate(kept):
        root = np.sqrt(values[j], dtype=float)
        np.multiply(vector(basis, channels, j), root, out=out[:, column])
    return out


def by_channel(basis: Basis, variances: NDArray, weight: NDArray) -> NDArray:
    """The weighted sum of variances (C, n) along the basis, as it falls to each channel."""
    variances = variances * weight
    if basis is None:
        return variances.sum(axis=1)
    shares = power(basis)
    if basis.ndim == 2:
        kept = (1 - shares) ** 2
        shares = shares[:, None] * shares
        np.einsum("ccn->cn", shares)[...] = kept
    return np.einsum("cjn,jn->c", shares, variances)


def product(a: NDArray, b: NDArray) -> NDArray:
    """The matrix products (I, J, n) of a (I, K, n) and b (K, J, n)."""
    if not len(b):
        return np.zeros((len(a), *b.shape[1:]), complex)
    if len(b) > _SHORT:
        return unstacked(stacked(a) @ stacked(b))
    out = np.multiply(a[:, 0, None], b[0], dtype=complex)
    for k in range(1, len(b)):
        out += a[:, k, None] * b[k]
    return out


def times(matrices: NDArray, vectors: NDArray) -> NDArray:
    """The products (I, n) of matrices (I, K, n) and vectors (K, n)."""
    return product(matrices, vectors[:, None])[:, 0]


def adjoint(matrices: NDArray) -> NDArray:
    return matrices.swapaxes(0, 1).conj()
