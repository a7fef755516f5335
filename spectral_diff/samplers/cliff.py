"""How much guidance a chain can take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.guidance import Guidance
from spectral_diff.backends.rules.kernel import ScalarKernel
from spectral_diff.model import checks
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.batch import BlockBatch
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.problem import Problem
from spectral_diff.model.ranking import Ranked, modes_at, worst
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.block_cliff import StiffestBlocks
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
            Under other operators than a blur, it is found to 1 part in 10³, from the safe weight.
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
    load = _stiffest(sampler, problem).load
    return 1 / load if load else math.inf


def stability(sampler: Guided, problem: Problem) -> Stability:
    """The safe weight, the weight at which the chain diverges, and what sets each."""
    stiffest = _stiffest(sampler, problem)
    weight = float(np.max(sampler.weight))
    safe = cliff = math.inf
    cliff_frequency = (0.0,) * len(problem.cell)
    if stiffest.load:
        safe = 1 / stiffest.load
        cliff, cliff_frequency = stiffest.cliff()
    return Stability(
        name=sampler.name,
        weight=weight,
        safe_weight=safe,
        step=stiffest.step,
        frequency=stiffest.frequency,
        cliff_weight=cliff,
        cliff_frequency=cliff_frequency,
        cliff_share=weight / cliff if cliff else math.inf,
    )


def safe_weights(sampler: Guided, problem: Problem, batch: Batch | BlockBatch) -> NDArray:
    """Each step's largest weight that keeps a ≥ −1 on a batch in the chain's units, t = 1 first."""
    kernel = sampler.replace(weight=1.0).backend(problem)
    if isinstance(batch, BlockBatch):
        loads = kernel.loads(batch, every_step=True).max(axis=1)[::-1]
    else:
        loads = Guidance(kernel).load_by_step(batch)
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / loads


def _stiffest(sampler: Guided, problem: Problem) -> _Stiffest | StiffestBlocks:
    top = np.max(checks.instance(sampler, "sampler", Guided).weight)
    unit = sampler.replace(weight=sampler.weight / top if top else 1.0)
    return (StiffestBlocks if isinstance(problem, BlockProblem) else _Stiffest)(unit, problem)


class _Stiffest:
    """The modes with the largest load, for a sampler whose largest weight is 1."""

    def __init__(self, sampler: Guided, problem: Problem) -> None:
        self.sampler = sampler
        self.scaled = Scaled(problem)
        self.guidance = Guidance(self.sampler.backend(problem))
        self.ranked = self._most_loaded()
        self.load = float(self.ranked.values[-1])
        self.mode = modes_at(self.scaled, self.ranked.indices[-1:])

    @property
    def step(self) -> int:
        return 1 + int(np.argmax(self.guidance.load_by_step(self.mode)))

    @property
    def frequency(self) -> tuple[float, ...]:
        return self._frequency(self.ranked.indices[-1])

    def _frequency(self, mode: int) -> tuple[float, ...]:
        return self.scaled.grid.frequency(mode % self.scaled.grid.size)

    def cliff(self) -> tuple[float, tuple[float, ...]]:
        cliff, mode = _cliff(self, 1 / self.load)
        return cliff, self._frequency(mode)

    def _surveyed(self, weight: float) -> ScalarKernel:
        weighted = self.sampler.replace(weight=weight * self.sampler.weight)
        return weighted.backend(self.scaled.problem).surveyed(self.scaled)

    def _most_loaded(self) -> Ranked:
        """Patches have a > −1. At twice a sample's safe weight, they hold no mode that matters."""
        grid = self.scaled.grid
        kernel = self.guidance.kernel
        if kernel.repays_survey(grid):
            sample = self.scaled.batch(grid.sample(min(512, kernel.modes_at_once)))
            load = self.guidance.load(sample).max()
            kernel = self._surveyed(2 / load) if 1e-30 < load < 1e30 else kernel
        loads = partial(self.guidance.load, calm=kernel.atlas)
        return worst(kernel.tiling(grid), loads, self.scaled.batch)

    def nearest_to_diverging(self, weight: float) -> Ranked:
        backend = self._surveyed(weight)
        tiling = backend.tiling(self.scaled.grid)
        return worst(tiling, lambda batch: backend.solve(batch).excess, self.scaled.batch)


def _cliff(stiffest: _Stiffest, safe: float) -> tuple[float, int]:
    """Scan the weights of the stiffest modes, then of those that err most just under the cliff.

    Returns the cliff, and the flat index of the mode that sets it.
    """
    excess_by_weight = stiffest.guidance.excess_by_weight
    cliff = safe
    while excess_by_weight(stiffest.mode, np.array([cliff]))[0] <= 1:
        cliff *= 1.5
    suspects = stiffest.ranked.indices
    culprit = suspects[-1]
    checked = math.inf  # the last cliff under which the whole spectrum was searched
    while True:
        for index in suspects[_distinct(modes_at(stiffest.scaled, suspects))]:
            mode = modes_at(stiffest.scaled, np.array([index]))
            first = _first_past_one(partial(excess_by_weight, mode), 0, cliff)
            if first is not None and first < (1 - _PRECISION) * cliff:
                cliff = first
                culprit = index
        if cliff in (checked, 0):
            return cliff, culprit
        checked = cliff
        suspects = stiffest.nearest_to_diverging((1 - 2 * _PRECISION) * cliff).indices


def _distinct(modes: Batch) -> NDArray:
    """The positions of the last few modes that differ in λ or g, the last first."""
    firsts = np.unique([modes.lam[0, ::-1], modes.g[::-1]], axis=1, return_index=True)[1]
    return len(modes.g) - 1 - np.sort(firsts)[:_SUSPECTS]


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
