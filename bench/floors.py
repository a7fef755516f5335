"""Every public call beside its floor: the transforms, random numbers and recursions that it needs.

Each size runs in a new process, so a cold call includes loading its kernels and planning.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter

import numpy as np

import spectral_diff as sd
from bench.common import duration, race, seconds, table, texture
from spectral_diff.engine import fft, noise, pool

SIZES = {
    "64²": (64, 64),
    "1000×1001": (1000, 1001),
    "2039² (prime)": (2039, 2039),
    "4096²": (4096, 4096),
    "4096² colour": (4096, 4096, 3),
    "256³": (256, 256, 256),
}
RUN_STEPS = 20


def calls(x, axis, psf, folder):
    """Name, call and floor. A floor counts image transforms, images of noise, recursions of
    1000 steps on the support and, for calls that need none of those, copies of an image."""
    share, kept = 1 if axis is None else 1 / 3, {}

    def keep(name, call):
        return lambda: kept.__setitem__(name, call())

    sampler, short = (
        sd.PiGDM(),
        sd.PiGDM(weight=0.1, schedule=sd.Schedule.linear().respace(RUN_STEPS)),
    )
    yield "from_texture", keep("prior", lambda: sd.Gaussian.from_texture(x, axis)), Counter(fft=1)
    prior = kept["prior"]
    yield "Problem", keep("problem", lambda: sd.Problem(prior, psf, 0.04)), Counter(fft=share)
    problem = kept["problem"]
    yield "sample", prior.sample, Counter(fft=1, noise=share)
    yield "covariance", lambda: prior.covariance(x), Counter(fft=2)
    yield "denoise", lambda: prior.denoise(x, 0.1), Counter(fft=2)
    yield "blur", lambda: problem.blur(x), Counter(fft=2)
    yield "observe", lambda: problem.observe(x), Counter(fft=2, noise=1)
    yield "posterior().mean", lambda: problem.posterior(x).mean, Counter(fft=2)
    yield "solve", keep("solution", lambda: sampler.solve(problem)), Counter(recursion=1)
    yield "Solution.law().mean", lambda: kept["solution"].law(x).mean, Counter(fft=2)
    yield "law", keep("law", lambda: sampler.law(problem, x)), Counter(fft=1, recursion=1)
    posterior = problem.posterior(x)
    yield "wasserstein", lambda: sd.wasserstein(kept["law"], posterior), Counter(copy=3)
    yield "law.sample", kept["law"].sample, Counter(fft=1, noise=1)
    yield "spectrum", lambda: prior.spectrum, Counter(copy=1 if axis is None else 6)
    yield (
        "convert",
        lambda: sd.convert(problem, x, source=(0, 1), target=(-1, 1)),
        Counter(copy=1.5),
    )
    samples = posterior.sample(4)
    yield "audit, 4 samples", lambda: sd.audit(problem, x, samples), Counter(fft=5)
    kept.clear()
    samples = posterior = None
    yield "score", lambda: sampler.score(problem, x, x, 500), Counter(fft=3)
    yield "step", lambda: sampler.step(problem, x, x, 500), Counter(fft=3, noise=1)
    floor = Counter(fft=2, noise=RUN_STEPS + 1, recursion=RUN_STEPS / 1000)
    yield f"run, {RUN_STEPS} steps", lambda: short.run(problem, x), floor
    yield (
        "snapshots, 2",
        lambda: sampler.snapshots(problem, x, [500, 0]),
        Counter(fft=3, noise=3, recursion=1),
    )
    yield "compare", lambda: sd.compare(problem, sampler, x), Counter(fft=1, recursion=1)
    floor = Counter(fft=2, recursion=1)
    yield (
        "compare, maps, calibration",
        lambda: sd.compare(problem, sampler, x, maps=True, calibration=True),
        floor,
    )
    yield (
        "compare, curves",
        lambda: sd.compare(problem, sampler, x, curves=True),
        Counter(fft=1, recursion=2),
    )
    yield "causes", lambda: sd.causes(problem, sampler, x), Counter(fft=1, recursion=2)
    yield "stability_limit", lambda: sd.stability_limit(sampler, problem), Counter(recursion=1)
    yield "stability", lambda: sd.stability(sampler, problem), Counter(recursion=2)
    yield "tune_weight", lambda: sd.tune_weight(sampler, problem), Counter(recursion=2)
    blurred = problem.observe(prior.sample(rng=0), rng=1)
    prior = problem = None
    yield "fit", lambda: sd.fit(blurred, psf, axis), Counter(fft=1 + 2 * share)
    yield "deblur", lambda: sd.deblur(blurred, psf, axis), Counter(fft=30)

    np.save(path := os.path.join(folder, "in.npy"), blurred)
    np.save(kernel := os.path.join(folder, "psf.npy"), psf)
    options = [path, "--psf", kernel, "--force", *(["--channel-axis", "-1"] if axis else [])]

    def command(*words):
        line = [
            sys.executable,
            "-c",
            "from spectral_diff.faces.cli import app; app()",
            *words,
            *options,
        ]
        return lambda: subprocess.run(line, check=True, capture_output=True)

    yield "command: compare", command("compare"), Counter(fft=6, noise=2, recursion=5)
    yield (
        "command: deblur",
        command("deblur", "-o", os.path.join(folder, "out.npy")),
        Counter(fft=30),
    )


def units(x, axis):
    """The time of each thing that a floor counts."""
    stack = np.ascontiguousarray(x[None] if axis is None else np.moveaxis(x, axis, 0))
    shape, spectra = stack.shape[1:], fft.forward(stack, float)
    chain = sd.PiGDM().chain(sd.Problem(sd.Gaussian([1.0]), [1], 0.1))
    lam, flat = np.full(2048, 0.1), stack.reshape(-1)

    def copy():
        out = np.empty_like(flat)
        pool.each(lambda part: np.copyto(out[part], flat[part]), pool.blocks(len(flat), 1 << 18))

    forward, inverse, drawn, recursion, copied = race(
        lambda: fft.forward(stack, float),
        lambda: fft.inverse(spectra, shape, overwrite=True),
        lambda: noise.white(noise.Streams(0), 0, stack.shape),
        lambda: pool.each(lambda _: chain.step.recursion(lam, lam, 0.01, chain.table), range(64)),
        copy,
    )
    recursion *= spectra.shape[1] / (64 * len(lam))
    return {"fft": (forward + inverse) / 2, "noise": drawn, "recursion": recursion, "copy": copied}


def one_size(name, only=()):
    shape = SIZES[name]
    axis, x, times = -1 if "colour" in name else None, texture(shape), {}
    with tempfile.TemporaryDirectory() as folder:
        for call_name, call, floor in calls(
            x, axis, sd.psf.gaussian(1.5, 2 if axis else len(shape)), folder
        ):
            if only and call_name not in (*only, "from_texture", "Problem", "solve", "law"):
                continue
            cold = seconds(call)
            times[call_name] = cold, min(seconds(call) for _ in range(3 if cold < 2 else 1)), floor
    unit = units(x, axis)
    return {
        k: (cold, warm, sum(n * unit[u] for u, n in floor.items()))
        for k, (cold, warm, floor) in times.items()
    }


def measure():
    results = {}
    for name in SIZES:
        line = [sys.executable, "-W", "ignore", "-m", "bench.floors", name]
        results[name] = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    cells = {
        "floors": lambda cold, warm, floor: f"{duration(warm)}, {warm / floor:.1f}×",
        "cold": lambda cold, warm, floor: duration(cold),
    }
    for key, cell in cells.items():
        rows = [
            [f"`{call}`", *(cell(*size[call]) for size in results.values())]
            for call in results["64²"]
        ]
        yield key, table(["Call", *SIZES], rows)


if __name__ == "__main__":
    print(json.dumps(one_size(sys.argv[1], sys.argv[2:])))
