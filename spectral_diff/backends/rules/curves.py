"""Preparing `loops.track`, which finds W₂ at every t in the same pass as the recursion.

At time t a mode's mean is √ᾱ μ + P·start + G·r, and its target is √ᾱ μ + √ᾱ·truth. Each of start,
r and truth is linear in v, and so is a short vector: its value for one v, or else its mean and its
deviation over all. P and G are real, so only the three vectors' lengths and angles matter. Those
are given by coordinates along r, across it towards the start, and beyond the reach of both.
"""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.model.batch import Batch
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.support import is_null, on_and_off
from spectral_diff.model.trial import Trial

Term = tuple[NDArray, NDArray]  # the offset and the gain of a linear function of v


def chain_terms(batch: Batch, start: LinearLaw, abar: float) -> tuple[Term, Term]:
    """What P and G multiply: the mean of ỹ_T, from its law and ᾱ there; and r = h̄ (v − h μ)."""
    begin = start.offset - np.sqrt(abar) * batch.mu, start.gain
    r = -batch.g * batch.mu, batch.h.conj()
    return begin, r


class Tracks:
    """For a trial whose two priors share their eigenvectors.

    Args:
        trial: The trial.
        start: The law of y_T.
        abar: ᾱ at each t, from T down to 0.
    """

    def __init__(self, trial: Trial, start: LinearLaw, abar: NDArray) -> None:
        believed = trial.believed
        posterior = trial.truth.posterior()
        self._trial = trial
        self._abar = abar
        self._start_variance = np.broadcast_to(start.variance, believed.lam.shape)
        self._true_variance = posterior.variance

        begin, r = (self._vector(*term) for term in chain_terms(believed, start, abar[0]))
        truth = self._vector(posterior.offset - believed.mu, posterior.gain)
        self._vectors = r, begin, truth

    def _vector(self, offset: NDArray, gain: NDArray) -> NDArray:
        """offset + gain·v, as (1 or 2, C, n)."""
        truth = self._trial.truth
        if self._trial.v is not None:
            return (offset + gain * self._trial.v)[None]
        return np.array([offset + gain * truth.expected, gain * np.sqrt(truth.evidence)])

    def state(self, c: int, one_chain: bool) -> tuple[NDArray, NDArray]:
        """The `state` of the c-th modes, and the part (2, T + 1) of W₂² that no chain can reach.

        If they all take `one_chain` and have one target, the state is of one mode that stands for
        all: its vectors are theirs, end to end.
        """
        vectors = [x[:, c] for x in self._vectors]
        weight = self._trial.truth.weight
        start_variance = self._start_variance[c]
        true_variance = self._true_variance[c]
        if one_chain and is_null(true_variance) and np.ptp(start_variance) == 0:
            share = np.sqrt(weight / weight.sum())
            vectors = [(x * share).reshape(-1, 1) for x in vectors]
            weight = weight.sum(keepdims=True)
            start_variance = start_variance[:1]
            true_variance = true_variance[:1]

        r, start, truth = vectors
        r_length, along = _direction(r)
        start_along, start = _split(start, along)
        truth_along, truth = _split(truth, along)
        start_across, across = _direction(start)
        truth_across, truth = _split(truth, across)

        state = [r_length, start_along, start_across, start_variance]
        state += [truth_along, truth_across, true_variance, weight]
        beyond = on_and_off(power(truth).sum(axis=0, keepdims=True), true_variance[None], weight)
        return np.array(state), np.outer(beyond, self._abar)


def _direction(vector: NDArray) -> tuple[NDArray, NDArray]:
    """Each mode's length, and its unit vector, which is zero if the length is."""
    length = np.sqrt(power(vector).sum(axis=0))
    return length, vector * np.where(length > 0, 1 / length, 0)


def _split(vector: NDArray, unit: NDArray) -> tuple[NDArray, NDArray]:
    """Each mode's coordinate along a unit vector, and the rest of the vector."""
    coordinate = (vector * unit.conj()).real.sum(axis=0)
    return coordinate, vector - coordinate * unit
