"""Many problems, on any executor."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any

from spectral_diff.analysis.compare import Report, Samplers, compare, linear_list
from spectral_diff.analysis.truths import Problems, paired
from spectral_diff.engine.progress import progress


@dataclass(frozen=True)
class Failure:
    """Stands in a sweep's results for a case that raised.

    Attributes:
        case: The problem's position, or its key.
        error: What it raised.
    """

    case: Any
    error: Exception

    def __str__(self) -> str:
        return f"Case {self.case!r} failed with {type(self.error).__name__}: {self.error}"


def sweep(
    problems: Problems,
    samplers: Samplers,
    executor: Executor | None = None,
    *,
    truth: Problems | None = None,
    curves: bool = False,
    maps: bool = False,
    calibration: bool = False,
) -> Any:
    """`compare`, averaged over observations, on each problem.

    Args:
        problems: A sequence, which gives a list of reports in its order, or a mapping, which
            gives a dictionary. A case that raises gives a warning, and a `Failure` in its place.
        samplers: The samplers for every problem.
        executor: A process pool, Dask's `client.get_executor()`, or None to run here.
        truth: As in `compare`: one for all the problems, or one for each, in the same order or
            under the same keys. One problem with several truths gives a report for each truth.
        curves: As in `compare`, and so are `maps` and `calibration`.
    """
    cases = paired(problems, truth)
    listed = linear_list(samplers)
    job = partial(compare, samplers=listed, curves=curves, maps=maps, calibration=calibration)
    results: dict[Any, Report | Failure] = {}
    futures: dict[Any, Future] = {}

    def attempt(case: Any, action: Callable[[], Any], into: dict) -> None:
        try:
            into[case] = action()
        except Exception as error:
            results[case] = Failure(case, error)
        report(len(results))

    with progress("Sweep", len(cases)) as report:
        try:
            for case, (problem, its_truth) in cases.items():
                if executor is None:
                    attempt(case, partial(job, problem, truth=its_truth), results)
                else:
                    attempt(case, partial(executor.submit, job, problem, truth=its_truth), futures)
            names = {future: case for case, future in futures.items()}
            for future in as_completed(names):
                attempt(names[future], future.result, results)
        finally:
            for future in futures.values():
                future.cancel()  # after Ctrl-C, leave nothing queued
    ordered = {case: results[case] for case in cases}
    if failures := [str(x) for x in ordered.values() if isinstance(x, Failure)]:
        warnings.warn("\n".join(failures), stacklevel=2)
    keyed = isinstance(problems, Mapping) or isinstance(truth, Mapping)
    return ordered if keyed else list(ordered.values())
