"""Each published sampler against its update, written in pixel space on matrices.

A random vector is held as a matrix: its mean, then its loadings on all the noise drawn so far.
"""

from itertools import pairwise

import numpy as np
import pytest
from cases import assume_stable, cases, close, fixed_case, observations, same_law, schedules
from hypothesis import given, settings
from hypothesis import strategies as st

import spectral_diff as sd
from spectral_diff import dense

LEVELS = sd.Schedule.linear().sigmas


class Pixels:
    def __init__(self, case):
        p = case.matrices
        self.mu, self.cov, self.A, self.sigma = p.mean, p.covariance, p.operator, p.sigma
        self.v, self.eye = case.v.ravel(), np.eye(case.v.size)
        self.zero = np.zeros((len(self.v), 1))

    def plus(self, x, vector):
        return np.column_stack([x[:, 0] + vector, x[:, 1:]])

    def noisy(self, x, factor):
        loadings = np.column_stack(
            [x[:, 1:], factor * self.eye if np.ndim(factor) == 0 else factor]
        )
        return np.column_stack([x[:, 0], np.linalg.qr(loadings.T, mode="r").T])

    def denoised(self, x, level):
        """E[x₀ | x₀ + level·n = x]."""
        gain = self.cov @ np.linalg.inv(self.cov + level**2 * self.eye)
        return self.plus(gain @ self.plus(x, -self.mu), self.mu)

    def law(self, x):
        return dense.Gaussian(x[:, 0], x[:, 1:] @ x[:, 1:].T)


def abar(level):
    return 1 / (1 + level**2)


def diffpir(p, levels, strength, zeta):
    near = abar(LEVELS[np.argmin(np.abs(LEVELS - p.sigma))])
    b = np.sqrt(abar(levels[0]) / near)
    x = p.noisy(p.plus(p.zero, b * p.v), np.sqrt(max(1 - abar(levels[0]) - b**2 * (1 - near), 0)))
    for t, s in pairwise(levels):
        rho = strength * p.sigma**2 / t**2
        guess = p.denoised(x / np.sqrt(abar(t)), t)
        x0 = np.linalg.solve(p.A.T @ p.A + rho * p.eye, p.plus(rho * guess, p.A.T @ p.v))
        eps = (x - np.sqrt(abar(t)) * x0) / np.sqrt(1 - abar(t))
        kept = np.sqrt(abar(s)) * x0 + np.sqrt((1 - abar(s)) * (1 - zeta)) * eps
        x = p.noisy(kept, np.sqrt((1 - abar(s)) * zeta))
    return p.law(x)


def ddrm(p, levels, eta, eta_b, white=False):
    left, singular, right = np.linalg.svd(p.A)
    seen = singular > 1e-12
    safe = np.where(seen, singular, 1)
    target, nu = left.T @ p.v / safe * seen, np.where(seen, p.sigma / safe, np.inf)
    if white:
        x = p.noisy(p.zero, 1 / np.sqrt(abar(levels[0])))
    else:
        follows = nu < levels[0]
        spread = np.sqrt(levels[0] ** 2 - np.where(follows, nu, 0) ** 2)
        x = p.noisy(p.plus(p.zero, right.T @ (target * follows)), right.T * spread)
    for t, s in pairwise(levels):
        guess = p.denoised(x, t)
        x0, eps = right @ guess, right @ (x - guess) / t
        pull = p.plus(-x0, target)
        unseen = x0 + np.sqrt(1 - eta**2) * s * eps
        faint = x0 + np.sqrt(1 - eta**2) * s * pull / nu[:, None]
        follows = (s >= nu)[:, None]
        mean = np.where(seen[:, None], np.where(follows, x0 + eta_b * pull, faint), unseen)
        spread = np.where(s >= nu, np.sqrt(s**2 - (eta_b * np.minimum(nu, s)) ** 2), eta * s)
        x = p.noisy(right.T @ mean, right.T * spread)
    return p.law(x)


def daps(p, levels, tau, rate, count):
    x = p.noisy(p.zero, levels[0])
    for i, (t, s) in enumerate(pairwise(levels)):
        inner = np.linspace(t ** (1 / 7), 0.01 ** (1 / 7), 6) ** 7
        for high, low in pairwise(inner):
            guess = p.denoised(x, high)
            x = guess + low / high * (x - guess)
        delta, u, fresh = rate * (1 - 0.99 * i / len(levels)), x, 0 * p.eye
        slope = p.eye - delta * (2 * p.A.T @ p.A / tau**2 + p.eye / t**2)
        for _ in range(count):
            x = x + delta * (2 * p.A.T @ p.plus(-p.A @ x, p.v) / tau**2 + (u - x) / t**2)
            fresh = slope @ fresh @ slope.T + 2 * delta * p.eye
        values, vectors = np.linalg.eigh(fresh + s**2 * p.eye)
        x = p.noisy(x, vectors * np.sqrt(values))
    return p.law(x)


def falling(schedule):
    return np.append(schedule.sigmas[::-1], 0)


@pytest.mark.parametrize("psf", [None, np.ones((2, 1)) / 2], ids=["asymmetric", "with zeros"])
def test_the_defaults(psf):
    case = fixed_case(psf=psf, channels=2, axis=-1)
    p = Pixels(case)
    quadratic = [max(999 - int(1000 * (i / 99) ** 0.5), 0) for i in range(100)]
    karras = [
        (100 ** (1 / 7) + i / 200 * (0.1 ** (1 / 7) - 100 ** (1 / 7))) ** 7 for i in range(200)
    ]
    expected = {
        sd.DiffPIR(): diffpir(p, LEVELS[quadratic], 1.75, 0.3),
        sd.DDRM(): ddrm(p, [*LEVELS[950::-50], 0], 0.85, 1),
        sd.DDNM(): ddrm(p, [*LEVELS[990::-10], 0], 0.85, 1, white=True),
        sd.DAPS(): daps(p, [*karras, 0], 0.01, 1e-4, 100),
    }
    for sampler, law in expected.items():
        same_law(sampler.law(case.problem, case.v), law)
        (row,) = sd.compare(case.problem, sampler, case.v, curves=True)
        close([row.w2, row.curve[0]], [dense.wasserstein(law, case.posterior())] * 2)


@settings(max_examples=40)
@given(cases(), schedules(), st.floats(0, 1), st.floats(0.1, 1), st.integers(0, 37))
def test_any_settings(case, schedule, x, y, count):
    p, levels = Pixels(case), falling(schedule)
    expected = {
        sd.DiffPIR(4 * y, x, schedule=schedule): diffpir(p, levels, 4 * y, x),
        sd.DDRM(x, y, schedule=schedule): ddrm(p, levels, x, y),
        sd.DAPS(y, 5e-5, count, schedule=schedule): daps(p, levels, y, 5e-5, count),
    }
    for sampler, law in expected.items():
        assume_stable(sampler, case)
        same_law(sampler.law(case.problem, case.v), law)


def test_a_start_from_the_observation_averages_right():
    case = fixed_case(spatial=(3, 4))
    sampler = sd.DiffPIR(schedule=sd.Schedule(np.full(4, 0.05)))
    each = [
        sd.compare(case.problem, sampler, v.reshape(3, 4), curves=True)[0].curve
        for v in observations(case)
    ]
    close(
        sd.compare(case.problem, sampler, curves=True)[0].curve,
        np.sqrt(np.mean(np.square(each), 0)),
    )


@given(cases(), schedules())
def test_released_dps_matches_its_update(case, schedule):
    p, betas, levels = Pixels(case), schedule.betas, schedule.abar
    noise = case.rng.normal(size=(len(betas) + 1, *case.shape))
    y = noise[0].ravel()
    for t, z in zip(range(len(betas) - 1, -1, -1), noise[1:], strict=True):
        precision = np.linalg.inv(levels[t] * p.cov + (1 - levels[t]) * p.eye)
        jacobian, centred = np.sqrt(levels[t]) * p.cov @ precision, y - np.sqrt(levels[t]) * p.mu
        e = p.v - p.A @ (p.mu + jacobian @ centred)
        y = (y - betas[t] * precision @ centred) / np.sqrt(1 - betas[t])
        y += (t > 0) * np.sqrt(
            betas[t]
        ) * z.ravel() + 0.3 * jacobian.T @ p.A.T @ e / np.linalg.norm(e)
    close(sd.ReleasedDPS(schedule=schedule).run(case.problem, case.v, noise=noise), y)


def test_released_dps_says_why_it_has_no_law(problem, v):
    sampler = sd.ReleasedDPS()
    for call in (lambda: sampler.law(problem, v), lambda: sd.compare(problem, [sampler])):
        with pytest.raises(TypeError, match="no Gaussian law"):
            call()
