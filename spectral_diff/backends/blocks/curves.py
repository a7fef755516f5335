"""W₂ at every step, for blocks that are judged against their own posterior.

The spread is tr V + tr T − 2 ‖Fᴴ G‖₁, for V = F Fᴴ and the target T = G Gᴴ. That needs singular
values alone, in the engine's own coordinates, and is many times faster than the polar form. Where
it would lose too many digits to cancellation, the polar form is used after all.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.chain import Coordinates, LawChain
from spectral_diff.backends.interface import curve_of
from spectral_diff.engine import lanes as vectors
from spectral_diff.engine import matrices
from spectral_diff.engine.arrays import power
from spectral_diff.engine.basis import adjoint, product
from spectral_diff.engine.jacobi import sweep
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.lanes import (
    add_product,
    conj,
    dot,
    inlined,
    lanes,
    maximum,
    real,
    sqrt,
    zero_like,
)
from spectral_diff.model.blocks.batch import BlockLaw
from spectral_diff.model.coupled import CoupledLaw
from spectral_diff.model.support import support
from spectral_diff.model.tiling import weighted_sum
from spectral_diff.model.trial import Trial

_LEAST_SHARE = 1e-11  # of the traces, at which W₂ is still right to about 1e-10 of their root
_NO_ROOT = np.empty(0)  # a bias needs none
_WIDEST = 48  # beyond this, LAPACK is faster


class OwnCurve:
    """`curve_of` for one state after another of a chain."""

    def __init__(self, trial: Trial, chain: LawChain) -> None:
        self._trial = trial
        self._chain = chain
        batch = trial.believed
        posterior = batch.posterior()
        live = chain.coordinates.live
        self._target = _Target(chain.coordinates.covariance(posterior.covariance))
        self._on_support = support(batch.lam)[live]

        # The mean is linear in [1; v]. Each column of `probes` is v, or adds to its covariance.
        centre = batch.expected if trial.v is None else trial.v
        self._probes = np.vstack([np.ones(centre.shape[1]), centre])[:, None]
        if trial.v is None:
            scatter = np.pad(batch.evidence, ((1, 0), (0, 0), (0, 0)))
            self._probes = np.hstack([self._probes, scatter])
        centred = np.hstack([(posterior.offset - batch.mu)[:, None], posterior.gain])
        self._means = product(chain.coordinates.turned(centred), self._probes)

    def squares(self, abar: float, u: float) -> NDArray:
        """W₂² to the posterior at this noise level: whole, and on the support."""
        weight = self._trial.truth.weight
        columns, covariance = self._chain.followed()
        bias = power(product(columns, self._probes) - np.sqrt(abar) * self._means).sum(axis=1)
        variances = matrices.diagonal(covariance).real
        targets = self._target.variances(abar, u)
        followed = self._target.squared_distance(bias, covariance, abar, u, weight)
        if followed is None:
            return curve_of(self._trial, [(self._chain.law(), abar, u)])[:, 0]

        # A mode with λ = 0 is independent of the others, whether it is followed or not.
        off = np.where(self._on_support, 0, bias + (np.sqrt(variances) - np.sqrt(targets)) ** 2)
        means, left_out = self._chain.left_out()
        others = power(means) + (np.sqrt(left_out) - np.sqrt(u)) ** 2
        whole = followed + weighted_sum(others, weight)
        return np.array([whole, max(followed - weighted_sum(off, weight), 0.0)])


class LawCurve:
    """The same for whole laws, which must be real wherever the posterior is, in `Coordinates`."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        batch = trial.believed
        self._coordinates = Coordinates(batch, np.ones(len(batch.lam), bool))
        self._target = _Target(self._coordinates.covariance(batch.posterior().covariance))
        self._on_support = support(batch.lam)

    def squares(self, law: BlockLaw, abar: float, u: float) -> NDArray:
        trial = self._trial
        posterior = trial.truth.posterior()
        means = CoupledLaw(law.offset, law.gain, _NO_ROOT)
        target = CoupledLaw(
            np.sqrt(abar) * posterior.offset, np.sqrt(abar) * posterior.gain, _NO_ROOT
        )
        _, bias = trial.bias(means, target)
        covariance = self._coordinates.covariance(law.covariance)
        distance = partial(self._target.squared_distance, abar=abar, u=u, weight=trial.truth.weight)
        whole = on_support = distance(bias, covariance)
        if not (kept := self._on_support).all():  # give the other modes the target's own law
            covariance = covariance * (kept[:, None] & kept)
            matrices.diagonal(covariance)[~kept] = u
            on_support = distance(bias * kept, covariance)
        if whole is None or on_support is None:
            return curve_of(trial, [(law, abar, u)])[:, 0]
        return np.array([whole, on_support])


class _Target:
    """The posterior's covariances, which are noised to ᾱ·covariance + u."""

    def __init__(self, covariance: NDArray) -> None:
        self._covariance = covariance
        self._packed = vectors.pack(covariance[np.tril_indices(len(covariance))])

    def variances(self, abar: float, u: float) -> NDArray:
        return abar * matrices.diagonal(self._covariance).real + u

    def squared_distance(
        self, bias: NDArray, covariance: NDArray, abar: float, u: float, weight: NDArray
    ) -> float | None:
        """W₂², from each mode's squared `bias`; None if too many digits would be lost."""
        traces = weighted_sum(matrices.diagonal(covariance).real + self.variances(abar, u), weight)
        overlap = weighted_sum(self._overlaps(covariance, abar, u), weight)
        square = weighted_sum(bias, weight) + traces - 2 * overlap
        return None if square < _LEAST_SHARE * traces else square

    def _overlaps(self, covariance: NDArray, abar: float, u: float) -> NDArray:
        """‖Fᴴ G‖₁ for each block."""
        n, _, blocks = covariance.shape
        if n > _WIDEST:
            target = abar * self._covariance
            matrices.diagonal(target)[...] += u
            cross = product(adjoint(matrices.root(covariance)), matrices.root(target))
            if not np.isfinite(cross).all():
                return np.full(blocks, np.nan)
            return np.linalg.svdvals(matrices.stacked(cross)).sum(axis=1)
        own = vectors.pack(covariance[np.tril_indices(n)].astype(self._packed.dtype, copy=False))
        out = vectors.empty((len(own),), float)
        _overlaps(own, self._packed, abar, u, vectors.empty((3, n, n), own.dtype), out)
        return vectors.unpack(out, blocks)


@kernel
def _overlaps(
    own: NDArray, posterior: NDArray, abar: float, u: float, room: NDArray, out: NDArray
) -> None:
    F = lanes(room)[0]
    G = lanes(room)[1]
    cross = lanes(room)[2]
    n = len(F)
    for group in range(len(own)):
        _cholesky(lanes(own)[group], 1.0, 0.0, F)
        _cholesky(lanes(posterior)[group], abar, u, G)
        for i in range(n):
            for j in range(n):
                total = zero_like(F[0, 0])
                for k in range(max(i, j), n):
                    total = add_product(total, F[k, i], conj(G[k, j]))
                cross[i, j] = total
        sweep(cross, n, 1e-16, np.inf)  # the sum's error is of the order of the squared cosines
        norm = real(zero_like(F[0, 0]))
        for i in range(n):
            norm = norm + sqrt(real(dot(cross[i], cross[i], n)))
        lanes(out)[group] = norm


@inlined
def _cholesky(triangle: Any, scale: float, shift: float, L: Any) -> None:
    """Fill the lower triangle of L with the factor of scale·triangle + shift·I."""
    for i in range(len(L)):
        entries = triangle[i * (i + 1) // 2 :]
        for j in range(i):
            L[i, j] = (scale * entries[j] - dot(L[i], L[j], j)) / real(L[j, j])
        variance = scale * real(entries[i]) + shift
        pivot = maximum(variance - real(dot(L[i], L[i], i)), 1e-16 * variance + 1e-300)
        L[i, i] = zero_like(L[i, i]) + sqrt(pivot)
