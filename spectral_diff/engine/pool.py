"""The thread pool. Work is cut into chunks that do not depend on the number of threads.

Kernels are serial and release the GIL. numba's `parallel=True` is avoided: it kills forked
children under OpenMP, and aborts on concurrent calls under its own work queue.
"""

import contextlib
import functools
import itertools
import math
import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

from spectral_diff.engine.blas import inherited_limit
from spectral_diff.engine.progress import progress

CHUNK = 1 << 15  # elements for which a few NumPy temporaries stay in cache
_threads: int | None = None
_local = threading.local()

# glibc hands freed memory back to the system, to fault it in again for the next chunk, until it has
# once seen a block of this size freed. The block is never touched, so it costs nothing.
np.empty(30 << 20, np.uint8)


def get_threads() -> int:
    """The number of threads in use: by default, the CPUs that this process may use."""
    if _threads is not None:
        return _threads
    if setting := os.environ.get("SPECTRAL_DIFF_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"SPECTRAL_DIFF_THREADS must be 1 or more, got {setting!r}.")
        return int(setting)
    return math.ceil(min(os.process_cpu_count() or 1, _quota()))


@functools.cache
def _quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """The CPUs' worth of time that a container allows, which the affinity does not show."""
    files = (root / name for name in ("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
    words = [word for file in files if file.exists() for word in file.read_text().split()]
    return int(words[0]) / int(words[1]) if words and words[0].isdecimal() else math.inf


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on; None restores the default. Results do not change."""
    global _threads
    if count is not None and operator.index(count) < 1:
        raise ValueError(f"count must be 1 or more, or None for the default; got {count}.")
    _threads = count


@functools.lru_cache(maxsize=1)
def _executor(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, thread_name_prefix="spectral_diff")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)  # threads do not survive a fork


def chunks(size: int, length: int = CHUNK) -> list[slice]:
    """Cut range(size) into slices of at most `length`."""
    length = max(1, length)
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


def each[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
) -> list[Result]:
    """Map `function` over `items` on the pool, keeping their order.

    The caller works too, so Ctrl-C takes effect after one item. A call from inside another runs
    on its own thread alone. Floating-point warnings are off inside: overflow is a result that
    callers look for.
    """
    if len(items) == 1:
        with np.errstate(all="ignore"):
            return [function(items[0])]
    results: list[Any] = [None] * len(items)
    tickets = itertools.count()
    failed = threading.Event()
    blas_limit = inherited_limit()

    nested = getattr(_local, "busy", False)
    helpers = 0 if nested or not items else get_threads() - 1

    def take_items(report: Callable[[int], None] = lambda done: None) -> None:
        outer_failed = getattr(_local, "failed", None)
        try:
            _local.busy = nested or helpers > 0
            _local.failed = outer_failed or failed
            with blas_limit(), np.errstate(all="ignore"):
                for i in tickets:
                    if failed.is_set() or i >= len(items):
                        break
                    results[i] = function(items[i])
                    report(i + 1)
        except _Abandoned:
            if outer_failed:  # so that the outer call's item is given up too
                raise
        except BaseException:
            failed.set()
            raise
        finally:
            _local.busy = nested
            _local.failed = outer_failed

    futures: list[Future] = []
    with contextlib.suppress(RuntimeError):  # the pool closes when the main thread ends
        for _ in range(min(helpers, len(items) - 1)):
            futures.append(_executor(helpers).submit(take_items))
    try:
        with progress(label, len(items)) as report:
            take_items(report)
        wait(_started(futures))
    except BaseException:
        failed.set()
        wait(_started(futures))
        raise
    for future in _started(futures):
        future.result()
    return results


def _started(futures: list[Future]) -> list[Future]:
    """Those that have begun. The others are cancelled."""
    return [future for future in futures if not future.cancel()]


class _Abandoned(Exception):
    pass


def checkpoint() -> None:
    """Give up this thread's item if Ctrl-C, or another item's error, has ended the call to `each`.

    An item that takes more than some milliseconds calls this as it goes.
    """
    failed = getattr(_local, "failed", None)
    if failed is not None and failed.is_set():
        raise _Abandoned


def interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Run one long call that releases the GIL on its own thread, so Ctrl-C need not wait."""
    executor = ThreadPoolExecutor(1)
    try:
        future = executor.submit(function)
    except RuntimeError:  # no thread starts once the main one has ended
        return function()
    executor.shutdown(wait=False)
    return future.result()


class Sums(dict[str, Any]):
    """Named values that add up name by name."""

    def __add__(self, other: Sums) -> Sums:
        return Sums({name: value + other[name] for name, value in self.items()})


def summed[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str | None = None
) -> Result:
    """As `each`, adding up the results in their order, and keeping few of them waiting."""
    total: Any = None
    waiting: dict[int, Result] = {}
    lock = threading.Lock()
    due = 0

    def add(position: int) -> None:
        nonlocal total, due
        waiting[position] = function(items[position])
        with lock:
            while due in waiting:
                result = waiting.pop(due)
                total = total + result if due else result
                due += 1

    each(add, range(len(items)), label)
    return total
