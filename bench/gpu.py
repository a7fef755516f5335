"""The GPU beside the CPU, and beside a jitted JAX scan on the same GPU. 1000 steps, float64."""

import jax
import jax.numpy as jnp

import spectral_diff as sd
from bench.common import agree, deblurring, duration, figure, race, table, texture
from bench.scans import jax_errors, peer_law


def capped(lam, g, sigma2, t):
    return min(t.u * g, 0.1) + sigma2


def jobs(side):
    problem, v = deblurring(side)
    prior = problem.prior
    other = sd.Gaussian.from_texture(texture(prior.shape, "gravel")[::-1])
    truth = sd.Problem(other, sd.psf.gaussian(1.7), 0.05)

    def law(sampler):
        scan = peer_law(
            sampler, jnp, prior.spectrum, prior.mean.flat[0], problem.psf, problem.sigma, v
        )
        return lambda device: sampler.law(problem, v, device=device).mean, lambda: scan()[0]

    def curve(device):
        return sd.compare(problem, sd.PiGDM(), truth=truth, curves=True, device=device)[0].curve[
            :-1
        ]

    yield "ΠGDM's law", *law(sd.PiGDM())
    yield "The law of a rule with a kink", *law(sd.Guided(capped))
    yield "Curves against a truth", curve, jax_errors(problem, truth, curves=True)


def measure():
    rows = []
    assert jax.default_backend() == "gpu"
    for side in (1024, 4096):
        for job, ours, scan in jobs(side):
            for device in ("cpu", "cuda"):
                agree(ours(device), scan(), 1e-9)
            cpu, gpu, theirs = race(
                lambda f=ours: f("cpu"), lambda f=ours: f("cuda"), scan, budget=5
            )
            times = map(duration, (cpu, gpu, theirs))
            rows.append(
                [f"{job}, {side}²", *times, f"{figure(cpu / gpu)}×", f"{figure(theirs / gpu)}×"]
            )
    yield (
        "gpu",
        table(["Job", "CPU", "GPU", "JAX on the GPU", "CPU over GPU", "JAX over GPU"], rows),
    )
