"""Moving between full spectra, laid out as np.fft.fftn does, and the half spectra of `fft`."""

import itertools

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import BLOCK, blocks, each


def fold(
    full: NDArray, shape: tuple[int, ...], dtype: np.dtype, top: float
) -> tuple[NDArray, float]:
    """The half (..., F) of the Hermitian part of spectra (..., *shape), whose size is `top`.

    Also returns the largest |X(f) − conj X(−f)| that round-off does not explain, or 0.
    """
    lead, opposite, kept = full.shape[: -len(shape)], _opposite(shape), shape[-1] // 2 + 1
    rows, out = full.reshape(*lead, -1, shape[-1]), np.empty((*lead, kept, len(opposite)), dtype)
    noise = 16 * float(np.finfo(dtype).eps)

    def work(tile: tuple[slice, tuple[int, ...]]) -> float:
        part, item = tile
        here = np.ascontiguousarray(rows[item][part, :kept], dtype)
        twins = rows[item][opposite[part, None], 0], rows[item][opposite[part], :-kept:-1]
        there = np.concatenate(twins, axis=1, dtype=dtype)
        return _fold(here, there, out[item], part.start, top, noise)

    gap = max(each(work, _tiles(lead, len(opposite), max(32, BLOCK // kept))))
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
def _fold(here: NDArray, there: NDArray, out: NDArray, row: int, top: float, noise: float) -> float:
    worst = 0.0
    for k in range(here.shape[1]):
        column = out[k, row : row + len(here)]
        for j in range(len(column)):
            gap = there[j, k].conjugate() - here[j, k]
            column[j] = here[j, k] + 0.5 * gap
            error = max(abs(gap.real), abs(gap.imag)) - noise * top
            # Squared moduli from a float32 FFT have errors of this size.
            if error > 0 and error > 1e-6 * np.sqrt(abs(here[j, k]) * top):
                worst = max(worst, abs(gap))
    return worst


@kernel
def _unfold(half: NDArray, full: NDArray, row: int, opposite: NDArray) -> None:
    kept, tile = len(half), np.empty((len(opposite), len(half)), half.dtype)
    for k in range(kept):
        column = half[k, row : row + len(tile)]
        for j in range(len(column)):
            tile[j, k] = column[j]
    for j in range(len(tile)):
        own, twin = full[row + j], full[opposite[j], kept:]
        for k in range(kept):
            own[k] = tile[j, k]
        mirror = tile[j, len(twin) : 0 : -1]
        for k in range(len(twin)):
            twin[k] = mirror[k].conjugate()
