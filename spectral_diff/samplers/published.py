"""Published affine samplers, as their released code runs them, without clipping.

Each is defined by its mixture, which serves every operator.
"""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.rule import Function, sees_cut
from spectral_diff.backends.tapes.model import Image
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.cutoff import cut_frequencies
from spectral_diff.samplers.mixtures import Mix, Mixture
from spectral_diff.samplers.sampler import with_defaults
from spectral_diff.samplers.schedule import Schedule

Start = tuple[float, float, float, float]
POSITIVE = (1e-30, math.inf)
_TRAINED = Schedule.linear()  # the levels of the networks that these samplers were released with
_LEVELS = _TRAINED.sigmas
_MIDPOINTS = (_LEVELS[1:] + _LEVELS[:-1]) / 2
_EULER_STEPS = 5


def leading(steps: int) -> Schedule:
    """The timesteps 0, k, 2k, … of the trained levels, as most released code takes them.

    k is 1000/steps, and need not be whole: a k rounded down would leave out the noisiest levels.
    """
    if not 1 < steps <= len(_TRAINED):
        return _TRAINED.resized(steps)
    return Schedule.from_sigmas(_LEVELS[np.arange(steps) * len(_TRAINED) // steps])


def _quadratic(steps: int) -> Schedule:
    """DiffPIR's levels. Where it would visit a timestep twice, they lie between timesteps."""
    places = np.maximum(999 - 1000 * np.sqrt(np.arange(steps + 1) / steps), 0)[::-1]
    if np.diff(np.ceil(places)).all():
        places = np.ceil(places)
    else:
        places = 999 * (1 - np.sqrt(np.arange(steps + 1) / steps))[::-1]
    return Schedule.from_sigmas(np.interp(places[1:], np.arange(1000), _LEVELS), _LEVELS[0])


def diffpir(lam: float, g: float, sigma2: float, t: Any) -> Mix:
    rho = t.strength * sigma2 * t.abar / t.u
    kept = math.sqrt(t.u_prev * (1 - t.zeta) / t.u)
    b = (math.sqrt(t.abar_prev) - kept * math.sqrt(t.abar)) / (g + rho)
    return kept, b * rho, b if g > 0 else 0.0, math.sqrt(t.u_prev * t.zeta)


def diffpir_start(lam: float, g: float, sigma2: float, t: Any) -> Start:
    level = _LEVELS[np.searchsorted(_MIDPOINTS, math.sqrt(sigma2))]
    noise = math.sqrt(max(t.u - t.abar * level**2, 0.0))
    return 0.0, math.sqrt(t.abar * (1 + level**2)), 0.0, noise


class DiffPIR(Mixture):
    """DiffPIR (yuanzhi-zhu/DiffPIR): a proximal step on x̂₀, then fresh and reused noise.

    By default it visits 100 quadratically spaced levels and stops at the last, short of ᾱ = 1. It
    starts from v, noised up from the level of `Schedule.linear()` that is nearest σ. A v of another
    shape than x is first taken through A's pseudo-inverse.

    Args:
        strength: Λ in ρ = Λσ²/ς_t². The released 7 mixes [0, 1] and [−1, 1] units; in one, 7/4.
        zeta: The share of fresh noise.
        options: `schedule`, `start` and `name`.
    """

    limits: ClassVar = {"strength": POSITIVE, "zeta": (0, 1)}
    _levels = _quadratic
    _own_start = (diffpir_start,)

    def __init__(self, strength: ArrayIn = 1.75, zeta: ArrayIn = 0.3, **options: Any) -> None:
        options = with_defaults(
            options, schedule=_quadratic(99), start=diffpir_start, name="DiffPIR"
        )
        self._make(diffpir, {"strength": strength, "zeta": zeta}, **options)


@sees_cut
def ddrm(lam: float, g: float, sigma2: float, t: Any) -> Mix:
    root = math.sqrt(t.abar_prev)
    if g == 0 and t.solver_unseen:  # a step of DDIM
        kept = math.sqrt((1 - t.eta**2) * t.u_prev / t.u)
        return kept, root - kept * math.sqrt(t.abar), 0.0, t.eta * math.sqrt(t.u_prev)
    if t.u_prev * g < t.abar_prev * sigma2:  # the observation is noisier than the next level
        pull = math.sqrt((1 - t.eta**2) * t.u_prev * abs(g) / sigma2)
        b = pull / abs(g) if g else 0.0
        return 0.0, root - pull if g > 0 else root, b, t.eta * math.sqrt(t.u_prev)
    noise = math.sqrt(max(t.u_prev - t.abar_prev * t.eta_b**2 * sigma2 / g, 0.0))
    return 0.0, root * (1 - t.eta_b), root * t.eta_b / g, noise


@sees_cut
def ddrm_start(lam: float, g: float, sigma2: float, t: Any) -> Start:
    if t.u * g > t.abar * sigma2:
        return 0.0, 0.0, math.sqrt(t.abar) / g, math.sqrt(max(t.u - t.abar * sigma2 / g, 0.0))
    return 0.0, 0.0, 0.0, math.sqrt(t.u)


@sees_cut
def ddnm(lam: float, g: float, sigma2: float, t: Any) -> Mix:
    kept, estimated, b, c = ddrm(lam, abs(g), sigma2, t)
    if g >= 0:
        return kept, estimated, b, c
    # The cut stops the correction of x̂₀, but the noise still follows the uncut singular value.
    return 0.0, math.sqrt(t.abar_prev), 0.0, c


class DDRM(Mixture):
    """DDRM (bahjat-kawar/ddrm): each frequency follows v/h while that is less noisy than the chain.

    By default it takes 20 steps, and starts from v/h. Under any operator, h is a singular value.

    Args:
        eta: The share of fresh noise, where it does not follow v/h.
        eta_b: How far it moves to v/h, where it does.
        cutoff: It takes h to be zero where the blur along any axis passes less than this share.
            If the blur is not a product of one per axis, that is asked of |h| itself.
        options: `schedule`, `start` and `name`.
    """

    cutoff: float
    limits: ClassVar = {"eta": (0, 1), "eta_b": (0, 1)}
    _options = (*Mixture._options, "cutoff")
    _levels = leading
    _own_start = (ddrm_start,)
    _mixture = staticmethod(ddrm)

    def __init__(
        self, eta: ArrayIn = 0.85, eta_b: ArrayIn = 1.0, *, cutoff: float = 0.03, **options: Any
    ) -> None:
        options = with_defaults(options, schedule=leading(20), start=ddrm_start, name="DDRM")
        self._make(self._mixture, {"eta": eta, "eta_b": eta_b}, cutoff=cutoff, **options)

    def _set_option(self, key: str, value: Any) -> None:
        if key != "cutoff":
            return super()._set_option(key, value)
        self._set(cutoff=checks.number(value, key, 0, 1))

    def _cut(self, problem: Problem) -> NDArray | None:
        return cut_frequencies(problem, self.cutoff) if self.cutoff else None


class DDNM(DDRM):
    """DDNM+ (wyhuai/DDNM), for 100 steps from white noise.

    Its step is DDRM's with `eta_b` = 1, except that it ignores v at the frequencies that it cuts.
    The keywords are those of `DDRM`.
    """

    _mixture = staticmethod(ddnm)

    def __init__(self, eta: ArrayIn = 0.85, **options: Any) -> None:
        options = with_defaults(options, schedule=leading(100), start=None, name="DDNM+")
        super().__init__(eta, 1.0, **options)


def daps(lam: float, g: float, sigma2: float, t: Any) -> Mix:
    level2 = t.u / t.abar
    delta = t.rate * t.solver_decay
    q = 1 - delta * (2 * g / t.tau**2 + 1 / level2)
    # qᴷ, Σ qʲ and Σ q²ʲ over j < K, by doubling: q comes within 1e-8 of −1, where quotients fail.
    q_power = 1.0
    sum_of_powers = sum_of_squares = 0.0
    for shift in range(9, -1, -1):
        sum_of_powers *= 1 + q_power
        sum_of_squares *= 1 + q_power * q_power
        q_power *= q_power
        bit = float(int(t.langevin_steps) >> shift & 1)
        sum_of_powers += bit * q_power
        sum_of_squares += bit * q_power * q_power
        q_power *= q if bit else 1.0
    root = math.sqrt(t.abar_prev)
    estimated = root * (delta * sum_of_powers / level2 + q_power)
    noise = math.sqrt(2 * t.abar_prev * delta * sum_of_squares + t.u_prev)
    return 0.0, estimated, 2 * root * delta * sum_of_powers / t.tau**2, noise


def after_euler_steps(mixture: Function) -> Function:
    """The step rule, where x̂₀ is where five Euler steps of the probability flow end."""

    def step(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float]:
        above = below = 1.0
        level = math.sqrt(t.u / t.abar)
        for lower in (t.solver_1, t.solver_2, t.solver_3, t.solver_4, t.solver_5):
            above *= lam + level * lower
            below *= lam + level * level
            level = lower
        kept, estimated, b, c = mixture(lam, g, sigma2, t)
        return kept + estimated / math.sqrt(t.abar) * above / below, b, c

    return step


def daps_start(lam: float, g: float, sigma2: float, t: Any) -> Start:
    return 0.0, 0.0, 0.0, math.sqrt(t.u)


def _annealing(steps: int) -> Schedule:
    return Schedule.from_sigmas(np.linspace(0.1 ** (1 / 7), 100 ** (1 / 7), steps + 1)[1:] ** 7)


class DAPS(Mixture):
    """DAPS (zhangbingliang2019/DAPS): denoise by 5 Euler steps, run Langevin steps, add noise.

    By default it starts white, and visits 200 levels from ς = 100 towards 0.1. The noises of one
    level are merged into one, which keeps the law but not the released code's path.

    Args:
        tau: The noise level that the Langevin steps assume, whatever σ is.
        rate: Their size at the first level. It falls linearly to about a hundredth.
        langevin_steps: Their number at each level, up to 1023.
        options: `schedule`, `start` and `name`.
    """

    limits: ClassVar = {"tau": POSITIVE, "rate": POSITIVE, "langevin_steps": (0, 1023)}
    _lifts = (after_euler_steps,)
    _levels = _annealing
    _own_start = (daps_start,)

    def __init__(
        self, tau: ArrayIn = 0.01, rate: ArrayIn = 1e-4, langevin_steps: int = 100, **options: Any
    ) -> None:
        options = with_defaults(options, schedule=_annealing(200), start=daps_start, name="DAPS")
        self._make(daps, {"tau": tau, "rate": rate, "langevin_steps": langevin_steps}, **options)

    def _checked(self, key: str, name: str, value: ArrayIn) -> Any:
        checked = super()._checked(key, name, value)
        return checked // 1 if key == "langevin_steps" else checked

    def _columns(self) -> dict[str, NDArray]:
        steps = len(self.schedule)
        inner = np.linspace(self.schedule.sigmas ** (1 / 7), 0.01 ** (1 / 7), _EULER_STEPS + 1) ** 7
        decay = 1 - 0.99 * np.arange(steps)[::-1] / (steps + 1)
        levels = {f"solver_{i}": inner[i] for i in range(1, _EULER_STEPS + 1)}
        return super()._columns() | levels | {"solver_decay": decay}

    def _estimate(self, m: Any, x: Image, level: float, t: Any) -> Image:
        for lower in (t.solver_1, t.solver_2, t.solver_3, t.solver_4, t.solver_5):
            x0 = m.denoise(x, level)
            x = x0 + lower / level * (x - x0)
            level = lower
        return x

    def _evaluations(self, most: float, problem: Problem | None) -> float:
        return _EULER_STEPS * len(self.schedule)
