"""A traced ΠGDM, tracing included: beside NumPy, beside `PiGDM`, and its first report."""

import json
import math
import subprocess
import sys
from itertools import pairwise

import numpy as np
import psutil
from skimage import data

import spectral_diff as sd
from bench.blocks import numpy_law, observed, shrink, tile
from bench.common import (
    agree,
    deblurring,
    duration,
    figure,
    peak_memory,
    race,
    seconds,
    table,
    texture,
)
from bench.scans import peer_law


def pigdm(m, v, sigmas):
    y = m.noise()
    for s, s_next in pairwise(sigmas):
        abar = 1 / (1 + s**2)
        alpha = abar * (1 + s_next**2)
        x = y / math.sqrt(abar)
        m.report(x, s)
        x0 = m.denoise(x, s)
        e = m.solve(v - m.A(x0), s**2 * abar, m.sigma**2)
        score = ((x0 - x) / s**2 + m.vjp(x, s, m.At(e))) / math.sqrt(abar)
        y = (y + (1 - alpha) * score) / math.sqrt(alpha) + math.sqrt(1 - alpha) * m.noise()
    return y


def beside(job, problem, v, schedule, numpy):
    """`numpy` returns the mean first. On blocks it takes long, so it runs once."""
    traced, built_in = sd.Traced(pigdm, schedule=schedule), sd.PiGDM(schedule=schedule)
    calls = [lambda x=x: x.law(problem, v).mean for x in (traced, built_in)]
    results = []
    theirs = seconds(lambda: results.append(numpy()[0]))
    if theirs < 2:
        ours, fast, theirs = race(*calls, numpy)
    else:
        ours, fast = race(*calls, rounds=5, budget=8)
    agree(calls[0](), results[0], 1e-9)
    return [job, duration(ours), duration(theirs), f"{figure(theirs / ours)}×", duration(fast)]


def laws():
    schedule = sd.Schedule.linear()
    for side, name, psf in ((512, "grass", None), (1024, "gravel", sd.psf.motion(9, 30))):
        problem, v = deblurring(side, name, psf)
        given = problem.prior.spectrum, problem.prior.mean.flat[0], problem.psf, problem.sigma, v
        yield beside(f"A blur, {side}²", problem, v, schedule, peer_law(sd.PiGDM(), np, *given))
    grey = sd.Gaussian.from_texture(texture((256, 256), "gravel"))
    colour = sd.Gaussian.from_texture(data.astronaut()[:128, 192:320] / 255, -1, smoothing=2)
    jobs = {
        "Grey ×4, 256²": (grey, shrink(4)),
        "Colourisation, 128²": (colour, sd.ops.Mix([0.299, 0.587, 0.114])),
        "Colour ×4, 128²": (colour, shrink(4)),
        "8×8 tile, 70% hidden, 64²": (sd.Gaussian.from_texture(texture((64, 64))), tile(0.7)),
    }
    for job, (prior, operator) in jobs.items():
        problem, v = observed(prior, operator)
        yield beside(job, problem, v, schedule, numpy_law(problem, v, schedule))


def in_a_new_process(side, steps):
    """The times of its first `compare` and of a second, and the peak memory in images."""
    problem, v = deblurring(side)
    sampler = sd.Traced(pigdm, schedule=sd.Schedule.linear().respace(steps))
    before = psutil.Process().memory_info().rss
    times = [seconds(lambda: sd.compare(problem, sampler, v)) for _ in range(2)]
    return [*map(duration, times), figure((peak_memory() - before) / 2**20)]


def reports():
    for side, steps in ((256, 50), (2048, 50), (2048, 1000)):
        line = [sys.executable, "-m", "bench.traced", str(side), str(steps)]
        runs = [subprocess.run(line, check=True, stdout=subprocess.PIPE) for _ in range(2)]
        yield [f"{side}²", steps, *json.loads(runs[-1].stdout)]


def measure():
    yield "traced", table(["ΠGDM's law", "Traced", "NumPy", "Ratio", "`PiGDM`"], laws())
    headings = ["`compare`", "Steps", "First call", "Second", "Added peak memory, MiB"]
    yield "traced-reports", table(headings, reports())


if __name__ == "__main__":
    print(json.dumps(in_a_new_process(*map(int, sys.argv[1:]))))
