"""The engine for small blocks: a kernel that takes eight of them at once, in vector registers.

With C = L Lᴴ and E = √(q w) L⁻¹ H J, the step's matrix is a = d − Eᴴ E. So V ← a V aᴴ + c² is a
scaling and m updates of rank two, on one triangle of V.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.state import Setup, State
from spectral_diff.backends.blocks.steps import Level, Steps, diagonals
from spectral_diff.engine import lanes as vectors
from spectral_diff.engine import matrices
from spectral_diff.engine.basis import adjoint, product
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.lanes import (
    add_product,
    conj,
    dot,
    inlined,
    lanes,
    maximum,
    real,
    sqrt,
    zero_like,
)
from spectral_diff.engine.matrices import stacked
from spectral_diff.engine.numba_private import to_fixed_tuple
from spectral_diff.engine.pool import checkpoint, chunks

_FIELDS = len(Level._fields)
_SLOPES = 1 << 17  # that are tabulated at once
_WORK = 1 << 25  # products that take some milliseconds


class SmallBlocks:
    """An `Engine`."""

    def __init__(self, steps: Steps, setup: Setup, state: State) -> None:
        self._steps = steps
        self._count = setup.lam.shape[1]
        self._live = setup.live
        self._lam = vectors.pack(setup.lam)
        dtype = np.result_type(setup.H, setup.data, *(x for x in state if x is not None))
        self._H = vectors.pack(setup.H.astype(dtype))
        self._data = vectors.pack(setup.data.astype(dtype))
        self._columns = vectors.pack(state.columns.astype(dtype).swapaxes(0, 1))
        self._triangle = np.tril_indices(0 if state.covariance is None else setup.live)
        kept = np.empty((0, 0, self._count)) if state.covariance is None else state.covariance
        self._covariance = vectors.pack(kept[self._triangle].astype(dtype))
        self._peak = vectors.pack(np.zeros(self._count))

        m, n = setup.H.shape[:2]
        self._real_room = vectors.empty((3, max(m, n)), float)
        self._room = vectors.empty((3, m + 1, max(m, n) + setup.data.shape[1]), dtype)
        self._orthogonal = m > 1 and _are_orthogonal(setup.H)
        work = self._lam.size * m * (n + m) * (1 + 3 * (dtype.kind == "c"))
        self._stretch = min(_SLOPES // self._lam.size, _WORK // work)

    def advance(self, rows: slice, noise: NDArray | None = None) -> None:
        for run in chunks(rows.stop - rows.start, self._stretch):
            checkpoint()
            z = None if noise is None else noise[run].astype(self._H.dtype).swapaxes(1, 2)
            self._run(slice(rows.start + run.start, rows.start + run.stop), z, None)

    def load_bounds(self) -> NDArray:
        groups = len(self._lam)
        bounds = vectors.empty((groups, len(self._steps)), float)
        for rows in chunks(len(self._steps), self._stretch):
            checkpoint()
            found = vectors.empty((groups, rows.stop - rows.start), float)
            self._run(rows, None, found)
            bounds[:, rows] = found
        return vectors.unpack(bounds, self._count)

    def _run(self, rows: slice, noise: NDArray | None, loads: NDArray | None) -> None:
        room = vectors.empty((rows.stop - rows.start, *self._lam.shape[:-1]), float)
        slopes = self._steps.slopes(self._lam, rows, room)
        z = vectors.empty((1, 0, 1, 1), self._H.dtype) if noise is None else vectors.pack(noise)
        loads = vectors.empty((1, 0), float) if loads is None else loads
        diagonal = self._orthogonal and not np.ptp(slopes, axis=2).any()  # whether C is
        problem = (
            self._steps.levels[rows],
            self._live,
            diagonal,
            slopes,
            self._lam,
            self._H,
            self._data,
        )
        results = self._columns, self._covariance, self._peak, loads
        _advance(*problem, z, *results, self._real_room, self._room)

    def state(self) -> State:
        columns = vectors.unpack(self._columns, self._count).swapaxes(0, 1)
        if not self._covariance.size:
            return State(columns, None)
        lower = vectors.unpack(self._covariance, self._count)
        covariance = np.empty((self._live, self._live, self._count), lower.dtype)
        covariance[self._triangle[::-1]] = lower.conj()
        covariance[self._triangle] = lower
        return State(columns, covariance)

    def peak(self) -> NDArray:
        return vectors.unpack(self._peak, self._count)


def _are_orthogonal(rows: NDArray) -> bool:
    gram = np.abs(product(rows, adjoint(rows)))
    lengths = np.sqrt(matrices.diagonal(gram))
    return bool((np.triu(stacked(gram), 1) <= 1e-14 * stacked(lengths[:, None] * lengths)).all())


class _Room(NamedTuple):
    """A step's working values. Each row of E is followed by its share of the data."""

    d: Any
    jacobian: Any
    inverse_pivots: Any
    L: Any
    E: Any
    Y: Any


@kernel
def _advance(
    levels: NDArray,
    live: int,
    diagonal: bool,
    slopes: NDArray,
    lam: NDArray,
    H: NDArray,
    data: NDArray,
    noise: NDArray,
    columns: NDArray,
    covariance: NDArray,
    peak: NDArray,
    loads: NDArray,
    real_room: NDArray,
    room: NDArray,
) -> None:
    reals = lanes(real_room)
    others = lanes(room)
    work = _Room(reals[0], reals[1], reals[2], others[0], others[1], others[2])
    for group in range(len(lam)):
        own_lam = lanes(lam)[group]
        own_columns = lanes(columns)[group]
        V = lanes(covariance)[group]
        highest = lanes(peak)[group]
        m = H.shape[1]
        for n in range(len(levels)):
            t = Level(*to_fixed_tuple(levels[n], _FIELDS))
            for i in range(live):
                work.d[i], work.jacobian[i] = diagonals(own_lam[i], t)
            _whiten(
                t,
                lanes(slopes)[n, group],
                lanes(H)[group],
                lanes(data)[group],
                live,
                diagonal,
                work,
            )
            _move(own_columns, m, work)
            if noise.shape[1]:
                _add_noise(own_columns, t.solver_c, lanes(noise)[group, n])
            if len(V):
                highest = maximum(highest, _spread(V, t.solver_c**2, m, live, work))
            if loads.shape[1]:
                lanes(loads)[group, n] = _load_bound(m, live, work)
        lanes(peak)[group] = highest


@inlined
def _add_multiple(target: Any, factor: Any, source: Any, length: int) -> None:
    for i in range(length):
        target[i] = add_product(target[i], factor, source[i])


@inlined
def _whiten(
    t: Level, slope: Any, H: Any, data: Any, live: int, diagonal: bool, work: _Room
) -> None:
    """Fill `work.E` with √(q w) L⁻¹ [H J, data], by Cholesky's method, a row at a time."""
    m, n = H.shape
    width = live + data.shape[1]
    L = work.L
    sloped = work.Y[0]
    strength = np.sqrt(t.solver_q * t.weight)
    for k in range(m):
        for i in range(n):
            sloped[i] = slope[i] * H[k, i]
        earlier = 0 if diagonal else k
        for j in range(earlier):
            L[k, j] = (dot(sloped, H[j], n) - dot(L[k], L[j], j)) * work.inverse_pivots[j]
        pivot = maximum(real(dot(sloped, H[k], n) - dot(L[k], L[k], earlier)), 0.0) + t.floor
        inverse = work.inverse_pivots[k] = 1.0 / sqrt(pivot)

        row = work.E[k]
        scale = strength * inverse
        for i in range(live):
            row[i] = (scale * work.jacobian[i]) * H[k, i]
        for c in range(data.shape[1]):
            row[live + c] = scale * data[k, c]
        for j in range(earlier):
            _add_multiple(row, -(L[k, j] * inverse), work.E[j], width)


@inlined
def _move(columns: Any, m: int, work: _Room) -> None:
    """y ← d y + Eᴴ (data − E y), for each column y."""
    count, live = columns.shape
    misfit = work.Y[0]
    for c in range(count):
        y = columns[c]
        for k in range(m):
            total = work.E[k, live + c]
            for i in range(live):
                total = add_product(total, -work.E[k, i], y[i])
            misfit[k] = total
        for i in range(live):
            y[i] = add_product(work.d[i] * y[i], misfit[0], conj(work.E[0, i]))
        for k in range(1, m):
            pull = misfit[k]
            for i in range(live):
                y[i] = add_product(y[i], pull, conj(work.E[k, i]))


@inlined
def _add_noise(columns: Any, size: float, noise: Any) -> None:
    for c in range(columns.shape[0]):
        for i in range(columns.shape[1]):
            columns[c, i] = columns[c, i] + size * noise[c, i]


@inlined
def _spread(V: Any, noise: float, m: int, live: int, work: _Room) -> Any:
    """V ← d V d − Eᴴ Y − Yᴴ E + noise, and give its largest variance.

    Y is E V d, less half of E V Eᴴ E. A triangle of E V Eᴴ serves as that half.
    """
    E = work.E
    Y = work.Y
    for k in range(m):
        _row_times(E[k], V, Y[k], live)
        for j in range(k + 1):
            work.L[k, j] = dot(Y[k], E[j], live)
        own_half = -0.5 * real(work.L[k, k])
        for i in range(live):
            Y[k, i] = add_product(work.d[i] * Y[k, i], own_half, E[k, i])
        for j in range(k):
            _add_multiple(Y[k], -work.L[k, j], E[j], live)

    _update(V, E[0], Y[0], work.d, live, True)
    for k in range(1, m):
        _update(V, E[k], Y[k], work.d, live, False)
    largest = zero_like(work.d[0])
    for i in range(live):
        at = np.uintp(i * (i + 3) // 2)
        variance = real(V[at]) + noise
        V[at] = zero_like(V[at]) + variance
        largest = maximum(largest, variance)
    return largest


@inlined
def _row_times(row: Any, V: Any, out: Any, live: int) -> None:
    """out = row·V, for the lower triangle of a Hermitian V."""
    for i in range(live):
        entries = V[i * (i + 1) // 2 :]
        own = row[i]
        total = own * real(entries[i])
        for j in range(i):
            entry = entries[j]
            total = add_product(total, row[j], conj(entry))
            out[j] = add_product(out[j], own, entry)
        out[i] = total


@inlined
def _update(V: Any, e: Any, y: Any, d: Any, live: int, scaled: bool) -> None:
    """V ← V − eᴴ y − yᴴ e, after V ← d V d if `scaled`."""
    for i in range(live):
        entries = V[i * (i + 1) // 2 :]
        own_e = -conj(e[i])
        own_y = -conj(y[i])
        own_d = d[i]
        for j in range(i + 1):
            entry = (own_d * d[j]) * entries[j] if scaled else entries[j]
            entries[j] = add_product(add_product(entry, own_e, y[j]), own_y, e[j])


@inlined
def _load_bound(m: int, live: int, work: _Room) -> Any:
    """The Frobenius norm of E (1 + d)⁻¹ Eᴴ. Its largest eigenvalue is the load."""
    shared = work.Y[0]
    total = zero_like(work.d[0])
    for k in range(m):
        for i in range(live):
            shared[i] = work.E[k, i] * (1.0 / (1.0 + work.d[i]))
        for j in range(k + 1):
            entry = dot(shared, work.E[j], live)
            total = total + (1.0 if j == k else 2.0) * real(entry * conj(entry))
    return sqrt(total)
