"""Minimising the exact W₂ over a family of samplers.

The search runs on a sketch of each problem. The whole spectrum then judges the result, and adds
to the sketch the frequencies that it got wrong.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.crosscheck import RuleError
from spectral_diff.engine.pool import summed
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes
from spectral_diff.model.problem import Problem
from spectral_diff.model.sketch import leading, sketch, worst
from spectral_diff.samplers.affine import Affine
from spectral_diff.samplers.chain import Chain, DivergenceError
from spectral_diff.samplers.cliff import safe_weights
from spectral_diff.samplers.guided import Guided

Tuned = TypeVar("Tuned", bound=Affine)
Problems = Problem | Iterable[Problem]

_BARRED = 300.0  # added to the cost, which is a logarithm, for a setting that may not be returned
_ROUNDS = 3


class Score(NamedTuple):
    """How good a sampler is.

    Attributes:
        error: The log of the mean over problems of W₂² per pixel, in each chain's units. It is
            far higher if a chain diverges.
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


@dataclass(frozen=True)
class Judge:
    """Scores samplers on the sketches of some problems."""

    sketches: list[tuple[Problem, Modes]]
    safe: bool
    tick: Callable[[], None]

    def score(self, sampler: Affine) -> Score:
        with np.errstate(all="ignore"):
            measured = [
                _measure(sampler.chain(problem), modes, self.safe).sums(problem)
                for problem, modes in self.sketches
            ]
        return _score(measured)

    def __call__(self, sampler: Affine) -> Score:
        self.tick()
        try:
            return self.score(sampler)
        except RuleError:  # the rule worked for the start, so these values are outside its domain
            return Score(4 * _BARRED, 0.0)

    def ceiling(self, sampler: Guided) -> NDArray:
        """The largest weight that each step may have, t = 1 first."""
        if not self.safe:
            return np.full(len(sampler.schedule), np.inf)
        limits = [safe_weights(sampler, problem, modes) for problem, modes in self.sketches]
        return np.min(limits, axis=0) * (1 - 1e-9)  # so that round-off cannot take a below −1


def best(
    start: Tuned, problems: Problems, find: Callable[[Judge], Tuned], safe: bool, device: str
) -> Tuned:
    """What `find` makes of a judge, or `start` if that is better on the whole spectrum."""
    listed = list(problems) if isinstance(problems, Iterable) else [problems]
    if not listed:
        raise ValueError("problems is empty. Pass at least one Problem.")
    checks.instance(safe, "safe", bool)
    exact = [leading(checks.instance(x, "problem", Problem)) for x in listed]
    cuts = [start.chain(x, device).cut for x in listed]  # this also refuses a wrong device
    winner = start
    least = Score(math.inf, 0.0)
    with progress("Tuning", _ROUNDS) as report:
        for done in range(_ROUNDS):
            sketches = list(zip(listed, map(sketch, listed, exact, cuts), strict=True))
            judge = Judge(sketches, safe, partial(report, done))
            judge.score(start)  # a fault in its rule shows here
            found = find(judge)
            actual = _score([_whole(found, x, safe, device) for x in listed])
            if actual.cost < least.cost:
                winner = found
                least = actual
            if actual.cost < judge(found).cost + 0.05:
                break
            missed = [_missed(found, x, safe) for x in listed]
            exact = list(map(np.union1d, exact, missed))
    enough = 1.001 * len(listed) * math.exp(least.cost) if least.usable else math.inf
    before = _score([_whole(start, x, safe, device, enough) for x in listed])
    if before.cost <= least.cost:
        winner = start
        least = before
    if not least.usable:
        raise _nothing_found(start, unsafe=least.error < _BARRED / 2)
    return winner


def _nothing_found(start: Affine, unsafe: bool) -> DivergenceError:
    fault = "amplify errors on the way (`safe=False` allows that)" if unsafe else "diverge"
    return DivergenceError(
        f"No setting was found at which {start.name} does not {fault}. Tune its weight or "
        "another parameter, widen the range searched, take more steps, or check the Problem's "
        "data_range."
    )


class _Measured(NamedTuple):
    squares: NDArray  # each mode's weighted W₂², in the chain's units
    hazards: NDArray
    diverged: bool

    def sums(self, problem: Problem) -> dict:
        square = self.squares.sum() / math.prod(problem.prior.shape)
        return {"square": square, "diverged": self.diverged, "hazard": self.hazards.max()}


def _measure(chain: Chain, modes: Modes, watched: bool) -> _Measured:
    """Unless `watched`, the hazards count as zero."""
    jump = chain.jump(modes, watched=True) if watched else chain.judged_jump(modes)
    output = chain.output(modes, jump)
    squares = np.add(*modes.distance(output, modes.posterior(), None))
    weighted = squares * modes.weight / chain.data_range**2
    hazards = chain.hazard(modes, jump) if watched else np.zeros(len(squares))
    return _Measured(weighted, hazards, chain.diverged(modes, output, jump))


def _missed(sampler: Affine, problem: Problem, safe: bool) -> NDArray:
    """The flat indices of the worst modes: unsafe ones first, and then those that err most."""
    chain = sampler.chain(problem)

    def badness(modes: Modes) -> NDArray:
        squares, hazards, _ = _measure(chain, modes, safe)
        return np.where(hazards > 1, hazards, -1 / squares)

    return worst(problem, chain.parts(problem), badness)[1]


def _whole(
    sampler: Affine, problem: Problem, safe: bool, device: str, enough: float = math.inf
) -> dict:
    """The sums over the spectrum; or over a part of it, if the square there exceeds `enough`."""
    chain = sampler.chain(problem, device)
    so_far = 0.0
    hazards: list[float] = []

    def work(part: Part) -> dict:
        nonlocal so_far
        if so_far > enough:
            return {}
        modes = chain.condensed(problem, part)
        sums = _measure(chain, modes, safe and chain.may_amplify(modes)).sums(problem)
        so_far += sums["square"]
        hazards.append(sums.pop("hazard"))
        return sums

    return summed(work, chain.parts(problem), sampler.name) | {"hazard": max(hazards)}


def _score(sums: list[dict]) -> Score:
    square = sum(float(x["square"]) for x in sums) / len(sums)
    error = math.log(min(max(square, 1e-60), 1e300)) + _BARRED * any(x["diverged"] for x in sums)
    hazard = min(max(float(x["hazard"]) for x in sums), 1e300)
    return Score(error, math.asinh(1 - hazard))
