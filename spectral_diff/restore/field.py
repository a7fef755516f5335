"""An image as part of a larger periodic field, whose other pixels were not observed.

Over the whole field, v ~ N(Aμ, S) with S = A Σ Aᵀ + σ² I. Given the observed pixels, the unseen
ones u are Gaussian with precision Q_uu, where Q = S⁻¹. Once they are filled in, the periodic
closed form is exact. So only u is solved for, by conjugate gradients.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.blas import serial_blas
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.engine.pool import blocks, each
from spectral_diff.model.problem import Problem

MOST_ITERATIONS = 5000
_WIDEST_STRIP = 512  # unknowns across a strip that is solved exactly


class ConvergenceError(ArithmeticError):
    """The solve for the unseen pixels did not reach its tolerance."""


class Field:
    """A problem on the field, channels first and of zero mean, with the image in its corner.

    The preconditioner is a sum of solves. The unseen strip beyond each axis is periodic along the
    others, so one FFT splits it into small systems, which are inverted exactly. Holes get
    a circulant solve.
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
        gaps = [
            np.flatnonzero(unseen.swapaxes(0, a + 1).all(axis=tuple(range(1, unseen.ndim))))
            for a in range(len(shape))
        ]
        self._strips = []
        if axes := [
            a for a, gap in enumerate(gaps) if 0 < len(gap) * grid.channels <= _WIDEST_STRIP
        ]:
            matrices = replace(self.form, lam=self.q).matrices()
            lags = fft.inverse(matrices.reshape(-1, grid.size), grid.spatial, overwrite=True)
            lags = lags.reshape(grid.channels, *grid.shape)
            self._strips = [_Strip(self, axis, gaps[axis], lags) for axis in axes]
        loose = np.ones(len(self.index), bool)
        for strip in self._strips:
            loose[strip.index] = False
        self._loose = loose if loose.any() else None
        if self._loose is not None:
            # A hole has no waves longer than itself. Flattening Q below what it costs to raise all
            # holes together suits single pixels and wide gaps alike.
            floor = self._apply(self.q, loose.astype(float))[loose].mean()
            self._softened = 1 / (self.q + floor / 4)

    def filter(self, gain: NDArray, image: NDArray) -> NDArray:
        return self.form.grid.multiply(image, gain.__getitem__, self.form.basis)

    def embed(self, values: NDArray, canvas: NDArray | None = None) -> NDArray:
        """A field with `values` at the unseen pixels and zero elsewhere, perhaps an earlier one."""
        canvas = np.zeros(self.form.grid.shape) if canvas is None else canvas
        canvas.reshape(-1)[self.index] = values
        return canvas

    def _apply(self, gain: NDArray, values: NDArray, canvas: NDArray | None = None) -> NDArray:
        return self.filter(gain, self.embed(values, canvas)).reshape(-1)[self.index]

    def _precondition(self, residual: NDArray) -> NDArray:
        out = np.zeros(len(residual))
        if self._loose is not None:
            out += self._loose * self._apply(self._softened, self._loose * residual)
        for strip in self._strips:
            out[strip.index] += strip.solve(residual[strip.index])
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
            energy = (residual * z).sum()
            if 0 <= energy <= tolerance**2:
                return x
            if not energy > 0:
                break
            direction, previous = z + energy / previous * direction, energy
            image = self._apply(self.q, direction, canvas)
            length = energy / (direction * image).sum()
            x += length * direction
            residual -= length * image
        raise ConvergenceError(
            f"The solve for the borders and holes did not converge in {MOST_ITERATIONS} "
            "iterations. Give a larger sigma, or crop away wide missing areas."
        )

    def complete(self, image: NDArray, tolerance: float = 1e-4) -> NDArray:
        """The whole of v: `image`, and the most likely values of the unseen pixels."""
        v = np.zeros(self.form.grid.shape)
        v[self.crop] = image
        if len(self.index):
            flat = v.reshape(-1)
            flat[self.index] = 0
            flat[self.index] = self.solve(
                -self.filter(self.q, v).reshape(-1)[self.index], tolerance
            )
        return v

    def doubt(self, rng: Seed, tolerance: float = 1e-3) -> NDArray:
        """A draw of the true v minus the completed one: N(0, Q_uu⁻¹) on the unseen pixels."""
        if not len(self.index):
            return self.embed(np.zeros(0))
        noise = replace(self.form, lam=self.q).sample(1, rng)
        return self.embed(self.solve(noise.reshape(-1)[self.index], tolerance))


class _Strip:
    """The exact inverse of Q on the lines `gap` along one axis, which are wholly unseen.

    `lags` (C, C, *spatial) is the unitary inverse transform of Q's spectrum.
    """

    def __init__(self, field: Field, axis: int, gap: NDArray, lags: NDArray) -> None:
        grid = field.form.grid
        channels = grid.channels
        self.along = (*grid.spatial[:axis], *grid.spatial[axis + 1 :]) or (1,)
        width, count = len(gap), fft.half_size(self.along)
        size = channels * width
        require_memory(16 * count * size**2, f"The border of an image of shape {field.shape}")

        ranges = [np.arange(n) for n in grid.shape]
        ranges[axis + 1] = gap
        flat = np.moveaxis(np.ravel_multi_index(np.ix_(*ranges), grid.shape), axis + 1, 1)
        self.index = np.searchsorted(field.index, flat.reshape(-1))

        needed, which = np.unique((gap[:, None] - gap) % grid.spatial[axis], return_inverse=True)
        lags, which = lags.take(needed, axis + 2), which.reshape(width, width)
        stack = np.moveaxis(lags, axis + 2, 2).reshape(-1, *self.along)
        waves = fft.forward(stack, float).T.reshape(count, channels, channels, -1)
        waves = waves * math.sqrt(math.prod(self.along) / grid.pixels)
        c, i, d, j = np.ix_(range(channels), range(width), range(channels), range(width))
        self.inverses = np.empty((count, size, size), complex)
        self.blocks = blocks(count, 2**18 // size**2)

        def invert(block: slice) -> None:
            matrices = waves[block][:, c, d, which[i, j]].reshape(-1, size, size)
            self.inverses[block] = np.linalg.inv(matrices)

        with serial_blas():
            each(invert, self.blocks)

    def solve(self, values: NDArray) -> NDArray:
        waves = np.ascontiguousarray(fft.forward(values.reshape(-1, *self.along), float).T)[
            ..., None
        ]
        each(lambda part: np.copyto(waves[part], self.inverses[part] @ waves[part]), self.blocks)
        return fft.inverse(np.ascontiguousarray(waves[..., 0].T), self.along).reshape(-1)
