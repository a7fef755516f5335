"""The one place that checks what callers pass in."""

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.memory import require_memory

ArrayIn = Any  # an array, a nested list, or a PyTorch or CuPy array on any device


class NoSuchPart(TypeError, AttributeError):
    """A property has no meaning for this object. `hasattr` then says that it has none."""


def _on_host(value: ArrayIn) -> Any:
    if hasattr(value, "detach"):
        tensor = value.detach().cpu().resolve_conj()
        return tensor.double() if "bfloat16" in str(tensor.dtype) else tensor
    return value.get() if hasattr(value, "__cuda_array_interface__") else value


def numbers(value: ArrayIn, name: str, *, kinds: str = "biuf") -> NDArray:
    """`value` as a non-empty array of one of the dtype `kinds`, without copying or reading it."""
    try:
        result = np.asarray(_on_host(value))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if result.dtype.kind == "c" and "c" not in kinds:
        raise TypeError(f"{name} must be real, got complex values. Pass its `.real` or its abs().")
    if result.dtype.kind not in kinds:
        raise TypeError(f"{name} must be an array of numbers, got {type(value).__name__} "
                        f"of {result.dtype}. Load or convert it first.")  # fmt: skip
    if result.size == 0:
        raise ValueError(f"{name} is empty (shape {result.shape}). Pass at least one value.")
    return result


def sized(value: ArrayIn, name: str, *, kinds: str = "biuf", copies: float = 0) -> NDArray:
    """`value` as an unmasked array, with room in memory for `copies` more. It is not read."""
    result = numbers(value, name, kinds=kinds)
    size = copies * result.size * precision(result).itemsize
    require_memory(size, f"{name}, of shape {result.shape},")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Fill them.{_missing_pixels(name)}")
    return result


def bounded(
    value: ArrayIn, name: str, *, kinds: str = "biuf", copies: float = 0
) -> tuple[NDArray, float]:
    """`value` as a `sized` array that is finite, and its magnitude."""
    result = sized(value, name, kinds=kinds, copies=copies)
    top = magnitude(result)
    if not math.isfinite(top):
        if result.size == 1:
            raise ValueError(f"{name} must be a finite number, got {result.item()}.")
        raise ValueError(
            f"{name} must be finite, but {np.count_nonzero(~np.isfinite(result))} of its values "
            f"are NaN or inf. Replace them.{_missing_pixels(name)}"
        )
    return result, top


def _missing_pixels(name: str) -> str:
    """A hint for the arguments that are photographs, in which NaN may have been meant."""
    return " Only `deblur` takes missing pixels." if name in ("v", "image") else ""


def array(value: ArrayIn, name: str, *, copies: float = 0) -> NDArray:
    """`value` as an array of finite real numbers."""
    return bounded(value, name, copies=copies)[0]


def precision(values: NDArray) -> np.dtype:
    """The type of the results for this input: float32 for float32, otherwise float64."""
    return np.dtype(np.float32 if values.dtype.char in "fF" else np.float64)


def number(
    value: Any, name: str, low: float = -math.inf, high: float = math.inf, *, positive: bool = False
) -> float:
    """`value` as a finite float in [low, high], and above zero if `positive`."""
    found = numbers(value, name)
    if found.size != 1:
        raise ValueError(f"{name} must be one number, got shape {found.shape}.")
    result = float(found.reshape(()))
    in_range = math.isfinite(result) and low <= result <= high
    if not in_range or (positive and result <= 0):
        need = "above 0" if positive else f"from {low:g} to {high:g}"
        raise ValueError(
            f"{name} must be a finite number {need}, got {result:g}. Pass one that is."
        )
    return result


def scale(value: Any, name: str) -> float:
    """`value` as a positive number whose square is far from overflow and underflow."""
    return number(number(value, name, positive=True), name, 1e-100, 1e100)


def count(value: Any, name: str, low: float = 1, high: float = math.inf) -> int:
    """`value` as an integer in [low, high]."""
    try:
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}.") from None
    if not low <= result <= high:
        need = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {need}, got {result}.")
    return result


def per_axis(value: ArrayIn, name: str, ndim: int) -> NDArray:
    """`value` as a positive number for each of `ndim` axes."""
    values = array(value, name).astype(float).reshape(-1)
    if len(values) not in (1, ndim) or values.min() <= 0:
        raise ValueError(
            f"{name} must be one positive number, or {ndim}, one per axis; got {value}."
        )
    return np.broadcast_to(values, ndim)


def instance(value: Any, name: str, kind: type) -> Any:
    """`value`, which must be a `kind`."""
    if not isinstance(value, kind):
        hint = f" Call it: {value.__name__}(...)." if isinstance(value, type) else ""
        wanted = kind.__name__
        found = type(value).__name__
        if wanted == found:
            wanted = f"spectral_diff.{wanted}"
            found = f"{type(value).__module__}.{found}"
        if type(value).__module__ == "spectral_diff.dense":
            found = f"spectral_diff.dense.{type(value).__name__}"
            hint = " Only the functions in `sd.dense` take that."
        raise TypeError(f"{name} must be of type {wanted}, got {found}.{hint}")
    return value


def psf(value: ArrayIn, spatial: tuple[int, ...]) -> NDArray:
    """`value` as a float64 PSF for images with these spatial sizes."""
    result = array(value, "psf", copies=2)
    if result.ndim > len(spatial):
        raise ValueError(
            f"psf has {result.ndim} axes, but the image's spatial shape is {spatial}. "
            "Give it one axis per spatial axis (the ready ones take `ndim`), and none for "
            "`channel_axis`. For a PSF per channel, use sd.ops.Blur(psfs, channel_axis=...) in "
            "Problem.from_operator, or give `deblur` a list of them."
        )
    if result.ndim < len(spatial):
        raise ValueError(
            f"psf has {result.ndim} axes, but the image's spatial shape is {spatial}. "
            "If one of those holds colours, name it with `channel_axis` (often -1). To blur a "
            "volume slice by slice, pass psf[None]."
        )
    if any(k > n for k, n in zip(result.shape, spatial, strict=True)):
        raise ValueError(
            f"psf, of shape {result.shape}, is larger than the image, {spatial}. "
            "Crop it around its centre, or use a larger image."
        )
    if not result.any():
        raise ValueError("psf is zero everywhere, so nothing is observed. Pass a non-zero PSF.")
    return result.astype(np.float64)
