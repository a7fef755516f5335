"""The recursion on a GPU, through numba-cuda-mlir: the CPU's rules, with a thread per frequency.

Each thread of the pool has a stream and page-locked memory of its own on each GPU, so one part's
copies overlap another's kernel.
"""

import functools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda, errors
from numpy.typing import NDArray

from spectral_diff.backends.interface import RuleError
from spectral_diff.backends.rules.capture import freeze
from spectral_diff.backends.rules.cuda_math import stand_ins
from spectral_diff.backends.rules.loops import (
    NO_STEPS,
    TRUE_VARIANCE,
    WEIGHT,
    compose,
    mode_at,
    squared_gap,
    watch,
)
from spectral_diff.backends.rules.program import Program, cause
from spectral_diff.engine.jit import clone

rule: Any = None  # filled in for each copy, as in `loops`
_THREADS = 256
_FEWEST_BLOCKS = 128  # numba warns about a launch with fewer
_FEWEST_MODES = 1024  # the CPU is done with fewer before a launch is
_launching = threading.Lock()  # a kernel compiles at its first launch, and should do so once
_local = threading.local()


def selected() -> int | None:
    """The number of this thread's GPU, whichever library has set it; None if there is none."""
    return cuda.get_current_device().id if cuda.is_available() else None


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
    copy = i % sums.shape[2]
    P, G, V = NO_STEPS
    growth = top = least = 1.0
    t = table[0]
    cuda.atomic.add(sums, (side, 0, copy), weight * squared_gap(P, G, V, mode, t.abar, t.u))
    for n in range(len(table)):
        t = table[n]
        step = rule(lam, g, sigma2, t)
        P, G, V = compose(P, G, V, step)
        growth, top, least = watch(growth, top, least, step[0])
        gap = squared_gap(P, G, V, mode, t.abar_prev, t.u_prev)
        cuda.atomic.add(sums, (side, n + 1, copy), weight * gap)
    out[0, i], out[1, i], out[2, i] = P, G, V
    out[3, i], out[4, i], out[5, i] = growth, top, least


def source(template: Any, program: Program) -> Any:
    """`template` with the program's rule and its helpers as device functions, ready to compile."""
    on_device = cuda.jit(device=True)
    helpers = {x.__name__: on_device(x) for x in (compose, watch, mode_at, squared_gap)}
    device_rule = freeze(program.function, on_device, stand_ins(on_device))
    return clone(template, program.key, helpers | {"rule": device_rule})


@functools.lru_cache(maxsize=64)
def _kernel(template: Any, program: Program, gpu: int) -> Any:
    """Each GPU gets its own, since two may differ in their architecture."""
    program.validate()
    return cuda.jit(source(template, program))


def records(program: Program, table: NDArray) -> NDArray:
    """The table as an array whose items have the attributes of `t`."""
    fields = np.dtype([(name, float) for name in program.fields], align=True)
    return np.ascontiguousarray(table).view(fields).reshape(-1)


@dataclass
class _Lane:
    """One thread's way to one GPU."""

    stream: Any
    host: NDArray


def _lane(gpu: int, size: int) -> _Lane:
    lanes = vars(_local).setdefault("lanes", {})
    if gpu not in lanes or len(lanes[gpu].host) < size:
        lanes[gpu] = _Lane(cuda.stream(), cuda.pinned_array(size))
    return lanes[gpu]


@dataclass(frozen=True)
class Driver:
    """A program's `recursion` and `track`, on the GPU of this number."""

    program: Program
    gpu: int

    def recursion(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, watched: bool = False
    ) -> NDArray:
        if len(lam) < _FEWEST_MODES:
            return self.program.recursion(lam, g, sigma2, table, watched)
        return self._run(_recursion, [lam, g], 6 if watched else 3, sigma2, table)

    def track(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, state: NDArray
    ) -> tuple[NDArray, NDArray]:
        """Each step has several sums, so that threads seldom wait for one."""
        if len(lam) < _FEWEST_MODES:
            return self.program.track(lam, g, sigma2, table, state)
        copies = min(max(2**18 // len(table), 32), 1024, len(lam))
        sums = np.zeros((2, len(table) + 1, copies))
        out = self._run(_track, [*state, lam, g], 6, sigma2, table, sums)
        return out, sums.sum(axis=2)

    def _run(
        self, template: Any, rows: list, results: int, sigma2: float, table: NDArray, *sums: NDArray
    ) -> NDArray:
        """Run a kernel on the stacked `rows`, and return `results` rows. It adds to any `sums`."""
        count = len(rows[0])
        size = (len(rows) + results) * count
        with cuda.gpus[self.gpu]:
            lane = _lane(self.gpu, size)
            host = lane.host[:size].reshape(-1, count)
            np.stack(rows, out=host[results:])
            inputs = host[results:], records(self.program, table), *sums
            data, steps, *totals = (cuda.to_device(x, lane.stream) for x in inputs)
            out = cuda.device_array((results, count), stream=lane.stream)
            self._launch(template, count, lane.stream, data, sigma2, steps, out, *totals)
            for result, target in zip((out, *totals), (host[:results], *sums), strict=True):
                result.copy_to_host(target, lane.stream)
            lane.stream.synchronize()
        return host[:results].copy()

    def _launch(self, template: Any, count: int, stream: Any, *arguments: Any) -> None:
        blocks = max(-(-count // _THREADS), _FEWEST_BLOCKS)
        with _launching:
            kernel = _kernel(template, self.program, self.gpu)
            try:
                kernel[blocks, _THREADS, stream](*arguments)
            except (errors.TypingError, errors.UnsupportedError) as error:
                raise RuleError(
                    f"{self.program.rule} compiles for the CPU, but not for the GPU: "
                    f'{cause(error)}. Keep to arithmetic and `math`, or pass device="cpu".'
                ) from None
