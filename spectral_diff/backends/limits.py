"""When a chain counts as diverged, or as blowing up on the way. Each limit is reached at 1."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.model.batch import Batch
from spectral_diff.model.law import LinearLaw

_ROUND_OFF = 1e-7  # the error of one step on float32 images


def excess(batch: Batch, law: LinearLaw, growth: NDArray | None) -> NDArray:
    """Each mode's noise and random bias, as a share of 100 (1 + λ).

    Round-off counts as noise, multiplied by `growth` in variance. A chain that adds none of its own
    can amplify round-off so much that neither it nor its computed law keeps a right digit.
    """
    error = law.variance + power(law.gain - batch.posterior().gain) * batch.evidence
    if growth is not None:
        error += _ROUND_OFF**2 * growth
    return np.fmin(error / _limit(batch), np.inf)


def surge(batch: Batch, peak_growth: NDArray) -> NDArray:
    """Each mode's largest amplification, whose square is given, as a share of 10 √(1 + λ).

    Without guidance a chain amplifies by up to about √(1 + λ), to reach the prior's scale.
    """
    return np.sqrt(peak_growth / _limit(batch))


def _limit(batch: Batch) -> NDArray:
    return 100 * (1 + batch.lam)
