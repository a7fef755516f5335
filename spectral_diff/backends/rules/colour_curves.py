"""Curves between two priors that differ in their eigenvectors, in up to three channels.

`curve_of` serves any number of channels, at the price of two decompositions for each block and
step. Here the bias is a quadratic form in the channels' P and G and in √ᾱ, and the distance between
the covariances follows from three invariants. Both can cancel, so each sum comes with its scale,
and a level at which too few digits remain is left to `curve_of`.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from spectral_diff.backends.rules.curves import chain_terms
from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import checkpoint, chunks
from spectral_diff.model.batch import Batch
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.support import support
from spectral_diff.model.trial import Trial

CHANNELS = 3  # fewer are padded with modes that are zero
_BLOCKS = 128  # worked on together, in cache
# The least share of its scale at which a sum is trusted. Its root is then within 1e-10 a mode.
_LEAST_SHARE = 1e-12
_TINY = 1e-300

Levels = tuple[NDArray, NDArray]
Histories = Callable[[Batch], Iterable[tuple[slice, NDArray]]]


class View(NamedTuple):
    """Some blocks, seen on the true modes that are `kept`. Blocks lie along the last axis.

    Attributes:
        gram: The form (7, 7) that gives bias² from the three P, the three G and √ᾱ.
        shares: The share (3, 3) of each believed mode, in a column, that lies along each true one.
        kept: 1 or 0 for each true mode.
        start_variance: That of each believed mode at T.
        true_variance: That of each true mode, under the posterior.
    """

    gram: NDArray
    shares: NDArray
    kept: NDArray
    start_variance: NDArray
    true_variance: NDArray


def curve(
    trial: Trial, start: Callable[[Batch], LinearLaw], histories: Histories, levels: Levels
) -> tuple[NDArray, NDArray]:
    """What `curve_of` would give at these levels, and whether each level is left for it to find.

    Args:
        trial: The trial.
        start: Gives a batch's law of y_T.
        histories: Gives a batch's (P, G, V) at runs of levels, as (CHANNELS, levels, 3, n).
        levels: ᾱ and 1 − ᾱ at each t, from T down to 0.
    """
    abar, u = levels
    sums = np.zeros((2, 2, len(abar)))  # by view, W₂² and its scale
    if len(trial.truth.lam) > CHANNELS:
        return sums[:, 0], np.ones(len(abar), bool)
    for run in chunks(len(trial.truth.h), _BLOCKS):
        blocks = trial.blocks(run)
        views = _views(blocks, start(blocks.believed), abar[0])
        for at, history in histories(blocks.believed):
            checkpoint()
            found = [_sums(x, history, abar[at], u[at], blocks.truth.weight) for x in views]
            sums[..., at] += found
    squares, scales = sums.swapaxes(0, 1)
    inexact = (squares < _LEAST_SHARE * scales) & np.isfinite(scales)
    return squares, inexact[0] | inexact[1]


def _views(trial: Trial, start: LinearLaw, abar: float) -> list[View]:
    """The whole and, if that is less, the true prior's support. `start` and ᾱ are those at T."""
    turn = _unitary(trial.turn)
    vectors = _vectors(trial, turn, start, abar)
    shape = trial.truth.lam.shape
    shares = _padded(_padded(power(turn)), axis=1)
    for c in range(shape[0], CHANNELS):
        shares[c, c] = 1
    start_variance = _padded(np.broadcast_to(start.variance, shape))
    true_variance = _padded(trial.truth.posterior().variance)

    def view(kept: NDArray) -> View:
        rows = (vectors * kept[:, None]).reshape(len(vectors), -1, shape[1])
        parts = np.concatenate([rows.real, rows.imag], axis=1)
        gram = np.einsum("akn,bkn->abn", parts, parts, order="C")
        return View(gram, shares, _padded(kept), start_variance, true_variance)

    inside = support(trial.truth.lam)
    whole = view(np.ones(shape))
    return [whole] if inside.all() else [whole, view(inside.astype(float))]


def _unitary(turn: Any) -> NDArray:
    """The nearest unitary matrices, by Newton's steps. A float32 basis is too far off."""
    for _ in range(2):
        turn = 1.5 * turn - 0.5 * bases.product(turn, bases.product(bases.adjoint(turn), turn))
    return turn


def _vectors(trial: Trial, turn: NDArray, start: LinearLaw, abar: float) -> NDArray:
    """What each P, each G and √ᾱ multiply in the bias: (7, true modes, columns, n).

    The first column is for the given v, or for its mean. Any others are for its deviations.
    """
    believed = trial.believed
    truth = trial.truth
    if trial.v is None:
        deviations = np.eye(len(turn))[..., None] * np.sqrt(truth.evidence)
        v = np.concatenate([truth.expected[:, None], deviations], axis=1)
    else:
        v = trial.v[:, None]
    believed_v = bases.product(bases.adjoint(turn), v)

    def linear(offset: NDArray, gain: NDArray, columns: NDArray) -> NDArray:
        values = np.broadcast_to(gain, truth.lam.shape)[:, None] * columns
        values[:, 0] += offset
        return values

    begin, r = (linear(*term, believed_v) for term in chain_terms(believed, start, abar))
    posterior = truth.posterior()
    believed_mean = bases.product(turn, believed.mu[:, None])[:, 0]
    target = linear(posterior.offset - believed_mean, posterior.gain, v)
    by_mode = [_padded(np.einsum("ljn,jkn->jlkn", turn, x)) for x in (begin, r)]
    return np.concatenate([*by_mode, -target[None]])


def _padded(values: NDArray, axis: int = 0) -> NDArray:
    shape = list(values.shape)
    shape[axis] = CHANNELS - shape[axis]
    return np.concatenate([values, np.zeros(shape)], axis)


def _sums(view: View, history: NDArray, abar: NDArray, u: NDArray, weight: NDArray) -> NDArray:
    """The weighted sums (2, k) of W₂² and of its scale, at k levels."""
    out = np.empty((2, len(abar), len(weight)))
    _biases(history, abar, view.gram, out)
    _add_spreads(history, abar, u, view, out)
    return np.einsum("skn,n->sk", out, weight)


@kernel
def _biases(history: NDArray, abar: NDArray, gram: NDArray, out: NDArray) -> None:
    x = np.empty((len(gram), out.shape[2]))
    for k in range(len(abar)):
        for c in range(CHANNELS):
            for i in range(x.shape[1]):
                x[c, i] = history[c, k, 0, i]
                x[CHANNELS + c, i] = history[c, k, 1, i]
        x[-1] = math.sqrt(abar[k])
        square = out[0, k]
        scale = out[1, k]
        scale[:] = 0
        for a in range(len(x)):
            for i in range(len(scale)):
                scale[i] += gram[a, a, i] * x[a, i] * x[a, i]
        for i in range(len(scale)):
            square[i] = scale[i]
        for a in range(len(x)):
            for b in range(a):
                for i in range(len(square)):
                    square[i] += 2 * gram[a, b, i] * x[a, i] * x[b, i]


@kernel
def _add_spreads(history: NDArray, abar: NDArray, u: NDArray, view: View, out: NDArray) -> None:
    """Add tr D + tr T − 2 tr √(D T), for the chain's covariance D and the target's T."""
    count = out.shape[2]
    own = np.empty((CHANNELS, count))  # the eigenvalues of D
    true = np.empty((CHANNELS, count))  # and those of T
    size = np.empty(count)  # what both are divided by, so that no product overflows
    found = np.empty((4, count))
    for k in range(len(abar)):
        size[:] = _TINY
        for c in range(CHANNELS):
            for i in range(count):
                P = history[c, k, 0, i]
                own[c, i] = history[c, k, 2, i] + P * P * view.start_variance[c, i]
                true[c, i] = (abar[k] * view.true_variance[c, i] + u[k]) * view.kept[c, i]
                size[i] += own[c, i] + true[c, i]
        for c in range(CHANNELS):
            for i in range(count):
                own[c, i] /= size[i]
                true[c, i] /= size[i]
        _invariants(own, true, view.shares, view.kept, found)
        for i in range(count):
            traces = found[0, i]
            cross = _sum_of_roots(found[1, i], found[2, i], found[3, i])
            out[0, k, i] += size[i] * (traces - 2 * cross)
            out[1, k, i] += size[i] * traces


@register_jitable(fastmath={"contract"})
def _invariants(own: NDArray, true: NDArray, shares: NDArray, kept: NDArray, out: NDArray) -> None:
    """Fill `out` with tr D + tr T on the kept modes, and the three invariants of D T.

    By the Cauchy–Binet formula each is a sum of terms that are not negative, so none cancels.
    """
    traces, first, second, third = out[0], out[1], out[2], out[3]
    for i in range(len(traces)):
        traces[i] = true[0, i] + true[1, i] + true[2, i]
        first[i] = second[i] = 0.0
        third[i] = true[0, i] * true[1, i] * true[2, i] * own[0, i] * own[1, i] * own[2, i]
    for row in range(CHANNELS):
        for j in range(CHANNELS):
            for i in range(len(traces)):
                along = own[j, i] * shares[row, j, i]
                traces[i] += along * kept[row, i]
                first[i] += along * true[row, i]
            for i in range(len(traces)):
                others = own[j - 1, i] * own[j - 2, i] * true[row - 1, i] * true[row - 2, i]
                second[i] += others * shares[row, j, i]


@register_jitable(fastmath={"contract"}, error_model="numpy", forceinline=True)
def _sum_of_roots(first: float, second: float, third: float) -> float:
    """s = √a + √b + √c, from a + b + c, ab + bc + ca and abc.

    It solves s² = first + 2 √(second + 2 s √third). The guess is under 20% too high, and three
    of Newton's steps take that to round-off.
    """
    root = math.sqrt(third)
    total = math.sqrt(first + 2 * math.sqrt(3 * second))
    total = _newton(total, first, second, root)
    total = _newton(total, first, second, root)
    return _newton(total, first, second, root)


@register_jitable(fastmath={"contract"}, error_model="numpy", forceinline=True)
def _newton(total: float, first: float, second: float, root: float) -> float:
    pairs = math.sqrt(second + 2 * total * root)
    mapped = math.sqrt(first + 2 * pairs)
    return mapped + (mapped - total) * root / (mapped * pairs - root + _TINY)
