"""The same recursion as ours, written plainly in NumPy and as a JAX scan."""

import jax
import jax.numpy as jnp
import numpy as np

import spectral_diff as sd

jax.config.update("jax_enable_x64", True)
COVARIANCES = {
    "DPS": lambda lam, g, s2, u, inverse: s2,
    "PiGDM": lambda lam, g, s2, u, inverse: u * g + s2,
    "CGDM": lambda lam, g, s2, u, inverse: u * g * lam * inverse + s2,
    "capped": lambda lam, g, s2, u, inverse: jnp.minimum(u * g, 0.1) + s2,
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


def jax_errors(problem, truth, curves=False):
    """A jitted function of ΠGDM's weight, for W₂ averaged over observations, or its curve."""
    sampler = sd.PiGDM()
    side = problem.prior.shape[0]
    counts = np.r_[1, np.full(side // 2 - 1, 2), 1]
    first_root = sampler.schedule.abar[-1] ** 0.5

    def halves(x):
        return x.prior.spectrum[:, : side // 2 + 1], x.transfer[:, : side // 2 + 1]

    def errors(weight, lam, h, true_lam, true_h):
        g = h.real**2 + h.imag**2
        evidence = jnp.abs(true_h) ** 2 * true_lam + truth.sigma**2
        true_gain = true_lam / evidence
        mu, true_mu = (side * x.prior.mean.flat[0] for x in (problem, truth))

        def squared(P, G, V, abar):
            root = jnp.sqrt(abar)
            if truth is problem:
                bias2 = (G - root * true_gain) ** 2 * g * evidence
            else:
                bias2 = jnp.abs(G * h.conj() - root * true_gain * true_h.conj()) ** 2 * evidence
            spread = jnp.sqrt(V + P**2) - jnp.sqrt(abar * true_gain * truth.sigma**2 + 1 - abar)
            shift = root * (mu - true_mu) - P[0, 0] * first_root * mu  # λ is zero at f = 0
            return (counts * (bias2 + spread**2)).sum() + shift**2

        report = squared if curves else None
        state, along = peer_recursion(sampler, jnp, lam, g, problem.sigma, weight, report)
        return jnp.sqrt(along[::-1] if curves else squared(*state, 1.0))

    compiled = jax.jit(errors)
    arrays = [jnp.asarray(x) for x in (*halves(problem), *halves(truth))]
    return lambda weight=1.0: np.asarray(compiled(weight, *arrays))
