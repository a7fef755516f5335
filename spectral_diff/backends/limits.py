"""When a chain counts as diverged, or as blowing up on the way. Each limit is reached at 1."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.engine.jit import kernel
from spectral_diff.model.batch import Batch
from spectral_diff.model.law import LinearLaw

_LIMIT = 100  # times 1 + λ, in variance
_PASSING = 1e8  # the same, for a block's variance on the way
_ROUND_OFF = 1e-7  # the error of one step on float32 images


def excess(batch: Batch, law: LinearLaw, growth: NDArray | None) -> NDArray:
    """Each mode's noise and random bias, as a share of 100 (1 + λ).

    Round-off counts as noise, multiplied by `growth` in variance. A chain that adds none of its own
    can amplify round-off so much that neither it nor its computed law keeps a right digit.
    """
    shares = np.empty(batch.lam.shape)
    noise = law.variance if growth is None else with_round_off(law.variance, growth)
    for lam, gain, variance, out in zip(batch.lam, law.gain, noise, shares, strict=True):
        _excess(lam, batch.h, batch.g, batch.sigma2, gain, variance, out)
    return shares


def with_round_off(variance: NDArray, growth: NDArray) -> NDArray:
    return variance + _ROUND_OFF**2 * growth


def block_excess(lam: NDArray, variance: NDArray, gaps: NDArray, peak: NDArray) -> NDArray:
    """`excess` on blocks, from a root of the random bias's covariance and the `peak` variances.

    Round-off in a large variance reaches all of a block's modes, and stays. So a chain has also
    diverged if one passes 10⁸ (1 + λ) on the way, for the block's largest λ.
    """
    at_the_end = (variance + power(gaps).sum(axis=1)) / (_LIMIT * (1 + lam))
    on_the_way = peak / (_PASSING * (1 + lam.max(axis=0)))
    return np.fmin(np.maximum(at_the_end, on_the_way), np.inf)


def surge(lam: NDArray, peak_growth: NDArray) -> NDArray:
    """Each mode's largest amplification, whose square is given, as a share of 10 √(1 + λ).

    Without guidance a chain amplifies by up to about √(1 + λ), to reach the prior's scale.
    """
    return np.sqrt(peak_growth / (_LIMIT * (1 + lam)))


@kernel
def _excess(
    lam: NDArray, h: NDArray, g: NDArray, sigma2: float, gain: NDArray, noise: NDArray, out: NDArray
) -> None:
    for i in range(len(lam)):
        evidence = g[i] * lam[i] + sigma2
        of_data = lam[i] / evidence
        gap = (gain[i].real - of_data * h[i].real) ** 2 + (gain[i].imag + of_data * h[i].imag) ** 2
        share = (noise[i] + gap * evidence) / (_LIMIT * (1 + lam[i]))
        out[i] = share if share < np.inf else np.inf  # NaN is overflow
