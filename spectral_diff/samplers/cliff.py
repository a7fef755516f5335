"""How much guidance a chain can take."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import loops
from spectral_diff.engine.rules import Function
from spectral_diff.model import checks
from spectral_diff.model.modes import Modes, join
from spectral_diff.model.problem import Problem
from spectral_diff.model.sketch import worst
from spectral_diff.samplers.chain import Chain
from spectral_diff.samplers.guided import Guided


@dataclass(frozen=True)
class Stability:
    """The limits on a guided sampler's weight. Per-step weights count by their largest.

    Attributes:
        name: The sampler's name.
        weight: Its weight.
        safe_weight: The largest weight at which no step amplifies any frequency (a ≥ −1).
        step: The t that sets `safe_weight`.
        frequency: The frequency that sets it, in cycles per pixel along each axis.
        cliff_weight: The weight at which the chain really diverges, to 1 part in 10⁶.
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

    It is sufficient, not necessary: `stability` also finds where the chain really diverges.
    """
    load = _Stiffest(sampler, problem).load
    return 1 / load if load else math.inf


def stability(sampler: Guided, problem: Problem) -> Stability:
    """The safe weight, the weight at which the chain diverges, and what sets each."""
    stiffest, grid = _Stiffest(sampler, problem), problem.prior.fourier.grid
    weight, safe, cliff, index = float(np.max(sampler.weight)), math.inf, math.inf, 0
    if stiffest.load:
        safe = 1 / stiffest.load
        cliff, index = _cliff(stiffest, problem, safe)
    binding = stiffest.step(), grid.frequency(stiffest.indices[-1])
    return Stability(
        sampler.name, weight, safe, *binding, cliff, grid.frequency(index), weight / cliff
    )


def load_rule(step: Function) -> Function:
    """The share of the way from the unguided a down to −1 that guidance takes."""

    def load(lam: float, g: float, sigma2: float, t: Any) -> float:
        pull = step(lam, g, sigma2, t)[1] * math.sqrt(t.abar) * lam * g
        return pull / ((t.abar + t.solver_keep) * lam + t.u + t.solver_k)

    return load


def _load(chain: Chain, modes: Modes, rows: slice = slice(None)) -> NDArray:
    out = np.zeros(len(modes.lam))
    if modes.lam.any():
        arguments = chain.arguments(modes)
        chain.step.run(loops.peak, *arguments, chain.table[rows], out)
        chain.step.trace(*arguments, chain.table, out)
    return out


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
        mode, steps = self.modes.take(np.array([-1])), len(self.chain.table)
        loads = [_load(self.chain, mode, slice(i, i + 1))[0] for i in range(steps)]
        return steps - int(np.argmax(loads))


def _cliff(stiffest: _Stiffest, problem: Problem, safe: float) -> tuple[float, int]:
    """Bisect on a few suspects; add any others that diverge first, and try again."""
    suspects, indices, unit = stiffest.modes, stiffest.indices, stiffest.sampler

    def excess(weight: float, modes: Modes) -> NDArray:
        chain = unit.replace(weight=weight * unit.weight).chain(problem)
        with np.errstate(all="ignore"):
            return chain.excess(modes, chain.output(modes))

    while True:
        low, high = 0.0, safe
        while excess(high, suspects).max() <= 1:
            low, high = high, 1.5 * high
        while high - low > 1e-6 * high and high > 1e-12 * safe:
            middle = (low + high) / 2
            low, high = (middle, high) if excess(middle, suspects).max() <= 1 else (low, middle)
        others, places, values = worst(problem, stiffest.parts, partial(excess, low))
        if values[-1] <= 1 or low == 0:
            return high, indices[np.argmax(excess(high, suspects))]
        suspects, indices = join([suspects, others]), np.append(indices, places)
