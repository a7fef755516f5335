"""The engine for large blocks, on BLAS. Its arrays are stacked: blocks come first."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.pulls import HiddenPulls, Pull, Pulls, adjoint
from spectral_diff.backends.blocks.state import Setup, State
from spectral_diff.backends.blocks.steps import Steps
from spectral_diff.engine.matrices import stacked, unstacked
from spectral_diff.engine.pool import checkpoint
from spectral_diff.engine.progress import progress


class LargeBlocks:
    """An `Engine`."""

    def __init__(self, steps: Steps, setup: Setup, state: State) -> None:
        self._steps = steps
        self._pulls = (HiddenPulls if HiddenPulls.suit(setup.H) else Pulls)(setup)
        self._columns = stacked(state.columns)
        self._covariance = None
        if state.covariance is not None:
            dtype = np.result_type(state.covariance, setup.H)
            self._covariance = np.array(stacked(state.covariance), dtype, order="C")
        self._peak = np.zeros(setup.lam.shape[1])

    def advance(self, rows: slice, noise: NDArray | None = None) -> None:
        with progress("Steps", rows.stop - rows.start) as report:
            for done, row in enumerate(range(rows.start, rows.stop)):
                checkpoint()
                t = self._steps.level(row)
                pull = self._pulls.at(t, self._steps.slopes(self._pulls.lam, [row])[0])
                d = self._pulls.diagonals(t)[0]
                self._columns = pull.step(d, self._columns)
                if noise is not None:
                    self._columns = self._columns + t.solver_c * stacked(noise[done])
                if self._covariance is not None:
                    self._spread(self._covariance, d - pull.own, pull, t.solver_c**2)
                report(done + 1)

    def _spread(self, V: NDArray, d: NDArray, pull: Pull, noise: float) -> None:
        """V ← a V a + noise, for a = d − sign·Eᴴ E. One half is added to its adjoint."""
        E = pull.E
        seen = E @ V
        Y = seen * (pull.sign * d)[:, None] - (0.5 * (seen @ adjoint(E))) @ E
        V *= 0.5 * d[:, :, None] * d[:, None]
        V -= adjoint(E) @ Y
        self._covariance = V + adjoint(V)
        variances = np.einsum("bii->bi", self._covariance)
        variances += noise
        self._peak = np.fmax(self._peak, variances.real.max(axis=1))

    def state(self) -> State:
        covariance = None if self._covariance is None else unstacked(self._covariance.copy())
        return State(unstacked(self._columns), covariance)

    def peak(self) -> NDArray:
        return self._peak

    def load_bounds(self) -> NDArray:
        g = self._pulls.g.max(axis=1)
        bounds = np.empty((len(self._steps), len(g)))
        for row, out in enumerate(bounds):
            t = self._steps.level(row)
            d, jacobian = self._pulls.diagonals(t)
            least_slope = self._steps.slopes(self._pulls.lam, [row])[0].min(axis=1)
            strongest = t.solver_q * t.weight * g / (g * least_slope + t.floor)
            out[...] = strongest * (jacobian**2 / (1 + d)).max(axis=1)
        return bounds
