"""Guidance on blocks as explicit matrices, on BLAS. Arrays are stacked: blocks come first."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.state import Setup
from spectral_diff.backends.blocks.steps import Level, diagonals
from spectral_diff.engine.matrices import principal_axes, stacked

_WIDEST_SPAN = 1e6


def adjoint(stack: NDArray) -> NDArray:
    return stack.conj().mT if stack.dtype.kind == "c" else stack.mT


class Pull(NamedTuple):
    """q w J Hᴴ C⁻¹ (r − H J y) at one step, as direct − own·y + sign·Eᴴ (data − E y)."""

    E: NDArray
    data: NDArray | float
    sign: float = 1.0
    own: NDArray | float = 0.0
    direct: NDArray | None = None

    def step(self, d: NDArray, y: NDArray) -> NDArray:
        """d y plus the pull, for columns y (B, live, K)."""
        moved = adjoint(self.sign * self.E) @ (self.data - self.E @ y)
        moved = moved + (d - self.own)[..., None] * y
        return moved if self.direct is None else moved + self.direct


class Pulls:
    """The `Pull` of some blocks at any step. H's rows are first made orthogonal."""

    def __init__(self, setup: Setup) -> None:
        self.lam = np.ascontiguousarray(setup.lam.T)
        self._live = slice(setup.live)
        rows = stacked(setup.H)
        self.g, vectors = principal_axes(rows @ adjoint(rows))  # g: the rows' squared lengths
        self._rows = adjoint(vectors) @ rows
        self._data = adjoint(vectors) @ stacked(setup.data)

    def diagonals(self, t: Level) -> tuple[NDArray, NDArray]:
        return diagonals(self.lam[:, self._live], t)

    def at(self, t: Level, slope: NDArray) -> Pull:
        """`slope` is D, (B, n)."""
        strength = np.sqrt(t.solver_q * t.weight)
        whiten = _whitener(self._rows, self.g, slope, t.floor)
        seen = self._rows[..., self._live] * (strength * self.diagonals(t)[1])[:, None]
        return Pull(whiten(seen), whiten(strength * self._data))


class HiddenPulls(Pulls):
    """For a mask that hides fewer values than it keeps, E is built on those that it hides.

    If N has their rows and e = D + s, then Hᴴ C⁻¹ H = e⁻¹ − e⁻¹ Nᴴ (N e⁻¹ Nᴴ)⁻¹ N e⁻¹. That loses
    as many digits as e spans decades, so a step at which it spans many takes the plain form.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        seen = adjoint(self._rows)
        self._spread_data = seen @ self._data  # Hᴴ r
        others = np.linalg.qr(seen, "complete").Q[..., len(setup.H) :]
        self._hidden = np.ascontiguousarray(adjoint(others))

    @staticmethod
    def suit(H: NDArray) -> bool:
        m, n, _ = H.shape
        rows = stacked(H)
        return n / 2 < m < n and np.abs(rows @ adjoint(rows) - np.eye(m)).max() < 1e-13

    def at(self, t: Level, slope: NDArray) -> Pull:
        inverse = 1 / (slope + t.floor)
        if inverse.max() > _WIDEST_SPAN * inverse.min():
            return super().at(t, slope)
        strength = np.sqrt(t.solver_q * t.weight)
        jacobian = self.diagonals(t)[1]
        whiten = _whitener(self._hidden, np.ones(self._hidden.shape[:2]), inverse, 0.0)
        hidden = whiten(self._hidden * (strength * inverse)[:, None])
        data = 0.0 if _is_even(inverse) else hidden @ self._spread_data  # N Hᴴ is zero
        scale = strength**2 * jacobian * inverse[:, self._live]
        direct = scale[..., None] * self._spread_data[:, self._live]
        E = hidden[..., self._live] * jacobian[:, None]
        return Pull(E, data, -1.0, scale * jacobian, direct)


def _is_even(slope: NDArray) -> bool:
    return not np.ptp(slope, axis=1).any()


def _whitener(rows: NDArray, g: NDArray, slope: NDArray, floor: float) -> Callable:
    """L⁻¹ as a function, where L Lᴴ = rows·slope·rowsᴴ + floor, for orthogonal rows."""
    if _is_even(slope):
        return partial(np.multiply, 1 / np.sqrt(g * slope[:, :1] + floor)[..., None])
    weighted = rows * np.sqrt(np.maximum(slope, 0))[:, None]
    C = weighted @ adjoint(weighted)
    diagonal = np.einsum("bii->bi", C)
    diagonal += np.maximum(floor, 1e-15 * diagonal.real)  # below that, the floor is round-off
    return partial(np.matmul, np.linalg.inv(np.linalg.cholesky(C)))
