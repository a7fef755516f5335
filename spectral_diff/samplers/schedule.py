"""Noise schedules."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.frozen import Frozen

MOST_STEPS = 10_000_000
_NO_SIGNAL = 1e-60  # the α that stands for zero: every step has a limit there, which this attains


class Schedule(Frozen):
    """The noise levels of a chain. Every array has t = 1, the least noisy, first.

    Args:
        betas: β₁ … β_T, each strictly between 0 and 1. The last may be 1, which makes ᾱ_T zero, as
            diffusers' `rescale_betas_zero_snr` does.
    """

    _log_alpha: NDArray  # sums and expm1 of it keep their digits where 1 − ᾱ would not
    _log_final: float

    def __init__(self, betas: ArrayIn) -> None:
        values = _sequence(betas, "betas")
        if values.min() <= 0 or values[:-1].max(initial=0) >= 1 or values[-1] > 1:
            raise ValueError(
                "betas must lie strictly between 0 and 1, except that the last may be 1; got "
                f"{values.min():g} to {values.max():g}. Clip them, for example to [1e-8, 0.999]."
            )
        log_alpha = np.full(len(values), math.log(_NO_SIGNAL))
        self._keep(np.log1p(-values, out=log_alpha, where=values < 1), 0.0)

    def _keep(self, log_alpha: NDArray, log_final: float) -> Schedule:
        if log_alpha.min() < -500:
            raise ValueError("A step of this schedule has an α below 1e-217. Keep more steps.")
        self._set(_log_alpha=log_alpha, _log_final=float(log_final))
        return self

    @classmethod
    def linear(cls, steps: int = 1000, start: float = 1e-4, end: float = 0.02) -> Schedule:
        """β from `start` to `end`, whatever `steps` is. For few steps, `respace` the default."""
        return cls(np.linspace(start, end, _steps(steps)))

    @classmethod
    def scaled_linear(
        cls, steps: int = 1000, start: float = 0.00085, end: float = 0.012
    ) -> Schedule:
        """√β linear, from √start to √end."""
        first = checks.number(start, "start", 0, 1)
        last = checks.number(end, "end", 0, 1)
        return cls(np.linspace(first**0.5, last**0.5, _steps(steps)) ** 2)

    @classmethod
    def cosine(cls, steps: int = 1000) -> Schedule:
        """ᾱ ∝ cos²(π (t/T + 0.008)/2.016), with β at most 0.999."""
        level = np.cos(np.pi * (np.linspace(0, 1, _steps(steps) + 1) + 0.008) / 2.016) ** 2
        return cls(np.minimum(1 - level[1:] / level[:-1], 0.999))

    @classmethod
    def from_sigmas(cls, sigmas: ArrayIn, final: float = 0.0) -> Schedule:
        """From rising levels ς of x₀ + ς n, where ᾱ = 1/(1 + ς²). The chain ends at ς = `final`."""
        levels = np.append(checks.number(final, "final", 0), _sequence(sigmas, "sigmas"))
        log_abar = -np.log1p(levels**2)
        if levels.min() < 0 or (np.diff(log_abar) >= 0).any():
            raise ValueError(
                f"sigmas must rise strictly from above final={final:g}. "
                "Reverse them if they fall, and leave out the closing zero."
            )
        return cls.__new__(cls)._keep(np.diff(log_abar), log_abar[0])

    @classmethod
    def karras(cls, steps: int, low: float = 0.01, high: float = 157.0) -> Schedule:
        """Levels ς from `low` to `high`, even in ς^(1/7). The default range is that of `linear()`.

        From Karras, Aittala, Aila and Laine (arXiv 2206.00364).
        """
        first = checks.scale(high, "high") ** (1 / 7)
        last = checks.scale(low, "low") ** (1 / 7)
        return cls.from_sigmas(np.linspace(first, last, _steps(steps))[::-1] ** 7)

    def respace(
        self, n: int, spacing: Literal["linspace", "leading", "trailing"] = "linspace"
    ) -> Schedule:
        """Keep the `n` levels that diffusers' `timestep_spacing` keeps, ties rounded alike."""
        total = len(self)
        if checks.count(n, "The number of steps, n,") > total:
            raise ValueError(
                f"The number of steps, n, must be from 1 to {total}, got {n}. For more levels than "
                "a schedule has, use its `resized`, or the sampler's `with_steps`."
            )
        choices = {
            "linspace": np.linspace(0, total - 1, n).round() if n > 1 else [total - 1],
            "leading": np.arange(n) * (total // n),
            "trailing": np.arange(total, 0, -total / n)[:n][::-1].round() - 1,
        }
        if spacing not in choices:
            raise ValueError(f"spacing must be one of {', '.join(choices)}; got {spacing!r}.")
        ends = np.array(choices[spacing], int) + 1
        sums = np.add.reduceat(self._log_alpha[: ends[-1]], np.append(0, ends[:-1]))
        return Schedule.__new__(Schedule)._keep(sums, self._log_final)

    def resized(self, n: int) -> Schedule:
        """`respace(n)`; or for more levels than it has, levels between them, even in log ς."""
        if _steps(n) <= len(self):
            return self.respace(n)
        levels = self.sigmas
        if len(levels) == 1:
            levels = np.append(self.final + (levels - self.final) / n, levels)
        places = np.linspace(0, len(levels) - 1, n)
        between = np.interp(places, np.arange(len(levels)), np.log(levels))
        return Schedule.from_sigmas(np.exp(between), self.final)

    @property
    def betas(self) -> NDArray:
        """β₁ … β_T."""
        return -np.expm1(self._log_alpha)

    @property
    def alphas(self) -> NDArray:
        """α₁ … α_T."""
        return np.exp(self._log_alpha)

    @property
    def abar(self) -> NDArray:
        """ᾱ₁ … ᾱ_T, which other libraries call `alphas_cumprod`."""
        abar = np.exp(self._log_abar[1:])
        if self._log_alpha[-1] <= math.log(_NO_SIGNAL):
            abar[-1] = 0
        return abar

    @property
    def sigmas(self) -> NDArray:
        """ς₁ … ς_T, with ς² = (1 − ᾱ)/ᾱ."""
        return np.sqrt(np.expm1(np.minimum(-self._log_abar[1:], 700)))

    @property
    def final(self) -> float:
        """The level ς at which the chain ends; 0 unless `from_sigmas` set it."""
        return math.sqrt(abs(math.expm1(-self._log_final)))

    @property
    def _log_abar(self) -> NDArray:
        return np.cumsum(np.append(self._log_final, self._log_alpha))

    def columns(self) -> dict[str, NDArray]:
        log_abar = self._log_abar
        abar = np.exp(log_abar)
        u = np.abs(np.expm1(log_abar))
        return {
            "abar": abar[1:],
            "abar_prev": abar[:-1],
            "u": u[1:],
            "u_prev": u[:-1],
            "beta": self.betas,
            "step": np.arange(1.0, len(self) + 1),
        }

    def __len__(self) -> int:
        return len(self._log_alpha)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and np.array_equal(self._log_abar, other._log_abar)

    def __hash__(self) -> int:
        return hash(len(self))

    def __repr__(self) -> str:
        return f"Schedule(steps={len(self)}, abar_T={self.abar[-1]:.3g})"


def _steps(steps: int) -> int:
    return checks.count(steps, "steps", 1, MOST_STEPS)


def _sequence(values: ArrayIn, name: str) -> NDArray:
    result = checks.array(values, name, copies=20)
    if result.ndim != 1:
        raise ValueError(f"{name} must have one value per step, got shape {result.shape}.")
    _steps(len(result))
    return result.astype(float)
