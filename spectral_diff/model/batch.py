"""A batch of blocks: many small deblurring problems, side by side."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.tiling import Part, indices


class Batch(NamedTuple):
    """The problems x ~ N(μ, λ), v = h x + σ n, in float64.

    Each of n blocks has C independent modes, along the prior's eigenvectors.

    Attributes:
        lam: λ, (C, n).
        mu: μ, (C, n).
        h: The blur's eigenvalue, (n,).
        g: |h|², (n,).
        sigma2: σ².
        weight: How many times each block counts, (n,).
        frequencies: Where the blocks lie in the half spectrum.
    """

    lam: NDArray
    mu: NDArray
    h: NDArray
    g: NDArray
    sigma2: float
    weight: NDArray
    frequencies: Part

    @property
    def expected(self) -> NDArray:
        """h μ, the mean of v."""
        return self.h * self.mu

    @property
    def evidence(self) -> NDArray:
        """S = g λ + σ², the variance of v."""
        return self.g * self.lam + self.sigma2

    def posterior(self) -> LinearLaw:
        """N((σ²/S) μ + (λ/S) h̄ v, λ σ²/S)."""
        law = LinearLaw(np.empty_like(self.mu), np.empty_like(self.mu), np.empty_like(self.lam))
        _posterior(self.lam, self.mu, self.h, self.g, self.sigma2, *law)
        return law

    def scaled(self, factor: float) -> Batch:
        """The batch in other units, in which x and v are both `factor` times as large."""
        if factor == 1:
            return self
        square = factor**2
        return self._replace(
            lam=square * self.lam, mu=factor * self.mu, sigma2=square * self.sigma2
        )

    def weighted(self, weight: NDArray) -> Batch:
        return self._replace(weight=weight)

    def channel(self, c: int) -> Batch:
        """The c-th mode of every block."""
        return self._replace(lam=self.lam[c : c + 1], mu=self.mu[c : c + 1])

    def blocks(self, run: slice) -> Batch:
        """A run of its blocks."""
        return self._with_modes(self.lam[:, run].copy(), self.mu[:, run].copy(), run)

    def pick(self, channels: NDArray, blocks: NDArray) -> Batch:
        """The modes at these places, each as a block of its own."""
        modes = None, channels, blocks
        return self._with_modes(self.lam[modes], self.mu[modes], blocks)

    def _with_modes(self, lam: NDArray, mu: NDArray, blocks: Part) -> Batch:
        return Batch(
            lam=lam,
            mu=mu,
            h=self.h[blocks],
            g=self.g[blocks],
            sigma2=self.sigma2,
            weight=self.weight[blocks],
            frequencies=indices(self.frequencies)[blocks],
        )


@kernel
def _posterior(
    lam: NDArray,
    mu: NDArray,
    h: NDArray,
    g: NDArray,
    sigma2: float,
    offset: NDArray,
    gain: NDArray,
    variance: NDArray,
) -> None:
    for c in range(len(lam)):
        for i in range(len(h)):
            inverse = 1 / (g[i] * lam[c, i] + sigma2)
            of_prior = sigma2 * inverse
            of_data = lam[c, i] * inverse
            offset[c, i] = complex(of_prior * mu[c, i].real, of_prior * mu[c, i].imag)
            gain[c, i] = complex(of_data * h[i].real, -of_data * h[i].imag)
            variance[c, i] = of_data * sigma2
