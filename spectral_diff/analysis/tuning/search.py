"""Minimising the exact W₂ over a family of samplers.

The search runs on a sketch of each problem. The whole spectrum then judges the result, and adds
to the sketch the frequencies that it got wrong.
"""

import functools
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.truths import Problems, paired
from spectral_diff.analysis.tuning.sketch import leading, sketch
from spectral_diff.backends.interface import Backend, DivergenceError, Watch
from spectral_diff.engine import lanes
from spectral_diff.engine.blas import serial_blas
from spectral_diff.engine.pool import chunks, each
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.problem import Problem
from spectral_diff.model.ranking import worst
from spectral_diff.model.tiling import place
from spectral_diff.model.trial import Trial, on_common_blocks
from spectral_diff.samplers.cliff import safe_weights
from spectral_diff.samplers.guided import Guided
from spectral_diff.samplers.linear import Linear

_BARRED = 300.0  # added to the cost, which is a logarithm, for a setting that may not be returned
_ROUNDS = 3
_SLACK = 0.05  # by which the whole spectrum's cost may exceed the sketch's, without another round
_BLOCK_SLACK = 0.4  # a sketch of a dozen large blocks has the cost's shape, but not its level


class Score(NamedTuple):
    """How good a sampler is.

    Attributes:
        error: The log of the mean over cases of W₂² per pixel, in each chain's units. It is far
            higher if a chain diverges.
        room: How far it is from unsafe, on a log-like scale. It is negative if it is unsafe.
    """

    error: float
    room: float

    @property
    def cost(self) -> float:
        """One number to minimise, which falls towards the safe settings."""
        return self.error if self.room >= 0 else self.error + _BARRED - self.room

    @property
    def usable(self) -> bool:
        return self.cost < _BARRED / 2


class _Figures(NamedTuple):
    """A sampler on some blocks of one problem. `square` sums W₂² per pixel over its truths."""

    square: float
    hazard: float
    diverged: bool


def _score(figures: list[_Figures], cases: int) -> Score:
    square = sum(x.square for x in figures) / cases
    diverged = any(x.diverged for x in figures)
    error = math.log(min(max(square, 1e-60), 1e300)) + _BARRED * diverged
    hazard = min(max(x.hazard for x in figures), 1e300)
    return Score(error, math.asinh(1 - hazard))


class _Target:
    """One problem with its truths, which share each recursion; and the sketch of them."""

    def __init__(self, problem: Problem, truths: list[Problem | None], safe: bool) -> None:
        self.trials = on_common_blocks(problem, truths)
        self._scaled = self.trials[0].believed
        self.problem = self._scaled.problem
        self.costly = isinstance(self.problem, BlockProblem)
        self._safe = safe
        self._grid = self._scaled.grid
        self._exact = leading(self._scaled)

    def draw_sketch(self, sampler: Linear) -> None:
        backend = sampler.backend(self.problem)
        whole = sketch(self.trials, self._exact, backend.cut)
        count = len(whole[0].truth.weight)
        self._pieces = [whole]
        if self.costly:
            half = lanes.WIDTH * math.ceil(count / (2 * lanes.WIDTH))
            length = min(backend.tiling(self._grid).length, half)
            self._pieces = [[x.blocks(run) for x in whole] for run in chunks(count, length)]
        self.on_sketch = functools.lru_cache(4)(self._on_sketch) if self.costly else self._on_sketch

    def _over_sketch[Result](self, function: Callable[[list[Trial]], Result]) -> list[Result]:
        with serial_blas() if len(self._pieces) > 1 else nullcontext():
            return each(function, self._pieces)

    def add_worst(self, sampler: Linear) -> None:
        """Keep exact from now on the unsafe modes, and then those that err most."""
        backend = sampler.backend(self.problem).surveyed(self._scaled)

        def badness(*trials: Trial) -> NDArray:
            squares, hazard, _ = self._measure(backend, Watch.SAFETY, trials)
            if self.costly:  # so that whole blocks are ranked, and few are kept
                squares = np.broadcast_to(squares.sum(axis=0), squares.shape)
            return np.where(hazard > 1, hazard, -1 / squares)

        missed = worst(backend.tiling(self._grid), badness, *self.trials)
        self._exact = np.union1d(self._exact, missed.indices)

    def safe_weights(self, sampler: Guided) -> NDArray:
        limits = self._over_sketch(lambda x: safe_weights(sampler, self.problem, x[0].believed))
        return np.min(limits, axis=0)

    def _on_sketch(self, sampler: Linear) -> list[_Figures]:
        backend = sampler.backend(self.problem)
        return self._over_sketch(lambda piece: self._figures(backend, Watch.MARGIN, *piece))

    def on_spectrum(self, sampler: Linear, device: str, enough: float) -> list[_Figures]:
        """The figures of each part, until their squares exceed `enough`."""
        backend = sampler.backend(self.problem, device).surveyed(self._scaled)
        so_far = 0.0

        def measure_part(part: slice) -> _Figures:
            nonlocal so_far
            if so_far > enough:
                return _Figures(0.0, 0.0, False)
            figures = self._figures(backend, Watch.SAFETY, *(x(part) for x in self.trials))
            so_far += figures.square
            return figures

        return backend.tiling(self._grid).map(measure_part, place, label=sampler.name)

    def _figures(self, backend: Backend, watch: Watch, *trials: Trial) -> _Figures:
        squares, hazard, diverged = self._measure(backend, watch, trials)
        square = squares.sum() / math.prod(self._grid.shape)
        return _Figures(float(square), float(hazard.max()), diverged)

    def _measure(
        self, backend: Backend, watch: Watch, trials: tuple[Trial, ...]
    ) -> tuple[NDArray, NDArray, bool]:
        """Each mode's weighted W₂² and its hazard, and whether any has diverged."""
        outcome = backend.solve(trials[0].believed, watch if self._safe else Watch.DIVERGENCE)
        errors = [trial.errors(trial.turned(outcome.law), trial.target()) for trial in trials]
        squares = np.sum([x.squares for x in errors], axis=0) * trials[0].truth.weight
        return squares, outcome.hazard if self._safe else np.zeros(()), outcome.diverged


@dataclass(frozen=True)
class Judge:
    """Scores samplers on the sketches of some problems."""

    targets: list[_Target]
    tick: Callable[[], None]

    @property
    def costly(self) -> bool:
        """Whether a score takes so long that a search should ask for few."""
        return any(target.costly for target in self.targets)

    @property
    def cases(self) -> int:
        return sum(len(target.trials) for target in self.targets)

    def score(self, sampler: Linear) -> Score:
        return _score([x for target in self.targets for x in target.on_sketch(sampler)], self.cases)

    def true_score(self, sampler: Linear, device: str, to_beat: Score | None = None) -> Score:
        """The score on the whole spectrum. It may stop early, once it is worse than `to_beat`."""
        enough = math.inf
        if to_beat is not None and to_beat.usable:
            enough = 1.001 * self.cases * math.exp(to_beat.cost)
        parts = [x for target in self.targets for x in target.on_spectrum(sampler, device, enough)]
        return _score(parts, self.cases)

    def __call__(self, sampler: Linear) -> Score:
        self.tick()
        try:
            with np.errstate(all="ignore"):
                return self.score(sampler)
        except ValueError, ArithmeticError:  # the start worked, so these are outside its domain
            return Score(4 * _BARRED, 0.0)

    def safe_weights(self, sampler: Guided) -> NDArray:
        """Each step's largest safe weight, t = 1 first."""
        limits = [target.safe_weights(sampler) for target in self.targets]
        return np.min(limits, axis=0) * (1 - 1e-9)  # so that round-off cannot take a below −1


def best[Tuned: Linear](
    start: Tuned,
    problems: Problems,
    truths: Problems | None,
    find: Callable[[Judge], Tuned],
    safe: bool,
    device: str,
) -> Tuned:
    """What `find` makes of a judge, or `start` if that is better on the whole spectrum."""
    targets = _targets(problems, truths, checks.instance(safe, "safe", bool))
    start.backend(targets[0].problem, device)  # a wrong device is refused before the search
    winner = start
    least = Score(math.inf, 0.0)
    with progress("Tuning", _ROUNDS) as report:
        for done in range(_ROUNDS):
            for target in targets:
                target.draw_sketch(start)
            judge = Judge(targets, partial(report, done))
            judge.score(start)  # a fault in its rule shows here
            found = find(judge)
            actual = judge.true_score(found, device)
            if actual.cost < least.cost:
                winner = found
                least = actual
            slack = _BLOCK_SLACK if judge.costly else _SLACK
            if actual.cost < judge(found).cost + slack or done == _ROUNDS - 1:
                break
            for target in targets:
                target.add_worst(found)
    before = judge.true_score(start, device, to_beat=least)
    if before.cost <= least.cost:
        winner = start
        least = before
    if not least.usable:
        raise _nothing_found(start, unsafe=least.error < _BARRED / 2)
    return winner


def _targets(problems: Problems, truths: Problems | None, safe: bool) -> list[_Target]:
    by_problem: dict[Problem, list] = {}
    for problem, truth in paired(problems, truths).values():
        by_problem.setdefault(checks.instance(problem, "problem", Problem), []).append(truth)
    if not by_problem:
        name = "truth" if isinstance(problems, Problem) else "problems"
        raise ValueError(f"{name} is empty. Pass at least one Problem.")
    return [_Target(problem, its_truths, safe) for problem, its_truths in by_problem.items()]


def _nothing_found(start: Linear, unsafe: bool) -> DivergenceError:
    fault = "amplify errors on the way (`safe=False` allows that)" if unsafe else "diverge"
    return DivergenceError(
        f"No setting was found at which {start.name} does not {fault}. Tune its weight or "
        "another parameter, widen the range searched, take more steps, or check the Problem's "
        "data_range."
    )
