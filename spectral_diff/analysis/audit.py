"""A statistical test of any sampler, from its samples alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spectral_diff.analysis.bands import Band, band_sums, combined, scored, sentence
from spectral_diff.analysis.estimate import Estimate, mode_sums
from spectral_diff.analysis.moments import Moments
from spectral_diff.analysis.table import Table
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.console import printable
from spectral_diff.engine.pool import summed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Part
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.affine import Affine, require_affine

LEVEL = 0.01
ASSUMPTION = (
    "The W2 estimate assumes Gaussian samples with independent frequencies. "
    "For other samplers it estimates a lower bound."
)


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found.

    Attributes:
        verdict: "pass", "fail", or, with a tolerance, "inconclusive".
        p_value: The chance that exact samples would look at least this wrong.
        summary: One sentence on what is wrong.
        w2: The estimate of W₂ to the reference; NaN for one sample.
        w2_interval: Its 99% interval.
        assumption: What the estimate assumes.
        off_support: The root mean square norm of a sample's part where the reference has no spread.
        bands: A table of `Band`s.
        count: The number of samples.
        samples_needed: About how many would settle an inconclusive verdict.
    """

    verdict: Literal["pass", "fail", "inconclusive"]
    p_value: float
    summary: str
    w2: float
    w2_interval: tuple[float, float]
    off_support: float
    bands: Table[Band]
    count: int
    samples_needed: int | None = None
    assumption: str = ASSUMPTION

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        low, high = self.w2_interval
        return printable(
            f"{self.verdict}: {self.summary}\n{self.count} sample(s), p = {self.p_value:.3g}, "
            f"W₂ ≈ {self.w2:.4g} (99%: {low:.4g} to {high:.4g})\n{self.bands}"
        )


def audit(
    problem: Problem,
    v: ArrayIn,
    samples: Iterable[ArrayIn],
    *,
    reference: Affine | None = None,
    tolerance: float | None = None,
) -> Audit:
    """Test, at the 1% level, whether independent samples come from the exact posterior.

    Args:
        problem: What was solved.
        v: The observation that every sample was drawn for.
        samples: An array or tensor of images, or an iterator of images or of batches. Memory does
            not grow with their number.
        reference: Judge against this sampler's exact law, not against the posterior.
        tolerance: Pass if W₂ is surely below this and fail if surely above, whatever the p-value.
    """
    form = checks.instance(problem, "problem", Problem).prior.fourier
    if tolerance is not None:
        tolerance = checks.scale(tolerance, "tolerance")
    v = form.grid.check(v, "v", copies=3).astype(float, copy=False)
    if reference is None:
        exact = problem.conditioned(form.analyse(v))
    else:
        exact = require_affine(reference).law(problem, v).fourier
    moments = Moments.of(samples, exact)
    total, allowance = _totals(exact, moments)
    outside = float(total["outside"])
    with np.errstate(all="ignore"):
        bands, scores = scored(total["bands"], moments.count, form.grid)
        estimate = Estimate.of(moments.count, total["real"], total["complex"])

    leaked = math.sqrt(outside) if not outside <= allowance else 0.0
    p_value = 0.0 if leaked else combined(scores)
    summary = sentence(bands, scores, leaked) if p_value < LEVEL else "no error was detected"
    verdict: Literal["pass", "fail", "inconclusive"] = "pass" if p_value >= LEVEL else "fail"
    needed, (low, high) = None, estimate.interval
    if tolerance is not None:
        verdict = "pass" if high <= tolerance else "fail" if low > tolerance else "inconclusive"
        lead = f"W2 is {'within' if verdict == 'pass' else 'above'} the tolerance of {tolerance:g}"
        if verdict == "inconclusive":
            lead = f"about {(needed := estimate.needed(tolerance))} samples are needed"
        summary = f"{lead}; {summary}"
    columns = {"from": "low", "to": "high", "frequencies": "size", "bias": "bias"}
    table = Table(tuple(bands), {}, columns | {"variance ratio": "variance_ratio"}, (ASSUMPTION,))
    return Audit(
        verdict, p_value, summary, estimate.w2, (low, high), math.sqrt(outside), table,
        moments.count, needed,
    )  # fmt: skip


def assert_samples(
    problem: Problem,
    v: ArrayIn,
    samples: Iterable[ArrayIn],
    *,
    reference: Affine | None = None,
    tolerance: float | None = None,
) -> Audit:
    """`audit`, for test suites: raise an AssertionError with the report unless it passes."""
    __tracebackhide__ = True
    result = audit(problem, v, samples, reference=reference, tolerance=tolerance)
    if not result.passed:
        raise AssertionError(repr(result))
    return result


def _totals(law: Fourier, moments: Moments) -> tuple[dict, float]:
    """The sums over all modes, and the energy that exact samples may have outside the bands."""
    grid, energy = law.grid, law.energy()
    radius, real, eps = grid.radius(), grid.real_indices(), _round_off(law, energy, moments.single)
    floor = _floor(law, energy, eps)

    def work(part: Part) -> dict:
        (shift, s2), lam, weight = moments.at(part), law.lam[part], grid.weights(part[1])
        bands = band_sums(shift, s2, lam, weight, radius[part[1]], floor)
        here = real[(real >= part[1].start) & (real < part[1].stop)] - part[1].start
        single = mode_sums(shift[here], s2[here], lam[here], weight[here])
        weight[here] = 0
        return {"bands": bands, "real": single, "complex": mode_sums(shift, s2, lam, weight)}

    total = summed(work, grid.parts())
    hidden, shifts, spreads = total["bands"][:, -1]
    total["bands"] = total["bands"][:, :-1]
    total["outside"] = shifts + spreads * (1 - 1 / moments.count)
    if hidden and not total["bands"][0].any():
        raise ValueError(
            "The reference's spread is lost in the round-off of these samples. "
            "Draw them in float64, or raise sigma."
        )
    return total, 30 * hidden + (32 * eps) ** 2 * energy


def _floor(law: Fourier, energy: float, eps: float) -> float:
    """The variance above which a mode stands clear of round-off, and joins a band."""
    return (300 * eps) ** 2 * energy / math.prod(law.grid.shape)


def _round_off(law: Fourier, energy: float, single: bool) -> float:
    """The samples' relative round-off.

    It is float32's, since samples often pass through that on their way to float64, unless they
    are true float64 and it would hide the whole support.
    """
    eps = float(np.finfo(np.float32).eps)
    return eps if single or magnitude(law.lam) > _floor(law, energy, eps) else 1e-14
