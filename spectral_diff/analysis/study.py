"""Why each sampler is wrong, and the whole study in one call."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.compare import Report, Samplers, affine_list, caption, compare, describe
from spectral_diff.analysis.table import Table
from spectral_diff.engine.pool import summed
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.grid import Part
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.affine import Affine, exact_start
from spectral_diff.samplers.cliff import Stability, stability
from spectral_diff.samplers.guided import CGDM, Guided


@dataclass(frozen=True)
class Causes:
    """What each approximation costs, as a W₂ between two laws. They do not add up to `w2`.

    Attributes:
        name: The sampler's name.
        w2: Between the sampler and the posterior. It is at most the sum of the next three.
        start: Between the sampler, and itself started from the exact p_T(· | v).
        guidance: Between the sampler and CGDM, both started exactly, on the same steps.
        step_size: Between that CGDM and the posterior.
        diverged: Whether the sampler diverges.
        abar_T: ᾱ_T.
    """

    name: str
    w2: float
    start: float
    guidance: float
    step_size: float
    diverged: bool
    abar_T: float


def causes(
    problem: Problem, samplers: Samplers, v: ArrayIn | None = None, *, support: bool = False
) -> Table[Causes]:
    """What the start, the guidance and the step size each cost, with CGDM as the yardstick.

    With `support`, distances are on the prior's support. The rest is as in `compare`.
    """
    listed = affine_list(samplers)
    context = describe(problem, v)
    modes = None if v is None else problem.analyse(v)
    columns = {"sampler": "name", "W₂ on support" if support else "W₂": "w2", "start": "start"}
    columns |= {"guidance": "guidance", "step size": "step_size", "ᾱ_T": "abar_T"}
    notes = caption(context), "These are ablations: they do not add up to W₂."
    rows = tuple(_causes(problem, sampler, modes, support) for sampler in listed)
    return Table(rows, context | {"support": support}, columns, notes)


def _causes(problem: Problem, sampler: Affine, v: NDArray | None, support: bool) -> Causes:
    own = sampler.chain(problem)
    started = sampler.replace(start=exact_start).chain(problem)
    solver = sampler.solver if isinstance(sampler, Guided) else None
    yardstick = CGDM(schedule=sampler.schedule, solver=solver, start=exact_start).chain(problem)

    def work(part: Part) -> dict:
        modes = own.condensed(problem, part)
        seen = None if v is None else v[part][: len(modes.lam)]
        jump = own.judged_jump(modes)
        truth = modes.posterior()
        best = yardstick.output(modes)
        law, exact = (x.output(modes, jump) for x in (own, started))
        pairs = (law, truth), (law, exact), (exact, best), (best, truth)
        squares = np.array([modes.total(np.add(*modes.distance(*x, seen))) for x in pairs])
        return {"squares": squares, "diverged": own.diverged(modes, law, jump)}

    total = summed(work, own.parts(problem), sampler.name)
    parts = np.sqrt(total["squares"])
    w2, start, guidance, step_size = (parts[:, 0] if support else np.hypot(*parts.T)).tolist()
    abar = float(sampler.schedule.abar[-1])
    return Causes(sampler.name, w2, start, guidance, step_size, bool(total["diverged"]), abar)


@dataclass(frozen=True, repr=False)
class Study:
    """Three tables, which print together.

    Attributes:
        report: From `compare`, with curves, maps and calibration.
        causes: From `causes`; on the prior's support, in colour.
        stability: From `stability`, for the guided samplers.
    """

    report: Report
    causes: Table[Causes]
    stability: Table[Stability]

    def __repr__(self) -> str:
        return "\n\n".join(repr(table) for table in vars(self).values() if table)

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in vars(self).values() if table)


def study(problem: Problem, samplers: Samplers, v: ArrayIn | None = None) -> Study:
    """Everything that can be said exactly about these samplers on this problem."""
    listed = affine_list(samplers)
    report = compare(problem, listed, v, curves=True, maps=True, calibration=True)
    limits = tuple(stability(x, problem) for x in listed if isinstance(x, Guided))
    columns = {"sampler": "name", "weight": "weight", "safe": "safe_weight", "set at t": "step"}
    columns |= {"and f": "frequency", "cliff": "cliff_weight", "weight/cliff": "cliff_share"}
    note = "No step amplifies an error up to the safe weight; the chain diverges at the cliff."
    return Study(
        report,
        causes(problem, listed, v, support=problem.prior.fourier.grid.channels > 1),
        Table(limits, report.context, columns, (note,)),
    )
