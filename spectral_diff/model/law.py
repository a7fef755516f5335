"""Gaussian laws whose mean is linear in the observation: a posterior, or a sampler's output."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power


class LinearLaw(NamedTuple):
    """Independent modes, each N(offset + gain·v, variance). The arrays broadcast to (C, n).

    It is complete in itself: it needs nothing of the problem that it was made for.
    """

    offset: NDArray
    gain: NDArray
    variance: NDArray

    def mean(self, v: NDArray, out: NDArray | None = None) -> NDArray:
        """The mean for the observation v, which may be `out`."""
        return np.add(self.gain * v, self.offset, out=out, casting="same_kind")

    def scaled(self, factor: float) -> "LinearLaw":
        """The law in other units, in which x and v are both `factor` times as large."""
        if factor == 1:
            return self
        return LinearLaw(factor * self.offset, self.gain, factor**2 * self.variance)

    def noised(self, abar: float, u: float) -> "LinearLaw":
        """The law of √ᾱ x + √u z, for white noise z."""
        root = np.sqrt(abar)
        return LinearLaw(root * self.offset, root * self.gain, abar * self.variance + u)

    def minus(self, other: "LinearLaw") -> "LinearLaw":
        """A law whose mean is the difference of the two means. The variance is kept."""
        return LinearLaw(self.offset - other.offset, self.gain - other.gain, self.variance)

    def projected(self, kept: NDArray) -> "LinearLaw":
        """The law with each mode that is not `kept` set to zero."""
        return LinearLaw(*(np.where(kept, x, 0) for x in self))

    def scatter(self, evidence: NDArray) -> NDArray:
        """The variance of each mode's mean, when the modes of v have the variances `evidence`."""
        return power(self.gain) * evidence

    def widened(self, other: "LinearLaw", evidence: NDArray) -> "LinearLaw":
        """The law with the `scatter` of another added to its covariance."""
        return self._replace(variance=self.variance + other.scatter(evidence))

    def squared_spread(self, other: "LinearLaw") -> NDArray:
        """Each mode's share of the squared Bures distance between the two covariances."""
        return (np.sqrt(self.variance) - np.sqrt(other.variance)) ** 2

    def by_channel(self, basis: bases.Basis, weight: NDArray) -> NDArray:
        """The weighted sum of the variances in each channel, for modes along `basis`."""
        return bases.by_channel(basis, self.variance, weight)

    def surprise(self, error: "LinearLaw", shift: NDArray, kept: NDArray) -> NDArray:
        """Each block's E eᴴ Σ⁻¹ e + log det Σ on the `kept` modes, where Σ is the covariance.

        e has the mean `shift`, and the covariance of `error`.
        """
        terms = (power(shift) + error.variance) / self.variance + np.log(self.variance)
        return terms.sum(axis=0, where=kept)


WHITE = LinearLaw(np.zeros(()), np.zeros(()), np.ones(()))  # the law of white noise
