"""Unitary real transforms of a stack of arrays, in cache-sized tiles that the pool shares out.

A stack (L, *shape) has a half spectrum (L, F), flattened from (n // 2 + 1, *shape[:-1]) with
n = shape[-1]. The halved axis comes first, so a transform makes one strided pass, not two. A plane
is the part of a half spectrum at one place along that axis.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import fftw
from spectral_diff.engine.arrays import slabs
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import blocks, each

_TILE = 1 << 15  # elements in a tile
_ROWS = 32  # in a tile of long rows, so that the transposed copy moves several cache lines at once


def half_size(shape: tuple[int, ...]) -> int:
    """F, the number of frequencies in the half spectrum."""
    return (shape[-1] // 2 + 1) * math.prod(shape[:-1])


def forward(
    stack: NDArray, dtype: DTypeLike, levels: NDArray | None = None, windows: Sequence[NDArray] = ()
) -> NDArray:
    """The half spectra (L, F) of a real stack of any type and strides, in `dtype`.

    `levels` (L,) are taken off first: a large mean spreads its round-off over all frequencies.
    Then each axis is multiplied by its window.
    """
    spectra = _forward_rows(stack, dtype, levels, windows)
    _all_planes(spectra, spectra, stack.shape[1:], inverse=False)
    return spectra


def inverse(spectra: NDArray, shape: tuple[int, ...], *, overwrite: bool = False) -> NDArray:
    """The real stack (L, *shape) with these half spectra.

    Where a half spectrum holds both f and −f, only its Hermitian part counts.
    """
    target = spectra if overwrite or len(shape) == 1 else np.empty(spectra.shape, spectra.dtype)
    _all_planes(spectra, target, shape, inverse=True)
    return _inverse_rows(target, shape)


def filtered(
    stack: NDArray, dtype: DTypeLike, update: Callable[[NDArray, slice], object]
) -> NDArray:
    """The stack after `update(spectra, block)` has changed each spectra[:, block] in place.

    A block goes forward, through `update` and back while it is in cache.
    """
    spectra, shape = _forward_rows(stack, dtype), stack.shape[1:]
    size = math.prod(shape[:-1])

    def transform(planes: slice, inverse: bool) -> None:
        for item in spectra.reshape(len(stack), -1, *shape[:-1]) if len(shape) > 1 else ():
            _planes(item[planes], item[planes], inverse)

    def work(planes: slice) -> None:
        transform(planes, inverse=False)
        for start in range(planes.start * size, planes.stop * size, _TILE):
            update(spectra, slice(start, min(start + _TILE, planes.stop * size)))
        transform(planes, inverse=True)

    each(work, blocks(shape[-1] // 2 + 1, _TILE // 2 // size))
    return _inverse_rows(spectra, shape)


def multiplier(weights: NDArray, shape: tuple[int, ...]) -> NDArray:
    """The eigenvalues (F,) of periodic convolution by `weights`, whose origin is at n // 2.

    Only the rows that `weights` fills are transformed.
    """
    places = [(np.arange(k) - k // 2) % n for k, n in zip(weights.shape, shape, strict=True)]
    padded = np.zeros((1, *weights.shape[:-1], shape[-1]))
    padded[..., places[-1]] = weights * math.sqrt(padded.size)
    rows = _forward_rows(padded, float).reshape(-1, *weights.shape[:-1])
    if len(shape) == 1:
        return rows
    out = np.empty((len(rows), *shape[:-1]), complex)

    def work(planes: slice) -> None:
        plan = fftw.plan(out[planes].shape, out.dtype, False)
        plan.source[...] = 0
        plan.source[:, *np.ix_(*places[:-1])] = rows[planes]
        plan.execute()
        out[planes] = plan.target

    each(work, slabs(out.shape, _TILE // 2))
    return out.reshape(-1)


@kernel
def _scatter(tile: NDArray, spectra: NDArray, item: int, row: int, scale: float) -> None:
    for i, k in np.ndindex(tile.shape[0], tile.shape[2]):
        column = spectra[item + i, k, row : row + tile.shape[1]]
        for j in range(len(column)):
            column[j] = complex(tile[i, j, k].real * scale, tile[i, j, k].imag * scale)


@kernel
def _gather(tile: NDArray, spectra: NDArray, item: int, row: int, scale: float) -> None:
    for i, k in np.ndindex(tile.shape[0], tile.shape[2]):
        column = spectra[item + i, k, row : row + tile.shape[1]]
        for j in range(len(column)):
            tile[i, j, k] = complex(column[j].real * scale, column[j].imag * scale)


def _tiles(count: int, rows: int, length: int) -> list[tuple[slice, slice]]:
    """Items and rows. Items vary fastest, since interleaved channels share their cache lines."""
    height = max(_TILE // length, min(_ROWS, fftw.KEPT_TILE // length), 1)
    tiles = itertools.product(blocks(rows, height), blocks(count, height // rows))
    return [(items, rows) for rows, items in tiles]


def _forward_rows(
    stack: NDArray, dtype: DTypeLike, levels: NDArray | None = None, windows: Sequence[NDArray] = ()
) -> NDArray:
    pixels = stack.reshape(len(stack), -1, stack.shape[-1])
    count, rows, length = pixels.shape
    spectra = np.empty((count, length // 2 + 1, rows), np.result_type(dtype, 1j))
    by_row = np.reshape(math.prod(np.ix_(*windows[:-1])), (-1, 1)) if windows else None

    def work(tile: tuple[slice, slice]) -> None:
        items, part = tile
        plan = fftw.plan(pixels[tile].shape, spectra.real.dtype, False)
        if levels is None:
            plan.source[...] = pixels[tile]
        else:
            np.subtract(pixels[tile], levels[items, None, None], plan.source, casting="same_kind")
        if by_row is not None:
            plan.source[...] *= by_row[part]
            plan.source[...] *= windows[-1]
        plan.execute()
        _scatter(plan.target, spectra, items.start, part.start, (rows * length) ** -0.5)

    each(work, _tiles(*pixels.shape))
    return spectra.reshape(count, -1)


def _inverse_rows(spectra: NDArray, shape: tuple[int, ...]) -> NDArray:
    pixels = np.empty((len(spectra), math.prod(shape[:-1]), shape[-1]), spectra.real.dtype)
    columns = spectra.reshape(len(pixels), -1, pixels.shape[1])

    def work(tile: tuple[slice, slice]) -> None:
        plan = fftw.plan(pixels[tile].shape, pixels.dtype, True)
        _gather(plan.source, columns, tile[0].start, tile[1].start, math.prod(shape) ** -0.5)
        plan.execute()
        pixels[tile] = plan.target

    each(work, _tiles(*pixels.shape))
    return pixels.reshape(-1, *shape)


def _planes(source: NDArray, target: NDArray, inverse: bool) -> None:
    plan = fftw.plan(source.shape, source.dtype, inverse)
    plan.source[...] = source
    plan.execute()
    target[...] = plan.target


def _all_planes(source: NDArray, target: NDArray, shape: tuple[int, ...], inverse: bool) -> None:
    """Transform half spectra along all but the halved axis. `target` is contiguous."""
    if len(shape) > 1:
        old, new = (x.reshape(-1, *shape[:-1]) for x in (source, target))
        parts = slabs(old.shape, _TILE // 2)
        each(lambda part: _planes(old[part], new[part], inverse), parts)
