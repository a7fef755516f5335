"""An image as part of a larger periodic field, whose other pixels were not observed.

Over the whole field, v ~ N(Aμ, S) with S = A Σ Aᵀ + σ² I. Given the observed pixels, the unseen
ones u are Gaussian with precision Q_uu, where Q = S⁻¹. Once they are filled in, the periodic
closed form is exact. So only u is solved for, by conjugate gradients.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import add_at, taken
from spectral_diff.engine.blas import serial_blas
from spectral_diff.engine.noise import Seed
from spectral_diff.engine.pool import BLOCK, blocks, each
from spectral_diff.model.grid import Part
from spectral_diff.model.problem import Problem
from spectral_diff.restore.strip import Strip

MOST_ITERATIONS = 5000
_WIDEST_STRIP = 512  # unknowns across a strip that is solved exactly


class ConvergenceError(ArithmeticError):
    """The solve for the unseen pixels did not reach its tolerance."""


class Field:
    """A problem on the field, channels first and of zero mean, with the image in its corner.

    The preconditioner is a sum of solves: an exact one on the unseen strip beyond each axis, and a
    circulant one on the holes.
    """

    def __init__(self, problem: Problem, shape: tuple[int, ...], holes: NDArray | None) -> None:
        self.problem, self.form, self.shape = problem, problem.prior.fourier, shape
        grid = self.form.grid
        self.crop = (slice(None), *map(slice, shape))
        self.q = np.empty(self.form.lam.shape)
        each(
            lambda part: np.divide(1, problem.modes(part).evidence, out=self.q[part]), grid.parts()
        )

        unseen = np.ones(grid.shape, bool)
        unseen[self.crop] = False if holes is None else holes
        self.index = np.flatnonzero(unseen)
        self._strips = self._find_strips(unseen)
        loose = np.ones(len(self.index), bool)
        for strip in self._strips:
            loose[strip.index] = False
        self._loose = loose if loose.any() else None
        if self._loose is not None:
            # A hole has no waves longer than itself. Flattening Q below what it costs to raise all
            # holes together suits single pixels and wide gaps alike.
            floor = self._apply(self.q, loose.astype(float))[loose].mean()
            self._softened = 1 / (self.q + floor / 4)

    def _find_strips(self, unseen: NDArray) -> list[Strip]:
        grid, axes = self.form.grid, range(unseen.ndim)
        gaps = [np.flatnonzero(unseen.all(tuple(set(axes) - {axis}))) for axis in axes[1:]]
        narrow = [x for x in enumerate(gaps) if 0 < len(x[1]) * grid.channels <= _WIDEST_STRIP]
        if not narrow:
            return []
        matrices = replace(self.form, lam=self.q).matrices().reshape(-1, grid.size)
        lags = fft.inverse(matrices, grid.spatial, overwrite=True).reshape(-1, *grid.shape)
        return [Strip(unseen, axis, gap, lags) for axis, gap in narrow]

    def filter(self, gain: NDArray, image: NDArray) -> NDArray:
        return self.form.grid.multiply(image, gain.__getitem__, self.form.basis)

    def mean(self, v: NDArray) -> NDArray:
        """The posterior mean of the image, given the whole of v."""

        def gain(part: Part) -> NDArray:
            modes = self.problem.modes(part)
            return modes.posterior().slope(modes.h)

        return self.form.grid.multiply(v, gain, self.form.basis)[self.crop]

    def embed(self, values: NDArray, canvas: NDArray | None = None) -> NDArray:
        """A field, by default of zeros, with `values` put at the unseen pixels."""
        canvas = np.zeros(self.form.grid.shape) if canvas is None else canvas
        add_at(canvas.reshape(-1), self.index, values, keep=0.0)
        return canvas

    def _unseen(self, image: NDArray) -> NDArray:
        return taken(image.reshape(-1), self.index)

    def _apply(self, gain: NDArray, values: NDArray, canvas: NDArray | None = None) -> NDArray:
        return self._unseen(self.filter(gain, self.embed(values, canvas)))

    def _precondition(self, residual: NDArray) -> NDArray:
        out = np.zeros(len(residual))
        if self._loose is not None:
            out += self._loose * self._apply(self._softened, self._loose * residual)
        for strip in self._strips:
            strip.add_solution(residual, out)
        return out

    @serial_blas()
    def solve(self, target: NDArray, tolerance: float) -> NDArray:
        """Q_uu⁻¹ target, until the error is about `tolerance` posterior standard deviations.

        That is the preconditioned residual, which SciPy's `cg` cannot stop on.
        """
        x, residual = np.zeros(len(target)), target.copy()
        direction, previous = np.zeros(len(target)), 1.0
        canvas = self.embed(x)
        for _ in range(MOST_ITERATIONS):
            z = self._precondition(residual)
            energy = residual @ z
            if 0 <= energy <= tolerance**2:
                return x
            if not energy > 0:
                break
            direction, previous = _add(z, energy / previous, direction), energy
            image = self._apply(self.q, direction, canvas)
            length = energy / (direction @ image)
            _add(x, length, direction)
            _add(residual, -length, image)
        raise ConvergenceError(
            f"The solve for the borders and holes did not converge in {MOST_ITERATIONS} "
            "iterations. Give a larger sigma, or crop away wide missing areas."
        )

    def complete(self, v: NDArray, tolerance: float = 1e-4) -> NDArray:
        """Put into v, which holds the image, the most likely values of the unseen pixels."""
        if not len(self.index):
            return v
        self.embed(np.zeros(len(self.index)), v)
        return self.embed(self.solve(-self._unseen(self.filter(self.q, v)), tolerance), v)

    def doubt(self, rng: Seed, tolerance: float = 1e-3) -> NDArray:
        """A draw of the true v minus the completed one: N(0, Q_uu⁻¹) on the unseen pixels."""
        if not len(self.index):
            return self.embed(np.zeros(0))
        noise = replace(self.form, lam=self.q).sample(1, rng)
        return self.embed(self.solve(self._unseen(noise), tolerance))


def _add(x: NDArray, factor: float, y: NDArray) -> NDArray:
    """x += factor·y."""
    each(lambda part: np.add(x[part], factor * y[part], out=x[part]), blocks(len(x), 2 * BLOCK))
    return x
