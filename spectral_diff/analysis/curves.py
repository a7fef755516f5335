"""The distance between the chain at every t and the true p_t(· | v)."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.modes import Modes, Response, power
from spectral_diff.samplers.chain import ABAR, Chain


def squared_curves(chain: Chain, modes: Modes, v: NDArray | None) -> NDArray:
    """W₂² (2, T + 1) on the support and off it, for t = 0 … T. With no v, the mean over all."""
    start, posterior, n = chain.start(modes), modes.posterior(), len(modes.mu)
    abar = chain.table[0, ABAR]
    root = np.sqrt(abar)

    # Each step is real, so a mode's mean moves in the plane that r and the start span.
    residual = np.sqrt(modes.evidence) if v is None else modes.residual(v)
    r, mean = modes.h.conj() * residual, start.slope(modes.h) * residual
    fixed = np.zeros(len(r), complex)
    fixed[:n] = modes.offset(start) - root * modes.mu
    size = np.abs(r)
    turned = (mean if v is None else mean + fixed) * np.where(size > 0, r.conj() / size, 1)
    across = np.sqrt(turned.imag**2 + power(fixed)) if v is None else turned.imag

    scale = chain.data_range
    state = np.array([
        turned.real / scale, across / scale, start.variance / scale**2, size / scale,
        posterior.gain * size / scale, posterior.variance / scale**2, modes.weight,
    ])  # fmt: skip
    lam, g, sigma2 = chain.arguments(modes)
    out = np.zeros((2, len(chain.table) + 1))
    for side, chosen in zip(out, (lam > 0, lam == 0), strict=True):
        if chosen.any():
            batch = lam[chosen], g[chosen], state.compress(chosen, axis=1)
            if chain.blind and not batch[0].any() and np.ptp(batch[2][2]) == 0:
                batch = lam[chosen][:1], g[:1], _merged(batch[2])
            side[1:] = chain.on_device("track")(*batch[:2], sigma2, chain.table, batch[2])
    out *= scale**2

    noisy = abar * posterior.variance + (1 - abar) * scale**2
    target = Response(root * posterior.carry, None, root * posterior.gain, noisy)
    out[:, 0] = modes.total(np.add(*modes.distance(start, target, v)))
    return np.fmin(out[:, ::-1], np.inf)


def _merged(state: NDArray) -> NDArray:
    """One mode for many that share a chain and differ only in their means."""
    weight = state[6].sum()
    mean = np.sqrt((state[6] * (state[0] ** 2 + state[1] ** 2)).sum() / weight)
    return np.array([[0], [mean], [state[2, 0]], [0], [0], [0], [weight]])
