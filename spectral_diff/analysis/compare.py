"""Each sampler's exact error against the true posterior."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.calibration import Calibration
from spectral_diff.analysis.curves import squared_curves
from spectral_diff.analysis.maps import Maps
from spectral_diff.analysis.table import Table, marked_name
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import summed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.grid import Part
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.affine import Affine, require_affine
from spectral_diff.samplers.sampler import Sampler

Samplers = Sampler | Iterable[Sampler]
_BLOWS_UP = (
    "A chain that blows up on the way comes back only in exact arithmetic. "
    "A loop on images will not give these figures."
)


@dataclass(frozen=True, eq=False)
class Result:
    """One sampler's errors, in the image's units. An overflow is inf.

    Attributes:
        name: The sampler's name.
        w2: W₂ between its law and the posterior; w2² = bias² + spread² = w2_support² + w2_off².
        w2_support: W₂ on the prior's support, where λ > 0.
        w2_off: W₂ off it: leftover noise in directions that the prior rules out.
        w2_per_pixel: `w2` over the square root of the number of values, so that sizes compare.
        bias: The distance between the means.
        spread: The distance between the covariances.
        bias_support: `bias` on the support.
        spread_support: `spread` on the support.
        diverged: Whether, at some frequency, its noise and random bias exceed 100 (1 + λ).
        blows_up: Whether its steps multiply an error by over 10 √(1 + λ) at some frequency. It may
            come back from that in exact arithmetic, but a loop on images may not.
        steps: T.
        abar_T: ᾱ_T, the share of the signal's variance that is left at the start.
        kl: KL(posterior ‖ law) on the support, in nats.
        psnr: The PSNR of a sample against the truth, from its expected squared error.
        psnr_mean: That of the law's mean.
        coverage: How often the law's 95% interval for a pixel holds the truth.
        curve: W₂ between the chain at t and the true p_t(· | v), for t = 0 … T.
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
    curves: bool = False,
    maps: bool = False,
    calibration: bool = False,
    device: str = "cpu",
) -> Report:
    """A table with a `Result` per sampler. Nothing is sampled, and a diverged chain keeps its row.

    Args:
        problem: What is being solved.
        samplers: One or several affine samplers.
        v: The observation. With None, distances are root mean squares over all observations.
        curves: Also fill `curve` and `curve_support`.
        maps: Also fill `maps`.
        calibration: Also fill `kl`, `psnr`, `psnr_mean` and `coverage`.
        device: Where the recursion runs: "cpu" or "cuda".
    """
    listed = affine_list(samplers)
    context = describe(problem, v)
    form = problem.prior.fourier
    kept = 3 * calibration + maps * (2 + 4 * len(listed) / form.grid.channels)
    require_memory(8 * form.lam.size * kept, f"A report with these options on {form.grid.shape}")
    modes = None if v is None else problem.analyse(v)
    rows = [_measure(problem, x, modes, curves, maps, calibration, device) for x in listed]

    columns = {"W₂": "w2", "bias": "bias", "spread": "spread", "W₂ per pixel": "w2_per_pixel"}
    if form.grid.channels > 1:
        columns = {"W₂ on support": "w2_support", "its bias": "bias_support"}
        columns |= {"its spread": "spread_support", "W₂ total": "w2"}
    if calibration:
        columns |= {"KL": "kl", "PSNR": "psnr", "95% holds": "coverage"}
        context["peak"] = problem.peak
    columns = {"sampler": "name", **columns, "steps": "steps", "ᾱ_T": "abar_T"}
    notes = [caption(context)]
    if any(row.blows_up and not row.diverged for row in rows):
        notes.append(_BLOWS_UP)
    return Table(tuple(rows), context, columns, tuple(notes))


def affine_list(samplers: Samplers) -> list[Affine]:
    listed = list(samplers) if isinstance(samplers, Iterable) else [samplers]
    if not listed:
        raise ValueError("samplers is empty. Pass at least one, such as sd.CGDM().")
    return [require_affine(sampler) for sampler in listed]


def describe(problem: Problem, v: ArrayIn | None) -> dict[str, Any]:
    """What every row of a report on this problem shares."""
    shape = checks.instance(problem, "problem", Problem).prior.shape
    context = {"shape": "×".join(map(str, shape)), "sigma": problem.sigma}
    return context | {"data_range": problem.data_range, "averaged": v is None}


def caption(context: dict[str, Any]) -> str:
    scope = "root mean square over all observations" if context["averaged"] else "one observation"
    return "{shape}, σ = {sigma:.4g}, data range {data_range:g}; ".format(**context) + scope + "."


def _measure(
    problem: Problem,
    sampler: Affine,
    v: NDArray | None,
    curves: bool,
    maps: bool,
    calibration: bool,
    device: str,
) -> Result:
    chain = sampler.chain(problem, device)
    grid = problem.prior.fourier.grid
    squares = np.empty((2, grid.channels, grid.size)) if maps else None
    calibrator = Calibration(problem, v) if calibration else None

    def work(part: Part) -> dict[str, Any]:
        modes = chain.condensed(problem, part)
        seen = None if v is None else v[part][: len(modes.lam)]
        if curves:
            jump, along = squared_curves(chain, modes, seen)
        else:
            jump = chain.jump(modes, watched=chain.may_amplify(modes))
            along = np.zeros(())
        output = chain.output(modes, jump)
        bias, spread = modes.distance(output, modes.posterior(), seen)
        sums: dict[str, Any] = {"bias": modes.total(bias), "spread": modes.total(spread)}
        sums["diverged"] = chain.diverged(modes, output, jump)
        sums["blows_up"] = bool(chain.surge(modes, jump).max() > 1)
        if squares is not None:
            squares[0][part] = bias
            squares[1][part] = spread
        if calibrator:
            sums |= calibrator.add(part, modes, output, seen, bias)
        return sums | {"curves": along}

    total = summed(work, chain.parts(problem), sampler.name)
    bias = total["bias"].tolist()
    spread = total["spread"].tolist()
    w2 = math.sqrt(sum(bias + spread))
    w2_support = math.sqrt(bias[0] + spread[0])
    extras: dict[str, Any] = calibrator.figures(total) if calibrator else {}
    if curves:
        extras["curve_support"] = np.sqrt(total["curves"][0])
        extras["curve"] = np.hypot(*np.sqrt(total["curves"]))
        # The output is judged against the posterior, also where the chain stops short of ᾱ = 1.
        extras["curve"][0] = w2
        extras["curve_support"][0] = w2_support
    return Result(
        name=sampler.name,
        w2=w2,
        w2_support=w2_support,
        w2_off=math.sqrt(bias[1] + spread[1]),
        w2_per_pixel=w2 / math.sqrt(math.prod(grid.shape)),
        bias=math.sqrt(sum(bias)),
        spread=math.sqrt(sum(spread)),
        bias_support=math.sqrt(bias[0]),
        spread_support=math.sqrt(spread[0]),
        diverged=bool(total["diverged"]),
        blows_up=bool(total["blows_up"]),
        steps=len(sampler.schedule),
        abar_T=float(sampler.schedule.abar[-1]),
        maps=None if squares is None else Maps.of(grid, squares),
        **extras,
    )
