"""An image as part of a larger periodic field, whose other pixels were not observed.

Over the whole field, v ~ N(Aμ, S) with S = A Σ Aᵀ + σ² I. Given the observed pixels, the unseen
ones u are Gaussian with precision Q_uu, where Q = S⁻¹. Once they are filled in, the periodic
closed form is exact. So only u is solved for, by conjugate gradients.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import scaled
from spectral_diff.engine.noise import Seed
from spectral_diff.engine.pool import each
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes
from spectral_diff.model.problem import Problem
from spectral_diff.restore.unseen.border import BorderSolver
from spectral_diff.restore.unseen.gaps import GapSolver


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The index of an image of this shape in a field (C, *spatial)."""
    return (slice(None), *map(slice, shape))


class Field:
    """A problem on the field, channels first and of zero mean, with the image in its corner.

    Its v is passed as modes (C, F).
    """

    def __init__(self, problem: Problem, shape: tuple[int, ...], holes: NDArray | None) -> None:
        self.problem = problem
        self.form = problem.prior.fourier
        self.crop = corner(shape)
        grid = self.form.grid
        self.q = q = np.empty(self.form.lam.shape)

        def invert(part: Part) -> float:
            return np.divide(1, problem.modes(part).evidence, out=q[part]).min()

        condition = 1 / (problem.sigma**2 * min(each(invert, grid.parts())))
        self._solver: BorderSolver | GapSolver | None = None
        if holes is None and BorderSolver.suits(grid, shape, condition):
            self._solver = BorderSolver(q, grid.spatial, shape)
        elif holes is not None or shape != grid.spatial:
            self._solver = GapSolver(replace(self.form, lam=q), self.crop, holes)

    def fill(self, v: NDArray, tolerance: float = 1e-4) -> NDArray:
        """Give v's unseen pixels their likeliest values, to about `tolerance` of their spread."""
        if self._solver is not None:
            self._solver.fill(v, tolerance)
        return v

    def fill_error(self, rng: Seed, tolerance: float = 1e-3) -> NDArray:
        """A draw of the true v minus the filled one: N(0, Q_uu⁻¹) on the unseen pixels."""
        if self._solver is None:
            return np.zeros(self.q.shape, complex)
        truth = replace(self.form, lam=self.q).draw(1, rng)[0]
        parts = self.form.grid.parts()
        each(lambda part: np.multiply(truth[part], 1 / self.q[part], out=truth[part]), parts)
        filled = self.fill(scaled(truth), tolerance)
        each(lambda part: np.subtract(truth[part], filled[part], out=truth[part]), parts)
        return truth


def posterior_mean(problem: Problem, v: NDArray) -> NDArray:
    """The posterior mean on the whole field, given all of v."""
    return _filtered(problem, v, lambda modes: modes.posterior().slope(modes.h))


def residual(problem: Problem, v: NDArray) -> NDArray:
    """v minus the blurred posterior mean."""
    return _filtered(problem, v, lambda modes: modes.sigma2 / modes.evidence)


def _filtered(problem: Problem, v: NDArray, gain: Callable[[Modes], NDArray]) -> NDArray:
    form = problem.prior.fourier
    return form.synthesise(form.times(v, lambda part: gain(problem.modes(part))))
