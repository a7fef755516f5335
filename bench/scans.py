"""The same recursion as ours, written plainly in NumPy and as a JAX scan."""

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
COVARIANCES = {
    "DPS": lambda lam, g, s2, u, inverse: s2,
    "PiGDM": lambda lam, g, s2, u, inverse: u * g + s2,
    "CGDM": lambda lam, g, s2, u, inverse: u * g * lam * inverse + s2,
}


def peer_recursion(sampler, xp, lam, g, sigma, weight=1.0, report=None):
    """(P, G, V) in NumPy or JAX; and in JAX, `report(P, G, V, ᾱ)` after each step."""
    abar, beta = sampler.schedule.abar, sampler.schedule.betas
    before, root = np.append(1, abar[:-1]), np.sqrt(1 - beta)
    columns = abar, 1 - abar, np.sqrt(abar * before), root * (1 - before), np.sqrt(abar), beta
    rows = xp.column_stack([*columns, weight * sampler.weight * beta / root, before])[::-1]

    def step(state, row):
        (P, G, V), (abar, u, keep, k, root, c2, q, before) = state, row
        inverse = 1 / (abar * lam + u)
        J = root * lam * inverse
        b = q * J / COVARIANCES[sampler.name](lam, g, sigma**2, u, inverse)
        a = (keep * lam + k) * inverse - b * J * g
        state = a * P, a * G + b, a * a * V + c2
        return state, report and report(*state, before)

    state = xp.ones_like(lam), xp.zeros_like(lam), xp.zeros_like(lam)
    if xp is not np:
        return jax.lax.scan(step, state, rows)
    for row in rows:
        state = step(state, row)[0]
    return state, None


def peer_law(sampler, xp, spectrum, mean, psf, sigma, v):
    """A function for the law's mean and variances, by the same recursion on the half spectrum."""
    first_root = sampler.schedule.abar[-1] ** 0.5

    def law(lam, psf, v):
        padded = xp.pad(psf, [(0, n - k) for n, k in zip(v.shape, psf.shape, strict=True)])
        h = xp.fft.rfft2(xp.roll(padded, [-(k // 2) for k in psf.shape], (0, 1)))
        (P, G, V), _ = peer_recursion(sampler, xp, lam, h.real**2 + h.imag**2, sigma)
        shift = xp.fft.irfft2(G * h.conj() * xp.fft.rfft2(v - mean * psf.sum()), v.shape)
        return mean * (1 - P[0, 0] * first_root) + shift, V + P**2

    half = spectrum[:, : v.shape[1] // 2 + 1].copy()
    compiled = law if xp is np else jax.jit(law)
    return lambda: jax.block_until_ready(compiled(half, psf, v))
