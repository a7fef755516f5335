"""Moving between full spectra, laid out as np.fft.fftn does, and the half spectra of `fft`."""

import itertools

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import BLOCK, blocks, each

_WIDTH = 256  # columns that are transposed together


def fold(
    full: NDArray, shape: tuple[int, ...], dtype: np.dtype, top: float
) -> tuple[NDArray, float]:
    """The half (..., F) of the Hermitian part of spectra (..., *shape), whose size is `top`.

    Also returns the largest |X(f) − conj X(−f)| that round-off does not explain, or 0.
    """
    lead, opposite, kept = full.shape[: -len(shape)], _opposite(shape), shape[-1] // 2 + 1
    rows = full.reshape(*lead, -1, shape[-1]).astype(dtype, copy=False)
    out, noise = np.empty((*lead, kept, len(opposite)), dtype), 16 * float(np.finfo(dtype).eps)

    def work(tile: tuple[slice, tuple[int, ...]]) -> float:
        part, item = tile
        return _fold(rows[item], out[item], part.start, opposite[part], top, noise * top)

    gap = max(each(work, _tiles(lead, len(opposite), max(64, 4 * BLOCK // kept))))
    return out.reshape(*lead, -1), gap


def unfold(half: NDArray, shape: tuple[int, ...]) -> NDArray:
    """The full spectra (..., *shape) that have these halves (..., F)."""
    lead, opposite, kept = half.shape[:-1], _opposite(shape), shape[-1] // 2 + 1
    columns = half.reshape(*lead, kept, -1)
    out = np.empty((*lead, len(opposite), shape[-1]), half.dtype)

    def work(tile: tuple[slice, tuple[int, ...]]) -> None:
        part, item = tile
        _unfold(columns[item], out[item], part.start, opposite[part])

    each(work, _tiles(lead, len(opposite), max(64, 4 * BLOCK // kept)))
    return out.reshape(*lead, *shape)


def _opposite(shape: tuple[int, ...]) -> NDArray:
    """For each flat index into all axes but the last, the index of the opposite frequency."""
    index = np.arange(np.prod(shape[:-1], dtype=int)).reshape(shape[:-1])
    return index[np.ix_(*(-np.arange(n) for n in index.shape))].reshape(-1)


def _tiles(lead: tuple[int, ...], rows: int, height: int) -> list[tuple[slice, tuple[int, ...]]]:
    return list(itertools.product(blocks(rows, height), np.ndindex(lead)))


@kernel
def _fold(
    full: NDArray, half: NDArray, row: int, opposite: NDArray, top: float, noise: float
) -> float:
    tile, worst = np.empty((len(opposite), _WIDTH + 1), half.dtype), 0.0
    for first in range(0, len(half), _WIDTH):
        width = min(_WIDTH, len(half) - first)
        for j in range(len(tile)):
            own, twin, out, uneven = full[row + j, first:], full[opposite[j]], tile[j], 0
            out[0] = twin[-first]
            for k in range(1, width):
                out[k] = twin[np.uintp(len(twin) - first - k)]
            for k in range(width):
                gap = out[k].conjugate() - own[k]
                out[k] = own[k] + 0.5 * gap
                uneven += (abs(gap.real) > noise) | (abs(gap.imag) > noise)
            for k in range(width if uneven else 0):
                gap = twin[-first - k].conjugate() - own[k]
                error = max(abs(gap.real), abs(gap.imag)) - noise
                # Squared moduli from a float32 FFT have errors of this size.
                if error > 1e-6 * np.sqrt(abs(own[k]) * top):
                    worst = max(worst, abs(gap))
        for k in range(width):
            column = half[first + k, row : row + len(tile)]
            for j in range(len(column)):
                column[j] = tile[j, k]
    return worst


@kernel
def _unfold(half: NDArray, full: NDArray, row: int, opposite: NDArray) -> None:
    tile, n = np.empty((len(opposite), _WIDTH + 1), half.dtype), full.shape[1]
    for first in range(0, len(half), _WIDTH):
        width = min(_WIDTH, len(half) - first)
        for k in range(width):
            column = half[first + k, row : row + len(tile)]
            for j in range(len(column)):
                tile[j, k] = column[j]
        low, high = max(first, 1), min(first + width, n + 1 - len(half))  # those that have a twin
        for j in range(len(tile)):
            own, twin = full[row + j, first:], full[opposite[j], n + 1 - high : n + 1 - low]
            for k in range(width):
                own[k] = tile[j, k]
            mirror = tile[j, low - first : high - first][::-1]
            for k in range(len(twin)):
                twin[k] = mirror[k].conjugate()
