"""What the exact law costs: beside the posterior, longer chains, JAX, and the recursion alone."""

from functools import partial
from unittest import mock

import jax.numpy as jnp
import numpy as np

import spectral_diff as sd
from bench.common import agree, deblurring, duration, race, seconds, table
from bench.scans import peer_law
from spectral_diff.backends.rules.recursion import Recursion

SIDE = 4096
LONG = sd.Schedule.linear(10_000, 1e-5, 2e-3)


def problems():
    yield "Gravel, disc 3", *deblurring(SIDE, "gravel", sd.psf.disc(3), 0.03)
    prior = sd.Gaussian.matern((SIDE, SIDE), length=3, std=0.1, mean=0.5)
    problem = sd.Problem(prior, sd.psf.motion(15, 30), 0.05)
    yield "Matérn, motion 15", problem, problem.observe(prior.sample(rng=0), rng=1)


def large_row(sampler, problem, v):
    prior = problem.prior
    longer = sampler.replace(schedule=LONG)
    law, posterior, long_law = race(
        lambda: sampler.law(problem, v).mean,
        lambda: problem.posterior(v).mean,
        lambda: longer.law(problem, v).mean,
    )
    scan = peer_law(sampler, jnp, prior.spectrum, prior.mean.flat[0], problem.psf, problem.sigma, v)
    agree(sampler.law(problem, v).mean, scan()[0], 1e-9)
    ratios = law / posterior, long_law / law, seconds(scan) / law
    return [sampler.name, duration(law), *(f"{x:.3g}×" for x in ratios)]


def kinked(lam, g, sigma2, t):
    return min(t.u * g, 0.1) + sigma2


def surging(lam, g, sigma2, t):
    """A smooth step that amplifies errors too much for any patch to be trusted."""
    growth = 1.003 if t.step > 200 else 0.9
    return growth * (lam + 1) / (lam + 1.0001), 1e-5 * lam / (g + sigma2), 0.01


def tame(lam, g, sigma2, t):
    return 2 * t.u * g + sigma2


def gain_from_patches(sampler, problem, v):
    """The time of the law by the recursion alone, over its time as it is."""

    def law(repays_survey):
        with mock.patch.object(Recursion, "repays_survey", repays_survey):
            return sampler.law(problem, v).mean

    direct = partial(law, lambda *_: False)
    as_it_is = partial(law, Recursion.repays_survey)
    agree(as_it_is(), direct(), 1e-11)
    return f"{np.divide(*race(direct, as_it_is, rounds=40, budget=4)):.2f}×"


def measure():
    rows = []
    for name, problem, v in problems():
        for sampler in (sd.DPS(0.02), sd.PiGDM(), sd.CGDM()):
            rows.append([name, *large_row(sampler, problem, v)])
    headings = ["Law", "Over the posterior", "10,000 steps over 1000", "JAX over ours"]
    yield "laws", table(["Prior and blur", "Sampler", *headings], rows)

    cases = {f"{side}²": deblurring(side, "brick") for side in (64, 128, 256, 512, 1024, 2048)}
    samplers = {
        "ΠGDM": sd.PiGDM(),
        "ΠGDM, 100 steps": sd.PiGDM(schedule=sd.Schedule.linear().respace(100)),
        "Your own rule": sd.Guided(tame),
        "One with a `min` of `g`": sd.Guided(kinked),
        "One that fails the check": sd.Affine(surging),
    }
    rows = [
        [name, *(gain_from_patches(sampler, *case) for case in cases.values())]
        for name, sampler in samplers.items()
    ]
    yield "patches", table(["Sampler", *cases], rows)
