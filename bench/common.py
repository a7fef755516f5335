"""Timing, tables and inputs."""

import math
import time
from pathlib import Path

import numpy as np
from skimage import data

import spectral_diff as sd


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_memory():
    """This process's peak, in bytes. getrusage would count the parent's too."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def race(*calls, rounds=7, budget=20):
    """The best time of each call, after a warm-up. They take turns, so that drift hits all."""
    spent = sum(map(seconds, calls))
    rounds = max(1, min(rounds, int(budget / spent)))
    return np.min([[seconds(call) for call in calls] for _ in range(rounds)], axis=0)


def duration(value):
    unit, size = ("s", 1) if value >= 1 else ("ms", 1e-3) if value >= 1e-3 else ("µs", 1e-6)
    return f"{figure(value / size)} {unit}"


def figure(value):
    if not math.isfinite(value) or not 100 <= abs(value) < 1e6:
        return f"{value:.3g}"
    return f"{float(f'{value:.3g}'):,.0f}"


def versus(job, peer, ours, theirs):
    return [job, peer, duration(ours), duration(theirs), f"{figure(theirs / ours)}×"]


def estimate(audit, scale=1.0):
    """An audit's W₂, with its interval."""
    w2, low, high = (figure(scale * x) for x in (audit.w2, *audit.w2_interval))
    return f"{'≥ ' * audit.lower_bound}{w2} ({low} to {high})"


def table(headings, rows):
    def line(cells):
        return (
            "| " + " | ".join(figure(x) if isinstance(x, float) else str(x) for x in cells) + " |"
        )

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def agree(ours, theirs, tolerance):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())


def texture(shape, name="grass"):
    """A real texture, mirrored out to any shape, with noise so that its spectrum has no gaps."""
    image = getattr(data, name)() / 255
    if len(shape) == 2 and max(shape) <= len(image):
        return image[: shape[0], : shape[1]].copy()
    plane = np.pad(image, [(0, max(0, n - len(image))) for n in shape[:2]], "symmetric")
    plane = plane[: shape[0], : shape[1]].reshape(*shape[:2], *[1] * (len(shape) - 2))
    noise = np.random.default_rng(0).normal(0, 0.1, shape)
    return 0.5 + (plane - 0.5) * (512 / math.sqrt(math.prod(shape))) ** 2 + noise


def deblurring(side, name="grass", psf=None, sigma=10 / 255):
    """A problem on a texture, and an observation."""
    prior = sd.Gaussian.from_texture(texture((side, side), name))
    problem = sd.Problem(prior, sd.psf.gaussian(1.5) if psf is None else psf, sigma)
    return problem, problem.observe(prior.sample(rng=0), rng=1)
