"""Matching the problems that samplers are told with those that they are judged against."""

from collections.abc import Iterable, Mapping
from typing import Any

from spectral_diff.model import checks
from spectral_diff.model.problem import Problem

Problems = Problem | Iterable[Problem] | Mapping[Any, Problem]


def paired(problems: Problems, truths: Problems | None) -> dict[Any, tuple[Problem, Any]]:
    """Each case's problem and truth, under its position or its key.

    One of either goes with each of the other. Several of both are matched one to one.
    """
    if truths is None:
        return {case: (problem, None) for case, problem in _cases(problems).items()}
    if not isinstance(truths, Iterable):
        truth = checks.instance(truths, "truth", Problem)
        return {case: (problem, truth) for case, problem in _cases(problems).items()}
    true = {case: checks.instance(x, "truth", Problem) for case, x in _cases(truths).items()}
    if not isinstance(problems, Iterable):
        return {case: (problems, truth) for case, truth in true.items()}
    believed = _cases(problems)
    if believed.keys() != true.keys():
        raise ValueError(
            f"truth must be one Problem, or one for each problem; got {_named(true, truths)} for "
            f"{_named(believed, problems)}."
        )
    return {case: (problem, true[case]) for case, problem in believed.items()}


def _cases(problems: Any) -> dict[Any, Problem]:
    if isinstance(problems, Mapping):
        return dict(problems)
    if isinstance(problems, Iterable):
        return dict(enumerate(problems))
    return {0: checks.instance(problems, "problem", Problem)}


def _named(cases: dict, given: Any) -> str:
    return f"the keys {list(cases)}" if isinstance(given, Mapping) else f"a list of {len(cases)}"
