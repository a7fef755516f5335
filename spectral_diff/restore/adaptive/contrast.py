"""The local contrast S, as `splitting` takes it: the covariance of L x near each pixel.

Under the fitted prior alone it would be I, and so it is taken to be at first.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import inline, kernel
from spectral_diff.engine.local import TABULATED, by_pixel, looked_up, smoothed

FLOOR = np.float32(0.01)
_UNSURE = np.float32(0.04)  # the contrast that a flat place may have, unseen under the noise
_ROUND = np.float32(0.02)  # the share by which S is moved towards having no direction
_THINNED = np.float32(0.7)  # the share of the data down to which a loss only thins them
_STEPS = 4  # bins of the ratio of signal to noise in each octave


def uniform(channels: int, directions: int, size: tuple[int, ...]) -> NDArray:
    contrast = np.ones((channels, 2 * directions - 1, *size), np.float32)
    contrast[:, 2:] = 0
    return contrast


def strength(contrast: NDArray) -> NDArray:
    """One component's s: the mean of S's diagonal."""
    return contrast[0] if len(contrast) == 1 else (contrast[0] + contrast[1]) / 2


def widen(contrast: NDArray) -> None:
    """Allow for S's own error, in place: an edge may lie a little off, and noise hides detail."""
    for entries in contrast:
        for entry in entries:
            entry[...] = smoothed(entry)
        entries[:2] += _UNSURE


def draw(contrast: NDArray, rng: np.random.Generator) -> NDArray:
    """Values (C, D, *size) with the covariance S at each pixel."""
    out = rng.standard_normal(
        (len(contrast), min(contrast.shape[1], 2), *contrast.shape[2:]), np.float32
    )
    root = np.sqrt(contrast[:, 0])
    if out.shape[1] == 2:
        lean = contrast[:, 2] / root
        out[:, 1] = lean * out[:, 0] + np.sqrt(np.maximum(contrast[:, 1] - lean**2, 0)) * out[:, 1]
    out[:, 0] *= root
    return out


def tabulated(ratios: NDArray, weights: NDArray) -> NDArray:
    """Σ weight/(1 + s·ratio), at each s of `TABULATED`. Close ratios are taken together."""
    bins = np.rint(_STEPS * np.log2(np.clip(ratios, 1e-30, 1e30))).astype(int)
    bins -= bins.min(initial=0)
    totals = np.bincount(bins, weights)
    used = totals > 0
    means = np.bincount(bins, weights * ratios)[used] / totals[used]
    return (1 / (1 + np.outer(TABULATED, means))) @ totals[used]


def shares(ratios: NDArray) -> NDArray:
    """γ at each s: the mean share of a frequency that the data decide, from its g λ/σ²."""
    return TABULATED * tabulated(ratios, ratios / len(ratios))


def update(
    contrast: NDArray,
    whitened: NDArray,
    gamma: NDArray,
    weight: NDArray,
    share: NDArray,
    passes: int,
) -> None:
    """MacKay's rule for one component: the estimate's local power, over the part that it shows.

    Args:
        contrast: S, which is changed in place.
        whitened: L x.
        gamma: From `shares`.
        weight: That of the data near each pixel, if all were seen.
        share: The share of them that was. Where that is small, the contrast is kept.
        passes: Of the window over which the power is taken.
    """
    shown = np.empty_like(share)
    by_pixel(_informed, weight, share, contrast[0], contrast[len(whitened) - 1], shown)
    shown = smoothed(looked_up(gamma / len(whitened), shown), passes)
    for entry, (i, j) in zip(contrast, ((0, 0), (1, 1), (0, 1)), strict=False):
        product = np.empty_like(entry)
        by_pixel(np.multiply, whitened[i], whitened[j], product)
        by_pixel(_renew, smoothed(product, passes), shown, share, entry)
    if len(contrast) == 1:
        by_pixel(partial(np.add, FLOOR), contrast, contrast)
    else:
        by_pixel(_round_off, *contrast)


@inline
def blindness(share: Any) -> Any:
    """From 0 to 1, how far a place is unseen, for the share of the data near it that was seen."""
    return np.maximum(np.float32(1) - share / _THINNED, np.float32(0))


@kernel
def _informed(weight: NDArray, share: NDArray, first: NDArray, last: NDArray, out: NDArray) -> None:
    """s times the weight of the data that were seen."""
    for i in range(len(out)):
        seen = max(share[i], np.float32(0.25))
        out[i] = np.float32(0.5) * (first[i] + last[i]) * weight[i] * seen


@kernel
def _renew(local_power: NDArray, shown: NDArray, share: NDArray, entry: NDArray) -> None:
    for i in range(len(entry)):
        entry[i] = local_power[i] / shown[i] + blindness(max(share[i], np.float32(0))) * entry[i]


@kernel
def _round_off(s00: NDArray, s11: NDArray, s01: NDArray) -> None:
    for i in range(len(s00)):
        added = _ROUND * np.float32(0.5) * (s00[i] + s11[i]) + FLOOR
        kept = np.float32(1) - _ROUND
        s00[i] = kept * s00[i] + added
        s11[i] = kept * s11[i] + added
        s01[i] = kept * s01[i]
