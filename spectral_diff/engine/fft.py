"""The one module that owns FFTW: unitary real transforms of a stack of arrays.

A stack (L, *shape) has a half spectrum (L, F), flattened from (n // 2 + 1, *shape[:-1]) with
n = shape[-1]. The halved axis comes first, so a transform makes one strided pass, not two.

Plans are single-threaded and work on cache-sized tiles, which the pool shares out. They own their
buffers, so callers' arrays are never touched; they survive a fork; and, being estimated and not
measured, they give the same bits in every process.
"""

import functools
import itertools
import math
import threading
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import blocks, each

_TILE = 1 << 15  # elements in a tile
_MIN_ROWS = 16  # rows in a tile, so that the transposed copy moves whole cache lines
_KEPT_PLANS, _KEPT_TILE = 16, 1 << 19  # per thread; larger tiles are planned anew each time
_local = threading.local()


def half_size(shape: tuple[int, ...]) -> int:
    """F, the number of frequencies in the half spectrum."""
    return (shape[-1] // 2 + 1) * math.prod(shape[:-1])


def fast_length(length: int) -> int:
    """The least length from this one up that transforms quickly."""
    import pyfftw

    return int(pyfftw.next_fast_len(length))


def _new_plan(count: int, shape: tuple[int, ...], dtype: np.dtype, inverse: bool) -> Any:
    import pyfftw  # late, since it imports SciPy's transforms and, if installed, Dask

    def buffer(sizes: tuple[int, ...], kind: np.dtype) -> NDArray:
        # Rows that are a power of two apart share cache sets, which slows a 2-D plan 8 times.
        room = sizes[-1] + 2 * (len(sizes) > 1)
        return pyfftw.zeros_aligned((count, *sizes[:-1], room), kind)[..., : sizes[-1]]

    waves = shape if dtype.kind == "c" else (shape[0] // 2 + 1,)
    pixels, spectrum = buffer(shape, dtype), buffer(waves, np.result_type(dtype, np.complex64))
    return pyfftw.FFTW(
        *((spectrum, pixels) if inverse else (pixels, spectrum)),
        axes=range(1, len(shape) + 1),
        direction="FFTW_BACKWARD" if inverse else "FFTW_FORWARD",
        flags=("FFTW_ESTIMATE", "FFTW_DESTROY_INPUT"),
    )


def _plan(count: int, shape: tuple[int, ...], dtype: np.dtype, inverse: bool) -> Any:
    """This thread's plan for `count` transforms of `shape`; real if `dtype` is."""
    if count * math.prod(shape) > _KEPT_TILE:
        return _new_plan(count, shape, dtype, inverse)
    if not hasattr(_local, "plans"):
        _local.plans = functools.lru_cache(_KEPT_PLANS)(_new_plan)
    return _local.plans(count, shape, dtype, inverse)


@kernel
def _scatter(tile: NDArray, spectra: NDArray, item: int, row: int, scale: float) -> None:
    for i in range(tile.shape[0]):
        for k in range(tile.shape[2]):
            for j in range(tile.shape[1]):
                z = tile[i, j, k]
                spectra[item + i, k, row + j] = complex(z.real * scale, z.imag * scale)


@kernel
def _gather(tile: NDArray, spectra: NDArray, item: int, row: int, scale: float) -> None:
    for i in range(tile.shape[0]):
        for k in range(tile.shape[2]):
            for j in range(tile.shape[1]):
                z = spectra[item + i, k, row + j]
                tile[i, j, k] = complex(z.real * scale, z.imag * scale)


def _centre(source: NDArray, target: NDArray, axes: int) -> None:
    """Zero-pad along the last `axes` axes, moving the element at n // 2 to index 0."""
    target[...] = 0
    sizes = zip(source.shape[-axes:], target.shape[-axes:], strict=True)
    target[..., *np.ix_(*((np.arange(k) - k // 2) % n for k, n in sizes))] = source


def _rows(
    pixels: NDArray,
    spectra: NDArray,
    shape: tuple[int, ...],
    inverse: bool,
    centred: bool = False,
    levels: NDArray | None = None,
) -> None:
    """Transform along the last axis, between pixels (L, rows, n) and spectra (L, half, rows)."""
    length, scale = shape[-1], math.prod(shape) ** -0.5
    if centred:
        scale = 1.0
    height = max(_TILE // length, _MIN_ROWS if length <= _TILE else 1)

    def work(tile: tuple[slice, slice]) -> None:
        part, items, rows = pixels[tile], *tile
        plan = _plan(len(part) * part.shape[1], (length,), spectra.real.dtype, inverse)
        source = plan.input_array.reshape(*part.shape[:2], -1)
        target = plan.output_array.reshape(*part.shape[:2], -1)
        if inverse:
            _gather(source, spectra, items.start, rows.start, scale)
            plan.execute()
            part[...] = target
            return
        if centred:
            _centre(part, source, 1)
        elif levels is None:
            source[...] = part
        else:
            np.subtract(part, levels[items, None, None], out=source, casting="same_kind")
        plan.execute()
        _scatter(target, spectra, items.start, rows.start, scale)

    count, rows = pixels.shape[:2]
    tiles = itertools.product(blocks(rows, height), blocks(count, height // rows))
    each(work, [(items, rows) for rows, items in tiles])


def _planes(source: NDArray, target: NDArray, inverse: bool, centred: bool = False) -> None:
    """Transform a stack of contiguous complex arrays. `source` may be `target`."""
    shape = target.shape[1:]

    def work(items: slice) -> None:
        plan = _plan(items.stop - items.start, shape, target.dtype, inverse)
        if centred:
            _centre(source[items], plan.input_array, len(shape))
        else:
            plan.input_array[...] = source[items]
        plan.execute()
        target[items] = plan.output_array

    each(work, blocks(len(target), _TILE // 2 // math.prod(shape)))


def forward(stack: NDArray, dtype: DTypeLike, levels: NDArray | None = None) -> NDArray:
    """The unitary half spectra (L, F) of a real stack of any type and strides, in `dtype`.

    `levels` (L,) are taken off first: a large mean spreads its round-off over all frequencies.
    """
    count, shape = len(stack), stack.shape[1:]
    pixels = stack.reshape(count, -1, shape[-1])
    spectra = np.empty((count, shape[-1] // 2 + 1, pixels.shape[1]), np.result_type(dtype, 1j))
    _rows(pixels, spectra, shape, inverse=False, levels=levels)
    if len(shape) > 1:
        planes = spectra.reshape(-1, *shape[:-1])
        _planes(planes, planes, inverse=False)
    return spectra.reshape(count, -1)


def inverse(spectra: NDArray, shape: tuple[int, ...], *, overwrite: bool = False) -> NDArray:
    """The real stack (L, *shape) with these half spectra.

    Where a half spectrum holds both f and −f, only its Hermitian part counts.
    """
    count = len(spectra)
    if len(shape) > 1:
        planes = spectra.reshape(-1, *shape[:-1])
        spectra = planes if overwrite else np.empty_like(planes)
        _planes(planes, spectra, inverse=True)
    pixels = np.empty((count, math.prod(shape[:-1]), shape[-1]), spectra.real.dtype)
    _rows(pixels, spectra.reshape(count, -1, pixels.shape[1]), shape, inverse=True)
    return pixels.reshape(count, *shape)


def multiplier(weights: NDArray, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray:
    """The eigenvalues (F,) of periodic convolution by `weights`, whose origin is at n // 2.

    Only the rows that `weights` fills are transformed.
    """
    pixels = weights.reshape(1, -1, weights.shape[-1])
    rows = np.empty((1, shape[-1] // 2 + 1, pixels.shape[1]), np.result_type(dtype, 1j))
    _rows(pixels, rows, shape, inverse=False, centred=True)
    if len(shape) == 1:
        return rows.reshape(-1)
    planes = np.empty((rows.shape[1], *shape[:-1]), rows.dtype)
    _planes(rows.reshape(-1, *weights.shape[:-1]), planes, inverse=False, centred=True)
    return planes.reshape(-1)
