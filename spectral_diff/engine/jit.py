"""Compiling kernels with numba, and keeping them on disk."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from spectral_diff.engine.numba_private import cache_on_disk

inline = register_jitable(fastmath={"contract"}, forceinline=True, error_model="numpy")


@register_jitable(inline="always")  # so that the strides are known
def aligned(rows: int, length: int) -> NDArray:
    """Scratch memory that starts on a cache line. Starting mid-line costs a kernel a fifth."""
    memory = np.empty(rows * length + 8)
    skipped = (8 - np.int64(memory.ctypes.data) // 8 % 8) % 8
    return memory[skipped : skipped + rows * length].reshape(rows, length)


def clone(function: Any, tag: str, names: dict[str, Any]) -> FunctionType:
    """Copy `function` under a tagged name, with `names` replacing its globals."""
    copy = FunctionType(function.__code__, function.__globals__ | names, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{tag}"
    return copy


def serial(function: FunctionType, *, on_disk: bool, **options: Any) -> Any:
    """A serial kernel that releases the GIL, compiled at its first call."""
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if on_disk:
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            cache_on_disk(compiled)
    return compiled


def kernel(function: Callable[..., Any], any_order: bool = False) -> Callable[..., Any]:
    """Decorate a self-contained kernel. With `any_order` its sums may be reordered, to vectorise.

    Each combination of array types gets its own cache file. numba numbers the entries of a shared
    one without a lock, so two processes compiling at once could swap them.
    """
    variants: dict[tuple, Any] = {}
    fastmath = {"contract", "reassoc"} if any_order else {"contract"}

    def call(*arguments: Any) -> Any:
        arrays = [a for a in arguments if isinstance(a, np.ndarray)]
        key = tuple((a.dtype.num, a.ndim, a.flags.num & 0x403) for a in arrays)  # layout, writable
        if key not in variants:
            copy = clone(function, "_".join("{}x{}x{}".format(*x) for x in key), {})
            variants.setdefault(key, serial(copy, on_disk=True, fastmath=fastmath))
        return variants[key](*arguments)

    return call
