"""The exact law and the chain, beside NumPy, JAX and deepinv: 512², 1000 steps, float64."""

import jax
import numpy as np
from deepinv.sampling import PiGDMDataFidelity

import spectral_diff as sd
from bench import peers
from bench.common import agree, deblurring, race, seconds, table, versus
from bench.scans import peer_law


def measure():
    problem, v = deblurring(512)
    prior, psf, sigma, rows = problem.prior, problem.psf, problem.sigma, []
    for sampler in (sd.DPS(0.1), sd.PiGDM(), sd.CGDM()):
        others = [
            peer_law(sampler, xp, prior.spectrum, prior.mean.flat[0], psf, sigma, v)
            for xp in (np, jax.numpy)
        ]
        law = sampler.law(problem, v)
        for mean, variances in (other() for other in others):
            agree(law.mean, mean, 1e-9)
            agree(law.spectrum[:, :257], variances, 1e-9)
        ours, *theirs = race(
            lambda s=sampler: s.law(sd.Problem(prior, psf, sigma), v).mean, *others
        )
        for name, time in zip(("NumPy", "a jitted JAX scan"), theirs, strict=True):
            rows.append(versus(f"Exact law, {sampler.name}", name, ours, time))

    sampler = sd.PiGDM(schedule=peers.schedule(1000), solver=sd.DDIM(1))
    noise = np.random.default_rng(0).normal(size=(1001, *v.shape))
    agree(
        sampler.run(problem, v, noise=noise),
        peers.chain(PiGDMDataFidelity(), problem, v, 1000, noise=noise)[0],
        1e-5,
    )
    del noise
    theirs = min(
        seconds(lambda: peers.chain(PiGDMDataFidelity(), problem, v, 1000)) for _ in range(2)
    )
    law = sampler.law(problem, v)
    jobs = {
        "First sample of the law": lambda: sampler.law(sd.Problem(prior, psf, sigma), v).sample(),
        "Each further sample": law.sample,
        "`run`, step by step": lambda: sampler.run(sd.Problem(prior, psf, sigma), v),
    }
    rows += [versus(job, "deepinv's ΠGDM", race(call)[0], theirs) for job, call in jobs.items()]
    yield "chains", table(["Job", "Beside", "Ours", "Theirs", "Ratio"], rows)
