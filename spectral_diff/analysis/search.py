"""Minimising the exact W₂ over a family of samplers.

The search runs on a sketch of each problem. The whole spectrum then judges the result, and adds
to the sketch the frequencies that it got wrong.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import summed
from spectral_diff.engine.progress import progress
from spectral_diff.engine.rules import RuleError
from spectral_diff.model import checks
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes
from spectral_diff.model.problem import Problem
from spectral_diff.model.sketch import sketch, worst
from spectral_diff.samplers.affine import Affine
from spectral_diff.samplers.chain import Chain, DivergenceError

Tuned = TypeVar("Tuned", bound=Affine)
Problems = Problem | Iterable[Problem]
Cost = Callable[[Affine], float]

_DIVERGED = 300.0  # added to the cost, which is a logarithm, past the cliff
_ROUNDS = 3


def best(start: Tuned, problems: Problems, find: Callable[[Cost], Tuned], device: str) -> Tuned:
    """What `find` makes of the cost, or `start` if that is better on the whole spectrum.

    The cost is the log of the mean over problems of W₂² per pixel, in each chain's units.
    """
    listed = list(problems) if isinstance(problems, Iterable) else [problems]
    if not listed:
        raise ValueError("problems is empty. Pass at least one Problem.")
    exact = [_stiffest(checks.instance(x, "problem", Problem)) for x in listed]
    start.chain(listed[0], device)  # refuse a wrong device before the search
    winner, least = start, math.inf
    with progress("Tuning", _ROUNDS) as report:
        for done in range(_ROUNDS):
            sketches = [(x, sketch(x, indices)) for x, indices in zip(listed, exact, strict=True)]
            _sketched(sketches, start)  # a fault in its rule shows here
            cost = partial(_tried, sketches, partial(report, done))
            found = find(cost)
            actual = _cost([_whole(found, x, device) for x in listed])
            if actual < least:
                winner, least = found, actual
            if actual < cost(found) + 0.05:
                break
            exact = [np.union1d(i, _missed(found, x)) for x, i in zip(listed, exact, strict=True)]
    enough = 1.001 * len(listed) * math.exp(least) if least < _DIVERGED / 2 else math.inf
    if (before := _cost([_whole(start, x, device, enough) for x in listed])) <= least:
        winner, least = start, before
    if least >= _DIVERGED / 2:
        raise DivergenceError(
            f"No setting was found at which {start.name} does not diverge. Tune its weight or "
            "another parameter, take more steps, or check the Problem's data_range."
        )
    return winner


def _stiffest(problem: Problem) -> NDArray:
    form = problem.prior.fourier
    parts = [x for x in form.grid.parts() if x[0] == 0 or form.lam[x].max()]
    return worst(problem, parts, lambda modes: modes.lam * modes.g, 192)[1]


def _missed(sampler: Affine, problem: Problem) -> NDArray:
    chain = sampler.chain(problem)
    parts = chain.parts(problem)
    return worst(problem, parts, lambda modes: _errors(chain, modes)[0])[1]


def _errors(chain: Chain, modes: Modes) -> tuple[NDArray, bool]:
    """Each mode's weighted W₂² in the chain's units, and whether any has diverged."""
    output = chain.output(modes)
    squares = np.add(*modes.distance(output, modes.posterior(), None))
    return squares * modes.weight / chain.data_range**2, chain.diverged(modes, output)


def _sums(chain: Chain, problem: Problem, modes: Modes) -> dict:
    squares, diverged = _errors(chain, modes)
    return {"square": squares.sum() / math.prod(problem.prior.shape), "diverged": diverged}


def _whole(sampler: Affine, problem: Problem, device: str, enough: float = math.inf) -> dict:
    """The sums over the spectrum; or over a part of it, if the square there exceeds `enough`."""
    chain, lower = sampler.chain(problem, device), 0.0

    def work(part: Part) -> dict:
        nonlocal lower
        if lower > enough:
            return {}
        sums = _sums(chain, problem, chain.condensed(problem, part))
        lower += sums["square"]
        return sums

    return summed(work, chain.parts(problem), sampler.name)


def _sketched(sketches: list[tuple[Problem, Modes]], sampler: Affine) -> float:
    with np.errstate(all="ignore"):
        return _cost([_sums(sampler.chain(x), x, modes) for x, modes in sketches])


def _tried(sketches: list[tuple[Problem, Modes]], tick: Callable, sampler: Affine) -> float:
    tick()
    try:
        return _sketched(sketches, sampler)
    except RuleError:  # the rule worked for the start, so these values are outside its domain
        return 4 * _DIVERGED


def _cost(sums: list[dict]) -> float:
    square = sum(float(x["square"]) for x in sums) / len(sums)
    return math.log(min(max(square, 1e-60), 1e300)) + _DIVERGED * any(x["diverged"] for x in sums)
