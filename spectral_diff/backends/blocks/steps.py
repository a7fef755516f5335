"""A guided sampler's steps, as both engines take them. In the chain's units, with r = v − H μ:

    ỹ ← d ỹ + q w J Hᴴ C⁻¹ (r − H J ỹ) + c z,   C = H D Hᴴ + s I

d, J and D are diagonal. A covariance rule that is affine in g is g D + s, which gives D and s.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from spectral_diff.backends.interface import RuleError
from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.program import Program

_LARGE_G = 2.0**30  # at which a rule's slope in g is read, so that s takes none of its digits
_PROBED_G = np.append(0, 10.0 ** np.arange(-8, 2.1, 0.5))
_PROBED_STEPS = 2000


class Level(NamedTuple):
    """What an engine reads of a step. `floor` is s."""

    abar: float
    u: float
    abar_prev: float
    u_prev: float
    solver_root: float
    solver_keep: float
    solver_k: float
    solver_q: float
    solver_c: float
    weight: float
    floor: float


@register_jitable(forceinline=True)
def diagonals(lam: Any, t: Any) -> tuple[Any, Any]:
    """d, which is the step without guidance, and the denoiser's Jacobian J."""
    precision = 1.0 / (t.abar * lam + t.u)
    return (t.solver_keep * lam + t.solver_k) * precision, t.solver_root * lam * precision


@dataclass(frozen=True, eq=False)
class Steps:
    """A compiled covariance rule, its table with a row per step in the order taken, and σ²."""

    rule: Program
    table: NDArray
    sigma2: float

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def levels(self) -> NDArray:
        """A row for each step, with the fields of `Level`."""
        columns = [self.rule.fields.index(name) for name in Level._fields[:-1]]
        floors = self._values(np.ones(1), 0.0, self.table)
        return np.column_stack([self.table[:, columns], floors]).copy("C")

    def level(self, row: int) -> Level:
        return Level(*self.levels[row])

    def noise_level(self, taken: int) -> tuple[float, float]:
        """ᾱ and 1 − ᾱ after a count of steps."""
        t = self.level(max(taken - 1, 0))
        return (t.abar_prev, t.u_prev) if taken else (t.abar, t.u)

    def slopes(self, lam: NDArray, rows: Any, out: NDArray | None = None) -> NDArray:
        """D (steps, *lam.shape), at some rows of the table."""
        floors = np.ascontiguousarray(self.levels[rows, -1])
        values = self._values(lam.ravel(), _LARGE_G, self.table[rows], floors, 1 / _LARGE_G, out)
        return values.reshape(-1, *lam.shape)

    def _values(
        self,
        lam: NDArray,
        g: float,
        table: NDArray,
        less: NDArray | None = None,
        scale: float = 1.0,
        out: NDArray | None = None,
    ) -> NDArray:
        shape = len(table), len(lam)
        out = np.empty(shape) if out is None else out.reshape(shape)
        less = np.zeros(len(table)) if less is None else less
        self.rule.run(loops.tabulate, lam, g, self.sigma2, table, less, scale, out)
        return out

    @cached_property
    def null_chain(self) -> NDArray:
        """(P, V) after each count of steps, for a mode with λ = 0, which nothing guides."""
        return np.array(list(self._null_jumps()))

    def _null_jumps(self) -> Iterator[tuple[float, float]]:
        t = Level(*self.levels.T)
        P, G, V = loops.NO_STEPS
        yield P, V
        for a, c in zip(diagonals(0.0, t)[0].tolist(), np.ravel(t.solver_c).tolist(), strict=True):
            P, G, V = loops.compose(P, G, V, (a, 0.0, c))
            yield P, V

    def require_affine(self, largest_lam: float) -> None:
        """Raise a RuleError unless a user's rule is g D(λ) + s, with s > 0 and D ≥ 0."""
        lam = np.append(0, max(largest_lam, 1.0) * 10.0 ** np.arange(-12, 0.1, 0.5))
        rows = slice(None, None, 1 + len(self) // _PROBED_STEPS)
        table = np.ascontiguousarray(self.table[rows])
        floors = self.levels[rows, -1:]
        slopes = self._values(lam, _LARGE_G, table, floors[:, 0].copy(), 1 / _LARGE_G)
        for g in _PROBED_G:
            values = self._values(lam, g, table)
            usable = np.where(values > 0, values, np.nan)
            self.rule.check(lam, np.full(len(lam), g), self.sigma2, table, usable)
            if slopes.min() < 0 or not np.allclose(values, g * slopes + floors, 1e-11, 0):
                raise RuleError(
                    f"{self.rule.rule} is not of the form g·D + s, with D ≥ 0 and an s that does "
                    "not depend on lam. Only that form stands for a matrix, A D Aᵀ + s I, on an "
                    "operator that is not one blur. Rewrite it so, or use it on a blur."
                )
