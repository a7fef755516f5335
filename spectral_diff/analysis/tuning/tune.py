"""Tuning samplers on their exact W₂, averaged over observations. Nothing is sampled.

Each function takes one problem or several, and returns an ordinary sampler. For several problems or
truths it minimises the root mean square of W₂ per pixel. The result diverges on none of them, and
by default is safe on all: it can be run as a loop on float32 images. It is no worse than its
starting point, if that meets the same demands.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.truths import Problems
from spectral_diff.analysis.tuning.minimise import in_cube, local_minimum
from spectral_diff.analysis.tuning.search import Judge, Score, best
from spectral_diff.model import checks
from spectral_diff.samplers.guided import Guided
from spectral_diff.samplers.linear import Linear, require_linear
from spectral_diff.samplers.schedule import Schedule

Axis = Callable[[float], Any]  # maps [0, 1] onto a parameter's values
_KNOTS = 10
_RESTARTS = 6
_ROUGHNESS = 1e-3  # without it, log weights zigzag for a gain of a percent or two


def tune[Tuned: Linear](
    sampler: Tuned,
    problem: Problems,
    over: str | Iterable[str] | Mapping[str, tuple[float, float]],
    *,
    truth: Problems | None = None,
    safe: bool = True,
    device: str = "cpu",
) -> Tuned:
    """Tune named parameters of any linear sampler.

    Args:
        sampler: The starting point.
        problem: One problem or several.
        over: A name from `sampler.params`, several, or a mapping of names to (low, high). A
            parameter that has a value per step keeps its shape, and its largest value is tuned.
            "eta" names the η of a guided sampler's DDIM.
        truth: Judge against this problem's posterior, as in `compare`. With several, one setting
            serves all. Several problems take one truth, or one each.
        safe: Return only a setting whose steps do not amplify errors: for a guided sampler, one
            with a ≥ −1 at every step and frequency. False gives the optimum in exact arithmetic.
        device: Where the passes over the whole spectrum run.
    """
    tunable = require_linear(sampler).tunable()
    names = [over] if isinstance(over, str) else list(over)
    if not names:
        raise ValueError(f"over is empty. Name some of: {', '.join(tunable)}.")
    axes = {}
    origin = []
    for name in names:
        key = sampler.aliases.get(name, name)
        if key not in tunable:
            known = ", ".join(tunable) or "none; give it `params`"
            hint = " For η, pass solver=sd.DDIM()." * (key == "eta" and isinstance(sampler, Guided))
            raise ValueError(
                f"over names {name!r}, but {sampler.name}'s parameters are: {known}.{hint}"
            )
        value, limits = tunable[key]
        if isinstance(over, Mapping):
            limits = _narrowed(limits, name, over[name])
        axes[key], position = _axis(value, limits)
        origin.append(position)

    def build(point: NDArray) -> Tuned:
        return sampler.replace(**{k: axes[k](x) for k, x in zip(axes, point, strict=True)})

    def find(judge: Judge) -> Tuned:
        effort = (30, 1e-4) if judge.costly else ()
        return build(in_cube(lambda x: judge(build(x)).cost, np.array(origin), *effort))

    start = build(np.array(origin)) if _outside(sampler, over) else sampler
    try:
        return best(start, problem, truth, find, safe, device)
    except TypeError as error:
        if whole := [key for key in axes if isinstance(tunable[key][0], int)]:
            error.add_note(
                f"tune gives {whole[0]} values that are not whole. Round it, or scan it."
            )
        raise


def tune_weight[Weighted: Guided](
    sampler: Weighted,
    problem: Problems,
    per_step: bool = False,
    *,
    truth: Problems | None = None,
    safe: bool = True,
    device: str = "cpu",
) -> Weighted:
    """The best constant guidance weight or, with `per_step`, the best smooth weight over time.

    Per-step weights tuned on a spectral model are due to Benita, Elad and Keshet
    (arXiv 2602.07715). Here the log weight is a monotone-cubic curve through 10 knots, cut off at
    each step's safe weight. The other arguments are those of `tune`.
    """
    steps = len(checks.instance(sampler, "sampler", Guided).schedule)

    def find(judge: Judge) -> Weighted:
        limits = judge.safe_weights(sampler) if safe or judge.costly else np.full(steps, np.inf)
        ceiling = limits if safe else np.full(steps, np.inf)
        found = _constant_weight(sampler, judge, limits.min(), ceiling.min())
        return _weights_per_step(found, judge, ceiling) if per_step and steps > 1 else found

    return best(sampler, problem, truth, find, safe, device)


def _constant_weight[Weighted: Guided](
    sampler: Weighted, judge: Judge, safe_weight: float, ceiling: float
) -> Weighted:
    """Where each try is costly, only some decades around the safe weight are scanned."""
    limits = 0.0, math.inf
    effort: tuple = ()
    if judge.costly and math.isfinite(safe_weight):
        limits = 1e-5 * safe_weight, min(1e3 * safe_weight, ceiling)
        effort = 5 if math.isfinite(ceiling) else 8, 3e-4
    axis, position = _axis(np.max(sampler.weight), limits)

    def build(point: NDArray) -> Weighted:
        return sampler.replace(weight=min(axis(point[0]), ceiling))

    return build(in_cube(lambda x: judge(build(x)).cost, np.array([position]), *effort))


def _weights_per_step[Weighted: Guided](
    constant: Weighted, judge: Judge, ceiling: NDArray
) -> Weighted:
    levels = np.log(_noise_levels(constant.schedule))
    time = (levels - levels[0]) / (levels[-1] - levels[0])

    def build(knots: NDArray) -> Weighted:
        weights = constant.weight * np.exp(_curve(knots, time))
        return constant.replace(weight=np.minimum(weights, ceiling))

    def smooth(knots: NDArray) -> Score:
        roughness = _ROUGHNESS * (np.diff(knots, 2) ** 2).sum()
        return Score(judge(build(knots)).cost + roughness, 1.0)

    bounds = [(-30, 30)] * min(_KNOTS, len(levels))
    knots = local_minimum(smooth, [np.full(len(bounds), -0.2)], bounds)  # clear of the cliff
    for _ in range(_RESTARTS):  # a descent stalls where it meets the cliff, so step back
        again = local_minimum(smooth, [knots - 0.05], bounds)
        if smooth(again).cost > smooth(knots).cost - 0.01:
            break
        knots = again
    flat = np.zeros(len(knots))
    return build(min(knots, flat, key=lambda x: judge(build(x)).cost))


def tune_schedule[Tuned: Linear](
    sampler: Tuned,
    problem: Problems,
    steps: int,
    *,
    sigma_range: tuple[float, float] | None = None,
    truth: Problems | None = None,
    safe: bool = True,
    device: str = "cpu",
) -> Tuned:
    """The best noise levels for a budget of steps, starting from `sampler.with_steps(steps)`.

    Read them from the result's `schedule.sigmas`, `.abar` or `.betas`. `sigma_range` bounds the
    levels ς that are tried: narrow it to those that a network was trained on. The other
    arguments are those of `tune`.
    """
    schedule = require_linear(sampler).schedule
    start = sampler.with_steps(steps)
    if sigma_range is None:
        sigma_range = min(1e-5, schedule.sigmas[0]), max(1e3, 2 * _noise_levels(schedule)[-1])
    low, high = (math.log(checks.number(x, "sigma_range", positive=True)) for x in sigma_range)
    low = max(low, math.log(1.001 * schedule.final)) if schedule.final else low
    if high - low < 0.1:
        raise ValueError(f"sigma_range must be (low, high), well apart; got {sigma_range}.")
    middle = (low + high) / 2
    count = min(_KNOTS, steps - 1)

    def build(x: NDArray) -> Tuned:
        """x holds two ends, and knots of the log of the gaps between levels, all in log ς."""
        ends = min(x[:2]), max(*x[:2], min(x[:2]) + 0.01)
        gaps = np.exp(_curve(x[2:], np.linspace(0, 1, steps - 1)))
        shares = np.append(0, np.cumsum(gaps)) / gaps.sum() if steps > 1 else np.ones(1)
        levels = np.exp(ends[0] + (ends[1] - ends[0]) * shares)
        return start.replace(schedule=Schedule.from_sigmas(levels, schedule.final))

    def find(judge: Judge) -> Tuned:
        ends = [(-5, 3), (-5, 1), (-3, 5), (middle - 1, middle + 1), (middle, high)]
        guesses = [np.append(np.clip(x, low, high - 0.01), np.zeros(count)) for x in ends]
        bounds = [(low, high - 0.01)] * 2 + [(-4, 4)] * count
        return build(local_minimum(lambda x: judge(build(x)), guesses, bounds))

    levels = np.log(start.schedule.sigmas)
    if levels[0] < low - 2e-3 or levels[-1] > high + 2e-3:
        start = build(np.append([low, high], np.zeros(count)))
    return best(start, problem, truth, find, safe, device)


def _noise_levels(schedule: Schedule) -> NDArray:
    """Its ς, with a last level of pure noise brought down to near the others."""
    levels = schedule.sigmas
    if schedule.abar[-1] == 0:
        levels[-1] = min(levels[-1], 2 * levels[:-1].max(initial=1.0))
    return levels


def _outside(sampler: Any, over: Any) -> bool:
    """Whether the starting values break the bounds that were asked for."""
    if not isinstance(over, Mapping):
        return False
    tunable = sampler.tunable()
    values = {name: np.max(tunable[sampler.aliases.get(name, name)][0]) for name in over}
    return any(not low <= values[name] <= high for name, (low, high) in over.items())


def _narrowed(limits: tuple[float, float], name: str, asked: Any) -> tuple[float, float]:
    """The part of a parameter's limits that was asked for."""
    if np.shape(asked) != (2,) or not asked[0] < asked[1]:
        raise ValueError(f"over must give {name} as (low, high), got {asked}.")
    low = max(asked[0], limits[0])
    high = min(asked[1], limits[1])
    if not low < high:
        raise ValueError("over gives a range in which the parameter is not allowed.")
    return low, high


def _axis(value: Any, limits: tuple[float, float]) -> tuple[Axis, float]:
    """A scale for one parameter, and where its present value lies on it."""
    low, high = limits
    top = float(np.ravel(value)[np.argmax(np.abs(value))])
    shape = value / top if top else 1.0
    size = abs(top) if abs(top) > 1e-250 else 1.0
    scale: tuple[Callable[[Any], Any], Callable[[Any], Any]]  # a function and its inverse
    if math.isinf(high) and low >= 0:
        high = 1e10 * max(size, low)
        low = max(low, 1e-20 * size)
        scale = np.log, np.exp
    elif math.isinf(high - low):
        low = max(low, -1e6 * size)
        high = min(high, 1e6 * size)
        unit = 1e-8 * size
        scale = (lambda x: np.arcsinh(x / unit)), (lambda y: unit * np.sinh(y))
    else:
        scale = (np.log, np.exp) if low > 0 else (float, float)
    there, back = scale
    first = there(low)
    span = there(high) - first
    position = (there(np.clip(top, low, high)) - first) / span
    return lambda x: shape * np.clip(back(first + x * span), low, high), position


def _curve(knots: NDArray, at: NDArray) -> NDArray:
    """A smooth curve through even knots on [0, 1], which does not overshoot them."""
    from scipy.interpolate import PchipInterpolator

    if len(knots) < 2:
        return np.zeros(len(at))
    return PchipInterpolator(np.linspace(0, 1, len(knots)), knots)(at)
