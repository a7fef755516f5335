"""LAPACK on many matrices of any size, which lie along the last axis."""

import numpy as np
from numpy.typing import NDArray


def stacked(matrices: NDArray) -> NDArray:
    """A view (B, rows, columns), as NumPy's linear algebra takes it."""
    return matrices.transpose(2, 0, 1)


def unstacked(stack: NDArray) -> NDArray:
    """The inverse of `stacked`."""
    return stack.transpose(1, 2, 0)


def diagonal(matrices: NDArray) -> NDArray:
    """A view (n, B) of the diagonals, which may be written to."""
    return np.einsum("iib->ib", matrices)


def diagonal_matrices(values: NDArray) -> NDArray:
    """The matrices (n, n, B) with these diagonals (n, B)."""
    out = unstacked(np.zeros((values.shape[1], len(values), len(values)), values.dtype))
    diagonal(out)[...] = values
    return out


def principal_axes(stack: NDArray) -> tuple[NDArray, NDArray]:
    """`np.linalg.eigh` of stacked covariances, with round-off below zero taken as zero."""
    values, vectors = np.linalg.eigh(stack)
    return np.maximum(values, 0), vectors


def root(covariances: NDArray) -> NDArray:
    """F (n, k, B) with F Fᴴ the covariances. Columns that are zero in every block are left out.

    It is Cholesky's factor, so close covariances have close roots. Each row is scaled first, which
    keeps the digits of small variances. A covariance that has overflowed gets a root of NaN.
    """
    deviations = np.sqrt(np.maximum(diagonal(covariances).real, 0))
    kept = np.flatnonzero(deviations.any(axis=1))
    scales = np.divide(1, deviations, out=np.zeros(deviations.shape), where=deviations > 0)[kept].T
    stack = stacked(covariances)
    if len(kept) < len(covariances):
        stack = stack[:, kept[:, None], kept]
    correlations = stack * (scales[:, :, None] * scales[:, None])
    broken = ~np.isfinite(correlations.sum(axis=(1, 2)))
    correlations[broken] = 0
    diagonal(unstacked(correlations))[...] = 1

    try:
        factors = np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:  # one is singular, and not along an axis
        values, vectors = principal_axes(correlations)
        factors = vectors * np.sqrt(values)[:, None]
    factors[broken] = np.nan
    out = np.zeros((len(stack), len(covariances), len(kept)), factors.dtype)
    out[:, kept] = factors * deviations[kept].T[:, :, None]
    return unstacked(out)


def packed(hermitian: NDArray) -> NDArray:
    """Hermitian matrices as real ones, in half the memory: the real part plus the imaginary."""
    return hermitian.real + hermitian.imag


def unpacked(matrices: NDArray) -> NDArray:
    """The inverse of `packed`."""
    transposed = matrices.swapaxes(0, 1)
    out = np.empty_like(matrices, complex)
    out.real = (matrices + transposed) / 2
    out.imag = (matrices - transposed) / 2
    return out if out.imag.any() else matrices


def hermitian_root(covariances: NDArray) -> NDArray:
    """The root that does not depend on the basis, and so keeps a real image's noise real."""
    values, vectors = principal_axes(stacked(covariances))
    return unstacked((vectors * np.sqrt(values)[:, None]) @ vectors.conj().mT)
