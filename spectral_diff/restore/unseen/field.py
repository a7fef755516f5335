"""An image as part of a larger periodic field, whose other pixels were not observed.

Over the whole field, v ~ N(Aμ, S) with S = A Σ Aᵀ + σ² I. Given the observed pixels, the unseen
ones u are Gaussian with precision Q_uu, where Q = S⁻¹. Once they are filled in, the periodic
closed form is exact. So only u is solved for, by conjugate gradients.
"""

import operator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import scaled
from spectral_diff.engine.noise import Seed
from spectral_diff.model.batch import Batch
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
        self.prior = problem.prior.fourier
        self.crop = corner(shape)
        grid = self.prior.grid
        self._tiling = grid.tiling()
        q = self._tiling.fill(np.empty(self.prior.lam.shape), _precision, problem.batch)
        self._precision = replace(self.prior, lam=q)

        condition = 1 / (problem.sigma**2 * min(self._tiling.map(np.min, q)))
        self._solver: BorderSolver | GapSolver | None = None
        if holes is None and BorderSolver.suits(grid, shape, condition):
            self._solver = BorderSolver(q, grid.spatial, shape)
        elif holes is not None or shape != grid.spatial:
            self._solver = GapSolver(self._precision, self.crop, holes)

    def fill(self, v: NDArray, tolerance: float = 1e-4) -> NDArray:
        """Give v's unseen pixels their likeliest values, to about `tolerance` of their spread."""
        if self._solver is not None:
            self._solver.fill(v, tolerance)
        return v

    def fill_error(self, rng: Seed, tolerance: float = 1e-3) -> NDArray:
        """A draw of the true v minus the filled one: N(0, Q_uu⁻¹) on the unseen pixels."""
        q = self._precision.lam
        if self._solver is None:
            return np.zeros(q.shape, complex)
        truth = self._precision.draw(1, rng)[0]  # from N(0, Q), so Q⁻¹ times it is from N(0, S)
        self._tiling.map(operator.imul, truth, lambda part: 1 / q[:, part])
        filled = self.fill(scaled(truth), tolerance)
        self._tiling.map(operator.isub, truth, filled)
        return truth


def _precision(batch: Batch) -> NDArray:
    return 1 / batch.evidence


def posterior_mean(problem: Problem, v: NDArray) -> NDArray:
    """The posterior mean on the whole field, given all of v."""
    prior = problem.prior.fourier
    return prior.image_of(lambda batch, seen: batch.posterior().mean(seen), problem.batch, v)


def residual(problem: Problem, v: NDArray) -> NDArray:
    """v minus the blurred posterior mean."""
    prior = problem.prior.fourier
    return prior.image_of(
        lambda batch, seen: batch.sigma2 / batch.evidence * seen, problem.batch, v
    )
