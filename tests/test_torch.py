"""The PyTorch modules, and tensors as input."""

import pickle

import numpy as np
import pytest
from cases import cases, close, fixed_case
from hypothesis import given
from test_inputs import ENTRIES

import spectral_diff as sd

torch = pytest.importorskip("torch", reason="needs the `torch` extra")


@given(cases())
def test_the_modules_agree_with_denoise(case):
    prior, grid = case.problem.prior, case.problem.prior.fourier.grid
    images, sigmas = case.rng.normal(size=(2, *case.shape)), np.array([0.05, 3.0])
    expected = grid.channels_first(np.array(list(map(prior.denoise, images, sigmas, strict=True))))
    x = torch.tensor(grid.channels_first(images))
    close(sd.torch.Denoiser(prior)(x, torch.tensor(sigmas)), expected)
    abar, levels = 1 / (1 + sigmas**2), torch.tensor(sigmas).reshape(2, *[1] * (x.ndim - 1))
    noise = sd.torch.NoisePredictor(prior, abar)(x / (1 + levels**2).sqrt(), torch.arange(2))
    close(x - levels * noise, expected)


def test_the_denoiser_is_differentiable_and_follows_type_and_device():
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
def test_tensors_are_arrays(entry):
    clean, call = ENTRIES[entry]
    for tensor in (torch.tensor(clean, requires_grad=True), torch.tensor(clean).bfloat16()):
        close(call(tensor), call(clean), 1e-12)
