"""Arithmetic on large arrays: in one pass, and shared out on the pool."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each


def power(z: NDArray) -> NDArray:
    """|z|², for complex z, on this thread."""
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


def scaled(values: NDArray, factor: float = 1, shift: float = 0, dtype: Any = None) -> NDArray:
    """factor·values + shift as a new contiguous array."""
    out = np.empty(values.shape, dtype or values.dtype)
    axis = next((i for i, n in enumerate(out.shape) if n > 8), 0)
    source = values.swapaxes(0, axis)
    target = out.swapaxes(0, axis)

    def work(slab: slice) -> None:
        np.multiply(source[slab], factor, out=target[slab], dtype=out.dtype, casting="same_kind")
        if shift:
            target[slab] += shift

    each(work, slabs(target.shape))
    return out


def mix(
    matrix: NDArray,
    planes: Sequence[NDArray],
    out: Sequence[NDArray],
    before: NDArray | float = 0.0,
    after: NDArray | float = 0.0,
) -> None:
    """out[i] = Σ matrix[i, j] (planes[j] − before[j]) + after[i], for arrays of one shape."""
    low = np.broadcast_to(before, (len(planes), *out[0].shape))
    high = np.broadcast_to(after, (len(out), *out[0].shape))

    def work(slab: slice) -> None:
        pairs = zip(planes, low, strict=True)
        centred = [np.subtract(x[slab], y[slab], dtype=float) for x, y in pairs]
        for row, target, offset in zip(matrix, out, high, strict=True):
            target[slab] = sum((row[j] * centred[j] for j in np.flatnonzero(row)), offset[slab])

    each(work, slabs(out[0].shape, CHUNK))


def taken(values: NDArray, index: NDArray) -> NDArray:
    """values[index], for flat arrays."""
    out = np.empty(len(index), values.dtype)
    each(
        lambda part: values.take(index[part], out=out[part], mode="clip"),
        chunks(len(index), 4 * CHUNK),
    )
    return out


def add_at(out: NDArray, index: NDArray, values: NDArray, keep: float = 1.0) -> None:
    """out[index] = keep·out[index] + values, for flat arrays and indices that do not repeat."""
    each(lambda part: _add_at(out, index[part], values[part], keep), chunks(len(index), 4 * CHUNK))


@kernel
def _add_at(out: NDArray, index: NDArray, values: NDArray, keep: float) -> None:
    for i in range(len(index)):
        out[index[i]] = keep * out[index[i]] + values[i]


def magnitude(values: NDArray) -> float:
    """The largest absolute value, or of a complex array's parts; NaN if there is one."""

    def largest(part: NDArray) -> float:
        if part.dtype.kind == "c":
            part = np.ravel(part, "K").view(part.real.dtype)
        return max(float(part.max()), -float(part.min()))

    if values.size <= 4 * CHUNK:
        return largest(values)
    outermost = np.argmax(np.abs(values.strides) * np.greater(values.shape, 1))
    values = values.swapaxes(0, int(outermost))
    return float(np.max(each(lambda slab: largest(values[slab]), slabs(values.shape))))
