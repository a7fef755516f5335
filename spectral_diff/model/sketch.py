"""A few modes that stand for a whole problem, to search on."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.engine.pool import each
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes, join
from spectral_diff.model.problem import Problem

_WIDTH = 0.4  # of a bin, in log λ and in log g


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


def sketch(problem: Problem, exact: NDArray) -> Modes:
    """The modes at the flat indices `exact`, and the rest as weighted bins of (log λ, log g).

    It serves errors averaged over observations, which see only |μ|², g and Re h.
    """
    form, unit = problem.prior.fourier, problem.data_range**2
    top = max(float(form.lam.max()), unit)
    # Below these, errors are close to linear in λ and g, and one bin is enough.
    lam_floor, g_floor = 1e-3 * min(problem.sigma**2, 1e-4 * unit), 1e-2 * problem.sigma**2 / top
    rows = int(np.log1p(top / lam_floor) / _WIDTH) + 3

    def work(part: Part) -> tuple[Modes, NDArray]:
        modes = problem.modes(part)
        here = exact - part[0] * form.grid.size - part[1].start
        kept = modes.take(here := here[(here >= 0) & (here < len(modes.lam))])
        modes.weight[here] = 0
        row, column = (
            np.ceil(np.log1p(x / floor) / _WIDTH).astype(int)
            for x, floor in ((modes.lam, lam_floor), (modes.g, g_floor))
        )
        key = row + rows * column
        terms = (np.ones(len(key)), modes.lam, modes.g, modes.h.real, power(modes.mu))
        weighted = (x * modes.weight[: len(x)] for x in terms)
        return kept, np.array([np.bincount(key[: len(x)], x, key.max() + 1) for x in weighted])

    kept, sums = zip(*each(work, form.grid.parts()), strict=True)
    total = np.zeros((5, max(x.shape[1] for x in sums)))
    for x in sums:
        total[:, : x.shape[1]] += x
    total = total[:, total[0] > 0]
    lam, g, real, mu2 = total[1:] / total[0]
    h = real + 1j * np.sqrt(np.maximum(g - real**2, 0))
    return join([*kept, Modes(lam, h, g, np.sqrt(mu2) + 0j, total[0], problem.sigma**2)])
