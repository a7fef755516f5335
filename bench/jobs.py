"""The ten jobs that users wait for: beside a peer at 1024², and alone at 4096²."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from deepinv.sampling import PiGDMDataFidelity
from scipy.optimize import minimize_scalar
from skimage.restoration import unsupervised_wiener

import spectral_diff as sd
from bench import peers
from bench.common import agree, duration, race, table, texture, versus
from bench.scans import jax_errors, peer_law

SIDE = 1024
LARGE = {"4096²": (4096, 4096), "4096² colour": (4096, 4096, 3)}
PSF = sd.psf.gaussian(1.5)
SIGMA = 0.04
RUN_STEPS = 50
COMMAND = [sys.executable, "-c", "from spectral_diff.commands.cli import run; run()"]
WIENER_SCRIPT = """
import numpy as np
from skimage.restoration import unsupervised_wiener
np.save("out.npy", unsupervised_wiener(np.load("in.npy"), np.load("psf.npy"), rng=0)[0])
"""


class Inputs:
    def __init__(self, shape, folder):
        self.axis = -1 if len(shape) == 3 else None
        prior = sd.Gaussian.from_texture(texture(shape), self.axis)
        self.problem = sd.Problem(prior, PSF, SIGMA)
        other = sd.Gaussian.from_texture(texture(shape, "gravel")[::-1], self.axis)
        self.truth = sd.Problem(other, sd.psf.gaussian(1.7), 0.05)
        self.v = self.problem.observe(prior.sample(rng=0), rng=1)
        self.samples = self.problem.posterior(self.v).sample(8, rng=2)
        self.folder = folder
        np.save(Path(folder, "in.npy"), self.v)
        np.save(Path(folder, "psf.npy"), PSF)

    def process(self, *words):
        return partial(subprocess.run, words, check=True, capture_output=True, cwd=self.folder)

    def command(self, *words):
        colour = ["--channel-axis", "-1"] if self.axis else []
        return self.process(*COMMAND, *words, "in.npy", "--psf", "psf.npy", "--force", *colour)


def ours(inputs):
    problem, v = inputs.problem, inputs.v
    pigdm = sd.PiGDM()
    short = sd.PiGDM(schedule=peers.schedule(RUN_STEPS), solver=sd.DDIM(1))
    return {
        "`law`": lambda: pigdm.law(problem, v).mean,
        "`compare`": lambda: sd.compare(problem, pigdm)[0].w2,
        "`compare` with a truth": lambda: sd.compare(problem, pigdm, truth=inputs.truth)[0].w2,
        "`compare` with curves": lambda: sd.compare(problem, pigdm, curves=True)[0].curve,
        "`tune_weight`": lambda: sd.tune_weight(pigdm, problem).weight,
        f"`run`, {RUN_STEPS} steps": lambda: short.run(problem, v),
        "`audit` of 8 samples": lambda: sd.audit(problem, v, inputs.samples),
        "`deblur(adaptive=False)`": lambda: sd.deblur(v, PSF, inputs.axis, adaptive=False),
        "The same, as a command": inputs.command("deblur", "--no-adaptive", "-o", "out.npy"),
        "`spectral-diff compare`": inputs.command("compare"),
    }


def theirs(inputs):
    """For each job that has a peer: its name, its call, and how closely the two must agree."""
    problem, v = inputs.problem, inputs.v
    prior = problem.prior
    law = peer_law(sd.PiGDM(), jnp, prior.spectrum, prior.mean.flat[0], PSF, SIGMA, v)
    error = jax_errors(problem, problem)
    bounds = 0, sd.stability_limit(sd.PiGDM(), problem)
    scan = "A jitted JAX scan"
    return [
        (scan, lambda: law()[0], 1e-9),
        (scan, error, 1e-9),
        (scan, jax_errors(problem, inputs.truth), 1e-9),
        (scan, jax_errors(problem, problem, curves=True), 1e-9),
        ("SciPy's minimiser on that scan", lambda: lowest(error, bounds), 1e-2),
        ("deepinv", lambda: peers.chain(PiGDMDataFidelity(), problem, v, RUN_STEPS), None),
        None,
        ("`unsupervised_wiener`", lambda: unsupervised_wiener(v, PSF, rng=0), None),
        ("A script that calls it", inputs.process(sys.executable, "-c", WIENER_SCRIPT), None),
        None,
    ]


def lowest(error, bounds):
    return minimize_scalar(error, bounds=bounds, options={"xatol": 1e-3}).x


def measure():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs((SIDE, SIDE), folder)
        for (job, call), peer in zip(ours(inputs).items(), theirs(inputs), strict=True):
            if peer is None:
                rows.append([job, "No peer", duration(race(call)[0]), "", ""])
                continue
            name, their_call, tolerance = peer
            if tolerance:
                expected = np.atleast_1d(their_call())
                agree(np.atleast_1d(call())[: len(expected)], expected, tolerance)
            rows.append(versus(job, name, *race(call, their_call)))
        for shape in LARGE.values():
            for row, call in zip(rows, ours(Inputs(shape, folder)).values(), strict=True):
                row.append(duration(race(call, rounds=2)[0]))
    yield "jobs", table(["Job", "Beside", "Ours", "Theirs", "Ratio", *LARGE], rows)
