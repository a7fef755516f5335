"""A unitary C×C change of basis at each frequency.

A basis is None (the identity), a (C, F) array w that stands for the reflection I − w wᴴ, or a
(C, C, F) array whose [:, j, f] is the j-th vector. A reflection costs one image to store, not C.
"""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import BLOCK, blocks, each, scaled

Basis = NDArray | None


@kernel
def _reflect(w: NDArray, x: NDArray, start: int, stop: int, back: bool) -> None:
    for item in range(x.shape[0]):
        for f in range(start, stop):
            dot = 0j
            for c in range(x.shape[1]):
                dot += w[c, f].conjugate() * x[item, c, f]
            for c in range(x.shape[1]):
                x[item, c, f] -= w[c, f] * dot


@kernel
def _multiply(u: NDArray, x: NDArray, start: int, stop: int, back: bool) -> None:
    old = np.empty(x.shape[1], np.complex128)
    for item in range(x.shape[0]):
        for f in range(start, stop):
            for c in range(len(old)):
                old[c] = x[item, c, f]
            for c in range(len(old)):
                total = 0j
                for j in range(len(old)):
                    total += (u[c, j, f] if back else u[j, c, f].conjugate()) * old[j]
                x[item, c, f] = total


def rotate(basis: Basis, x: NDArray, *, back: bool = False) -> NDArray:
    """Turn contiguous x (..., C, K) into the basis, or back, in place. K may be less than F."""
    if basis is not None:
        apply = _reflect if basis.ndim == 2 else _multiply
        stack = x.reshape(-1, *x.shape[-2:])
        parts = blocks(x.shape[-1], BLOCK // len(stack))
        each(lambda part: apply(basis, stack, part.start, part.stop, back), parts)
    return x


def rotated(basis: Basis, x: NDArray, *, back: bool = False) -> NDArray:
    """As `rotate`, on a copy."""
    return rotate(basis, scaled(x), back=back)


def diagonal(basis: Basis, values: NDArray, block: slice) -> NDArray:
    """The diagonals (C, n) of the matrices that have this basis and these eigenvalues (C, F)."""
    values = values[:, block]
    if basis is None:
        return values
    power = basis[..., block].real ** 2 + basis[..., block].imag ** 2
    if basis.ndim == 3:
        return (power * values).sum(axis=1)
    shares = power * values
    return (1 - power) ** 2 * values + power * (shares.sum(axis=0) - shares)


def vectors(basis: Basis, channels: int, block: slice) -> NDArray:
    """The matrices (n, C, C) of a block of frequencies, with the basis vectors as columns."""
    identity = np.eye(channels)
    if basis is None:
        return np.broadcast_to(identity, (block.stop - block.start, channels, channels))
    if basis.ndim == 3:
        return np.moveaxis(basis[..., block], -1, 0)
    w = basis[:, block]
    return np.moveaxis(identity[..., None] - w[:, None] * w.conj(), -1, 0)


@kernel
def _align(x: NDArray, power: NDArray, start: int, stop: int, floor: float) -> None:
    for f in range(start, stop):
        total = 0.0
        for c in range(len(x)):
            total += np.float64(x[c, f].real) ** 2 + np.float64(x[c, f].imag) ** 2
        scale = 0.0
        if total > floor:
            power[f] = total
            head = complex(x[0, f])
            norm, size = np.sqrt(total), np.sqrt(head.real**2 + head.imag**2)
            x[0, f] = head * (1 + norm / size) if size > 1e-100 * norm else norm
            scale = 1 / np.sqrt(norm * (norm + size))
        for c in range(len(x)):
            x[c, f] *= scale


def rank_one(x: NDArray, floor: float) -> tuple[NDArray, Basis]:
    """Eigenvalues (C, F) and basis of x xᴴ, for x (C, F), which is overwritten.

    Only the first eigenvalue is not zero, and it is zero too where it is at most `floor`.
    """
    values = np.zeros(x.shape, x.real.dtype)

    def grey(part: slice) -> None:
        power = x[0, part].real ** 2 + x[0, part].imag ** 2
        np.multiply(power, power > floor, out=values[0, part])

    def colour(part: slice) -> None:
        _align(x, values[0], part.start, part.stop, floor)

    each(grey if len(x) == 1 else colour, blocks(x.shape[1]))
    return values, None if len(x) == 1 else x


def diagonalise(matrices: NDArray) -> tuple[NDArray, Basis]:
    """Eigenvalues (C, F) and basis of Hermitian matrices (C, C, F)."""
    channels = len(matrices)
    if not any(matrices[i, j].any() for i in range(channels) for j in range(i)):
        return np.ascontiguousarray(np.einsum("ccf->cf", matrices).real), None
    values = np.empty(matrices.shape[1:], matrices.real.dtype)
    basis = np.empty(matrices.shape, np.result_type(matrices, 1j))

    def work(part: slice) -> None:
        found, columns = np.linalg.eigh(np.moveaxis(matrices[..., part], -1, 0))
        found[np.abs(found) <= round_off(found.dtype) * found[:, -1:]] = 0
        values[:, part] = found.T[::-1]
        basis[..., part] = np.moveaxis(columns[..., ::-1], 0, -1)

    each(work, blocks(values.shape[1], 4096), "Diagonalising")
    return values, basis


def round_off(dtype: np.dtype) -> float:
    """The relative size under which a computed value is taken for a structural zero."""
    return 1e-13 if np.finfo(dtype).bits == 64 else 2e-7
