"""Some blocks of any problem, as a model whose images and observations are columns (values, K, B).

Observations are taken along the eigenvectors of H Hᴴ, so that a function of it is diagonal. Under
one blur, every mode is a block of its own.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes.model import Spectral, finite_values_of, squared
from spectral_diff.engine.arrays import power
from spectral_diff.engine.basis import adjoint, product
from spectral_diff.engine.matrices import diagonal, stacked, unstacked
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.batch import BlockBatch
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled

_ROUND_OFF = 1e-13  # of the operator's gain, in a singular value


@dataclass(frozen=True, eq=False)
class Frame:
    """With n modes and m observed values a block.

    Attributes:
        lam: λ (n, B).
        mean: μ (n, 1, B).
        H: The operator (m, n, B), whose rows are orthogonal.
        g: Their squared lengths (m, B).
        sigma: σ.
        axes: The eigenvectors (m, m, B) in the observed planes; None for the planes themselves.
        cut: Where (m, B) a spectral function gets −g; or None.
    """

    lam: NDArray
    mean: NDArray
    H: NDArray
    g: NDArray
    sigma: float
    axes: NDArray | None = None
    cut: NDArray | None = None

    @classmethod
    def of(cls, problem: Problem, batch: Batch | BlockBatch, cut: NDArray | None = None) -> Frame:
        """`cut` (m, F) is for all the problem's blocks."""
        sigma = math.sqrt(batch.sigma2)
        if isinstance(batch, Batch):
            h, g = (np.tile(x, (1, len(batch.lam))) for x in (batch.h, batch.g))
            return cls(batch.lam.reshape(1, -1), batch.mu.reshape(1, 1, -1), h[None], g, sigma)
        assert isinstance(problem, BlockProblem)
        axes, H = _along_axes(batch.H)
        g = power(H).sum(axis=1)
        kept = g > (_ROUND_OFF * problem.pipeline.gain) ** 2
        cut = None if cut is None else cut[:, batch.frequencies]
        return cls(batch.lam, batch.mu[:, None], H * kept[:, None], g * kept, sigma, axes, cut)

    @classmethod
    def of_parts(cls, scaled: Scaled) -> dict[int, Frame]:
        """That of each part of the problem's usual tiling, by its first block."""
        tiling = scaled.grid.tiling()
        frames = tiling.map(partial(cls.of, scaled.problem), scaled.batch)
        return {part.start: frame for part, frame in zip(tiling.parts(), frames, strict=True)}

    def image(self, modes: NDArray) -> NDArray:
        """The modes of its batch, as a column."""
        return modes.reshape(self.mean.shape)

    def observation(self, coefficients: NDArray) -> NDArray:
        """What `Problem.analyse` gives for its batch, as a column."""
        column = coefficients.reshape(len(self.g), 1, -1)
        return column if self.axes is None else product(adjoint(self.axes), column)

    def in_planes(self, columns: NDArray) -> NDArray:
        """Observations, turned back to the observed planes."""
        return columns if self.axes is None else product(self.axes, columns)

    def with_unseen(self, count: int) -> Frame:
        """With this many more observed values, on which H is zero."""
        rows = (0, count), (0, 0)
        cut = None if self.cut is None else np.pad(self.cut, rows)
        return replace(self, H=np.pad(self.H, (*rows, (0, 0))), g=np.pad(self.g, rows), cut=cut)

    def jacobian(self, level2: float) -> NDArray:
        return (self.lam / (self.lam + level2))[:, None]

    def denoise(self, x: NDArray, level: float) -> NDArray:
        return self.mean + self.vjp(x, level, x - self.mean)

    def vjp(self, x: NDArray, level: float, u: NDArray) -> NDArray:
        return self.jacobian(squared(level)) * u

    def A(self, x: NDArray) -> NDArray:
        return product(self.H, x)

    def At(self, y: NDArray) -> NDArray:
        return product(adjoint(self.H), y)

    def solved(self, y: NDArray, a: float, b: float, level2: float | None) -> NDArray:
        """`Model.solve`, at the square of its level."""
        if level2 is None:
            return y * inverse(a * self.g + b)[:, None]
        C = product(self.H * (a * level2 * self.jacobian(level2)[:, 0]), adjoint(self.H))
        diagonal(C)[...] += b
        return y / C if len(C) == 1 else unstacked(np.linalg.solve(stacked(C), stacked(y)))

    def spectral(self, f: Spectral, y: NDArray) -> NDArray:
        return y * self.values(f)[:, None]

    def values(self, f: Spectral) -> NDArray:
        g = self.g if self.cut is None else np.where(self.cut, -self.g, self.g)
        return finite_values_of(f, g.ravel()).reshape(g.shape)


def planes_as_images(problem: Problem, batch: Any) -> tuple[NDArray, NDArray]:
    """The modes (n, planes, B) of the observed planes, and of the others, where v has x's shape."""
    if not isinstance(problem, BlockProblem):
        return np.ones((1, 1, batch.lam.size)), np.ones((1, 0, batch.lam.size))
    modes = adjoint(problem.modes.basis(batch.frequencies))
    return modes[:, problem.pipeline.seen], modes[:, ~problem.pipeline.seen]


def inverse(values: Any) -> NDArray:
    """1/values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros(np.shape(values)), where=values > 0)


def _along_axes(H: NDArray) -> tuple[NDArray | None, NDArray]:
    """The eigenvectors of H Hᴴ, unless it is diagonal; and H along them."""
    m, n, _ = H.shape
    gram = np.abs(product(H, adjoint(H)))
    lengths = np.sqrt(diagonal(gram))
    diagonal(gram)[...] = 0
    if (gram <= 1e-14 * lengths * lengths[:, None]).all():
        return None, H
    left, singular, right = np.linalg.svd(stacked(H), full_matrices=m > n)
    rows = np.pad(singular[..., None] * right, ((0, 0), (0, max(m - n, 0)), (0, 0)))
    return unstacked(left), unstacked(rows)
