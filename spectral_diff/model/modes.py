"""A batch of scalar deblurring problems, and linear Gaussian answers to them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power


class Response(NamedTuple):
    """The law N(carry·μ + (direct + gain·h̄) v, variance) of each mode. All four are real.

    `carry` is only as long as μ is, and `direct` is None where it is zero.
    """

    carry: NDArray
    direct: NDArray | None
    gain: NDArray
    variance: NDArray

    @classmethod
    def zero(cls, modes: "Modes") -> "Response":
        zeros = np.zeros(len(modes.lam))
        return cls(zeros[: len(modes.mu)], None, zeros, zeros)

    def at(self, index: Any) -> "Response":
        direct = None if self.direct is None else self.direct[index]
        return Response(self.carry[index], direct, self.gain[index], self.variance[index])

    def slope(self, h: NDArray) -> NDArray:
        """What multiplies v."""
        return self.gain * h.conj() if self.direct is None else self.gain * h.conj() + self.direct

    def mean(self, h: NDArray, mu: NDArray, v: NDArray, out: NDArray | None = None) -> NDArray:
        """The mean for the observation v, which may be `out`."""
        out = np.multiply(self.slope(h), v, out=out, casting="same_kind")
        out[: len(mu)] += self.carry * mu
        return out

    def minus(self, other: "Response") -> "Response":
        """A response whose mean is the difference of the two means. The variance is kept."""
        direct = self.direct
        if other.direct is not None:
            direct = -other.direct if direct is None else direct - other.direct
        return Response(self.carry - other.carry, direct, self.gain - other.gain, self.variance)


class Modes(NamedTuple):
    """The problems x ~ N(μ, λ), v = h x + σ n, with g = |h|², each counted `weight` times.

    `mu` may be shorter than the others: its missing entries are zero. `frequencies` says where
    they lie in the half spectrum.
    """

    lam: NDArray
    h: NDArray
    g: NDArray
    mu: NDArray
    weight: NDArray
    sigma2: float
    frequencies: slice | NDArray

    @property
    def evidence(self) -> NDArray:
        """S = g λ + σ², the variance of v."""
        return self.g * self.lam + self.sigma2

    def posterior(self) -> Response:
        """N(μ + (λ/S) h̄ (v − h μ), λ σ²/S)."""
        evidence = self.evidence
        gain = self.lam / evidence
        return Response(self.sigma2 / evidence[: len(self.mu)], None, gain, gain * self.sigma2)

    def residual(self, v: NDArray) -> NDArray:
        """v − h μ."""
        out = v.astype(complex)
        out[: len(self.mu)] -= self.h[: len(self.mu)] * self.mu
        return out

    def offset(self, response: Response) -> NDArray:
        """The mean over v of a response's mean; as long as `mu`."""
        n = len(self.mu)
        return response.at(slice(n)).mean(self.h[:n], self.mu, self.h[:n] * self.mu)

    def scatter(self, response: Response) -> NDArray:
        """The variance over v of a response's mean."""
        if response.direct is None:
            return response.gain**2 * self.g * self.evidence
        return power(response.slope(self.h)) * self.evidence

    def distance(self, a: Response, b: Response, v: NDArray | None) -> tuple[NDArray, NDArray]:
        """Each mode's bias² and spread², which sum to W₂². With no v, the mean over all."""
        gap = a.minus(b)
        if v is None:
            bias = self.scatter(gap)
            bias[: len(self.mu)] += power(self.offset(gap))
        else:
            bias = power(gap.mean(self.h, self.mu, v))
        spread = (np.sqrt(a.variance) - np.sqrt(b.variance)) ** 2
        return np.fmin(bias, np.inf), np.fmin(spread, np.inf)  # NaN comes only from overflow

    def total(self, values: NDArray) -> NDArray:
        """The weighted sums of `values` on the prior's support, and off it."""
        weighted = values * self.weight
        support = self.lam > 0
        return np.array([weighted.sum(where=support), weighted.sum(where=~support)])

    def take(self, index: NDArray) -> "Modes":
        """The modes at `index`."""
        mu = np.pad(self.mu, (0, len(self.lam) - len(self.mu)))
        lam, h, g, weight = (x[index] for x in (self.lam, self.h, self.g, self.weight))
        frequencies = np.r_[self.frequencies][index]
        return Modes(lam, h, g, mu[index], weight, self.sigma2, frequencies)


def join(batches: Sequence[Modes]) -> Modes:
    """One batch from several that came from `take`."""
    lam, h, g, mu, weight = (np.concatenate([x[i] for x in batches]) for i in range(5))
    frequencies = np.concatenate([np.r_[x.frequencies] for x in batches])
    return Modes(lam, h, g, mu, weight, batches[0].sigma2, frequencies)
