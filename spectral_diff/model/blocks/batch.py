"""A batch of blocks that an operator ties together, and linear laws on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import matrices
from spectral_diff.engine.basis import adjoint, product, times
from spectral_diff.engine.matrices import diagonal, stacked, unstacked
from spectral_diff.model.coupled import CoupledLaw
from spectral_diff.model.tiling import Part, indices


class BlockLaw(NamedTuple):
    """N(offset + gain·v, covariance) in each block: (n, B), (n, m, B) and (n, n, B)."""

    offset: NDArray
    gain: NDArray
    covariance: NDArray

    @property
    def variance(self) -> NDArray:
        return diagonal(self.covariance).real

    def mean(self, v: NDArray) -> NDArray:
        return self.offset + times(self.gain, v)

    def draw(self, v: NDArray, z: NDArray) -> NDArray:
        """The sample that the white noise z makes."""
        return self.mean(v) + times(matrices.hermitian_root(self.covariance), z)

    def scaled(self, factor: float) -> BlockLaw:
        """The law in other units, in which x and v are both `factor` times as large."""
        if factor == 1:
            return self
        return BlockLaw(factor * self.offset, self.gain, factor**2 * self.covariance)

    def noised(self, abar: float, u: float) -> BlockLaw:
        """The law of √ᾱ x + √u z, for white noise z."""
        root = np.sqrt(abar)
        covariance = abar * self.covariance
        diagonal(covariance)[...] += u
        return BlockLaw(root * self.offset, root * self.gain, covariance)

    def log_volume(self, kept: NDArray) -> NDArray:
        """Each block's log det of the covariance of its `kept` modes. The others must have none."""
        filled = self.covariance.copy(order="K")
        diagonal(filled)[~kept] = 1
        return np.linalg.slogdet(stacked(filled)).logabsdet

    def factored(self) -> CoupledLaw:
        return CoupledLaw(self.offset, self.gain, matrices.root(self.covariance))


@dataclass(frozen=True, eq=False)
class BlockBatch:
    """The problems x ~ N(μ, diag λ), v = H x + σ n, in float64, with n modes and m observations.

    Attributes:
        lam: λ, (n, B).
        mu: μ, (n, B).
        H: The operator, (m, n, B).
        sigma2: σ².
        weight: How many times each block counts, (B,).
        frequencies: Where the blocks lie in the planes' half spectrum.
    """

    lam: NDArray
    mu: NDArray
    H: NDArray
    sigma2: float
    weight: NDArray
    frequencies: Part

    @cached_property
    def expected(self) -> NDArray:
        """H μ, the mean of v."""
        return times(self.H, self.mu)

    @cached_property
    def evidence(self) -> NDArray:
        """A root (m, m, B) of S = H Λ Hᴴ + σ² I, the covariance of v."""
        return unstacked(self._seen_prior[0] * self._seen_prior[1][:, None])

    @cached_property
    def _seen_prior(self) -> tuple[NDArray, NDArray]:
        """The eigenvectors of S, and the roots of its eigenvalues, stacked."""
        S = product(self.H * self.lam, adjoint(self.H))
        values, vectors = matrices.principal_axes(stacked(S))
        return vectors, np.sqrt(values + self.sigma2)

    @cached_property
    def _whitening(self) -> NDArray:
        """The inverse of `evidence`."""
        vectors, roots = self._seen_prior
        return adjoint(unstacked(vectors / roots[:, None]))

    @cached_property
    def _explained(self) -> NDArray:
        """Cov(x, v) (n, m, B), for v made white."""
        return adjoint(product(self._whitening, self.H) * self.lam)

    @cached_property
    def gain(self) -> NDArray:
        """The posterior's, Λ Hᴴ S⁻¹."""
        return product(self._explained, self._whitening)

    def posterior_mean(self, v: NDArray) -> NDArray:
        return self.mu + times(self.gain, v - self.expected)

    def posterior(self) -> BlockLaw:
        return self._posterior

    @cached_property
    def _posterior(self) -> BlockLaw:
        covariance = product(-self._explained, adjoint(self._explained))
        diagonal(covariance)[...] += self.lam
        return BlockLaw(self.mu - times(self.gain, self.expected), self.gain, covariance)

    def scaled(self, factor: float) -> BlockBatch:
        """The batch in other units, in which x and v are both `factor` times as large."""
        if factor == 1:
            return self
        square = factor**2
        return replace(
            self, lam=square * self.lam, mu=factor * self.mu, sigma2=square * self.sigma2
        )

    def weighted(self, weight: NDArray) -> BlockBatch:
        return replace(self, weight=weight)

    def blocks(self, run: Part) -> BlockBatch:
        """Some of its blocks."""
        lam, mu, H, weight = (x[..., run] for x in (self.lam, self.mu, self.H, self.weight))
        return BlockBatch(lam, mu, H, self.sigma2, weight, indices(self.frequencies)[run])
