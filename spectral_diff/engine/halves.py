"""Moving between full spectra, laid out as np.fft.fftn does, and the half spectra of `fft`."""

import itertools

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each

_WIDTH = 256  # columns that are transposed together


def fold(full: NDArray, shape: tuple[int, ...], dtype: np.dtype) -> tuple[NDArray, float, float]:
    """The half (..., F) of the Hermitian part of spectra (..., *shape).

    Also returns the `magnitude` of X(f) in that half, and of X(f) − conj X(−f). The second is
    finite only if X is.
    """
    lead = full.shape[: -len(shape)]
    opposite = _opposite(shape)
    kept = shape[-1] // 2 + 1
    rows = full.reshape(-1, len(opposite), shape[-1]).astype(dtype, copy=False)
    out = np.empty((len(rows), kept, len(opposite)), dtype)

    def work(part: slice) -> NDArray:
        return _fold(rows, out, part.start, opposite[part]).max(axis=1)

    top, gap = np.max(each(work, _strips(len(opposite), kept)), axis=0)
    return out.reshape(*lead, -1), float(top), float(gap)


def asymmetry(full: NDArray, shape: tuple[int, ...], top: float, noise: float) -> float:
    """The largest |X(f) − conj X(−f)| that neither `noise` nor a float32 FFT explains, or 0."""
    opposite = _opposite(shape)
    rows = full.reshape(-1, len(opposite), shape[-1])

    def work(part: slice) -> float:
        own = rows[:, part].astype(np.result_type(rows, float))
        gap = np.abs(np.roll(rows[:, opposite[part], ::-1], 1, -1).conj() - own)
        # Squared moduli from a float32 FFT have errors of this size.
        return gap.max(where=gap > noise + 1e-6 * np.sqrt(np.abs(own) * top), initial=0)

    return max(each(work, chunks(len(opposite), CHUNK // rows[:, 0].size)))


def unfold(half: NDArray, shape: tuple[int, ...]) -> NDArray:
    """The full spectra (..., *shape) that have these halves (..., F)."""
    lead = half.shape[:-1]
    opposite = _opposite(shape)
    kept = shape[-1] // 2 + 1
    columns = half.reshape(*lead, kept, -1)
    out = np.empty((*lead, len(opposite), shape[-1]), half.dtype)

    def work(tile: tuple[slice, tuple[int, ...]]) -> None:
        part, item = tile
        _unfold(columns[item], out[item], part.start, opposite[part])

    each(work, list(itertools.product(_strips(len(opposite), kept), np.ndindex(lead))))
    return out.reshape(*lead, *shape)


def _opposite(shape: tuple[int, ...]) -> NDArray:
    """For each flat index into all axes but the last, the index of the opposite frequency."""
    index = np.arange(np.prod(shape[:-1], dtype=int)).reshape(shape[:-1])
    return index[np.ix_(*(-np.arange(n) for n in index.shape))].reshape(-1)


def _strips(rows: int, width: int) -> list[slice]:
    return chunks(rows, max(64, 4 * CHUNK // width))


@kernel
def _fold(full: NDArray, half: NDArray, row: int, opposite: NDArray) -> NDArray:
    tile = np.empty((len(opposite), _WIDTH + 1), half.dtype)
    kept = half.shape[1]
    sizes = np.zeros((2, _WIDTH))  # by column, since a running maximum is not vectorised
    tops = sizes[0]
    gaps = sizes[1]
    for first in range(0, kept, _WIDTH):
        width = min(_WIDTH, kept - first)
        for item in range(len(full)):
            for j in range(len(tile)):
                own = full[item, row + j, first:]
                twin = full[item, opposite[j]]
                out = tile[j]
                out[0] = twin[-first]
                for k in range(1, width):
                    out[k] = twin[np.uintp(len(twin) - first - k)]
                for k in range(width):
                    gap = out[k].conjugate() - own[k]
                    out[k] = own[k] + 0.5 * gap
                    tops[k] = max(tops[k], abs(own[k].real), abs(own[k].imag))
                    gaps[k] = np.maximum(gaps[k], np.maximum(abs(gap.real), abs(gap.imag)))
            for k in range(width):
                column = half[item, first + k, row : row + len(tile)]
                for j in range(len(column)):
                    column[j] = tile[j, k]
    return sizes


@kernel
def _unfold(half: NDArray, full: NDArray, row: int, opposite: NDArray) -> None:
    tile = np.empty((len(opposite), _WIDTH + 1), half.dtype)
    n = full.shape[1]
    for first in range(0, len(half), _WIDTH):
        width = min(_WIDTH, len(half) - first)
        for k in range(width):
            column = half[first + k, row : row + len(tile)]
            for j in range(len(column)):
                tile[j, k] = column[j]
        low = max(first, 1)  # those that have a twin
        high = min(first + width, n + 1 - len(half))
        for j in range(len(tile)):
            own = full[row + j, first:]
            twin = full[opposite[j], n + 1 - high : n + 1 - low]
            for k in range(width):
                own[k] = tile[j, k]
            mirror = tile[j, low - first : high - first][::-1]
            for k in range(len(twin)):
                twin[k] = mirror[k].conjugate()
