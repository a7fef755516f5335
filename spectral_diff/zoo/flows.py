"""Solvers of the probability flow, under a choice of guidance."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar, Self

from spectral_diff.backends.tapes.model import Image, Model
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.zoo.base import FROM_ZERO, Levels, Published

_GUIDANCES: dict[str, Callable[[Model, Image, float], Image]] = {
    "DPS": lambda m, e, s: e / m.sigma**2,
    "PiGDM": lambda m, e, s: m.solve(e, s**2 / (1 + s**2), m.sigma**2),
    "CGDM": lambda m, e, s: m.solve(e, 1, m.sigma**2, level=s),
}


def guided(m: Model, v: Image, x: Image, s: float, guidance: str, weight: float) -> Image:
    """The estimate of E[x₀ | x, v] that the guided sampler of this name makes."""
    x0 = m.denoise(x, s)
    e = _GUIDANCES[guidance](m, v - m.A(x0), s)
    return x0 + weight * s**2 * m.vjp(x, s, m.At(e))


def heun(m: Model, v: Image, sigmas: Levels, **guidance: Any) -> Image:
    def slope(x: Image, s: float) -> Image:
        return (x - guided(m, v, x, s, **guidance)) / s

    x = sigmas[0] * m.noise()
    for s, s_next in pairwise(sigmas):
        m.report(x, s)
        d = slope(x, s)
        if s_next:
            d = (d + slope(x + (s_next - s) * d, s_next)) / 2
        x = x + (s_next - s) * d
    return x


def dpm_solver_2m(m: Model, v: Image, sigmas: Levels, **guidance: Any) -> Image:
    x = sigmas[0] * m.noise()
    before = None
    for s, s_next in pairwise(sigmas):
        m.report(x, s)
        target = x0 = guided(m, v, x, s, **guidance)
        if before and s_next:
            s_before, x0_before = before
            target = x0 + math.log(s / s_next) / math.log(s_before / s) / 2 * (x0 - x0_before)
        x = target + s_next / s * (x - target)
        before = s, x0
    return x


class _Flow(Published):
    """A solver of the guided probability flow."""

    limits: ClassVar = {"weight": FROM_ZERO}
    _levels = Schedule.karras
    _title: ClassVar[str]

    def _label(self, guidance: str) -> str:
        return f"{self._title} ({guidance})"

    def replace(self, **changes: Any) -> Self:
        if "guidance" in changes and self.name == self._label(self.params["guidance"]):
            changes = {"name": self._label(changes["guidance"])} | changes
        return super().replace(**changes)

    def _checked(self, key: str, name: str, value: Any) -> Any:
        if key != "guidance":
            return super()._checked(key, name, value)
        if not isinstance(value, str) or value not in _GUIDANCES:
            raise ValueError(f"guidance must be one of {', '.join(_GUIDANCES)}; got {value!r}.")
        return value


class Heun(_Flow):
    """Heun's solver of the guided probability flow, on 50 of Karras's levels.

    From Karras, Aittala, Aila and Laine (arXiv 2206.00364), as in crowsonkb/k-diffusion.

    Args:
        guidance: "CGDM", "PiGDM" or "DPS".
        weight: Its weight.
    """

    _title = "Heun"

    def __init__(self, guidance: str = "CGDM", weight: float = 1.0, **options: Any) -> None:
        self._make(heun, self._label(guidance), 50, options, guidance=guidance, weight=weight)


class DPMSolver2M(_Flow):
    """DPM-Solver++(2M), which reuses the last step's estimate. The arguments are `Heun`'s.

    From Lu, Zhou, Bao, Chen, Li and Zhu (arXiv 2211.01095), as in crowsonkb/k-diffusion.
    """

    _title = "DPM-Solver++"

    def __init__(self, guidance: str = "CGDM", weight: float = 1.0, **options: Any) -> None:
        name = self._label(guidance)
        self._make(dpm_solver_2m, name, 50, options, guidance=guidance, weight=weight)
