"""Solvers. One supplies, per step, the (k, q, c) of

    a = (√(ᾱ ᾱ′) λ + k)/λ_t − q J K g,   b = q K,   c

in forms that do not cancel. A prime means t − 1, and u = 1 − ᾱ.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import checks
from spectral_diff.samplers.schedule import Schedule


class Solver(ABC):
    """How a guided score becomes a step."""

    def columns(self, schedule: Schedule) -> dict[str, NDArray]:
        """The schedule's columns and its own."""
        levels = schedule.columns()
        abar = levels["abar"]
        before = levels["abar_prev"]
        k, q, c = self._table(schedule.alphas, levels["beta"], levels["u"], levels["u_prev"])
        root = np.sqrt(abar)
        columns = {"root": root, "keep": root * np.sqrt(before), "k": k, "q": q, "c": c}
        return levels | {f"solver_{name}": column for name, column in columns.items()}

    @abstractmethod
    def _table(
        self, alpha: NDArray, beta: NDArray, u: NDArray, u_prev: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]: ...


@dataclass(frozen=True)
class DDPM(Solver):
    """y_{t−1} = (y_t + β_t s_t)/√α_t + √β_t z. Without `final_noise`, the last z is left out."""

    final_noise: bool = True

    def __post_init__(self) -> None:
        if self.final_noise not in (True, False):
            raise TypeError(f"final_noise must be True or False, got {self.final_noise!r}.")

    def _table(
        self, alpha: NDArray, beta: NDArray, u: NDArray, u_prev: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        c = np.sqrt(beta)
        c[0] *= bool(self.final_noise)
        return np.sqrt(alpha) * u_prev, beta / np.sqrt(alpha), c


@dataclass(frozen=True)
class DDIM(Solver):
    """DDIM, from deterministic (`eta` = 0) to ancestral with the smaller variance (`eta` = 1)."""

    eta: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", checks.number(self.eta, "eta", 0, 1))

    def _table(
        self, alpha: NDArray, beta: NDArray, u: NDArray, u_prev: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        eta2 = self.eta**2
        root = np.sqrt(alpha)
        k = np.sqrt(u_prev * (alpha * u_prev + (1 - eta2) * beta))
        q = beta * (u + eta2 * alpha * u_prev) / (root * (u + root * k))
        return k, q, self.eta * np.sqrt(beta * u_prev / u)
