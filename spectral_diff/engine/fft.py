"""Unitary real transforms of a stack of arrays, in cache-sized tiles that the pool shares out.

A stack (L, *shape) has a half spectrum (L, F), flattened from (n // 2 + 1, *shape[:-1]) with
n = shape[-1]. The halved axis comes first, so a transform makes one strided pass, not two. A plane
is the part of a half spectrum at one place along that axis.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import fftw
from spectral_diff.engine.arrays import slabs
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import chunks, each

_TILE = 1 << 15  # elements in a tile
_ROWS = 32  # in a tile of long rows, so that the transposed copy moves several cache lines at once


class Update(NamedTuple):
    """`change(spectra, part)` edits spectra[..., part] in place, while that is in cache.

    It gets some of the stack's spectra as (images, channels, F), and a slice of whole planes.
    """

    channels: int
    change: Callable[[NDArray, slice], object]


def half_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that the half spectrum is flattened from."""
    return (shape[-1] // 2 + 1, *shape[:-1])


def half_size(shape: tuple[int, ...]) -> int:
    """F, the number of frequencies in the half spectrum."""
    return math.prod(half_shape(shape))


def forward(
    stack: NDArray,
    dtype: DTypeLike,
    levels: NDArray | None = None,
    windows: Sequence[NDArray] = (),
    *,
    then: Update | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """The half spectra (L, F) of a real stack of any type and strides, in `dtype`.

    `levels` (L,) are taken off first: a large mean spreads its round-off over all frequencies.
    Then each axis is multiplied by its window. The memory of `out`, an earlier result, is used
    again if it fits.
    """
    spectra = _forward_rows(stack, dtype, levels, windows, out)
    return _sweep(spectra, spectra, stack.shape[1:], then, forward=True, inverse=False)


def inverse(
    spectra: NDArray,
    shape: tuple[int, ...],
    *,
    overwrite: bool = False,
    first: Update | None = None,
) -> NDArray:
    """The real stack (L, *shape) with these half spectra.

    Where a half spectrum holds both f and −f, only its Hermitian part counts.
    """
    target = spectra if overwrite else np.empty(spectra.shape, spectra.dtype)
    return _inverse_rows(_sweep(spectra, target, shape, first, forward=False, inverse=True), shape)


def filtered(
    stack: NDArray, dtype: DTypeLike, update: Update, out: NDArray | None = None
) -> NDArray:
    """The stack after an update of its spectra. `out` is contiguous, and may be the stack."""
    spectra = _forward_rows(stack, dtype)
    shape = stack.shape[1:]
    _sweep(spectra, spectra, shape, update, forward=True, inverse=True)
    return _inverse_rows(spectra, shape, out)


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

    def transform_planes(planes: slice) -> None:
        plan = fftw.plan(out[planes].shape, out.dtype, False)
        plan.source[...] = 0
        plan.source[:, *np.ix_(*places[:-1])] = rows[planes]
        plan.execute()
        out[planes] = plan.target

    each(transform_planes, slabs(out.shape, _TILE // 2))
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
    tiles = itertools.product(chunks(rows, height), chunks(count, height // rows))
    return [(items, rows) for rows, items in tiles]


def _forward_rows(
    stack: NDArray,
    dtype: DTypeLike,
    levels: NDArray | None = None,
    windows: Sequence[NDArray] = (),
    out: NDArray | None = None,
) -> NDArray:
    pixels = stack.reshape(len(stack), -1, stack.shape[-1])
    count, rows, length = pixels.shape
    layout = (count, length // 2 + 1, rows)
    waves = np.result_type(dtype, 1j)
    reused = out is not None and (out.size, out.dtype) == (math.prod(layout), waves)
    spectra = np.reshape(out, layout) if reused else np.empty(layout, waves)  # type: ignore[arg-type]
    by_row = np.reshape(math.prod(np.ix_(*windows[:-1])), (-1, 1)) if windows else None

    def transform_tile(tile: tuple[slice, slice]) -> None:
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

    each(transform_tile, _tiles(*pixels.shape))
    return spectra.reshape(count, -1)


def _inverse_rows(spectra: NDArray, shape: tuple[int, ...], out: NDArray | None = None) -> NDArray:
    layout = len(spectra), math.prod(shape[:-1]), shape[-1]
    pixels = np.empty(layout, spectra.real.dtype) if out is None else out.reshape(layout)
    columns = spectra.reshape(len(pixels), -1, pixels.shape[1])

    def transform_tile(tile: tuple[slice, slice]) -> None:
        plan = fftw.plan(pixels[tile].shape, pixels.dtype, True)
        _gather(plan.source, columns, tile[0].start, tile[1].start, math.prod(shape) ** -0.5)
        plan.execute()
        pixels[tile] = plan.target

    each(transform_tile, _tiles(*pixels.shape))
    return pixels.reshape(-1, *shape)


def _planes(planes: NDArray, inverse: bool) -> None:
    """Transform (images, planes, *plane) along each plane, in place, a tile at a time."""
    for part in chunks(planes.shape[1], _TILE // 2 // planes[:, 0].size):
        tile = planes[:, part]
        plan = fftw.plan((len(tile) * tile.shape[1], *tile.shape[2:]), tile.dtype, inverse)
        plan.source.reshape(tile.shape)[...] = tile
        plan.execute()
        tile[...] = plan.target.reshape(tile.shape)


def _sweep(
    source: NDArray,
    target: NDArray,
    shape: tuple[int, ...],
    update: Update | None,
    forward: bool,
    inverse: bool,
) -> NDArray:
    """Take half spectra forward along their planes, through `update` and back; or some of that."""
    channels = update.channels if update else 1
    count = shape[-1] // 2 + 1
    size = math.prod(shape[:-1])
    old, new = (x.reshape(-1, channels, count, *shape[:-1]) for x in (source, target))

    def sweep_tile(task: tuple[slice, slice]) -> None:
        images, planes = task
        tile = new[images, :, planes]
        if source is not target:
            tile[...] = old[images, :, planes]
        if forward and len(shape) > 1:
            for c in range(channels):
                _planes(tile[:, c], inverse=False)
        if update:
            part = slice(planes.start * size, planes.stop * size)
            update.change(new[images].reshape(-1, channels, count * size), part)
        if inverse and len(shape) > 1:
            for c in range(channels):
                _planes(tile[:, c], inverse=True)

    depth = 2 * _TILE // size
    tasks = itertools.product(chunks(len(new), depth // count), chunks(count, depth))
    each(sweep_tile, list(tasks))
    return target
