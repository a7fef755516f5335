"""deepinv's and diffusers' samplers, driven by our exact denoiser. The tests use these too."""

import deepinv
import diffusers
import numpy as np
import torch
from deepinv import sampling

import spectral_diff as sd


def tensor(image, count=1):
    return torch.tensor(image, dtype=torch.float32).expand(count, 1, *image.shape).contiguous()


def physics(problem):
    noise = deepinv.physics.GaussianNoise(problem.sigma)
    return deepinv.physics.BlurFFT(
        (1, *problem.prior.shape), tensor(problem.psf), noise_model=noise
    )


def downsampling(problem, factor, kind="bicubic"):
    """deepinv's super-resolution, and the problem on the same prior that we make of its filter."""
    noise = deepinv.physics.GaussianNoise(problem.sigma)
    size = (1, *problem.prior.shape)
    theirs = deepinv.physics.Downsampling(size, kind, factor, noise_model=noise)
    operator = sd.ops.Decimate(factor) @ sd.ops.Blur(theirs.filter[0, 0])
    return theirs, sd.Problem.from_operator(problem.prior, operator, problem.sigma)


def schedule(steps):
    """deepinv's levels, ᾱ(t) = exp(−0.1 t − 9.95 t²), on an even grid."""
    t = np.linspace(0, 1, steps + 1)[1:]
    return sd.Schedule.from_sigmas(np.sqrt(np.expm1(0.1 * t + 9.95 * t**2)))


def chain(fidelity, problem, v, steps, eta=1.0, count=1, noise=None, seed=0, operator=None):
    """Samples of deepinv's chain. `noise` is laid out as for `Sampler.run`."""
    rng = torch.Generator().manual_seed(seed)
    solver = sampling.AncestralSolver(np.linspace(1, 0, steps + 1), eta=eta, rng=rng)
    start = torch.randn(count, 1, *problem.prior.shape, dtype=torch.float64, generator=rng)
    if noise is not None:
        draws = iter(torch.from_numpy(noise[:, None, None]))
        start, solver.randn_like = next(draws), lambda x: next(draws)
    denoiser, sde = sd.torch.Denoiser(problem.prior).float(), sampling.VariancePreservingDiffusion()
    model = sampling.PosteriorDiffusion(fidelity, denoiser, sde, solver, minus_one_one=False)
    return model(tensor(v, count), operator or physics(problem), x_init=start)[:, 0].numpy()


def deepinv_dps(problem, v, count, steps):
    """`deepinv.sampling.DPS`, with its defaults."""
    rng = torch.Generator().manual_seed(0)
    model = sampling.DPS(sd.torch.Denoiser(problem.prior).float(), num_steps=steps, rng=rng)
    return model(tensor(v, count), physics(problem))


def deepinv_diffpir(problem, v, count):
    """`deepinv.sampling.DiffPIR`, with its defaults."""
    denoiser = sd.torch.Denoiser(problem.prior).float()
    model = sampling.DiffPIR(denoiser, deepinv.optim.L2(), sigma=problem.sigma)
    return model(tensor(v, count), physics(problem), seed=1)


def diffusers_dps(problem, v, count, steps, alpha):
    """DPS as a short loop on a diffusers scheduler, and the sampler of ours that it should be."""
    scheduler = diffusers.DDPMScheduler(clip_sample=False, timestep_spacing="trailing")
    scheduler.set_timesteps(steps)
    model = sd.torch.NoisePredictor(problem.prior, scheduler.alphas_cumprod).float()
    blur, observed, rng = physics(problem), tensor(v, count), torch.Generator().manual_seed(0)
    x = torch.randn(observed.shape, generator=rng)
    for t in scheduler.timesteps:
        noise = model(x.requires_grad_(), t)
        spread = (1 - scheduler.alphas_cumprod[t]).sqrt()
        guess = (x - spread * noise) / scheduler.alphas_cumprod[t].sqrt()
        misfit = alpha * ((observed - blur.A(guess)) ** 2).sum() / (2 * problem.sigma**2)
        guided = noise + spread * torch.autograd.grad(misfit, x)[0]
        x = scheduler.step(guided, t, x, generator=rng).prev_sample.detach()
    levels = sd.Schedule.linear().respace(steps, "trailing")
    return x, sd.DPS(alpha, schedule=levels, solver=sd.DDIM(1))
