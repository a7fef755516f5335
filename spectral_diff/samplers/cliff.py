"""How much guidance a chain can take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.program import Function
from spectral_diff.engine.pool import chunks, each
from spectral_diff.model import checks
from spectral_diff.model.modes import Modes
from spectral_diff.model.problem import Problem
from spectral_diff.model.sketch import worst
from spectral_diff.samplers.chain import Chain
from spectral_diff.samplers.guided import Guided

_PRECISION = 1e-6
_SUSPECTS = 8  # frequencies whose weights are scanned in one round


@dataclass(frozen=True)
class Stability:
    """The limits on a guided sampler's weight. Per-step weights count by their largest.

    Attributes:
        name: The sampler's name.
        weight: Its weight.
        safe_weight: The largest weight at which no step amplifies any frequency (a ≥ −1).
        step: The t that sets `safe_weight`.
        frequency: The frequency that sets it, in cycles per pixel along each axis.
        cliff_weight: The least weight at which the chain really diverges, to 1 part in 10⁶. Some
            larger ones may not, where one step happens to cancel what the others amplified.
        cliff_frequency: The frequency that diverges there.
        cliff_share: `weight` over `cliff_weight`.
    """

    name: str
    weight: float
    safe_weight: float
    step: int
    frequency: tuple[float, ...]
    cliff_weight: float
    cliff_frequency: tuple[float, ...]
    cliff_share: float


def stability_limit(sampler: Guided, problem: Problem) -> float:
    """The largest weight that keeps every a ≥ −1, so that no step amplifies an error.

    `stability` also finds where the output diverges. That is usually higher, but a chain of very
    few steps can overshoot without amplifying.
    """
    load = _Stiffest(sampler, problem).load
    return 1 / load if load else math.inf


def stability(sampler: Guided, problem: Problem) -> Stability:
    """The safe weight, the weight at which the chain diverges, and what sets each."""
    stiffest = _Stiffest(sampler, problem)
    grid = problem.prior.fourier.grid
    weight = float(np.max(sampler.weight))
    safe = math.inf
    cliff = math.inf
    index = 0
    if stiffest.load:
        safe = 1 / stiffest.load
        cliff, index = _cliff(stiffest, problem, safe)
    binding = stiffest.step(), grid.frequency(stiffest.indices[-1])
    share = weight / cliff if cliff else math.inf
    return Stability(sampler.name, weight, safe, *binding, cliff, grid.frequency(index), share)


def safe_weights(sampler: Guided, problem: Problem, modes: Modes) -> NDArray:
    """Each step's largest weight that keeps a ≥ −1 on these modes, t = 1 first."""
    chain = sampler.replace(weight=1.0).chain(problem, lifts=(load_rule,))
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / _load_by_step(chain, modes)


def split_rule(step: Function) -> Function:
    """The unguided a, what guidance takes off it, b and c."""

    def split(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float, float]:
        _, b, c = step(lam, g, sigma2, t)
        lam_t = t.abar * lam + t.u
        return (t.solver_keep * lam + t.solver_k) / lam_t, b * t.solver_root * lam * g / lam_t, b, c

    return split


def load_rule(step: Function) -> Function:
    """The share of the way from the unguided a down to −1 that guidance takes."""

    def load(lam: float, g: float, sigma2: float, t: Any) -> float:
        pull = step(lam, g, sigma2, t)[1] * math.sqrt(t.abar) * lam * g
        return pull / ((t.abar + t.solver_keep) * lam + t.u + t.solver_k)

    return load


def _load(chain: Chain, modes: Modes) -> NDArray:
    out = np.zeros(len(modes.lam))
    if modes.lam.any():
        arguments = chain.arguments(modes)
        chain.step.run(loops.peak, *arguments, chain.table, out)
        chain.step.trace(*arguments, chain.table, out)
    return out


def _load_by_step(chain: Chain, modes: Modes) -> NDArray:
    """The largest load on these modes at each step, t = 1 first."""
    out = np.zeros(len(chain.table))
    chain.step.run(loops.peak_by_step, *chain.arguments(modes), chain.table, out)
    return out[::-1]


class _Stiffest:
    """The modes with the largest load, for the sampler scaled to a largest weight of 1."""

    def __init__(self, sampler: Guided, problem: Problem) -> None:
        top = np.max(checks.instance(sampler, "sampler", Guided).weight)
        self.sampler = sampler.replace(weight=sampler.weight / top if top else 1.0)
        self.chain = chain = self.sampler.chain(problem, lifts=(load_rule,))
        self.parts = chain.parts(problem)
        self.modes, self.indices, loads = worst(problem, self.parts, partial(_load, chain))
        self.load = float(loads[-1])

    def step(self) -> int:
        return 1 + int(np.argmax(_load_by_step(self.chain, self.modes.take(np.array([-1])))))


def _cliff(stiffest: _Stiffest, problem: Problem, safe: float) -> tuple[float, int]:
    """Scan the weights of the stiffest modes, then of those that err most just under the cliff."""
    unit = stiffest.sampler
    excess_by_weight = partial(_excess_by_weight, unit.chain(problem, lifts=(split_rule,)))
    cliff = safe
    while excess_by_weight(stiffest.modes.take(np.array([-1])), np.array([cliff]))[0] <= 1:
        cliff *= 1.5
    suspects = stiffest.modes
    indices = stiffest.indices
    index = indices[-1]
    checked = math.inf  # the last cliff under which the whole spectrum was searched
    while True:
        for i in _distinct(suspects):
            first = _first_past_one(
                partial(excess_by_weight, suspects.take(np.array([i]))), 0, cliff
            )
            if first is not None and first < (1 - _PRECISION) * cliff:
                cliff = first
                index = indices[i]
        if cliff in (checked, 0):
            return cliff, index
        checked = cliff
        under = unit.replace(weight=(1 - 2 * _PRECISION) * cliff * unit.weight).chain(problem)
        suspects, indices, _ = worst(problem, stiffest.parts, partial(_excess, under))


def _excess(chain: Chain, modes: Modes) -> NDArray:
    jump = chain.judged_jump(modes)
    return chain.excess(modes, chain.output(modes, jump), jump)


def _excess_by_weight(chain: Chain, mode: Modes, weights: NDArray) -> NDArray:
    """One mode's `Chain.excess` at each weight, from a chain of `split_rule`."""
    lam, g, sigma2 = chain.arguments(mode)
    jump = np.empty((4, len(weights)))

    def work(block: slice) -> None:
        out = np.empty(jump[:, block].shape)
        chain.step.run(loops.rescaled, lam[0], g[0], sigma2, chain.table, weights[block], out)
        jump[:, block] = out

    each(work, chunks(len(weights), max(2**22 // len(chain.table), 8)))
    copies = mode.take(np.zeros(len(weights), int))
    with np.errstate(all="ignore"):
        jump[2] *= chain.data_range**2
        return chain.excess(copies, chain.output(copies, jump), jump)


def _distinct(modes: Modes) -> NDArray:
    """The positions of the last few modes that differ in λ or g, the last first."""
    firsts = np.unique([modes.lam[::-1], modes.g[::-1]], axis=1, return_index=True)[1]
    return len(modes.lam) - 1 - np.sort(firsts)[:_SUSPECTS]


def _first_past_one(
    excess: Callable[[NDArray], NDArray], low: float, high: float, count: int = 4096
) -> float | None:
    """The least weight from `low` to `high` at which the excess passes 1, if there is one.

    It is not monotone: it dips wherever a step's a passes through zero, which happens up to once a
    step. So this scans, most finely near `high`, and looks closer at each peak that comes near 1.
    """
    weights = high - (high - low) * np.linspace(1, 0, count) ** 2
    values = excess(weights)
    peaks = (values > 0.5) & (values > np.roll(values, 1)) & (values >= np.roll(values, -1))
    for i in map(int, np.flatnonzero((values > 1) | peaks)):
        left = weights[max(i - 1, 0)]
        right = weights[i if values[i] > 1 else min(i + 1, count - 1)]
        first = None
        if right - left > _PRECISION * right:
            first = _first_past_one(excess, left, right, loops.RUN)
        if first is not None:
            return first
        if values[i] > 1:
            return float(weights[i])
    return None
