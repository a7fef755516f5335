"""Gaussian laws whose mean is linear in the observation: a posterior, or a sampler's output."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jit import kernel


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

    def scaled(self, factor: float) -> LinearLaw:
        """The law in other units, in which x and v are both `factor` times as large."""
        if factor == 1:
            return self
        return LinearLaw(factor * self.offset, self.gain, factor**2 * self.variance)

    def noised(self, abar: float, u: float) -> LinearLaw:
        """The law of √ᾱ x + √u z, for white noise z."""
        root = np.sqrt(abar)
        return LinearLaw(root * self.offset, root * self.gain, abar * self.variance + u)

    def minus(self, other: LinearLaw) -> LinearLaw:
        """A law whose mean is the difference of the two means. The variance is kept."""
        return LinearLaw(self.offset - other.offset, self.gain - other.gain, self.variance)

    def projected(self, kept: NDArray) -> LinearLaw:
        """The law with each mode that is not `kept` set to zero."""
        return LinearLaw(*(np.where(kept, x, 0) for x in self))

    def widened(self, other: LinearLaw, evidence: NDArray) -> LinearLaw:
        """The law with the variance of another's mean added, for v of the variances `evidence`."""
        return self._replace(variance=self.variance + power(other.gain) * evidence)

    def bias(
        self, other: LinearLaw, v: NDArray, evidence: NDArray | None
    ) -> tuple[NDArray, NDArray]:
        """The difference of the two means at v, and its square. An overflow is inf.

        If v is itself random, with the variances `evidence`, the square is the expected one.
        """
        shift = np.empty(v.shape, complex)
        squares = np.empty(v.shape)
        means = _flat(v.shape, complex, self.offset, self.gain, other.offset, other.gain, v)
        scatter = np.empty(0) if evidence is None else evidence.reshape(-1)
        _bias(*means, scatter, shift.reshape(-1), squares.reshape(-1))
        return shift, squares

    def squared_spread(self, other: LinearLaw) -> NDArray:
        """Each mode's share of the squared Bures distance between the two covariances."""
        shape = np.broadcast_shapes(self.variance.shape, other.variance.shape)
        return _squared_spread(*_flat(shape, float, self.variance, other.variance)).reshape(shape)

    def by_channel(self, basis: bases.Basis, weight: NDArray) -> NDArray:
        """The weighted sum of the variances in each channel, for modes along `basis`."""
        return bases.by_channel(basis, self.variance, weight)

    def log_volume(self, kept: NDArray) -> NDArray:
        """Each block's log det of the covariance of its `kept` modes."""
        return np.log(self.variance).sum(axis=0, where=kept)

    def surprise(self, error: LinearLaw, shift: NDArray, kept: NDArray) -> NDArray:
        """Each block's E eᴴ Σ⁻¹ e + log det Σ on the `kept` modes, where Σ is the covariance.

        e has the mean `shift`, and the covariance of `error`.
        """
        terms = (power(shift) + error.variance) / self.variance + np.log(self.variance)
        return terms.sum(axis=0, where=kept)


WHITE = LinearLaw(np.zeros(()), np.zeros(()), np.ones(()))  # the law of white noise


def _flat(shape: tuple[int, ...], dtype: type, *arrays: NDArray) -> list[NDArray]:
    """The arrays as flat ones of one type and length. Only those that are not yet are copied."""
    full = (x if x.shape == shape else np.full(shape, x) for x in arrays)
    return [x.astype(dtype, copy=False).ravel() for x in full]


@kernel
def _bias(
    offset: NDArray,
    gain: NDArray,
    other_offset: NDArray,
    other_gain: NDArray,
    v: NDArray,
    evidence: NDArray,
    shift: NDArray,
    squares: NDArray,
) -> None:
    for i in range(len(v)):
        gap = gain[i] - other_gain[i]
        mean = offset[i] - other_offset[i] + gap * v[i]
        square = mean.real**2 + mean.imag**2
        if len(evidence):
            square += (gap.real**2 + gap.imag**2) * evidence[i]
        shift[i] = mean
        squares[i] = square if square < np.inf else np.inf  # NaN is overflow


@kernel
def _squared_spread(variance: NDArray, other: NDArray) -> NDArray:
    squares = np.empty(len(variance))
    for i in range(len(variance)):
        square = (np.sqrt(variance[i]) - np.sqrt(other[i])) ** 2
        squares[i] = square if square < np.inf else np.inf
    return squares
