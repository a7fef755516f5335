"""deepinv and diffusers as clients. Run with `pytest -m clients`."""

import importlib

import numpy as np
import pytest
from cases import close

import spectral_diff as sd

pytestmark = pytest.mark.clients


@pytest.fixture(scope="module")
def torch():
    module = importlib.import_module("torch")
    module.set_num_threads(1)  # its threads spin, and would starve the other test processes
    return module


@pytest.fixture(scope="module")
def peers(torch):
    return importlib.import_module("bench.peers")


@pytest.fixture(scope="module")
def small(grass):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:32, :32]), sd.psf.shake(5, 0), 0.05)
    return problem, problem.observe(problem.prior.sample(rng=0), rng=1)


@pytest.mark.parametrize("eta", [0.0, 0.6, 1.0])
def test_the_same_noise_gives_deepinvs_output(peers, small, eta):
    (problem, v), fidelities = small, peers.sampling
    options = {"schedule": peers.schedule(100), "solver": sd.DDIM(eta)}
    annealed = sd.Guided(lambda lam, g, sigma2, t: sigma2 + t.u / t.abar, weight=0.7, **options)
    pairs = [
        (sd.PiGDM(**options), fidelities.PiGDMDataFidelity()),
        (sd.CGDM(**options), fidelities.MomentMatchingDataFidelity(cg_max_iter=300, cg_tol=1e-7)),
        (annealed, fidelities.DPSDataFidelity(weight=0.7, guidance="annealed")),
    ]
    noise = np.random.default_rng(0).normal(size=(101, *v.shape))
    for sampler, fidelity in pairs:
        theirs = peers.chain(fidelity, problem, v, 100, eta, noise=noise)
        close(sampler.run(problem, v, noise=noise), theirs, 1e-5)  # float32's 1e-7, over 100 steps


def test_real_clients_are_audited(peers, small):
    problem, v = small
    pigdm = peers.chain(peers.sampling.PiGDMDataFidelity(), problem, v, 100, count=16)
    ours = sd.PiGDM(schedule=peers.schedule(100), solver=sd.DDIM(1))
    loop, twin = peers.diffusers_dps(problem, v, 16, 100, 0.05)
    sd.assert_samples(problem, v, pigdm, reference=ours)
    sd.assert_samples(problem, v, loop, reference=twin)
    others = peers.deepinv_dps(problem, v, 16, 100), peers.deepinv_diffpir(problem, v, 16)
    for samples in (pigdm, loop, *others):
        assert sd.audit(problem, v, samples).verdict == "fail"


@pytest.mark.parametrize("kind", ["bicubic", "bilinear", "gaussian", "sinc"])
@pytest.mark.parametrize("factor", [2, 3, 4])
def test_super_resolution_is_deepinvs_downsampling(peers, grass, factor, kind):
    x = grass[:48, :60]
    theirs, problem = peers.downsampling(
        sd.Problem(sd.Gaussian.from_texture(x), [[1]], 1), factor, kind
    )
    v = problem.blur(x)
    close(v, theirs.A(peers.tensor(x)), 1e-6)  # float32
    close(problem.adjoint(v), theirs.A_adjoint(peers.tensor(v)), 1e-6)


def test_deepinvs_pigdm_on_super_resolution_passes_an_audit(peers, small):
    theirs, problem = peers.downsampling(small[0], 4)
    v = problem.observe(problem.prior.sample(rng=0), rng=1)
    ours = sd.PiGDM(schedule=peers.schedule(100), solver=sd.DDIM(1))
    converged = peers.sampling.PiGDMDataFidelity(cg_max_iter=100, cg_tol=1e-7)
    noise = np.random.default_rng(0).normal(size=(101, 32, 32))
    path = peers.chain(converged, problem, v, 100, noise=noise, operator=theirs)
    close(ours.run(problem, v, noise=noise), path, 1e-5)  # float32's 1e-7, over 100 steps

    by_default = peers.sampling.PiGDMDataFidelity()
    samples = peers.chain(by_default, problem, v, 100, count=32, operator=theirs)
    sd.assert_samples(problem, v, samples, reference=ours)
    assert sd.audit(problem, v, samples).verdict == "fail"


@pytest.fixture(scope="module")
def diffusers(torch):
    return importlib.import_module("diffusers")


def test_schedules_are_those_of_diffusers(diffusers):
    pairs = [
        (sd.Schedule.linear(), {"beta_schedule": "linear"}),
        (sd.Schedule.cosine(), {"beta_schedule": "squaredcos_cap_v2"}),
        (
            sd.Schedule.scaled_linear(),
            {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
        ),
    ]
    for ours, options in pairs:
        close(ours.abar, diffusers.DDPMScheduler(**options).alphas_cumprod, 1e-6)  # float32


@pytest.mark.parametrize("spacing", ["linspace", "leading", "trailing"])
def test_respace_keeps_the_timesteps_of_diffusers(diffusers, spacing):
    scheduler, linear = diffusers.DDPMScheduler(timestep_spacing=spacing), sd.Schedule.linear()
    for count in range(2, 1001):
        scheduler.set_timesteps(count)
        kept = scheduler.timesteps.numpy()[:count][::-1]  # "trailing" can end in a stray −1
        np.testing.assert_allclose(linear.respace(count, spacing).abar, linear.abar[kept], 1e-12)


def unguided_gap(torch, scheduler, solver, spacing, count, **options):
    """How far a loop on a diffusers scheduler ends from our chain with the same noise."""
    problem = sd.Problem(sd.Gaussian.matern((8, 8), 2, std=0.3, mean=0.2), [[1]], 1)
    scheduler.set_timesteps(count)
    schedule = sd.Schedule(scheduler.betas).respace(count, spacing)
    model = sd.torch.NoisePredictor(problem.prior, scheduler.alphas_cumprod)
    noise, generator = [], torch.Generator()
    x = start = torch.randn(1, 1, 8, 8, dtype=torch.float64, generator=generator.manual_seed(0))
    for t in scheduler.timesteps:
        noise.append(
            torch.randn(x.shape, dtype=x.dtype, generator=generator.manual_seed(int(t) + 1))
        )
        output = model(x, t)
        if scheduler.config.prediction_type == "v_prediction":
            abar = scheduler.alphas_cumprod[t].double()
            mean = torch.tensor(problem.prior.mean.copy())
            guess = (x - (1 - abar).sqrt() * output) / abar.sqrt() if abar else mean
            output = abar.sqrt() * output - (1 - abar).sqrt() * guess
        generator.manual_seed(int(t) + 1)
        x = scheduler.step(output, t, x, generator=generator, **options).prev_sample
    sampler = sd.DPS(0, schedule=schedule, solver=solver)
    ours = sampler.run(problem, np.zeros((8, 8)), noise=torch.cat([start, *noise])[:, 0])
    return np.abs(ours - x.numpy()).max()


@pytest.mark.parametrize("count", [20, 30])
@pytest.mark.parametrize("spacing", ["linspace", "leading", "trailing"])
def test_solvers_are_those_of_diffusers(torch, diffusers, spacing, count):
    shared = {"clip_sample": False, "timestep_spacing": spacing}
    solvers = {"fixed_small": sd.DDIM(1), "fixed_large": sd.DDPM(final_noise=spacing == "trailing")}
    for variance, solver in solvers.items():
        scheduler = diffusers.DDPMScheduler(variance_type=variance, **shared)
        assert unguided_gap(torch, scheduler, solver, spacing, count) < 1e-4  # 1 − ᾱ in float32
    same_steps = spacing == "leading" or (spacing == "trailing" and 1000 % count == 0)
    for eta in (0.0, 0.5):
        scheduler = diffusers.DDIMScheduler(**shared)
        gap = unguided_gap(torch, scheduler, sd.DDIM(eta), spacing, count, eta=eta)
        assert (gap < 1e-4) == same_steps


def test_a_schedule_that_ends_in_pure_noise_is_that_of_diffusers(torch, diffusers):
    scheduler = diffusers.DDPMScheduler(
        clip_sample=False,
        timestep_spacing="trailing",
        rescale_betas_zero_snr=True,
        prediction_type="v_prediction",
    )
    assert scheduler.alphas_cumprod[-1] == 0
    assert unguided_gap(torch, scheduler, sd.DDIM(1), "trailing", 20) < 1e-4
