"""The public calls, each with its floor.

A floor counts transforms of the image, images of noise, recursions of 1000 steps on the prior's
support, and 3×3 eigendecompositions or real powers at every frequency. A call that needs none of
those is set against copies of the image.
"""

import copy
import os
import subprocess
import sys
from functools import cached_property, partial

import numpy as np

import spectral_diff as sd
from bench.common import texture

RUN_STEPS = 20


class Inputs:
    """What the calls work on, each made when first needed."""

    def __init__(self, shape, axis, folder):
        self.x, self.axis, self.folder = texture(shape), axis, folder
        self.psf = sd.psf.gaussian(1.5, 2 if axis else len(shape))

    @cached_property
    def prior(self):
        return sd.Gaussian.from_texture(self.x, self.axis)

    @cached_property
    def problem(self):
        return sd.Problem(self.prior, self.psf, 0.04)

    @cached_property
    def solution(self):
        return sd.PiGDM().solve(self.problem)

    @cached_property
    def blurred(self):
        return self.problem.observe(self.prior.sample(rng=0), rng=1)

    @cached_property
    def examples(self):
        return [np.roll(self.x, i, -1) for i in range(4)]

    @cached_property
    def deblurred(self):
        return sd.deblur(self.blurred, self.psf, self.axis)

    def command(self, *words):
        np.save(image := os.path.join(self.folder, "in.npy"), self.blurred)
        np.save(psf := os.path.join(self.folder, "psf.npy"), self.psf)
        line = [sys.executable, "-c", "from spectral_diff.commands.cli import run; run()", *words]
        line += [image, "--psf", psf, "--force", *(["--channel-axis", "-1"] if self.axis else [])]
        return partial(subprocess.run, line, check=True, capture_output=True, cwd=self.folder)


def calls(i):
    """Each call's name, a function that prepares the call, and its floor."""
    for group in (_models, _samplers, _analyses, _restorations):
        yield from group(i, i.x, 3 if i.axis else 1)


def _models(i, x, channels):
    make, axis = sd.Gaussian, i.axis
    matrices = 6 if axis else 1  # a full spectrum, in images
    eigen = {"eigen": 1} if axis else {}

    def from_autocovariance():
        lags = np.fft.ifftn(i.prior.spectrum, axes=range(i.psf.ndim)).real.copy()
        return partial(make.from_autocovariance, lags, channel_axis=axis)

    yield "from_texture", lambda: partial(make.from_texture, x, axis), {"fft": 1}
    smoothed = partial(make.from_texture, x, axis, smoothing=4)
    yield "from_texture, smoothed", lambda: smoothed, {"fft": 2 + channels, **eigen}
    yield (
        "from_examples, 4",
        lambda: partial(make.from_examples, i.examples, axis),
        {"fft": 4, **eigen},
    )
    yield "from_autocovariance", from_autocovariance, {"fft": channels, **eigen}
    yield (
        "Gaussian",
        lambda: partial(make, np.ascontiguousarray(i.prior.spectrum), channel_axis=axis),
        {"copy": matrices, **eigen},
    )
    if not axis:
        yield "power_law", lambda: partial(make.power_law, x.shape, 2.5), {"power": 1}
        yield "matern", lambda: partial(make.matern, x.shape, 10), {"power": 1}
    yield "spectrum", lambda: partial(getattr, i.prior, "spectrum"), {"copy": matrices}
    yield "sample", lambda: i.prior.sample, {"fft": 1, "noise": 1 / channels}
    yield "covariance", lambda: partial(i.prior.covariance, x), {"fft": 2}
    yield "denoise", lambda: partial(i.prior.denoise, x, 0.1), {"fft": 2}
    yield "Problem", lambda: partial(sd.Problem, i.prior, i.psf, 0.04), {"fft": 1 / channels}
    yield (
        "from_transfer",
        lambda: partial(sd.Problem.from_transfer, i.prior, i.problem.transfer, 0.04),
        {"copy": 2 / channels},
    )
    yield "transfer", lambda: partial(getattr, i.problem, "transfer"), {"copy": 2 / channels}
    yield "blur", lambda: partial(i.problem.blur, x), {"fft": 2}
    yield "observe", lambda: partial(i.problem.observe, x), {"fft": 2, "noise": 1}
    yield "posterior().mean", lambda: partial(_mean, i.problem.posterior, x), {"fft": 2}
    yield "std", lambda: partial(_std, i.prior), {"copy": 1}
    ranges = {"source": (0, 1), "target": (-1, 1)}
    yield "convert", lambda: partial(sd.convert, i.problem, x, **ranges), {"copy": 1.5}
    yield (
        "wasserstein, two priors",
        lambda: partial(sd.wasserstein, i.prior, make.from_texture(i.blurred, axis)),
        eigen or {"copy": 3},
    )


def _mean(law, v):
    return law(v).mean


def _std(result):
    return copy.copy(result).std  # on a copy, so that it is computed each time


def _samplers(i, x, channels):
    sampler = sd.PiGDM()
    short = sd.PiGDM(weight=0.1, schedule=sd.Schedule.linear().respace(RUN_STEPS))
    yield "solve", lambda: partial(sampler.solve, i.problem), {"recursion": 1}
    yield "Solution.law().mean", lambda: partial(_mean, i.solution.law, x), {"fft": 2}
    yield "law", lambda: partial(sampler.law, i.problem, x), {"fft": 1, "recursion": 1}
    yield "law.sample", lambda: i.solution.law(x).sample, {"fft": 1, "noise": 1}
    yield (
        "wasserstein",
        lambda: partial(sd.wasserstein, i.solution.law(x), i.problem.posterior(x)),
        {"copy": 3},
    )
    yield "score", lambda: partial(sampler.score, i.problem, x, x, 500), {"fft": 3}
    yield "step", lambda: partial(sampler.step, i.problem, x, x, 500), {"fft": 3, "noise": 1}
    floor = {"fft": 2, "noise": RUN_STEPS + 1, "recursion": RUN_STEPS / 1000}
    yield f"run, {RUN_STEPS} steps", lambda: partial(short.run, i.problem, x), floor
    floor = {"fft": 3, "noise": 3, "recursion": 1}
    yield "snapshots, 2", lambda: partial(sampler.snapshots, i.problem, x, [500, 0]), floor


def _analyses(i, x, channels):
    sampler = sd.PiGDM()

    def report(function, **options):
        return lambda: partial(function, i.problem, sampler, x, **options)

    def search(function, **options):
        return lambda: partial(function, sampler, i.problem, **options)

    yield (
        "audit, 4 samples",
        lambda: partial(sd.audit, i.problem, x, i.problem.posterior(x).sample(4)),
        {"fft": 5},
    )
    yield "compare", report(sd.compare), {"fft": 1, "recursion": 1}
    full = report(sd.compare, maps=True, calibration=True)
    yield "compare, maps, calibration", full, {"fft": 2, "recursion": 1}
    yield "compare, curves", report(sd.compare, curves=True), {"fft": 1, "recursion": 2}
    yield "causes", report(sd.causes), {"fft": 1, "recursion": 2}
    yield "study", report(sd.study), {"fft": 2, "recursion": 6}
    yield "sweep", lambda: partial(sd.sweep, [i.problem], sampler), {"recursion": 1}
    yield "stability_limit", search(sd.stability_limit), {"recursion": 1}
    yield "stability", search(sd.stability), {"recursion": 2}
    yield "tune", search(sd.tune, over="weight"), {"recursion": 2}
    yield "tune_weight", search(sd.tune_weight), {"recursion": 2}
    yield "tune_schedule, 200", search(sd.tune_schedule, steps=200), {"recursion": 0.4}


def _restorations(i, x, channels):
    yield "fit", lambda: partial(sd.fit, i.blurred, i.psf, i.axis), {"fft": 1 + 2 / channels}
    yield "deblur", lambda: partial(sd.deblur, i.blurred, i.psf, i.axis), {"fft": 30}
    yield "Deblurred.std", lambda: partial(_std, i.deblurred), {"fft": 30}
    yield "Deblurred.sample", lambda: i.deblurred.sample, {"fft": 30, "noise": 2}
    yield "command: compare", lambda: i.command("compare"), {"fft": 6, "noise": 2, "recursion": 5}
    yield "command: deblur", lambda: i.command("deblur", "-o", "out.npy"), {"fft": 30}
