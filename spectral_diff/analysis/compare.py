"""Each sampler's exact error against the true posterior."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.calibration import Calibration
from spectral_diff.analysis.maps import Maps
from spectral_diff.analysis.table import Table, marked_name
from spectral_diff.backends.interface import Watch
from spectral_diff.backends.tapes.kernel import TapeKernel
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import Sums
from spectral_diff.model import checks
from spectral_diff.model.blocks.pipeline import sides
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.model.support import on_and_off
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.samplers.linear import Linear, require_linear
from spectral_diff.samplers.sampler import Sampler

Samplers = Sampler | Iterable[Sampler]
_BLOWS_UP = (
    "A chain that blows up on the way comes back only in exact arithmetic. "
    "A loop on images will not give these figures."
)


@dataclass(frozen=True, eq=False)
class Result:
    """One sampler's errors, in the image's units. An overflow is inf.

    With `truth=`, the posterior and the support are the truth's.

    Attributes:
        name: The sampler's name.
        w2: W₂ between its law and the posterior; w2² = bias² + spread² = w2_support² + w2_off².
        w2_support: W₂ on the prior's support, where λ > 0.
        w2_off: W₂ off it, in the directions that the prior rules out.
        w2_per_pixel: `w2` over the square root of the number of values, so that sizes compare.
        bias: The distance between the means.
        spread: The distance between the covariances.
        bias_support: `bias` on the support.
        spread_support: `spread` on the support.
        diverged: Whether, at some frequency, its noise and random bias exceed 100 (1 + λ).
        blows_up: Whether its steps multiply an error by over 10 √(1 + λ) at some frequency. It may
            come back from that in exact arithmetic, but a loop on images may not.
        steps: T.
        nfe: How often one run calls the denoiser.
        abar_T: ᾱ_T, the share of the signal's variance that is left at the start.
        kl: KL(posterior ‖ law) on the support, in nats.
        psnr: The PSNR of a sample against the truth, from its expected squared error.
        psnr_mean: That of the law's mean.
        coverage: How often the law's 95% interval for a pixel holds the truth.
        curve: W₂ between the chain at t and the true p_t(· | v), for t = 0 … T. For a traced
            function, T counts the states that it reports.
        curve_support: `curve` on the support.
        maps: The error by frequency.
    """

    name: str
    w2: float
    w2_support: float
    w2_off: float
    w2_per_pixel: float
    bias: float
    spread: float
    bias_support: float
    spread_support: float
    diverged: bool
    blows_up: bool
    steps: int
    nfe: int
    abar_T: float
    kl: float | None = None
    psnr: float | None = None
    psnr_mean: float | None = None
    coverage: float | None = None
    curve: NDArray | None = None
    curve_support: NDArray | None = None
    maps: Maps | None = None

    @property
    def label(self) -> str:
        """The name, marked if the chain diverges or blows up."""
        return marked_name(self)


Report = Table[Result]


def compare(
    problem: Problem,
    samplers: Samplers,
    v: ArrayIn | None = None,
    *,
    truth: Problem | None = None,
    curves: bool = False,
    maps: bool = False,
    calibration: bool = False,
    device: str = "cpu",
) -> Report:
    """A table with a `Result` per sampler. Nothing is sampled, and a diverged chain keeps its row.

    Args:
        problem: What the samplers are told.
        samplers: One or several linear samplers.
        v: The observation. With None, distances are root mean squares over all observations.
        truth: The problem that really makes the observations, if it is another. Samplers are
            judged against its posterior. Its prior, PSFs and σ may all differ from `problem`'s.
        curves: Also fill `curve` and `curve_support`.
        maps: Also fill `maps`.
        calibration: Also fill `kl`, `psnr`, `psnr_mean` and `coverage`.
        device: Where the recursion runs: "cpu" or "cuda".
    """
    listed = linear_list(samplers)
    grid = checks.instance(problem, "problem", Problem).prior.fourier.grid
    kept = 3 * calibration * grid.channels + maps * (2 + 4 * len(listed))
    require_memory(8 * grid.size * kept, f"A report with these options on {grid.shape}")
    trials = Trials(problem, truth, v)
    rows = [_Measurement(x, trials, curves, maps, calibration, device).result() for x in listed]

    context = describe(trials)
    columns = {"W₂": "w2", "bias": "bias", "spread": "spread", "W₂ per pixel": "w2_per_pixel"}
    if support_first(problem, truth):
        columns = {"W₂ on support": "w2_support", "its bias": "bias_support"}
        columns |= {"its spread": "spread_support", "W₂ total": "w2"}
    if calibration:
        columns |= {"KL": "kl", "PSNR": "psnr", "95% holds": "coverage"}
        context["peak"] = problem.peak
    columns = {"sampler": "name", **columns, "steps": "steps", "NFE": "nfe", "ᾱ_T": "abar_T"}
    notes = [caption(context)]
    if any(row.blows_up and not row.diverged for row in rows):
        notes.append(_BLOWS_UP)
    return Table(tuple(rows), context, columns, tuple(notes))


def support_first(problem: Problem, truth: Problem | None) -> bool:
    """Whether tables lead with W₂ on the support, as in colour, where noise off it hides the rest.

    Against another truth they do not, since the error off the support then includes real bias.
    """
    return truth is None and problem.prior.fourier.grid.channels > 1


def linear_list(samplers: Samplers) -> list[Linear]:
    listed = list(samplers) if isinstance(samplers, Iterable) else [samplers]
    if not listed:
        raise ValueError("samplers is empty. Pass at least one, such as sd.CGDM().")
    return [require_linear(sampler) for sampler in listed]


def describe(trials: Trials) -> dict[str, Any]:
    """What every row of a report on these trials shares."""
    problem = trials.believed.problem
    context = {
        "shape": sides(problem.prior.shape),
        "sigma": problem.sigma,
        "data_range": problem.data_range,
        "averaged": trials.v is None,
    }
    if isinstance(problem, BlockProblem):
        context["operator"] = repr(problem.operator)
    if trials.mismatched:
        context["true_sigma"] = trials.truth.problem.sigma
    return context


def caption(context: dict[str, Any]) -> str:
    text = "{shape}, σ = {sigma:.4g}, data range {data_range:g}; ".format(**context)
    if "operator" in context:
        text += "{operator}; ".format(**context)
    if "true_sigma" in context:
        text += "against another truth, with σ = {true_sigma:.4g}; ".format(**context)
    scope = "root mean square over all observations" if context["averaged"] else "one observation"
    return f"{text}{scope}."


class _Measurement:
    """One sampler's pass over the spectrum."""

    def __init__(
        self,
        sampler: Linear,
        trials: Trials,
        curves: bool,
        maps: bool,
        calibration: bool,
        device: str,
    ) -> None:
        self._sampler = sampler
        self._trials = trials
        self._scaled = trials.believed
        backend = sampler.backend(self._scaled.problem, device)
        surveyed = backend.surveyed(self._scaled)
        self._curve = surveyed.whole_curve(trials) if curves else None
        self._tracked = curves and self._curve is None  # whether the pass must find the curve
        self._backend = backend if self._tracked else surveyed
        aliases = math.prod(self._scaled.problem.cell)
        self._maps = np.empty((2, aliases, self._scaled.grid.size)) if maps else None
        self._calibration = Calibration(trials) if calibration else None

    def _add(self, trial: Trial, maps: NDArray | None) -> Sums:
        sums = Sums()
        if self._tracked:
            outcome, sums["curves"] = self._backend.curve(trial)
        else:
            outcome = self._backend.solve(trial.believed, Watch.SAFETY)
        sums["diverged"] = outcome.diverged
        sums["blows_up"] = outcome.blows_up

        law = trial.turned(outcome.law)
        posterior = trial.target()
        errors = trial.errors(law, posterior)
        sums["bias2"] = on_and_off(errors.bias2, trial.truth.lam, trial.truth.weight)
        sums["spread2"] = on_and_off(errors.spread2, trial.truth.lam, trial.truth.weight)
        if maps is not None:
            maps[0] = self._scaled.length(errors.bias2.reshape(-1, *maps.shape[1:]).sum(axis=0))
            maps[1] = self._scaled.length(errors.spread2.reshape(-1, *maps.shape[1:]).sum(axis=0))
        if self._calibration:
            sums.update(self._calibration.add(trial, law, posterior, errors))
        return sums

    @np.errstate(over="ignore")
    def result(self) -> Result:
        sampler = self._sampler
        backend = self._backend
        grid = self._scaled.grid
        total = backend.tiling(grid).sum(self._add, self._trials, self._maps, label=sampler.name)
        bias_support, bias_off = self._scaled.length(total["bias2"]).tolist()
        spread_support, spread_off = self._scaled.length(total["spread2"]).tolist()
        w2 = math.hypot(bias_support, bias_off, spread_support, spread_off)
        w2_support = math.hypot(bias_support, spread_support)

        extras: dict[str, Any] = {}
        if self._calibration:
            extras |= self._calibration.figures(total)
        if self._maps is not None:
            halves = self._scaled.modes.half_spectra(self._maps)
            extras["maps"] = Maps.of(self._scaled.problem.prior.grid, halves)
        squares = total["curves"][:, :-1] if self._tracked else self._curve
        if squares is not None:
            # The output is judged against the posterior, also where the chain stops short of ᾱ = 1.
            curves = np.column_stack([(w2, w2_support), self._scaled.length(squares[:, ::-1])])
            extras["curve"], extras["curve_support"] = curves
        return Result(
            name=sampler.name,
            w2=w2,
            w2_support=w2_support,
            w2_off=math.hypot(bias_off, spread_off),
            w2_per_pixel=w2 / math.sqrt(math.prod(grid.shape)),
            bias=math.hypot(bias_support, bias_off),
            spread=math.hypot(spread_support, spread_off),
            bias_support=bias_support,
            spread_support=spread_support,
            diverged=bool(total["diverged"]),
            blows_up=bool(total["blows_up"]),
            steps=len(sampler.schedule),
            nfe=backend.tape.evaluations if isinstance(backend, TapeKernel) else sampler.nfe,
            abar_T=float(sampler.schedule.abar[-1]),
            **extras,
        )
