"""Extreme settings, against the chain's definition in 60-digit arithmetic."""

import itertools
import subprocess
import sys

import mpmath
import numpy as np
import pytest
from cases import close

import spectral_diff as sd


def exact_w2(name, lam, h, sigma, v, mu, betas):
    """One frequency, from the guided score and the DDPM step as they are defined."""
    with mpmath.workdps(60):
        lam, h, sigma, v, mu = map(mpmath.mpf, (lam, h, sigma, v, mu))
        levels = list(itertools.accumulate((1 - mpmath.mpf(b) for b in betas), lambda a, b: a * b))
        mean, variance = 0, 1
        for beta, abar in zip(betas[::-1].tolist(), levels[::-1], strict=True):
            lam_t, root = abar * lam + 1 - abar, mpmath.sqrt(abar)
            guess = {"DPS": 0, "PiGDM": 1, "CGDM": lam / lam_t}[name]
            jacobian = root * lam / lam_t
            pull = jacobian * h / ((1 - abar) * h**2 * guess + sigma**2)
            slope, scale = -1 / lam_t - pull * h * jacobian, mpmath.sqrt(1 - mpmath.mpf(beta))
            mean = (mean + beta * (slope * (mean - root * mu) + pull * (v - h * mu))) / scale
            variance = ((1 + beta * slope) / scale) ** 2 * variance + beta
        evidence = h**2 * lam + sigma**2
        bias = mean - mu - lam * h * (v - h * mu) / evidence
        return float(
            mpmath.hypot(bias, mpmath.sqrt(variance) - sigma * mpmath.sqrt(lam / evidence))
        )


def check(kind, lam, h, sigma, schedule):
    """Whether the chain was stable, and so was checked."""
    v = 0.5 * h + np.sqrt(h**2 * lam + sigma**2)
    problem = sd.Problem(sd.Gaussian([lam], 0.5), [h], sigma, data_range=1)
    (row,) = sd.compare(problem, kind(schedule=schedule), [v])
    if not row.diverged:
        exact = exact_w2(row.name, lam, h, sigma, v, 0.5, schedule.betas)
        assert abs(row.w2 - exact) <= 1e-8 * exact + 1e-13 * (1 + np.sqrt(lam)), (lam, h, sigma)
    return not row.diverged


@pytest.mark.parametrize("steps", [1, 20, 1000])
@pytest.mark.parametrize("kind", [sd.DPS, sd.PiGDM, sd.CGDM])
def test_single_frequencies(kind, steps):
    grid = itertools.product([0, 1e-30, 1e-6, 1, 1e4, 1e12], [1, 1e-6], [1e-8, 0.05, 1e4])
    assert sum(check(kind, *point, sd.Schedule.linear().respace(steps)) for point in grid) >= 18


@pytest.mark.slow
def test_a_hundred_thousand_steps():
    assert check(sd.CGDM, 1, 0.5, 0.05, sd.Schedule.linear(100_000, 1e-6, 2e-4))
    assert check(sd.PiGDM, 1e-6, 0.5, 1e-8, sd.Schedule.linear(100_000))  # ᾱ_T underflows


def test_a_constant_texture():
    problem = sd.Problem(sd.Gaussian.from_texture(np.full((5, 7), 0.3)), sd.psf.disc(1), 0.1)
    v = problem.observe(problem.prior.sample(rng=0), rng=1)
    posterior = problem.posterior(v)
    close(posterior.mean, np.full((5, 7), 0.3))
    assert not posterior.std.any()
    (row,) = sd.study(problem, sd.tune_weight(sd.DPS(), problem), v).report
    close([row.w2_support, row.w2_per_pixel], [0, 0.01])  # the last step's noise, √β₁
    assert sd.audit(problem, v, posterior.sample(2, rng=0)).passed


def test_sixteen_bit_images(grass):
    image, rows = (65535 * grass[:40, :40]).round().astype(np.uint16), []
    for scale in (1, 65535):
        prior = sd.Gaussian.from_texture(image if scale > 1 else image / 65535)
        problem = sd.Problem(prior, sd.psf.disc(2), 0.01 * scale, data_range=scale)
        rows.append(sd.compare(problem, sd.CGDM())[0].w2 / scale)
    close(*rows)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sd.Gaussian.from_texture(np.broadcast_to(1.0, (10**6, 10**6))),
        lambda: sd.Gaussian.matern((10**6, 10**6), 3),
        lambda: sd.Gaussian([1.0]).sample(10**13),
        lambda: sd.deblur(np.broadcast_to(1.0, (10**6, 10**6)), [[1]]),
        lambda: sd.psf.gaussian(1e6),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(call):
    with pytest.raises(MemoryError, match=r"needs about .* GiB"):
        call()


@pytest.mark.skipif(sys.platform != "linux", reason="address-space limits are Linux's")
@pytest.mark.slow
def test_a_memory_cap_is_respected():
    code = """
import resource, psutil, spectral_diff as sd
prior = sd.Gaussian.matern((1024, 1024), 3)
prior.sample()
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, -1))
assert len(prior.sample(16)) == 16
prior.sample(128)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (
        "MemoryError: Drawing 128 sample(s) of shape (1024, 1024) needs about 2.0 GiB"
        in done.stderr
    )


def test_a_float32_deviation_is_summed_without_overflow():
    std = sd.Gaussian(np.full((300, 411), 1e34, np.float32)).std
    np.testing.assert_allclose(std, 1e17, rtol=1e-6)
