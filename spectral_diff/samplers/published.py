"""Published affine samplers, as their released code runs them, without clipping."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.rule import sees_cut
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.affine import Affine
from spectral_diff.samplers.cutoff import cut_frequencies
from spectral_diff.samplers.schedule import Schedule

Step = tuple[float, float, float]
Start = tuple[float, float, float, float]
_POSITIVE = (1e-30, math.inf)
_TRAINED = Schedule.linear()  # the levels of the networks that these samplers were released with
_LEVELS = _TRAINED.sigmas
_MIDPOINTS = (_LEVELS[1:] + _LEVELS[:-1]) / 2


def diffpir(lam: float, g: float, sigma2: float, t: Any) -> Step:
    rho = t.strength * sigma2 * t.abar / t.u
    kept = math.sqrt(t.u_prev * (1 - t.zeta) / t.u)
    b = (math.sqrt(t.abar_prev) - kept * math.sqrt(t.abar)) / (g + rho)
    jacobian = math.sqrt(t.abar) * lam / (t.abar * lam + t.u)
    return kept + b * rho * jacobian, b if g > 0 else 0.0, math.sqrt(t.u_prev * t.zeta)


def diffpir_start(lam: float, g: float, sigma2: float, t: Any) -> Start:
    level = _LEVELS[np.searchsorted(_MIDPOINTS, math.sqrt(sigma2))]
    noise = math.sqrt(max(t.u - t.abar * level**2, 0.0))
    return 0.0, math.sqrt(t.abar * (1 + level**2)), 0.0, noise


class DiffPIR(Affine):
    """DiffPIR (yuanzhi-zhu/DiffPIR): a proximal step on x̂₀, then fresh and reused noise.

    By default it visits 100 quadratically spaced levels and stops at the last, short of ᾱ = 1. It
    starts from v, noised up from the level of `Schedule.linear()` that is nearest σ.

    Args:
        strength: Λ in ρ = Λσ²/ς_t². The released 7 mixes [0, 1] and [−1, 1] units; in one, 7/4.
        zeta: The share of fresh noise.
        options: `schedule`, `start` and `name`.
    """

    limits: ClassVar = {"strength": _POSITIVE, "zeta": (0, 1)}

    def __init__(self, strength: ArrayIn = 1.75, zeta: ArrayIn = 0.3, **options: Any) -> None:
        index = np.maximum(999 - (1000 * np.sqrt(np.arange(100) / 99)).astype(int), 0)[::-1]
        schedule = Schedule.from_sigmas(_LEVELS[index[1:]], final=_LEVELS[0])
        defaults = {"schedule": schedule, "start": diffpir_start, "name": "DiffPIR"}
        params = {"strength": strength, "zeta": zeta}
        super().__init__(diffpir, params=params, **_or(defaults, options))


@sees_cut
def ddrm(lam: float, g: float, sigma2: float, t: Any) -> Step:
    root = math.sqrt(t.abar_prev)
    jacobian = math.sqrt(t.abar) * lam / (t.abar * lam + t.u)
    if t.u_prev * g < t.abar_prev * sigma2:  # the observation is noisier than the next level
        pull = math.sqrt((1 - t.eta**2) * t.u_prev * abs(g) / sigma2)
        a = (root - pull) * jacobian if g > 0 else root * jacobian
        return a, pull / abs(g) if g else 0.0, t.eta * math.sqrt(t.u_prev)
    noise = math.sqrt(max(t.u_prev - t.abar_prev * t.eta_b**2 * sigma2 / g, 0.0))
    return root * (1 - t.eta_b) * jacobian, root * t.eta_b / g, noise


@sees_cut
def ddrm_start(lam: float, g: float, sigma2: float, t: Any) -> Start:
    if t.u * g > t.abar * sigma2:
        return 0.0, 0.0, math.sqrt(t.abar) / g, math.sqrt(max(t.u - t.abar * sigma2 / g, 0.0))
    return 0.0, 0.0, 0.0, math.sqrt(t.u)


@sees_cut
def ddnm(lam: float, g: float, sigma2: float, t: Any) -> Step:
    a, b, c = ddrm(lam, abs(g), sigma2, t)
    if g > 0:
        return a, b, c
    # The cut stops the correction of x̂₀, but the noise still follows the uncut singular value.
    return math.sqrt(t.abar_prev * t.abar) * lam / (t.abar * lam + t.u), 0.0, c


class DDRM(Affine):
    """DDRM (bahjat-kawar/ddrm): each frequency follows v/h while that is less noisy than the chain.

    By default it takes 20 steps, and starts from v/h.

    Args:
        eta: The share of fresh noise, where it does not follow v/h.
        eta_b: How far it moves to v/h, where it does.
        cutoff: It takes h to be zero where the blur along any axis passes less than this share.
            If the blur is not a product of one per axis, that is asked of |h| itself.
        options: `schedule`, `start` and `name`.
    """

    cutoff: float
    limits: ClassVar = {"eta": (0, 1), "eta_b": (0, 1)}
    _options = (*Affine._options, "cutoff")
    _step = staticmethod(ddrm)

    def __init__(
        self, eta: ArrayIn = 0.85, eta_b: ArrayIn = 1.0, *, cutoff: float = 0.03, **options: Any
    ) -> None:
        schedule = _TRAINED.respace(20, "leading")
        defaults = {"schedule": schedule, "start": ddrm_start, "name": "DDRM"}
        params = {"eta": eta, "eta_b": eta_b}
        super().__init__(self._step, params=params, **_or(defaults, options))
        self._change({"cutoff": cutoff})

    def _checked_option(self, key: str, value: Any) -> Any:
        if key == "cutoff":
            return checks.number(value, key, 0, 1)
        return super()._checked_option(key, value)

    def _cut(self, problem: Problem) -> NDArray | None:
        return cut_frequencies(problem, self.cutoff) if self.cutoff else None


class DDNM(DDRM):
    """DDNM+ (wyhuai/DDNM), for 100 steps from white noise.

    Its step is DDRM's with `eta_b` = 1, except that it ignores v at the frequencies that it cuts.
    The keywords are those of `DDRM`.
    """

    _step = staticmethod(ddnm)

    def __init__(self, eta: ArrayIn = 0.85, **options: Any) -> None:
        defaults = {"schedule": _TRAINED.respace(100, "leading"), "start": None, "name": "DDNM+"}
        super().__init__(eta, 1.0, **_or(defaults, options))


def daps(lam: float, g: float, sigma2: float, t: Any) -> Step:
    level2 = t.u / t.abar
    # Five Euler steps of the probability flow multiply a mode by above/below.
    above = below = 1.0
    level = math.sqrt(level2)
    for lower in (t.solver_1, t.solver_2, t.solver_3, t.solver_4, t.solver_5):
        above *= lam + level * lower
        below *= lam + level * level
        level = lower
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
    a = root / math.sqrt(t.abar) * (delta * sum_of_powers / level2 + q_power) * above / below
    noise = math.sqrt(2 * t.abar_prev * delta * sum_of_squares + t.u_prev)
    return a, 2 * root * delta * sum_of_powers / t.tau**2, noise


def daps_start(lam: float, g: float, sigma2: float, t: Any) -> Start:
    return 0.0, 0.0, 0.0, math.sqrt(t.u)


class DAPS(Affine):
    """DAPS (zhangbingliang2019/DAPS): denoise by 5 Euler steps, run Langevin steps, add noise.

    By default it visits 200 levels from ς = 100 towards 0.1, and is taken to start white. The
    noises of one level are merged into one, which keeps the law but not the released code's path.

    Args:
        tau: The noise level that the Langevin steps assume, whatever σ is.
        rate: Their size at the first level. It falls linearly to about a hundredth.
        langevin_steps: Their number at each level, up to 1023.
        options: `schedule`, `start` and `name`.
    """

    limits: ClassVar = {"tau": _POSITIVE, "rate": _POSITIVE, "langevin_steps": (0, 1023)}

    def __init__(
        self, tau: ArrayIn = 0.01, rate: ArrayIn = 1e-4, langevin_steps: int = 100, **options: Any
    ) -> None:
        levels = np.linspace(0.1 ** (1 / 7), 100 ** (1 / 7), 201)[1:] ** 7
        defaults = {"schedule": Schedule.from_sigmas(levels), "start": daps_start, "name": "DAPS"}
        params = {"tau": tau, "rate": rate, "langevin_steps": langevin_steps}
        super().__init__(daps, params=params, **_or(defaults, options))

    def _checked(self, key: str, name: str, value: ArrayIn) -> Any:
        checked = super()._checked(key, name, value)
        return checked // 1 if key == "langevin_steps" else checked

    def _columns(self) -> dict[str, NDArray]:
        steps = len(self.schedule)
        inner = np.linspace(self.schedule.sigmas ** (1 / 7), 0.01 ** (1 / 7), 6) ** 7
        decay = 1 - 0.99 * np.arange(steps)[::-1] / (steps + 1)
        levels = {f"solver_{i}": inner[i] for i in range(1, 6)}
        return self.schedule.columns() | levels | {"solver_decay": decay}


def _or(defaults: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """`options` over `defaults`. As everywhere, `schedule=None` asks for the default."""
    return defaults | options | {"schedule": options.get("schedule") or defaults["schedule"]}
