"""What curves, own rules, colour, float32, audits, tuning and a new process cost."""

import math
import subprocess
import sys

import numpy as np

import spectral_diff as sd
from bench.common import agree, deblurring, duration, race, seconds, table, texture
from spectral_diff.engine import fft

START = """
import numpy as np, spectral_diff as sd
x = np.random.default_rng(0).random((256, 256))
sd.CGDM().law(sd.Problem(sd.Gaussian.from_texture(x), sd.psf.disc(2), 0.04), x).mean
"""


def own_covariance(lam, g, sigma2, t):
    return (1 - t.abar) * g * lam / (t.abar * lam + 1 - t.abar) + sigma2


def own_step(lam, g, sigma2, t):
    inverse, root = 1 / (t.abar * lam + t.u), math.sqrt(1 - t.beta)
    jacobian = math.sqrt(t.abar) * lam * inverse
    b = t.beta / root * jacobian / (t.u * g + sigma2)
    return (1 - t.beta * inverse) / root - b * jacobian * g, b, math.sqrt(t.beta)


def pipeline(image, axis=None):
    problem = sd.Problem(sd.Gaussian.from_texture(image, axis), sd.psf.gaussian(1.5), 0.04)
    return problem.posterior(image).sample()


def ratios():
    problem, v = deblurring(512)
    for sampler in (sd.DPS(0.1), sd.PiGDM(), sd.CGDM()):
        calls = (
            lambda s=sampler: sd.compare(problem, s, v, curves=True),
            lambda s=sampler: s.law(problem, v),
        )
        yield f"`compare` with curves, {sampler.name}, 512²", "the law", calls
    for own, built_in in (
        (sd.Guided(own_covariance), sd.CGDM()),
        (sd.Affine(own_step), sd.PiGDM()),
    ):
        agree(own.law(problem, v).mean, built_in.law(problem, v).mean, 1e-9)
        calls = [lambda s=s: s.law(problem, v) for s in (own, built_in)]
        yield f"The law of an own `{type(own).__name__}` rule", built_in.name, calls

    rgb, (grey, w) = texture((2048, 2048, 3)), deblurring(2048)
    colour = sd.Problem(sd.Gaussian.from_texture(rgb, -1), grey.psf, grey.sigma)
    yield (
        "The law on colour ADSN, 2048²",
        "grey",
        (lambda: sd.CGDM().law(colour, rgb), lambda: sd.CGDM().law(grey, w)),
    )
    crops = [rgb[:512, :512], rgb[-512:, -512:]]
    told, true = (sd.Problem(sd.Gaussian.from_texture(x, -1), grey.psf, 0.04) for x in crops)
    calls = [lambda x=x: sd.compare(told, sd.PiGDM(), truth=x, curves=True) for x in (true, None)]
    yield "Curves against a truth of other colours, 512²", "no truth", calls
    single = w.astype(np.float32)
    narrow = sd.Problem(sd.Gaussian.from_texture(single), grey.psf, grey.sigma)
    calls = (lambda: pipeline(single), lambda: pipeline(w))
    yield "Prior, posterior and a sample in float32, 2048²", "float64", calls
    calls = (lambda: narrow.posterior(single).mean, lambda: grey.posterior(w).mean)
    yield "The posterior mean in float32, 2048²", "float64", calls

    small, seen = deblurring(256)
    samples = small.posterior(seen).sample(1000, rng=0)
    calls = (
        lambda: sd.audit(small, seen, samples),
        lambda: [fft.forward(x, float).size for x in np.split(samples, 50)],
    )
    yield "`audit` of 1000 samples, 256²", "their FFTs", calls


def measure():
    rows = []
    for job, beside, calls in ratios():
        ours, other = race(*calls)
        rows.append([job, duration(ours), beside, f"{ours / other:.2f}×"])
    yield "costs", table(["Job", "Time", "Beside", "Time over that"], rows)

    problem = deblurring(1024)[0]
    small, seen = deblurring(256)
    fresh = sd.Guided(lambda lam, g, sigma2, t: 3 * t.u * g + sigma2)
    rows = [
        [
            "A new rule's first `compare`, 256², compilation included",
            duration(seconds(lambda: sd.compare(small, fresh, seen))),
        ]
    ]
    jobs = {
        "A new process, from its start to a 256² law": lambda: subprocess.run(
            [sys.executable, "-c", START], check=True
        ),
        "`tune_weight` of DPS, 1024²": lambda: sd.tune_weight(sd.DPS(), problem),
        "The same, per step": lambda: sd.tune_weight(sd.DPS(), problem, per_step=True),
        "`tune_schedule` of CGDM, 50 steps, 1024²": lambda: sd.tune_schedule(
            sd.CGDM(), problem, 50
        ),
        "`tune` of DiffPIR's two parameters, 1024²": lambda: sd.tune(
            sd.DiffPIR(), problem, ["strength", "zeta"]
        ),
    }
    rows += [[job, duration(race(call, rounds=3)[0])] for job, call in jobs.items()]
    yield "waits", table(["Job", "Time"], rows)
