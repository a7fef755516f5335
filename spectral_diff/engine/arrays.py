"""Arithmetic on large arrays: in one pass, and shared out on the pool."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each


def power(z: NDArray) -> NDArray:
    """|z|², on this thread."""
    out = np.empty(z.shape, z.real.dtype)
    _power(np.ravel(z), out.reshape(-1))
    return out


@kernel
def _power(z: NDArray, out: NDArray) -> None:
    for i in range(len(z)):
        out[i] = z[i].real * z[i].real + z[i].imag * z[i].imag


@kernel
def clear_below(z: NDArray, floor: float) -> None:
    """Set to zero the entries of a flat array at which |z|² ≤ floor, on this thread."""
    for i in range(len(z)):
        if z[i].real * z[i].real + z[i].imag * z[i].imag <= floor:
            z[i] = 0


def slabs(shape: tuple[int, ...], size: int = 4 * CHUNK) -> list[slice]:
    """Slices that cut the first axis of an array into pieces of about `size` elements."""
    return chunks(shape[0], size // math.prod(shape[1:]))


def by_slab[Result](
    function: Callable[..., Result], *arrays: NDArray, size: int = 4 * CHUNK
) -> list[Result]:
    """Call `function` on matching `slabs` of the arrays, on the pool."""
    return each(lambda slab: function(*(x[slab] for x in arrays)), slabs(arrays[0].shape, size))


def scaled(values: NDArray, factor: float = 1, shift: float = 0, dtype: Any = None) -> NDArray:
    """factor·values + shift as a new contiguous array."""
    out = np.empty(values.shape, dtype or values.dtype)
    long_axis = next((i for i, n in enumerate(out.shape) if n > 8), 0)
    by_slab(partial(_scale, factor, shift), *(x.swapaxes(0, long_axis) for x in (values, out)))
    return out


def _scale(factor: float, shift: float, values: NDArray, out: NDArray) -> None:
    np.multiply(values, factor, out=out, dtype=out.dtype, casting="same_kind")
    if shift:
        out += shift


def mix(
    matrix: NDArray,
    planes: Sequence[NDArray],
    out: Sequence[NDArray],
    before: NDArray | float = 0.0,
    after: NDArray | float = 0.0,
) -> None:
    """out[i] = Σ matrix[i, j] (planes[j] − before[j]) + after[i], for arrays of one shape."""
    shape = out[0].shape
    taken_off = np.broadcast_to(before, (len(planes), *shape))
    added = np.broadcast_to(after, (len(out), *shape))

    def mix_slab(slab: slice) -> None:
        pairs = zip(planes, taken_off, strict=True)
        centred = [np.subtract(plane[slab], level[slab], dtype=float) for plane, level in pairs]
        for row, target, level in zip(matrix, out, added, strict=True):
            target[slab] = sum((row[j] * centred[j] for j in np.flatnonzero(row)), level[slab])

    each(mix_slab, slabs(shape, CHUNK))


def taken(values: NDArray, index: NDArray) -> NDArray:
    """values[index], for flat arrays."""
    out = np.empty(len(index), values.dtype)
    by_slab(lambda places, target: values.take(places, out=target, mode="clip"), index, out)
    return out


def add_at(out: NDArray, index: NDArray, values: NDArray, keep: float = 1.0) -> None:
    """out[index] = keep·out[index] + values, for flat arrays and indices that do not repeat."""
    by_slab(partial(_add_at, out, keep), index, values)


@kernel
def _add_at(out: NDArray, keep: float, index: NDArray, values: NDArray) -> None:
    for i in range(len(index)):
        out[index[i]] = keep * out[index[i]] + values[i]


def magnitude(values: NDArray) -> float:
    """The largest absolute value, or of a complex array's parts; NaN if there is one."""
    if values.size <= 4 * CHUNK:
        return _magnitude(values)
    outermost = np.argmax(np.abs(values.strides) * np.greater(values.shape, 1))
    return float(np.max(by_slab(_magnitude, values.swapaxes(0, int(outermost)))))


def _magnitude(values: NDArray) -> float:
    if values.dtype.kind == "c":
        values = np.ravel(values, "K").view(values.real.dtype)
    return max(float(values.max()), -float(values.min()))
