"""The sweep of small blocks, eight to a vector register. One kernel serves every tape.

Blocks are taken a run at a time, so that all the registers stay in the first cache. Inside the
kernel a register is (groups of eight in a run, columns, values).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes import tape
from spectral_diff.backends.tapes.frame import Frame
from spectral_diff.backends.tapes.plan import Plan, Step, Swept
from spectral_diff.engine import lanes as vectors
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.lanes import (
    add_product,
    conj,
    dot,
    inlined,
    lanes,
    maximum,
    real,
    shaped,
    where_positive,
    zero_like,
)
from spectral_diff.engine.numba_private import to_fixed_tuple
from spectral_diff.engine.pool import checkpoint, chunks

_RUN = 32  # vectors in a register
_WORK = 1 << 25  # products in one call of the kernel
_MOST_TABLES = 128  # of spectral values, in one call
_FIELDS = len(Step._fields)
_A = Step._fields.index("a")


def sweep(plan: Plan, frame: Frame, same: NDArray | None, seeds: list[NDArray]) -> Swept:
    """As `large.sweep`."""
    m, n, blocks = frame.H.shape
    width = seeds[0].shape[1]
    values = max(m, n)
    groups = min(max(_RUN // (values * width), 1), math.ceil(blocks / vectors.WIDTH))
    runs = math.ceil(blocks / (groups * vectors.WIDTH))
    same = np.empty((0, 0, blocks)) if same is None else same
    dtype = np.result_type(frame.H, same, *seeds)

    def packed(array: NDArray, dtype: Any = float) -> NDArray:
        in_groups = vectors.pack(array.astype(dtype, copy=False), runs * groups)
        return in_groups.reshape(runs, groups, *in_groups.shape[1:])

    def unpacked(array: NDArray) -> NDArray:
        return vectors.unpack(array.reshape(runs * groups, *array.shape[2:]), blocks)

    registers = vectors.empty((runs, plan.registers, groups, width, values), dtype)
    registers[:, 0] = 0
    for i, seed in enumerate(seeds, 1):
        registers[:, i, :, :, : len(seed)] = packed(seed.swapaxes(0, 1), dtype)
    covariance = packed(np.zeros((width, width, blocks)), dtype)
    peak = packed(np.zeros(blocks))
    fixed = packed(frame.lam), packed(frame.g), packed(frame.H, dtype), packed(same, dtype)
    room = vectors.empty((3, groups, values), float), vectors.empty((m + 1, values), dtype)

    length = max(_WORK // (blocks * values * width * max(m, width // 4)), 16)
    for stretch in chunks(len(plan.steps), min(length, _MOST_TABLES) if plan.functions else length):
        checkpoint()
        steps, tables = _with_tables(plan.steps[stretch], plan, frame)
        take = _take_on_modes if values * width == 1 else _take_on_blocks
        take(steps, packed(tables), *fixed, registers, covariance, peak, *room)

    results = [
        scale * unpacked(registers[:, register]).swapaxes(0, 1)[: m if observed else n]
        for register, scale, observed in plan.results
    ]
    return Swept(results, unpacked(covariance), unpacked(peak))


def _with_tables(steps: NDArray, plan: Plan, frame: Frame) -> tuple[NDArray, NDArray]:
    """The steps, whose spectral ones now point into the values (k, m, B) of their functions."""
    spectral = np.flatnonzero(steps[:, 0] == tape.SPECTRAL)
    tables = np.empty((len(spectral), *frame.g.shape))
    if len(spectral):
        for table, number in zip(tables, steps[spectral, _A].tolist(), strict=True):
            table[...] = frame.values(plan.functions[int(number)])
        steps = steps.copy()
        steps[spectral, _A] = range(len(spectral))
    return steps, tables


class _Sizes(NamedTuple):
    groups: int
    width: int
    m: int
    n: int


@kernel
def _take_on_modes(steps: NDArray, *arrays: NDArray) -> None:
    """With sizes that the compiler knows, the inner loops vanish."""
    _take(steps, arrays, _Sizes(arrays[3].shape[1], 1, 1, 1))


@kernel
def _take_on_blocks(steps: NDArray, *arrays: NDArray) -> None:
    _, groups, m, n, _ = arrays[3].shape
    _take(steps, arrays, _Sizes(groups, arrays[5].shape[3], m, n))


@inlined
def _take(steps: NDArray, arrays: Any, sizes: _Sizes) -> None:
    groups, width, m, n = sizes
    values = max(m, n)
    runs, count = arrays[5].shape[:2]
    tables = shaped(arrays[0], (runs, groups, arrays[0].shape[2], m))
    all_lam = shaped(arrays[1], (runs, groups, n))
    g = shaped(arrays[2], (runs, groups, m))
    all_H = shaped(arrays[3], (runs, groups, m, n))
    same = lanes(arrays[4])
    all_registers = shaped(arrays[5], (runs, count, groups, width, values))
    covariance = shaped(arrays[6], (runs, groups, width, width))
    peak = lanes(arrays[7])
    real_room = shaped(arrays[8], (len(arrays[8]), groups, values))
    room = lanes(arrays[9])
    jacobian, rest, pivots = real_room[0], real_room[1], real_room[2]
    for run in range(runs):
        registers = all_registers[run]
        lam = all_lam[run]
        H = all_H[run]
        level2 = 0.0
        for row in range(len(steps)):
            step = Step(*to_fixed_tuple(steps[row], _FIELDS))
            kind = int(step.kind)
            c = step.coefficient
            count = m if step.observed else n
            source = registers[np.uintp(step.source)]
            base = registers[np.uintp(step.base)]
            operands = source, step.kept, base, registers[np.uintp(step.target)]
            if step.level2 and step.level2 != level2 and kind != tape.WATCH:
                level2 = step.level2
                _shares(lam, level2, jacobian, rest, sizes)

            if kind == tape.SCALE:
                _scale(c, operands, count, sizes)
            elif kind == tape.SHRINK:
                _filter(c, jacobian, operands, count, sizes)
            elif kind == tape.REST:
                _filter(c, rest, operands, count, sizes)
            elif kind == tape.SOLVE:
                _divide(step, g[run], operands, sizes)
            elif kind == tape.SOLVE_AT_LEVEL:
                _solve(step, H, jacobian, pivots, room, operands, sizes)
            elif kind == tape.SPECTRAL:
                _filter(c, tables[run, :, np.uintp(step.a)], operands, count, sizes)
            elif kind == tape.OBSERVE:
                _multiply(c, H, operands, m, count, sizes)
            elif kind == tape.ADJOINT:
                _multiply_by_adjoint(c, H, operands, n, count, sizes)
            elif kind == tape.AS_IMAGE:
                _multiply(c, same[run], operands, n, count, sizes)
            elif kind == tape.AS_OBSERVATION:
                _multiply_by_adjoint(c, same[run], operands, m, count, sizes)
            elif kind == tape.NOISE:
                _add_noise(c, source, covariance[run], count, sizes)
            else:
                _watch(c, source, peak[run], count, sizes)
        _mirror(covariance[run], sizes)


@inlined
def _shares(lam: Any, level2: float, jacobian: Any, rest: Any, sizes: _Sizes) -> None:
    for group in range(sizes.groups):
        for i in range(sizes.n):
            precision = 1.0 / (lam[group, i] + level2)
            jacobian[group, i] = lam[group, i] * precision
            rest[group, i] = level2 * precision


@inlined
def _divide(step: Step, g: Any, operands: Any, sizes: _Sizes) -> None:
    source, kept, base, target = operands
    for group in range(sizes.groups):
        for j in range(sizes.m):
            divisor = step.a * g[group, j] + step.b
            factor = where_positive(divisor, step.coefficient / divisor, divisor)
            for k in range(sizes.width):
                target[group, k, j] = kept * base[group, k, j] + factor * source[group, k, j]


@inlined
def _scale(c: float, operands: Any, count: int, sizes: _Sizes) -> None:
    source, kept, base, target = operands
    for group in range(sizes.groups):
        for k in range(sizes.width):
            for i in range(count):
                target[group, k, i] = kept * base[group, k, i] + c * source[group, k, i]


@inlined
def _filter(c: float, factor: Any, operands: Any, count: int, sizes: _Sizes) -> None:
    source, kept, base, target = operands
    for group in range(sizes.groups):
        for k in range(sizes.width):
            for i in range(count):
                added = (c * factor[group, i]) * source[group, k, i]
                target[group, k, i] = kept * base[group, k, i] + added


@inlined
def _multiply(c: float, M: Any, operands: Any, rows: int, count: int, sizes: _Sizes) -> None:
    source, kept, base, target = operands
    for group in range(sizes.groups):
        for k in range(sizes.width):
            for j in range(rows):
                total = M[group, j, 0] * source[group, k, 0]
                for i in range(1, count):
                    total = add_product(total, M[group, j, i], source[group, k, i])
                target[group, k, j] = kept * base[group, k, j] + c * total


@inlined
def _multiply_by_adjoint(
    c: float, M: Any, operands: Any, rows: int, count: int, sizes: _Sizes
) -> None:
    source, kept, base, target = operands
    for group in range(sizes.groups):
        for k in range(sizes.width):
            for j in range(count):
                value = c * source[group, k, j]
                for i in range(rows):
                    before = target[group, k, i] if j else kept * base[group, k, i]
                    target[group, k, i] = add_product(before, conj(M[group, j, i]), value)


@inlined
def _solve(
    step: Step, H: Any, jacobian: Any, pivots: Any, room: Any, operands: Any, sizes: _Sizes
) -> None:
    """By the factors L P Lᴴ, where L has a unit diagonal. `pivots` holds those of P⁻¹."""
    source, kept, base, target = operands
    m = sizes.m
    L = room[1:]
    work = room[0]
    for group in range(sizes.groups):
        for j in range(m):
            for i in range(sizes.n):
                work[i] = (step.a * step.level2 * jacobian[group, i]) * H[group, j, i]
            for other in range(j):  # L P, for now
                L[j, other] = dot(work, H[group, other], sizes.n) - dot(L[j], L[other], other)
            pivot = real(dot(work, H[group, j], sizes.n))
            for other in range(j):
                entry = L[j, other] * pivots[group, other]
                pivot = pivot - real(L[j, other] * conj(entry))
                L[j, other] = entry
            pivots[group, j] = 1.0 / (maximum(pivot, 0.0) + step.b)

        for k in range(sizes.width):
            for j in range(m):
                total = source[group, k, j]
                for other in range(j):
                    total = add_product(total, -L[j, other], work[other])
                work[j] = total
            for j in range(m - 1, -1, -1):
                total = pivots[group, j] * work[j]
                for other in range(j + 1, m):
                    total = add_product(total, -conj(L[other, j]), work[other])
                work[j] = total
                target[group, k, j] = kept * base[group, k, j] + step.coefficient * total


@inlined
def _add_noise(c: float, source: Any, covariance: Any, count: int, sizes: _Sizes) -> None:
    """To the lower triangle."""
    for group in range(sizes.groups):
        for k in range(sizes.width):
            row = covariance[group, k]
            if k % 2 == 0:
                row[k] = row[k] + c * c * dot(source[group, k], source[group, k], count)
            for j in range(0, k, 2):  # two sums at a time hide each other's latency
                first = second = zero_like(row[0])
                for i in range(count):
                    own = conj(source[group, k, i])
                    first = add_product(first, source[group, j, i], own)
                    second = add_product(second, source[group, j + 1, i], own)
                row[j] = row[j] + c * c * first
                row[j + 1] = row[j + 1] + c * c * second


@inlined
def _mirror(covariance: Any, sizes: _Sizes) -> None:
    for group in range(sizes.groups):
        for k in range(sizes.width):
            for other in range(k):
                covariance[group, other, k] = conj(covariance[group, k, other])


@inlined
def _watch(c: float, source: Any, peak: Any, count: int, sizes: _Sizes) -> None:
    for group in range(sizes.groups):
        largest = zero_like(peak[group])
        for k in range(sizes.width):
            for i in range(count):
                largest = maximum(largest, real(source[group, k, i] * conj(source[group, k, i])))
        peak[group] = maximum(peak[group], c * c * largest)
