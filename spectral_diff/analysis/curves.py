"""The distance between the chain at every t and the true p_t(· | v)."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.model.modes import Modes
from spectral_diff.samplers.chain import ABAR, Chain


def squared_curves(chain: Chain, modes: Modes, v: NDArray | None) -> tuple[NDArray, NDArray]:
    """The chain's `jump`, and W₂² (2, T + 1) on the support and off it, for t = 0 … T.

    With no v, W₂² is the mean over all.
    """
    start = chain.start(modes)
    posterior = modes.posterior()
    n = len(modes.mu)
    residual = np.sqrt(modes.evidence) if v is None else modes.residual(v)
    r = modes.h.conj() * residual
    mean = start.slope(modes.h) * residual
    fixed = modes.offset(start) - np.sqrt(chain.table[0, ABAR]) * modes.mu
    if v is not None:
        mean[:n] += fixed

    # Each step is real, so a mode's mean moves in the plane that r and the start span.
    scale = chain.data_range
    size = np.sqrt(power(r))
    turned = mean * np.where(size > 0, r.conj() * (1 / size), 1)
    along = turned.real
    across = turned.imag**2
    if v is None:
        across[:n] += power(fixed)
    if chain.shared(modes) and np.ptp(start.variance) == 0:  # only the means differ
        weight = modes.weight.sum()
        across = ((along**2 + across) * modes.weight).sum() / weight
        state = np.array([[0, np.sqrt(across), start.variance[0], 0, 0, 0, weight]]).T.copy()
    else:
        rows = start.variance, size, posterior.gain * size, posterior.variance, modes.weight
        state = np.array([along, np.sqrt(across), *rows])
    state *= scale ** -np.array([[1.0], [1], [2], [1], [1], [2], [0]])
    jump, sums = chain.track(modes, state)
    return jump, np.fmin(sums.T[:, ::-1], np.inf)
