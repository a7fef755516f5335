"""The one module that owns FFTW: unscaled transforms of a tile, between buffers of their own.

Plans are single-threaded. They never touch a caller's array; they survive a fork; and, being
estimated and not measured, they give the same bits in every process.
"""

import ctypes
import functools
import importlib.util
import math
import os
import threading
from collections.abc import Callable
from importlib.machinery import PathFinder
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel

KEPT_TILE = 1 << 19  # elements; larger tiles are planned anew each time
_KEPT_PLANS = 16  # per thread
_local = threading.local()


class Plan(NamedTuple):
    """Steps that transform `source`, which they destroy, into `target`."""

    source: NDArray
    target: NDArray
    steps: list[Callable[[], Any]]

    def execute(self) -> None:
        for step in self.steps:
            step()


def fast_length(length: int, multiple: int = 8) -> int:
    """A length from this one up that transforms quickly. FFTW vectorises multiples of 8 best."""
    return multiple * int(_pyfftw().next_fast_len(-(-length // multiple)))


def fastest_length(least: int, most: int) -> int:
    """The first fast length in this range or, if it has none, that whose factors are smallest."""
    length = fast_length(least, 1)
    return length if length <= most else min(range(least, most + 1), key=_largest_factor)


def _largest_factor(n: int) -> int:
    for factor in range(2, math.isqrt(n) + 1):
        while n > factor and n % factor == 0:
            n //= factor
    return n


def smooth_length(length: int) -> int:
    """A `fast_length` with no factor above 7. It may be longer, but it repays many transforms."""
    length = fast_length(length)
    while length % 11 == 0 or length % 13 == 0:
        length = fast_length(length + 1)
    return length


def plan(shape: tuple[int, ...], dtype: np.dtype, inverse: bool) -> Plan:
    """This thread's plan for a tile: real along its last axis, or complex along all but the first.

    A real tile has the shape (items, rows, n).
    """
    if math.prod(shape) > KEPT_TILE:
        return _new_plan(shape, dtype, inverse)
    if not hasattr(_local, "plans"):
        _local.plans = functools.lru_cache(_KEPT_PLANS)(_new_plan)
    return _local.plans(shape, dtype, inverse)


@functools.cache
def _pyfftw() -> Any:
    if hasattr(os, "RTLD_DEEPBIND") and hasattr(ctypes.CDLL(None), "fftw_execute"):
        _bind_to_its_own_fftw()
    import pyfftw  # late, since it imports SciPy's transforms and, if installed, Dask

    return pyfftw


def _bind_to_its_own_fftw() -> None:
    """Load pyFFTW's extension past MKL, which exports FFTW's names but cannot make our plans."""
    package: Any = importlib.util.find_spec("pyfftw")
    extension: Any = PathFinder.find_spec("pyfftw", package.submodule_search_locations)
    ctypes.CDLL(extension.origin, os.RTLD_DEEPBIND)


def _last_axis(source: NDArray, target: NDArray, inverse: bool) -> Callable[[], None]:
    direction = "FFTW_BACKWARD" if inverse else "FFTW_FORWARD"
    flags = ("FFTW_ESTIMATE", "FFTW_DESTROY_INPUT")
    return _pyfftw().FFTW(source, target, (-1,), direction, flags).execute


def _new_plan(shape: tuple[int, ...], dtype: np.dtype, inverse: bool) -> Plan:
    if dtype.kind == "f":
        return _real_plan(shape, dtype, inverse)
    zeros = _pyfftw().zeros_aligned
    if len(shape) == 2:
        source = zeros(shape, dtype)
        target = zeros(shape, dtype)
        return Plan(source, target, [_last_axis(source, target, inverse)])
    # Two passes that each read across the rows beat FFTW's estimated 2-D plan. Rows are padded:
    # those that are a power of two apart share cache sets.
    count, rows, n = shape
    tile, turned = (zeros((count, a, b + 2), dtype)[..., :b] for a, b in ((rows, n), (n, rows)))
    passes = [_last_axis(a.swapaxes(1, 2), b, inverse) for a, b in ((tile, turned), (turned, tile))]
    return Plan(tile, tile, passes)


def _real_plan(shape: tuple[int, ...], dtype: np.dtype, inverse: bool) -> Plan:
    (items, rows, n) = shape
    waves = np.result_type(dtype, np.complex64)
    zeros = _pyfftw().zeros_aligned
    pixels = zeros(shape, dtype)
    halves = zeros((items, rows, n // 2 + 1), waves)
    source, target = (halves, pixels) if inverse else (pixels, halves)
    if n % 2 == 0 or rows < 16:
        return Plan(source, target, [_last_axis(source, target, inverse)])
    # FFTW does not vectorise real transforms of odd length, so two rows go as one complex row.
    packed, done = (zeros((items, (rows + 1) // 2, n), waves) for _ in range(2))
    pack, unpack = (_join_halves, _split_pixels) if inverse else (_join_pixels, _split_halves)
    first = functools.partial(pack, source, packed)
    last = functools.partial(unpack, done, target)
    return Plan(source, target, [first, _last_axis(packed, done, inverse), last])


# Of an odd number of rows, the last is paired with itself.


@kernel
def _join_pixels(pixels: NDArray, pairs: NDArray) -> None:
    for i, j in np.ndindex(pairs.shape[:2]):
        a = pixels[i, 2 * j]
        b = pixels[i, min(2 * j + 1, pixels.shape[1] - 1)]
        z = pairs[i, j]
        for k in range(len(z)):
            z[k] = complex(a[k], b[k])


@kernel
def _split_pixels(pairs: NDArray, pixels: NDArray) -> None:
    for i, j in np.ndindex(pairs.shape[:2]):
        a = pixels[i, 2 * j]
        b = pixels[i, min(2 * j + 1, pixels.shape[1] - 1)]
        z = pairs[i, j]
        for k in range(len(z)):
            a[k] = z[k].real
            b[k] = z[k].imag


@kernel
def _join_halves(halves: NDArray, pairs: NDArray) -> None:
    for i, j in np.ndindex(pairs.shape[:2]):
        a = halves[i, 2 * j]
        b = halves[i, min(2 * j + 1, halves.shape[1] - 1)]
        z = pairs[i, j]
        z[0] = complex(a[0].real, b[0].real)
        for k in range(1, len(a)):
            x = a[k]
            y = b[k]
            z[k] = complex(x.real - y.imag, y.real + x.imag)
            z[len(z) - k] = complex(x.real + y.imag, y.real - x.imag)


@kernel
def _split_halves(pairs: NDArray, halves: NDArray) -> None:
    for i, j in np.ndindex(pairs.shape[:2]):
        a = halves[i, 2 * j]
        b = halves[i, min(2 * j + 1, halves.shape[1] - 1)]
        z = pairs[i, j]
        a[0] = z[0].real
        b[0] = z[0].imag
        for k in range(1, len(a)):
            x = z[k]
            y = z[len(z) - k]
            a[k] = complex(0.5 * (x.real + y.real), 0.5 * (x.imag - y.imag))
            b[k] = complex(0.5 * (x.imag + y.imag), 0.5 * (y.real - x.real))
