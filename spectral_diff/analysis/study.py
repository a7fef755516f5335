"""Why each sampler is wrong, and the whole study in one call."""

import math
from dataclasses import dataclass
from functools import partial

from spectral_diff.analysis.compare import (
    Report,
    Samplers,
    caption,
    compare,
    describe,
    linear_list,
    support_first,
)
from spectral_diff.analysis.table import Table
from spectral_diff.backends.interface import Backend
from spectral_diff.engine.pool import Sums
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.samplers.affine import exact_start
from spectral_diff.samplers.cliff import Stability, stability
from spectral_diff.samplers.guided import CGDM, Guided
from spectral_diff.samplers.linear import Linear


@dataclass(frozen=True)
class Causes:
    """What each approximation costs, as a W₂ between two laws. They do not add up to `w2`.

    Attributes:
        name: The sampler's name.
        w2: Between the sampler and the posterior. It is at most the sum of the other distances.
        start: Between the sampler, and itself started from the exact p_T(· | v). It is NaN for a
            traced function that does not report its start; `guidance` then includes it.
        guidance: Between the sampler and CGDM, both started exactly, on the same steps.
        step_size: Between that CGDM and the posterior.
        diverged: Whether the sampler diverges.
        abar_T: ᾱ_T.
        model: With `truth=`, between the posteriors of the problem and of the truth. `w2` is then
            to the truth's posterior, and `step_size` is to the problem's.
    """

    name: str
    w2: float
    start: float
    guidance: float
    step_size: float
    diverged: bool
    abar_T: float
    model: float | None = None


def causes(
    problem: Problem,
    samplers: Samplers,
    v: ArrayIn | None = None,
    *,
    truth: Problem | None = None,
    support: bool = False,
) -> Table[Causes]:
    """What the start, the guidance and the step size each cost, with CGDM as the yardstick.

    With `support`, distances are on the prior's support. The rest is as in `compare`.
    """
    listed = linear_list(samplers)
    trials = Trials(problem, truth, v)
    rows = tuple(_causes(sampler, trials, support) for sampler in listed)

    columns = {"sampler": "name", "W₂ on support" if support else "W₂": "w2", "start": "start"}
    columns |= {"guidance": "guidance", "step size": "step_size"}
    if trials.mismatched:
        columns["model"] = "model"
    columns["ᾱ_T"] = "abar_T"
    context = describe(trials)
    notes = caption(context), "These are ablations: they do not add up to W₂."
    return Table(rows, context | {"support": support}, columns, notes)


def _causes(sampler: Linear, trials: Trials, support: bool) -> Causes:
    scaled = trials.believed
    solver = sampler.solver if isinstance(sampler, Guided) else None
    cgdm = CGDM(schedule=sampler.schedule, solver=solver, start=exact_start)
    own, yardstick = (x.backend(scaled.problem).surveyed(scaled) for x in (sampler, cgdm))
    ablate = partial(_ablate, own, yardstick, support)
    tiling = min((x.tiling(scaled.grid) for x in (own, yardstick)), key=lambda x: x.length)
    total = tiling.sum(ablate, trials, label=sampler.name)
    diverged = bool(total.pop("diverged"))
    distances = {name: float(scaled.length(square)) for name, square in total.items()}
    abar = float(sampler.schedule.abar[-1])
    return Causes(name=sampler.name, diverged=diverged, abar_T=abar, **distances)


def _ablate(backend: Backend, yardstick: Backend, support: bool, trial: Trial) -> Sums:
    """Some blocks' share of each squared distance."""
    own = backend.solve(trial.believed)
    best = yardstick.solve(trial.believed)
    law = trial.turned(own.law)
    restarted = own.restarted(best.start)
    started_exactly = law if restarted is None else trial.turned(restarted)
    guided_exactly = trial.turned(best.law)
    believed_posterior = trial.turned(trial.believed.posterior())
    true_posterior = trial.target()

    between = partial(trial.squared_distance, on_support=support)
    sums = Sums(
        diverged=own.diverged,
        w2=between(law, true_posterior),
        start=math.nan if restarted is None else between(law, started_exactly),
        guidance=between(started_exactly, guided_exactly),
        step_size=between(guided_exactly, believed_posterior),
    )
    if trial.truth is not trial.believed:
        sums["model"] = between(believed_posterior, true_posterior)
    return sums


@dataclass(frozen=True, repr=False)
class Study:
    """Three tables, which print together.

    Attributes:
        report: From `compare`, with curves, maps and calibration.
        causes: From `causes`; on the prior's support, in colour with no `truth`.
        stability: From `stability`, for the guided samplers.
    """

    report: Report
    causes: Table[Causes]
    stability: Table[Stability]

    def __repr__(self) -> str:
        return "\n\n".join(repr(table) for table in vars(self).values() if table)

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in vars(self).values() if table)


def study(
    problem: Problem, samplers: Samplers, v: ArrayIn | None = None, *, truth: Problem | None = None
) -> Study:
    """Everything that can be said exactly about these samplers. The arguments are `compare`'s."""
    listed = linear_list(samplers)
    report = compare(problem, listed, v, truth=truth, curves=True, maps=True, calibration=True)
    limits = tuple(stability(x, problem) for x in listed if isinstance(x, Guided))
    columns = {"sampler": "name", "weight": "weight", "safe": "safe_weight", "set at t": "step"}
    columns |= {"and f": "frequency", "cliff": "cliff_weight", "weight/cliff": "cliff_share"}
    note = "No step amplifies an error up to the safe weight; the chain diverges at the cliff."
    return Study(
        report,
        causes(problem, listed, v, truth=truth, support=support_first(problem, truth)),
        Table(limits, report.context, columns, (note,)),
    )
