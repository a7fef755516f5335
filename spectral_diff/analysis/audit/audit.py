"""A statistical test of any sampler, from its samples alone."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.blocks import BlockMoments
from spectral_diff.analysis.audit.estimate import Coupling, Estimate
from spectral_diff.analysis.audit.evidence import radii
from spectral_diff.analysis.audit.evidence.colours import by_colour
from spectral_diff.analysis.audit.evidence.finding import Finding
from spectral_diff.analysis.audit.evidence.frequencies import by_frequency, by_orientation
from spectral_diff.analysis.audit.evidence.places import Places, by_place
from spectral_diff.analysis.audit.moments import Moments, Seen
from spectral_diff.analysis.audit.pixels import Pixels
from spectral_diff.analysis.bands import BANDS, Band, band_numbers
from spectral_diff.analysis.table import Table
from spectral_diff.engine.console import printable
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import Sums
from spectral_diff.model import checks
from spectral_diff.model.blocks.gaussian import BlockGaussian
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import weighted_sum
from spectral_diff.samplers.linear import Linear, require_linear

LEVEL = 0.01  # half goes to the bands, and half to all the other tests
ASSUMPTION = "The estimate of W2 assumes Gaussian samples with independent frequencies."
BROKEN_ASSUMPTION = (
    "These samples are not Gaussian with independent frequencies, so the estimate of W2 is a "
    "lower bound. The interval ends at the distance between unrelated draws."
)
Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found.

    Attributes:
        verdict: "pass", "fail", or, with a tolerance, "inconclusive".
        p_value: At least the chance that exact samples would look this wrong.
        summary: One sentence on what is wrong.
        findings: What each test beyond the bands found; `summary` has those that matter most.
        w2: The estimate of W₂ to the reference; NaN for one sample.
        w2_interval: Its 99% interval.
        lower_bound: Whether the samples break the estimate's assumption, so that W₂ may be larger.
        assumption: That assumption, in words.
        off_support: The root mean square norm of a sample's part where the reference has no spread.
        bands: A table of `Band`s.
        count: The number of samples.
        samples_needed: About how many would settle an inconclusive verdict, if more can.
    """

    verdict: Verdict
    p_value: float
    summary: str
    w2: float
    w2_interval: tuple[float, float]
    off_support: float
    bands: Table[Band]
    count: int
    samples_needed: int | None = None
    assumption: str = ASSUMPTION
    lower_bound: bool = False
    findings: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        low, high = self.w2_interval
        sign = "≥" if self.lower_bound else "≈"
        return printable(
            f"{self.verdict}: {self.summary}\n{self.count} sample(s), p = {self.p_value:.3g}, "
            f"W₂ {sign} {self.w2:.4g} (99%: {low:.4g} to {high:.4g})\n{self.bands}"
        )


def audit(
    problem: Problem,
    v: ArrayIn,
    samples: Iterable[ArrayIn],
    *,
    reference: Linear | None = None,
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
    shape = checks.instance(problem, "problem", Problem).prior.shape
    if tolerance is not None:
        tolerance = checks.scale(tolerance, "tolerance")
    v = problem.observation(v).astype(float, copy=False)
    require_memory(
        280 * problem.modes.grid.channels * problem.modes.grid.size, f"An audit of shape {shape}"
    )
    exact = problem.posterior(v) if reference is None else require_linear(reference).law(problem, v)
    moments: Moments
    if isinstance(exact, BlockGaussian):
        moments = BlockMoments(samples, exact)
    else:
        moments = Moments(samples, exact.fourier, Pixels(exact.fourier))
    with np.errstate(all="ignore"):
        return _judged(moments, exact.grid, tolerance)


def assert_samples(
    problem: Problem,
    v: ArrayIn,
    samples: Iterable[ArrayIn],
    *,
    reference: Linear | None = None,
    tolerance: float | None = None,
) -> Audit:
    """`audit`, for test suites: raise an AssertionError with the report unless it passes."""
    __tracebackhide__ = True
    result = audit(problem, v, samples, reference=reference, tolerance=tolerance)
    if not result.passed:
        raise AssertionError(repr(result))
    return result


class _Evidence(NamedTuple):
    """Each mode's band, the tests beyond the bands, and what those say of W₂."""

    bands: NDArray
    tests: list[Finding]
    coupling: Coupling
    places: Places


def _evidence(moments: Moments) -> _Evidence:
    if isinstance(moments, BlockMoments):
        in_pairs, coupling = moments.by_pair()
        tests = [*in_pairs, *by_frequency(moments, named=False), *moments.by_pixel()]
        tests += moments.normality.findings()
        return _Evidence(moments.bands, tests, coupling, Places([], Coupling(), 0.0, 0.0))
    bands = band_numbers(moments.law.grid)
    places = by_place(moments)
    in_colour, coupling = by_colour(moments, bands)
    tests = [*in_colour, *by_orientation(moments, bands), *by_frequency(moments)]
    tests += [*places.findings, *moments.normality.findings()]
    return _Evidence(bands, tests, coupling + places.coupling, places)


def _judged(moments: Moments, grid: Grid, tolerance: float | None) -> Audit:
    numbers, tests, coupling, places = _evidence(moments)
    sums, outside, leaked = _band_sums(moments, numbers)
    bands, scores = radii.scored(sums, moments.count, grid)
    findings = [x for x in tests if x.p_value * len(tests) < LEVEL / 2]

    explained = radii.explained(sums, moments.count)
    p_value, clauses = _account(bands, scores, explained, findings, len(tests))
    if leaked:
        leak = f"a part of norm {outside:.2g} off the prior's support"
        p_value = 0.0
        clauses = [*clauses, leak]
    summary = ", and ".join(clauses) or "the samples' mean is nearer the truth than chance allows"
    summary = summary if p_value < LEVEL else "no error was detected"

    estimate = Estimate.of(moments)
    lower_bound = any(x.structural for x in findings)
    square = estimate.square
    low = estimate.low
    high = estimate.high(coupling)
    if lower_bound:
        square = max(square, places.square)
        low = max(low, places.low)
        high = estimate.ceiling
    if not low <= high:  # the sums overflowed
        high = math.inf

    verdict: Verdict = "pass" if p_value >= LEVEL else "fail"
    needed = None
    if tolerance is not None:
        verdict = _against(tolerance, low, high)
        if verdict != "inconclusive":
            side = "within" if verdict == "pass" else "above"
            summary = f"W2 is {side} the tolerance of {tolerance:g}; {summary}"
        elif lower_bound:
            summary = f"only a lower bound on W2 is known; {summary}"
        else:
            needed = estimate.needed(tolerance, coupling)
            summary = f"about {needed} samples are needed; {summary}"

    assumption = BROKEN_ASSUMPTION if lower_bound else ASSUMPTION
    columns = {"from": "low", "to": "high", "frequencies": "size", "bias": "bias"}
    columns["variance ratio"] = "variance_ratio"
    return Audit(
        verdict=verdict,
        p_value=p_value,
        summary=summary,
        w2=math.sqrt(max(square, 0.0)),
        w2_interval=(low, high),
        off_support=outside,
        bands=Table(tuple(bands), {}, columns, (assumption,)),
        count=moments.count,
        samples_needed=needed,
        assumption=assumption,
        lower_bound=lower_bound,
        findings=tuple(x.text for x in findings),
    )


def _against(tolerance: float, low: float, high: float) -> Verdict:
    if high <= tolerance:
        return "pass"
    return "fail" if low > tolerance else "inconclusive"


def _account(
    bands: list[Band], scores: NDArray, explained: float, findings: list[Finding], tests: int
) -> tuple[float, list[str]]:
    """One p-value for the bands and the findings of some `tests`, and what is wrong in words.

    Below LEVEL, the bands and the other tests each count double. Above it the bands alone speak.
    """
    in_bands = radii.combined(scores)
    p_value = min(in_bands + min(in_bands, LEVEL / 2), 1.0)
    clauses = radii.clauses(bands, scores) if p_value < LEVEL else []
    clauses += _beyond(findings, explained if clauses else None)
    return float(min([p_value, *(2 * tests * x.p_value for x in findings)])), clauses


def _beyond(findings: list[Finding], explained: float | None) -> list[str]:
    """The findings that add to the bands' account, whose deviance is `explained` if they failed.

    Those are the first structural one, and the other that explains most, if it explains more.
    """
    structural = [x for x in findings if x.structural][:1]
    others = sorted((x for x in findings if not x.structural), key=lambda x: -x.deviance)[:1]
    if explained is not None or structural:
        others = [x for x in others if x.deviance > (explained or 0)]
    return [x.text for x in others + structural]


def _band_sums(moments: Moments, numbers: NDArray) -> tuple[NDArray, float, bool]:
    """The bands' sums, a sample's norm outside them, and whether exact samples would have less."""
    total = moments.tiling.sum(partial(_part_sums, moments), moments.at, numbers)
    if total["hidden"] and not total["bands"][0].any():
        raise ValueError(
            "The reference's spread is lost in the round-off of these samples. "
            "Draw them in float64, or raise sigma."
        )
    allowance = 30 * total["hidden"] + (32 * moments.round_off) ** 2 * moments.energy
    return total["bands"], math.sqrt(total["outside"]), not total["outside"] <= allowance


def _part_sums(moments: Moments, seen: Seen, numbers: NDArray) -> Sums:
    hidden = seen.lam <= moments.floor
    error = seen.shift + seen.variance * (1 - 1 / moments.count)
    by_band = seen if numbers.ndim == 1 else seen.flat()
    return Sums(
        bands=radii.group_sums(by_band, numbers.ravel(), BANDS, moments.floor),
        hidden=weighted_sum(np.where(hidden, seen.lam, 0), seen.weight),
        outside=weighted_sum(np.where(hidden, error, 0), seen.weight),
    )
