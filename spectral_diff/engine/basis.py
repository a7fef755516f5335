"""A unitary C×C change of basis at each frequency.

A basis is None (the identity), a (C, F) array w that stands for the reflection I − w wᴴ, or a
(C, C, F) array whose [:, j, f] is the j-th vector. A reflection costs one image to store, not C.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.fft import Update
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each

Basis = NDArray | None
RUN = 256  # frequencies that a kernel works on together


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


def rotate_block(basis: Basis, x: NDArray, block: slice, *, back: bool = False) -> None:
    """Turn x[..., block] into the basis, or back, in place. x (..., C, K) is contiguous."""
    if basis is not None:
        apply = _reflect if basis.ndim == 2 else _multiply
        apply(basis, x.reshape(-1, *x.shape[-2:]), block.start, block.stop, back)


def rotated(basis: Basis, x: NDArray, *, back: bool = False) -> NDArray:
    """A copy of x (C, K), turned into the basis or back. K may be less than F."""
    out = np.empty(x.shape, x.dtype)

    def work(block: slice) -> None:
        out[:, block] = x[:, block]
        rotate_block(basis, out, block, back=back)

    each(work, chunks(x.shape[1], CHUNK // 2))
    return out


def rotation(basis: Basis, *, back: bool = False) -> Update | None:
    """`rotate_block`, for a transform to do on its way."""
    return None if basis is None else Update(len(basis), partial(rotate_block, basis, back=back))


def shares(basis: Basis, channels: int, j: int, block: slice, values: NDArray) -> NDArray:
    """How the sums of `values` (..., n), along the j-th vector, fall to each channel: (..., C)."""
    if basis is None:
        return values.sum(axis=-1)[..., None] * np.eye(channels)[j]
    sizes = _sizes(basis, j, block.start, block.stop)
    return np.einsum("...i,ci->...c", values, sizes)


@kernel
def _sizes(basis: NDArray, j: int, start: int, stop: int) -> NDArray:
    """|vector|², (C, n)."""
    out = np.empty((len(basis), stop - start))
    for c, sizes in enumerate(out):
        values = basis[c, start:stop] if basis.ndim == 2 else basis[c, j, start:stop]
        for i in range(len(sizes)):
            sizes[i] = values[i].real ** 2 + values[i].imag ** 2
    if basis.ndim == 2:
        own = out[j]
        for c, sizes in enumerate(out):
            for i in range(len(sizes) if c != j else 0):
                sizes[i] *= own[i]
        for i in range(len(own)):
            own[i] = (1 - own[i]) ** 2
    return out


def vector(basis: Basis, channels: int, j: int, block: slice) -> NDArray:
    """The j-th vector (C, n) of the basis, at a block of frequencies."""
    if basis is None:
        return np.broadcast_to(np.eye(channels)[j, :, None], (channels, block.stop - block.start))
    if basis.ndim == 3:
        return basis[:, j, block]
    out = basis[:, block] * -basis[j, block].conj()
    out[j] += 1
    return out


def factor(basis: Basis, values: NDArray, block: slice) -> NDArray:
    """F (C, k, n) with F Fᴴ the matrices that have this basis and these eigenvalues (C, F).

    Columns that are zero throughout the block are left out.
    """
    kept = np.flatnonzero(values[:, block].any(axis=1)).tolist()
    out = np.empty((len(values), len(kept), block.stop - block.start), complex)
    for column, j in zip(out.swapaxes(0, 1), kept, strict=True):
        root = np.sqrt(values[j, block], dtype=float)
        np.multiply(vector(basis, len(values), j, block), root, out=column)
    return out


def product(a: NDArray, b: NDArray, out: NDArray | None = None) -> NDArray:
    """The matrix products (I, J, n) of a (I, K, n) and b (K, J, n)."""
    out = np.empty((len(a), *b.shape[1:]), complex) if out is None else out
    if not len(b):
        out[...] = 0
        return out
    np.multiply(a[:, 0, None], b[0], out=out, casting="same_kind")
    for k in range(1, len(b)):
        out += a[:, k, None] * b[k]
    return out


def adjoint(matrices: NDArray) -> NDArray:
    return matrices.swapaxes(0, 1).conj()
