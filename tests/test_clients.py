"""The PyTorch modules, and deepinv and diffusers as clients. Run with `pytest -m clients`."""

import importlib
import pickle

import numpy as np
import pytest
from cases import cases, close, fixed_case
from hypothesis import given
from test_inputs import ENTRIES

import spectral_diff as sd

pytestmark = pytest.mark.clients


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.fixture(scope="module")
def peers(torch):
    return importlib.import_module("bench.peers")


@pytest.fixture(scope="module")
def small(grass):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:32, :32]), sd.psf.shake(5, 0), 0.05)
    return problem, problem.observe(problem.prior.sample(rng=0), rng=1)


@given(case=cases())
def test_the_modules_agree_with_denoise(torch, case):
    prior, grid = case.problem.prior, case.problem.prior.fourier.grid
    images, sigmas = case.rng.normal(size=(2, *case.shape)), np.array([0.05, 3.0])
    expected = grid.channels_first(np.array(list(map(prior.denoise, images, sigmas))))
    x = torch.tensor(grid.channels_first(images))
    close(sd.torch.Denoiser(prior)(x, torch.tensor(sigmas)), expected)
    abar, levels = 1 / (1 + sigmas**2), torch.tensor(sigmas).reshape(2, *[1] * (x.ndim - 1))
    noise = sd.torch.NoisePredictor(prior, abar)(x / (1 + levels**2).sqrt(), torch.arange(2))
    close(x - levels * noise, expected)


def test_the_denoiser_is_differentiable_and_follows_type_and_device(torch):
    denoiser = sd.torch.Denoiser(fixed_case(channels=3, axis=-1).problem.prior)
    x = torch.rand(2, 3, 4, 5, dtype=torch.float64, requires_grad=True)
    sigma = torch.tensor([0.1, 0.5], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(denoiser, (x, sigma))
    expected = denoiser(x, 0.2).detach()
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        result = pickle.loads(pickle.dumps(denoiser)).to(dtype)(x.detach().to(dtype), 0.2)
        assert result.dtype == dtype
        close(result.double(), expected, 8 * torch.finfo(dtype).eps)
    loud = sd.torch.Denoiser(sd.Gaussian(np.full(4, 1e6))).half()
    close(loud(torch.ones(1, 1, 4).half(), 1000).double(), np.full(4, 0.5))
    assert denoiser(x, 0).isfinite().all()
    assert denoiser(x.to("meta"), 0.2).is_meta
    with pytest.raises(ValueError, match=r"\(batch, 3, 4, 5\)"):
        denoiser(x[0], 0.2)


@pytest.mark.parametrize("entry", ENTRIES)
def test_tensors_are_arrays(torch, entry):
    clean, call = ENTRIES[entry]
    for tensor in (torch.tensor(clean, requires_grad=True), torch.tensor(clean).bfloat16()):
        close(call(tensor), call(clean), 1e-12)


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
