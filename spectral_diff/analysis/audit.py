"""A statistical test of any sampler, from its samples alone."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.estimate import Estimate
from spectral_diff.analysis.moments import Moments
from spectral_diff.analysis.table import Table
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import summed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Grid, Part
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.affine import Affine, require_affine

LEVEL = 0.01
ASSUMPTION = (
    "The W₂ estimate assumes Gaussian samples with independent frequencies. "
    "For other samplers it estimates a lower bound."
)
_EDGES = np.array([0, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1])  # cycles per pixel
_BAND_OF_RING = np.searchsorted(_EDGES, np.arange(64) / 64, "right") - 1


@dataclass(frozen=True)
class Band:
    """The samples against the reference, in one band of frequencies on the support.

    Attributes:
        low: The band's lower edge, in cycles per pixel.
        high: Its upper edge.
        size: Its number of frequencies, over all channels.
        bias: The root mean square bias, in the reference's standard deviations. It needs two
            samples: with one, it counts as variance.
        variance_ratio: The samples' variance over the reference's.
    """

    low: float
    high: float
    size: int
    bias: float
    variance_ratio: float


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
        return (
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
    v = form.grid.check(v, "v").astype(float, copy=False)
    exact = problem.posterior(v) if reference is None else require_affine(reference).law(problem, v)
    moments = Moments.of(samples, exact.fourier)
    total, allowance = _totals(exact.fourier, moments)
    outside = float(total["outside"])
    with np.errstate(all="ignore"):
        bands, scores = _bands(total["bands"], moments.count, form.grid)
        estimate = Estimate.of(moments.count, total["real"], total["complex"])

    leaked = math.sqrt(outside) if not outside <= allowance else 0.0
    p_value = 0.0 if leaked else _combined(scores)
    summary = _sentence(bands, scores, leaked) if p_value < LEVEL else "no error was detected"
    verdict: Literal["pass", "fail", "inconclusive"] = "pass" if p_value >= LEVEL else "fail"
    needed, (low, high) = None, estimate.interval
    if tolerance is not None:
        verdict = "pass" if high <= tolerance else "fail" if low > tolerance else "inconclusive"
        lead = f"W₂ is {'within' if verdict == 'pass' else 'above'} the tolerance of {tolerance:g}"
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
        bands = _by_band(shift, s2, lam, weight, radius[part[1]], floor)
        here = real[(real >= part[1].start) & (real < part[1].stop)] - part[1].start
        single = Estimate.sums(shift[here], s2[here], lam[here], weight[here])
        weight[here] = 0
        return {"bands": bands, "real": single, "complex": Estimate.sums(shift, s2, lam, weight)}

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


@kernel
def _by_band(
    shift: NDArray, s2: NDArray, lam: NDArray, weight: NDArray, radius: NDArray, floor: float
) -> NDArray:
    """Each band's sums of (λ, shift, s2)/λ, and last the sums of those three where λ ≤ floor."""
    sums = np.zeros((3, len(_EDGES)))
    for i in range(len(lam)):
        if lam[i] > floor:
            band, size, scale = _BAND_OF_RING[int(64 * radius[i])], weight[i], weight[i] / lam[i]
        else:
            band, size, scale = len(_EDGES) - 1, weight[i] * lam[i], weight[i]
        sums[0, band] += size
        sums[1, band] += scale * shift[i]
        sums[2, band] += scale * s2[i]
    return sums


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


def _bands(sums: NDArray, n: int, grid: Grid) -> tuple[list[Band], NDArray]:
    """The bands, and for each the normal scores of its mean and of its variance.

    Whitened, each is a χ² variable, and all of them are independent.
    """
    (sizes, shifts, ratios), highest = sums, math.hypot(*(k // 2 / k for k in grid.spatial))
    bands, scores = [], []
    for i in np.flatnonzero(sizes):
        size = int(sizes[i])
        shift, ratio = shifts[i] / size, (ratios if n > 1 else shifts)[i] / size
        bias = math.sqrt(max(shift - ratio / n, 0)) if n > 1 else math.nan
        high = min(_EDGES[i + 1], highest)
        bands.append(Band(float(_EDGES[i]), float(high), size, bias, float(ratio)))
        tests = [(n * shift, size), (ratio, (n - 1) * size)]
        scores.append([_score(*test) for test in tests[:n]])
    return bands, np.array(scores)


def _score(ratio: float, freedom: int) -> float:
    """The standard normal value as extreme as χ² = ratio·freedom."""
    from scipy.special import chdtr, chdtrc, ndtri

    below, above = chdtr(freedom, ratio * freedom), chdtrc(freedom, ratio * freedom)
    return float(np.fmax(np.fmin(ndtri(below) if below < above else -ndtri(above), 40), -40))


def _combined(scores: NDArray) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(scores.size, (scores**2).sum())) if scores.size else 1.0


def _sentence(bands: list[Band], scores: NDArray, leaked: float) -> str:
    clauses = []
    if len(bands):
        sizes = np.array([band.size for band in bands])
        limit = min(3, np.abs(scores).max())
        if run := _strongest(scores[:, -1] * (np.abs(scores[:, -1]) >= limit)):
            ratio = np.average([bands[i].variance_ratio for i in run], weights=sizes[run])
            shown = f"{ratio:.3g}" if abs(ratio - 1) < 0.1 else f"{round(ratio, 6):.2g}"
            what = "variance" if scores.shape[1] == 2 else "squared error"
            clauses.append(f"{what} {shown} of the truth {_where(bands, run)}")
        biased = np.array([band.bias > 0 for band in bands]) & (scores[:, 0] >= limit)
        if run := _strongest(scores[:, 0] * biased):
            bias = math.sqrt(np.average([bands[i].bias ** 2 for i in run], weights=sizes[run]))
            clauses.append(f"bias of {bias:.2g} standard deviations {_where(bands, run)}")
    if leaked:
        clauses.append(f"a part of norm {leaked:.2g} off the prior's support")
    return ", and ".join(clauses) or "the samples' mean is nearer the truth than chance allows"


def _strongest(scores: NDArray) -> list[int]:
    """The run of neighbouring bands, with scores of one sign, that carries the most evidence."""
    groups = itertools.groupby(range(len(scores)), lambda i: np.sign(scores[i]))
    runs = [list(run) for sign, run in groups if sign]
    return max(runs, key=lambda run: (scores[run] ** 2).sum(), default=[])


def _where(bands: list[Band], run: list[int]) -> str:
    low, high = bands[run[0]].low, bands[run[-1]].high
    return {
        (True, True): "at all frequencies",
        (True, False): f"below {high:.2g} cycles per pixel",
        (False, True): f"above {low:.2g} cycles per pixel",
        (False, False): f"between {low:.2g} and {high:.2g} cycles per pixel",
    }[run[0] == 0, run[-1] == len(bands) - 1]
