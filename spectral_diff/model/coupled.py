"""Linear laws whose modes are coupled within a block. Blocks lie along the last axis."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jacobi import orthogonalise
from spectral_diff.model.law import LinearLaw

_TINY = 1e-300


class CoupledLaw(NamedTuple):
    """N(offset + gain·v, root·rootᴴ) in each block. It has the methods that errors ask of a law.

    `offset` is (C, n), `gain` is (C, m, n) and `root` is (C, k, n), for any k. `evidence` is the
    variances (m, n) of independent observations, or a root (m, m, n) of their covariance.
    """

    offset: NDArray
    gain: NDArray
    root: NDArray

    @classmethod
    def of(cls, law: LinearLaw, vectors: NDArray | None = None) -> CoupledLaw:
        """A law whose independent modes lie along these unit `vectors` (C, C, n), or the axes."""
        shape = law.variance.shape if vectors is None else vectors.shape[1:]
        offset, gain, variance = (np.broadcast_to(x, shape) for x in law)
        root = bases.factor(vectors, variance)
        if vectors is None:
            return cls(offset, np.eye(len(gain))[..., None] * gain, root)
        turned_gain = bases.product(vectors * gain, bases.adjoint(vectors))
        return cls(bases.times(vectors, offset), turned_gain, root)

    def minus(self, other: CoupledLaw) -> CoupledLaw:
        return CoupledLaw(self.offset - other.offset, self.gain - other.gain, self.root)

    def projected(self, kept: NDArray) -> CoupledLaw:
        rows = kept[:, None]
        gain = np.where(rows, self.gain, 0)
        return CoupledLaw(np.where(kept, self.offset, 0), gain, np.where(rows, self.root, 0))

    def widened(self, other: CoupledLaw, evidence: NDArray) -> CoupledLaw:
        added = other._scatter(evidence)
        return self._replace(root=np.concatenate([self.root, added], axis=1))

    def bias(
        self, other: CoupledLaw, v: NDArray, evidence: NDArray | None
    ) -> tuple[NDArray, NDArray]:
        gap = self.minus(other)
        shift = gap.offset + bases.times(gap.gain, v)
        squares = power(shift)
        if evidence is not None:
            squares += power(gap._scatter(evidence)).sum(axis=1)
        return shift, np.fmin(squares, np.inf)

    def _scatter(self, evidence: NDArray) -> NDArray:
        """A root of the covariance of its mean, over the observations."""
        if evidence.ndim == 3:
            return bases.product(self.gain, evidence)
        return self.gain * np.sqrt(evidence)

    def turned(self, turn: NDArray) -> CoupledLaw:
        """The law of turn·x."""
        gain = bases.product(turn, self.gain)
        return CoupledLaw(bases.times(turn, self.offset), gain, bases.product(turn, self.root))

    def squared_spread(self, other: CoupledLaw) -> NDArray:
        return np.fmin(squared_bures(self.root, other.root), np.inf)

    def by_channel(self, basis: bases.Basis, weight: NDArray) -> NDArray:
        vectors = bases.vectors(basis, *self.offset.shape)
        return np.einsum("ckn,n->c", power(bases.product(vectors, self.root)), weight)

    def surprise(self, error: CoupledLaw, shift: NDArray, kept: NDArray) -> NDArray:
        channels = len(kept)
        identity = np.broadcast_to(np.eye(channels)[..., None], (channels, *kept.shape))
        root = self.projected(kept).root
        scale = _norm(root) + ~kept.any(axis=0)
        # The modes left out get a unit variance, which adds nothing to either term.
        filled = np.concatenate([root * (1 / scale), identity * ~kept], axis=1)
        stacked = np.concatenate([bases.adjoint(np.nan_to_num(filled)), identity])
        deviations = orthogonalise(stacked, len(stacked) - channels)
        whitening = bases.adjoint(stacked[-channels:]) / (scale * deviations[:, None])

        errors = np.concatenate([shift[:, None], error.root], axis=1) * kept[:, None]
        squares = power(bases.product(whitening, errors)).sum(axis=(0, 1))
        return squares + 2 * (np.log(deviations).sum(axis=0) + kept.sum(axis=0) * np.log(scale))


def squared_bures(one: NDArray, other: NDArray) -> NDArray:
    """The squared Bures distance between F₁ F₁ᴴ and F₂ F₂ᴴ, as each mode's share (C, n).

    With F₂ᴴ F₁ = U S Vᴴ, it is ‖F₁ V − F₂ U‖² + ‖F₂ − F₂ U Uᴴ‖², where the second term is for the
    columns that U lacks. The usual trace formula loses half its digits on singular covariances.
    """
    narrow, wide = sorted([one, other], key=np.size)
    cross = bases.product(bases.adjoint(wide), narrow) * (1 / (_norm(one) * _norm(other) + _TINY))
    cross[..., ~np.isfinite(cross.sum(axis=(0, 1)))] = 0  # an overflow shows in the gaps instead
    stacked = np.concatenate([cross, narrow])
    orthogonalise(stacked, len(cross))
    left, turned = np.split(stacked, [len(cross)])
    matched = bases.product(wide, left)
    unmatched = wide - bases.product(matched, bases.adjoint(left))
    return power(turned - matched).sum(axis=1) + power(unmatched).sum(axis=1)


def _norm(matrices: NDArray) -> NDArray:
    return np.sqrt(power(matrices).sum(axis=(0, 1)))
