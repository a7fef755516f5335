"""Refusing a job that cannot fit, before it starts."""

import functools
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ALWAYS_FITS = 1 << 26
_LESS = "Work on a crop or on fewer items, or use float32."


@functools.cache
def _installed() -> int:
    files = [Path(name) for name in _CONTAINER_LIMITS]
    texts = [file.read_text().strip() for file in files if file.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in texts if text.isdecimal())])


def memory_limit() -> int:
    """Bytes that this process may use: the least of RAM, its container's cap and its rlimit."""
    if not hasattr(psutil, "RLIMIT_AS"):
        return _installed()
    process = psutil.Process()
    cap = process.rlimit(psutil.RLIMIT_AS)[0]
    if cap == psutil.RLIM_INFINITY:
        return _installed()
    return min(_installed(), cap - process.memory_info().vms)


def require_memory(size: float, job: str, remedy: str = _LESS) -> None:
    """Raise MemoryError if `job`, which needs `size` bytes, cannot fit."""
    if size <= _ALWAYS_FITS:
        return
    limit = memory_limit()
    if size > limit:
        raise MemoryError(
            f"{job} needs about {size / 2**30:,.1f} GiB of memory, and this process may use "
            f"{limit / 2**30:,.1f} GiB. {remedy}"
        )
