"""ΠGDM's law under other operators than a blur, beside batched NumPy matrices and `dense`."""

import json
import subprocess
import sys

import numpy as np
import psutil
from skimage import data

import spectral_diff as sd
from bench.common import agree, duration, peak_memory, race, seconds, table, texture, versus
from spectral_diff import dense

SIGMA = 10 / 255


def shrink(factor):
    return sd.ops.Decimate(factor) @ sd.ops.Blur(sd.psf.bicubic(factor))


def tile(hidden, side=8):
    order = np.random.default_rng(1).permutation(side**2).reshape(side, side)
    return sd.ops.Mask(order >= round(hidden * side**2))


def observed(prior, operator):
    problem = sd.Problem.from_operator(prior, operator, SIGMA)
    return problem, problem.observe(prior.sample(rng=0), rng=1)


def numpy_law(problem, v, schedule):
    """The recursion on a stack of matrices, one for each block of the half spectrum.

    The blocks are ours, and are built before the clock starts.
    """
    batch = problem.batch(slice(0, problem.modes.grid.size))
    lam, mu, v = (x.T[..., None].copy() for x in (batch.lam, batch.mu, problem.analyse(v)))
    H = np.ascontiguousarray(batch.H.transpose(2, 0, 1))
    H_adjoint = np.ascontiguousarray(H.conj().mT)
    gram = H @ H_adjoint
    diagonal = np.arange(H.shape[2])

    def law():
        mean = np.zeros_like(mu)
        V = np.tile(np.eye(len(diagonal), dtype=complex), (len(H), 1, 1))
        for beta, abar in zip(schedule.betas[::-1], schedule.abar[::-1], strict=True):
            precision = 1 / (abar * lam + 1 - abar)
            J = abar**0.5 * lam * precision
            C = (1 - abar) * gram + SIGMA**2 * np.eye(H.shape[1])
            K = (J * H_adjoint) @ np.linalg.inv(C)
            centred = mean - abar**0.5 * mu
            score = K @ (v - H @ (mu + J * centred)) - precision * centred
            mean = (mean + beta * score) / (1 - beta) ** 0.5
            a = (K * (-beta / (1 - beta) ** 0.5)) @ (H * J.mT)
            a[:, diagonal, diagonal] += (1 - beta * precision[..., 0]) / (1 - beta) ** 0.5
            V = a @ V @ a.conj().mT
            V[:, diagonal, diagonal] += beta
        spread = (batch.weight @ np.trace(V, axis1=1, axis2=2).real) ** 0.5
        return problem.modes.synthesise(mean[..., 0].T.copy()), spread

    return law


def beside(job, peer, problem, v, schedule, theirs):
    results = {}

    def ours():
        law = sd.PiGDM(schedule=schedule).law(problem, v)
        results["ours"] = law.mean, np.linalg.norm(law.std)

    sd.PiGDM(schedule=sd.Schedule.linear(1)).law(problem, v)
    their_time = seconds(lambda: results.update(theirs=theirs()))  # minutes, so it runs once
    (our_time,) = race(ours, rounds=5, budget=5)
    for mine, other in zip(results["ours"], results["theirs"], strict=True):
        agree(np.ravel(mine), np.ravel(other), 1e-9)
    return versus(job, peer, our_time, their_time)


def against_numpy():
    grey = sd.Gaussian.from_texture(texture((256, 256), "gravel"))
    photo = data.astronaut()[:256, 128:384] / 255
    full_rank = sd.Gaussian.from_texture(photo, -1, smoothing=2)
    jobs = {
        "Grey ×4": (grey, shrink(4), 1000),
        "Colour ×4, full rank": (full_rank, shrink(4), 1000),
        "Colour ×4, rank one": (sd.Gaussian.from_texture(photo, -1), shrink(4), 200),
        "8×8 tile, 70% hidden": (grey, tile(0.7), 1000),
        "8×8 tile, 50% hidden": (grey, tile(0.5), 200),
        "8×8 tile, 30% hidden": (grey, tile(0.3), 200),
    }
    for job, (prior, operator, steps) in jobs.items():
        problem, v = observed(prior, operator)
        schedule = sd.Schedule.linear(steps)
        theirs = numpy_law(problem, v, schedule)
        yield beside(f"{job}, 256², {steps} steps", "Batched NumPy", problem, v, schedule, theirs)


def against_dense(steps=100):
    seen = np.ones((32, 32), bool)
    seen[8:24, 8:24] = False
    prior = sd.Gaussian.from_texture(texture((32, 32), "gravel"))
    problem, v = observed(prior, sd.ops.Mask(seen))
    covariance = np.reshape([prior.covariance(e.reshape(32, 32)) for e in np.eye(1024)], (1024, -1))
    matrices = dense.Problem(prior.mean.ravel(), covariance, np.eye(1024)[seen.ravel()], SIGMA)
    schedule = sd.Schedule.linear().respace(steps)

    def theirs():
        law = dense.law(dense.Sampler("PiGDM", betas=schedule.betas), matrices, v[seen])
        return law.mean, np.trace(law.covariance) ** 0.5

    yield beside(f"A 16² box in 32², {steps} steps", "`dense`", problem, v, schedule, theirs)


def one_size(side, steps):
    """The time and the peak memory, of everything from the prior to the law's mean."""

    def job(image):
        problem, v = observed(sd.Gaussian.from_texture(image), shrink(4))
        return sd.PiGDM(schedule=sd.Schedule.linear().respace(steps)).law(problem, v).mean

    job(texture((64, 64)))
    before = psutil.Process().memory_info().rss
    image = np.random.default_rng(0).random((side, side))
    time = seconds(lambda: job(image))
    peak = peak_memory()
    return [duration(time), 1e9 * time / image.size, (peak - before) / image.nbytes]


def growth():
    for side, steps in ((1024, 100), (2048, 100), (4096, 100), (1024, 1000)):
        line = [sys.executable, "-m", "bench.blocks", str(side), str(steps)]
        figures = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
        yield [f"{side}²", steps, *figures]


def measure():
    rows = [*against_numpy(), *against_dense()]
    yield "blocks", table(["ΠGDM's law", "Peer", "Ours", "Theirs", "Ratio"], rows)
    headings = ["Grey ×4", "Steps", "Time", "ns per pixel", "Peak, in images"]
    yield "block-growth", table(headings, growth())


if __name__ == "__main__":
    print(json.dumps(one_size(*map(int, sys.argv[1:]))))
