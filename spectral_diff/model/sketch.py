"""A few modes that stand for a whole problem, to search on."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import magnitude, power
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, each
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes, join
from spectral_diff.model.problem import Problem

_ONE = np.float64(1).view(np.int64)  # the bits of 1.0


def worst(
    problem: Problem, parts: list[Part], measure: Callable[[Modes], NDArray], count: int = 256
) -> tuple[Modes, NDArray, NDArray]:
    """The modes that `measure` ranks highest, their flat indices and their values, ascending."""
    size = problem.prior.fourier.grid.size

    def work(part: Part) -> tuple[Modes, NDArray, NDArray]:
        modes = problem.modes(part)
        values = measure(modes)
        top = np.argpartition(values, -min(count, len(values)))[-count:]
        return modes.take(top), part[0] * size + part[1].start + top, values[top]

    batches, indices, values = zip(*each(work, parts, "Searching"), strict=True)
    top = np.argsort(np.concatenate(values))[-count:]
    return join(batches).take(top), np.concatenate(indices)[top], np.concatenate(values)[top]


def leading(problem: Problem, count: int = 192) -> NDArray:
    """The flat indices of the modes that guidance pulls hardest, at one step or another.

    They are those with the largest λ g, and those that no other exceeds in both λ and g.
    """
    form = problem.prior.fourier

    def work(part: Part) -> NDArray:
        modes = problem.modes(part)
        products = modes.lam * modes.g
        top = np.argpartition(products, -min(count, len(products)))[-count:]
        kept = np.union1d(top, _front(modes.lam, modes.g, count))
        first = part[0] * form.grid.size + part[1].start
        return np.array([first + kept, modes.lam[kept], modes.g[kept]])

    parts = [part for part in form.grid.parts() if part[0] == 0 or form.lam[part].max()]
    indices, lam, g = np.hstack(each(work, parts, "Searching"))
    return indices[np.union1d(np.argsort(lam * g)[-count:], _front(lam, g, count))].astype(int)


def _front(lam: NDArray, g: NDArray, count: int) -> NDArray:
    """Up to `count` of the positions at which no other has both a larger λ and a larger g."""
    best = np.argmax(lam * g)
    rivals = np.append(best, np.flatnonzero((lam > lam[best]) | (g > g[best])))
    rivals = rivals[np.argsort(-g[rivals])]
    front = rivals[np.diff(np.maximum.accumulate(lam[rivals]), prepend=-1) > 0]
    return front[np.linspace(0, len(front) - 1, min(count, len(front))).astype(int)]


def sketch(problem: Problem, exact: NDArray, marked: NDArray | None = None) -> Modes:
    """The modes at the flat indices `exact`, and the rest as weighted bins of (log λ, log g).

    It serves errors averaged over observations, which see only |μ|², g and Re h. Frequencies that
    are `marked` (F,) share no bin with the others.
    """
    form = problem.prior.fourier
    unit = problem.data_range**2
    top = max(magnitude(form.lam), unit)
    # Below these, errors are close to linear in λ and g, and one bin is enough.
    lam_floor = 1e-3 * min(problem.sigma**2, 1e-4 * unit)
    g_floor = 1e-2 * problem.sigma**2 / top
    rows = int(_bin(np.array([top]), lam_floor)[0]) + 1

    def work(part: Part) -> tuple[Modes, NDArray, NDArray]:
        modes = problem.modes(part)
        here = exact - part[0] * form.grid.size - part[1].start
        kept = modes.take(here := here[(here >= 0) & (here < len(modes.lam))])
        modes.weight[here] = 0
        keys = _bin(modes.lam, lam_floor) + rows * _bin(modes.g, g_floor)
        keys = 2 * keys + (0 if marked is None else marked[part[1]])
        first = keys.min()
        mu2 = power(modes.mu)
        sums = np.zeros((keys.max() + 1 - first, 5))
        _add(sums, keys - first, modes.weight, modes.lam, modes.g, modes.h, mu2)
        return kept, first + np.flatnonzero(sums[:, 0]), sums[sums[:, 0] > 0]

    kept, keys, sums = zip(*each(work, form.grid.parts(2 * CHUNK)), strict=True)
    total = np.array([np.bincount(np.concatenate(keys), x, 1) for x in np.concatenate(sums).T])
    in_marked = np.flatnonzero(total[0]) % 2 == 1
    total = total[:, total[0] > 0]
    frequencies = np.zeros(len(in_marked), int)  # a bin goes by the first frequency of its kind
    if marked is not None:
        frequencies = np.where(in_marked, marked.argmax(), marked.argmin())
    lam, g, real, mu2 = total[1:] / total[0]
    h = real + 1j * np.sqrt(np.maximum(g - real**2, 0))
    bins = Modes(lam, h, g, np.sqrt(mu2) + 0j, total[0], problem.sigma**2, frequencies)
    return join([*kept, bins])


@kernel
def _bin(values: NDArray, floor: float) -> NDArray:
    """Two bins per octave of 1 + value/floor, read off its bits; and one for zero."""
    return (((1 + values * (1 / floor)).view(np.int64) - _ONE) >> 51) + (values > 0)


@kernel
def _add(
    sums: NDArray,
    keys: NDArray,
    weight: NDArray,
    lam: NDArray,
    g: NDArray,
    h: NDArray,
    mu2: NDArray,
) -> None:
    for i in range(len(keys)):
        terms = 1.0, lam[i], g[i], h[i].real, mu2[i] if i < len(mu2) else 0.0
        for j in range(5):
            sums[np.uintp(keys[i]), j] += weight[i] * terms[j]
