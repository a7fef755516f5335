"""Local operations on float32 fields that wrap around, shared out on the pool."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each

_REACH = 4
_TAPS = tuple(np.float32(math.comb(2 * _REACH, k) / 4**_REACH) for k in range(_REACH + 1))
_SHIFT = 21  # of a float32's bits, which leaves four places in each octave
_FIRST = (127 - 40) << 2
TABULATED = ((_FIRST + np.arange(400, dtype=np.int32)) << _SHIFT).view(np.float32).astype(float)


def by_pixel(function: Callable[..., object], *fields: NDArray) -> None:
    """Call `function` on matching runs of some contiguous fields, which it gets flat."""
    flat = [x.reshape(-1) for x in fields]
    each(lambda run: function(*(x[run] for x in flat)), chunks(len(flat[0]), 2 * CHUNK))


def smoothed(field: NDArray, passes: int = 1) -> NDArray:
    """The field under a binomial window of variance 2 for each pass. It is destroyed.

    Unlike an FFT, this keeps the digits of a faint place beside a bright one.
    """
    out = np.empty_like(field)
    for axis, length in list(enumerate(field.shape)) * passes:
        inner = math.prod(field.shape[axis + 1 :])
        if inner > 1:
            source, target = (x.reshape(-1, inner) for x in (field, out))
            smooth = partial(_across_rows, source, target, length)
        else:
            source, target = (x.reshape(-1, length) for x in (field, out))
            smooth = partial(_along_rows, source, target)
        rows = chunks(len(source), 2 * CHUNK // source.shape[1])
        each(lambda run, smooth=smooth: smooth(run.start, run.stop), rows)  # type: ignore[misc]
        field, out = out, field
    return field


@kernel
def _across_rows(source: NDArray, target: NDArray, length: int, first: int, stop: int) -> None:
    for row in range(first, stop):
        place = row % length
        out = target[row]
        middle = source[row]
        for i in range(len(out)):
            out[i] = _TAPS[_REACH] * middle[i]
        for k in range(1, _REACH + 1):
            before = source[row - place + (place - k) % length]
            after = source[row - place + (place + k) % length]
            tap = _TAPS[_REACH - k]
            for i in range(len(out)):
                out[i] += tap * (before[i] + after[i])


@kernel
def _along_rows(source: NDArray, target: NDArray, first: int, stop: int) -> None:
    length = source.shape[1]
    padded = np.empty(length + 2 * _REACH, source.dtype)
    inside = padded[_REACH:]
    for row in range(first, stop):
        values = source[row]
        for i in range(length):
            inside[i] = values[i]
        for k in range(_REACH):
            padded[k] = values[(k - _REACH) % length]
            inside[length + k] = values[k % length]
        out = target[row]
        for i in range(length):
            total = _TAPS[_REACH] * inside[i]
            for k in range(_REACH):
                total += _TAPS[k] * (padded[i + k] + padded[i + 2 * _REACH - k])
            out[i] = total


def looked_up(table: NDArray, field: NDArray) -> NDArray:
    """A function of a field that is not negative, from its values at `TABULATED`. In place."""
    by_pixel(partial(_look_up, table.astype(np.float32)), field)
    return field


@kernel
def _look_up(table: NDArray, values: NDArray) -> None:
    bits = values.view(np.int32)
    for i in range(len(values)):
        place = min(max(bits[i] - (_FIRST << _SHIFT), 0), ((len(table) - 1) << _SHIFT) - 1)
        at = np.uint32(place >> _SHIFT)
        share = np.float32(place & ((1 << _SHIFT) - 1)) * np.float32(0.5**_SHIFT)
        values[i] = table[at] + share * (table[at + np.uint32(1)] - table[at])
