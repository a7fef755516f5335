"""Keeping BLAS out of the thread pool's way.

A limit on BLAS's threads holds for the whole process in some builds (OpenBLAS from PyPI), and for
one thread in others (MKL). Both kinds are set, and each is restored where it was set.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_local = threading.local()


@functools.cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # it brings a BLAS of its own, which must be found too

    return ThreadpoolController()


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread: its own would spin against the pool's, and can stall both."""
    if getattr(_local, "limited", False):
        yield
        return
    with _process_limit, _limit():
        _local.limited = True
        try:
            yield
        finally:
            _local.limited = False


def inherited_limit() -> Callable[[], contextlib.AbstractContextManager]:
    """The context in which another thread works on behalf of this one."""
    return serial_blas if getattr(_local, "limited", False) else contextlib.nullcontext


def _limit() -> Any:
    return _controller().limit(limits=1, user_api="blas")


class _ProcessLimit:
    """Set by the first thread in, and restored by the last one out.

    Both happen on a throwaway thread, so that they cannot touch a caller's own limit.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                _on_a_new_thread(self._set)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _on_a_new_thread(self._limiter.restore_original_limits)

    def _set(self) -> None:
        self._limiter = _limit()


def _on_a_new_thread(function: Callable[[], None]) -> None:
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


_process_limit = _ProcessLimit()
