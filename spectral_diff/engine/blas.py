"""Keeping BLAS out of the thread pool's way."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

_lock, _users = threading.Lock(), 0
_limit: Any = None
_controller = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread: its own would spin against the pool's, and can stall both."""
    global _users, _limit
    with _lock:
        if not _users:
            _limit = _controller().limit(limits=1, user_api="blas")
            OpenBLASController.clear_controlling_thread()  # any thread may be the last one out
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.restore_original_limits()
                OpenBLASController.clear_controlling_thread()
