"""Holding a user's compiled rule to what Python makes of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import RuleError

_WALKED_STEPS = 2000


@dataclass(frozen=True)
class CrossCheck:
    """One rule, as a Python `function` and `compiled`. `name` begins a sentence about it."""

    name: str
    positive: bool  # whether its value must be above zero, or else finite
    function: Callable[..., Any]
    compiled: Callable[..., Any]
    step_type: Any
    _walked: set[int] = field(default_factory=set)  # the lengths of tables checked step by step

    def __call__(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, result: NDArray
    ) -> None:
        """Raise a RuleError if the rule is at fault in this `result`, a value per mode."""
        broken = np.flatnonzero(~np.isfinite(result))
        if len(broken):  # a fault in the rule, or else an overflow
            for i in {broken[np.argmin(lam[broken] * g[broken])], broken[-1]}:
                for row in table:
                    self._require_usable(self._point(lam[i], g[i], sigma2, row))
        if len(table) not in self._walked:
            i = np.argmax(lam * g)
            for row in table[:: math.ceil(len(table) / _WALKED_STEPS)]:
                self._require_faithful(self._point(lam[i], g[i], sigma2, row))
            self._walked.add(len(table))
        modes = np.array([lam.argmin(), lam.argmax(), len(lam) // 2, g.argmin(), g.argmax()])
        for i, share in zip(modes, (0, 1, 0.5, 1, 0), strict=True):
            row = table[int(share * (len(table) - 1))]
            self._require_faithful(self._point(lam[i], g[i], sigma2, row))

    def _point(self, lam: float, g: float, sigma2: float, row: NDArray) -> tuple:
        """A rule's arguments, as Python's floats."""
        return float(lam), float(g), float(sigma2), self.step_type(*row.tolist())

    def _require_usable(self, point: tuple) -> None:
        value = self._in_python(point)
        if not (value > 0 if self.positive else np.isfinite(value).all()):
            raise RuleError(f"{self.name} returned {np.asarray(value)} {self._demand(point)}")

    def _require_faithful(self, point: tuple) -> None:
        expected = self._in_python(point)
        found = self.compiled(*point)
        if found == expected:
            return
        # Powers and `math` may differ in their last bits, and float32 constants in a few more.
        slack = 1e-7 * (point[2] if self.positive else 1.0)
        if not np.allclose(found, expected, rtol=1e-6, atol=slack, equal_nan=True):
            raise RuleError(
                f"{self.name} gives {np.asarray(expected)} in Python, but {np.asarray(found)} when "
                f"compiled, {_place(point)}. Keep to floats, and to values that its arguments fix."
            )

    def _in_python(self, point: tuple) -> Any:
        """The rule's value. Where plain floats overflow or divide by zero, NumPy's give inf."""
        try:
            with np.errstate(all="ignore"):
                try:
                    value = self.function(*point)
                except ArithmeticError:
                    value = self.function(*np.array(point[:3]), point[3]._make(np.array(point[3])))
        except Exception as error:
            raise RuleError(f"{self.name} raises {error!r} {self._demand(point)}") from None
        return math.nan if np.iscomplexobj(value) else value  # a root of a negative number

    def _demand(self, point: tuple) -> str:
        need = "above zero" if self.positive else "finite"
        return (
            f"{_place(point)}. It must be {need} at every frequency, also where lam or g is zero."
        )


def _place(point: tuple) -> str:
    lam, g, _, t = point
    return f"at t = {t.step:.0f}, for lam = {lam:.3g} and g = {g:.3g}"
