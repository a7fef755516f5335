"""The recursion on a GPU, through numba-cuda: the CPU's rules, with a thread per frequency.

Each thread of the pool has a stream and a page-locked buffer of its own, so one part's copies
overlap another's kernel.
"""

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from spectral_diff.backends.rules.capture import freeze
from spectral_diff.backends.rules.loops import (
    NO_STEPS,
    TRUE_VARIANCE,
    WEIGHT,
    compose,
    mode_at,
    squared_gap,
    watch,
)
from spectral_diff.backends.rules.program import Program
from spectral_diff.engine.jit import clone

rule: Any = None  # filled in for each copy, as in `loops`
_THREADS = 256
_FEWEST_BLOCKS = 128  # numba warns about a launch with fewer
_local = threading.local()


def require() -> None:
    if not cuda.is_available():
        raise RuntimeError(
            'device="cuda" needs an NVIDIA GPU with its driver, and the package\'s `cuda` extra. '
            'No usable GPU was found. Pass device="cpu".'
        )


def _recursion(data: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """`data` has the rows λ and g."""
    i = cuda.grid(1)
    if i >= data.shape[1]:
        return
    lam = data[0, i]
    g = data[1, i]
    P, G, V = NO_STEPS
    growth = top = least = 1.0
    for n in range(len(table)):
        step = rule(lam, g, sigma2, table[n])
        P, G, V = compose(P, G, V, step)
        if len(out) > 3:
            growth, top, least = watch(growth, top, least, step[0])
    out[0, i], out[1, i], out[2, i] = P, G, V
    if len(out) > 3:
        out[3, i], out[4, i], out[5, i] = growth, top, least


def _track(data: NDArray, sigma2: float, table: NDArray, out: NDArray, sums: NDArray) -> None:
    """`data` has the rows of `state`, and then λ and g."""
    i = cuda.grid(1)
    if i >= data.shape[1]:
        return
    mode = mode_at(data, i)
    weight = data[WEIGHT, i]
    lam = data[WEIGHT + 1, i]
    g = data[WEIGHT + 2, i]
    side = 0 if data[TRUE_VARIANCE, i] > 0 else 1
    lane = i % sums.shape[2]
    P, G, V = NO_STEPS
    growth = top = least = 1.0
    t = table[0]
    cuda.atomic.add(sums, (side, 0, lane), weight * squared_gap(P, G, V, mode, t.abar, t.u))
    for n in range(len(table)):
        t = table[n]
        step = rule(lam, g, sigma2, t)
        P, G, V = compose(P, G, V, step)
        growth, top, least = watch(growth, top, least, step[0])
        gap = squared_gap(P, G, V, mode, t.abar_prev, t.u_prev)
        cuda.atomic.add(sums, (side, n + 1, lane), weight * gap)
    out[0, i], out[1, i], out[2, i] = P, G, V
    out[3, i], out[4, i], out[5, i] = growth, top, least


@functools.lru_cache(maxsize=64)
def source(template: Any, program: Program) -> Any:
    """`template` with the program's rule as a device function, ready to compile."""
    device_rule = freeze(program.function, cuda.jit(device=True))
    return clone(template, program.key, {"rule": device_rule})


@functools.lru_cache(maxsize=64)
def _kernel(template: Any, program: Program) -> Any:
    program.validate()
    return cuda.jit(source(template, program))


def records(program: Program, table: NDArray) -> NDArray:
    """The table as an array whose items have the attributes of `t`."""
    fields = np.dtype([(name, float) for name in program.fields], align=True)
    return np.ascontiguousarray(table).view(fields).reshape(-1)


def _staging(size: int) -> NDArray:
    if getattr(_local, "size", 0) < size:
        _local.buffer = cuda.pinned_array(size)
        _local.size = size
        _local.stream = cuda.stream()
    return _local.buffer[:size]


def _launch(
    template: Any,
    program: Program,
    rows: list,
    results: int,
    sigma2: float,
    table: NDArray,
    *sums: NDArray,
) -> NDArray:
    """Run a kernel on the stacked `rows`, and return `results` rows. It adds to any `sums`."""
    count = len(rows[0])
    host = _staging((len(rows) + results) * count).reshape(-1, count)
    stream = _local.stream
    np.stack(rows, out=host[results:])
    data, steps, *totals = (
        cuda.to_device(x, stream) for x in (host[results:], records(program, table), *sums)
    )
    out = cuda.device_array((results, count), stream=stream)
    blocks = max(-(-count // _THREADS), _FEWEST_BLOCKS)
    _kernel(template, program)[blocks, _THREADS, stream](data, sigma2, steps, out, *totals)
    for result, target in zip((out, *totals), (host[:results], *sums), strict=True):
        result.copy_to_host(target, stream)
    stream.synchronize()
    return host[:results].copy()


@dataclass(frozen=True)
class Driver:
    """A program's `recursion` and `track`, on the GPU."""

    program: Program

    def recursion(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, watched: bool = False
    ) -> NDArray:
        return _launch(_recursion, self.program, [lam, g], 6 if watched else 3, sigma2, table)

    def track(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, state: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Each step has several sums, so that threads seldom wait for one."""
        lanes = min(max(2**18 // len(table), 32), 1024, len(lam))
        sums = np.zeros((2, len(table) + 1, lanes))
        out = _launch(_track, self.program, [*state, lam, g], 6, sigma2, table, sums)
        return out, sums.sum(axis=2)
