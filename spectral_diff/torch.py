"""The exact denoiser of a `Gaussian`, as PyTorch modules. Needs the `torch` extra."""

from typing import Any

import numpy as np

from spectral_diff.engine.basis import vectors
from spectral_diff.model import checks
from spectral_diff.model.gaussian import Gaussian

try:
    import torch
except ImportError as error:
    raise ImportError("sd.torch needs PyTorch: install the package's `torch` extra.") from error

__all__ = ["Denoiser", "NoisePredictor"]


class _Exact(torch.nn.Module):
    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        """Follow `.to`, but never below float32: spectra overflow and underflow in half types."""

        def convert(buffer: torch.Tensor) -> torch.Tensor:
            moved = fn(buffer)
            return moved if moved.element_size() >= 4 else buffer.to(moved.device, torch.float32)

        return super()._apply(convert, recurse)


class Denoiser(_Exact):
    """`denoiser(x, sigma)` is E[x₀ | x₀ + sigma·n = x], as `Gaussian.denoise` computes it.

    x is (batch, channels, *spatial), whatever the prior's `channel_axis`, and grey has one
    channel. sigma is a number or has a value per item. The result is differentiable in both, and
    has the device and type of x. Move the module to that device to spare a copy at each call.
    """

    def __init__(self, prior: Gaussian) -> None:
        super().__init__()
        fourier = checks.instance(prior, "prior", Gaussian).fourier
        grid = fourier.grid
        self.shape = (grid.channels, *grid.spatial)
        self.axes = tuple(range(2, 2 + len(grid.spatial)))

        def half(values: Any) -> torch.Tensor:
            shaped = values.reshape(*values.shape[:-1], *grid.half)
            return torch.from_numpy(np.moveaxis(shaped, -len(grid.half), -1).copy())

        self.register_buffer("mean", torch.from_numpy(grid.channels_first(prior.mean).copy()))
        self.register_buffer("spectrum", half(fourier.lam))
        basis = None
        if fourier.basis is not None:  # kept as pairs of reals, which `.to(dtype)` leaves whole
            matrices = vectors(fourier.basis, grid.channels, grid.size)
            basis = torch.view_as_real(half(matrices.astype(fourier.basis.dtype, copy=False)))
        self.register_buffer("basis", basis)

    def forward(self, x: torch.Tensor, sigma: Any, **ignored: Any) -> torch.Tensor:
        work = self.widened(x)
        sigma = _per_item(sigma, work, "sigma")
        mean = self.mean.to(work)
        spectrum = self.spectrum.to(work)
        gain = spectrum / torch.where(spectrum > 0, spectrum + sigma**2, 1)
        return _like(mean + self.filter(work - mean, gain), x)

    def widened(self, x: torch.Tensor) -> torch.Tensor:
        if tuple(x.shape[1:]) != self.shape or x.is_complex():
            sizes = ", ".join(map(str, self.shape))
            raise ValueError(f"x must be real, of shape (batch, {sizes}); got {tuple(x.shape)}.")
        return x.to(torch.promote_types(x.dtype, torch.float32))  # FFTs need at least float32

    def filter(self, x: torch.Tensor, gain: torch.Tensor) -> torch.Tensor:
        waves = torch.fft.rfftn(x, dim=self.axes)
        if self.basis is None:
            waves = gain * waves
        else:
            basis = torch.view_as_complex(self.basis.to(x))
            modes = gain * (basis.conj() * waves[:, :, None]).sum(1)
            waves = (basis * modes[:, None]).sum(2)
        return torch.fft.irfftn(waves, self.shape[1:], self.axes)


class NoisePredictor(_Exact):
    """`model(sample, timestep)` is E[ε | x_t], for x_t = √ᾱ x₀ + √(1 − ᾱ) ε.

    It stands for the network in a loop on a diffusers scheduler with "epsilon" prediction.

    Args:
        prior: The law of x₀, in the units that the loop runs in.
        alphas_cumprod: The scheduler's ᾱ, indexed by timestep. Fractional timesteps are
            interpolated linearly in ς = √((1 − ᾱ)/ᾱ), as diffusers does.
    """

    def __init__(self, prior: Gaussian, alphas_cumprod: checks.ArrayIn) -> None:
        super().__init__()
        abar = checks.array(alphas_cumprod, "alphas_cumprod").astype(float)
        if abar.ndim != 1 or abar.min() < 0 or abar.max() >= 1:
            raise ValueError("alphas_cumprod must be a sequence of values from 0 to below 1.")
        abar = np.maximum(abar, 1e-30)  # ε is x_t there, and float32 still holds ς²
        self.denoiser = Denoiser(prior)
        self.register_buffer("sigmas", torch.from_numpy(np.sqrt((1 - abar) / abar)))

    def forward(self, sample: torch.Tensor, timestep: Any) -> torch.Tensor:
        work = self.denoiser.widened(sample)
        exact = self.denoiser
        time = _per_item(timestep, work, "timestep")
        sigmas = self.sigmas.to(work)
        if time.max() > len(sigmas) - 1:
            raise ValueError(f"timestep must be from 0 to {len(sigmas) - 1}, got {timestep}.")
        sigma = torch.lerp(sigmas[time.long()], sigmas[time.ceil().long()], time.frac())
        centred = work * torch.sqrt(1 + sigma**2) - exact.mean.to(work)
        return _like(exact.filter(centred, sigma / (exact.spectrum.to(work) + sigma**2)), sample)


def _per_item(value: Any, x: torch.Tensor, name: str) -> torch.Tensor:
    values = torch.as_tensor(value, dtype=x.dtype, device=x.device)
    if values.numel() not in (1, len(x)) or not (values.is_meta or (values >= 0).all()):
        raise ValueError(
            f"{name} must be one non-negative number, or one for each of the {len(x)} items; "
            f"got shape {tuple(values.shape)}, from {float(values.min()):g} up."
        )
    return values.reshape(-1, *[1] * (x.ndim - 1))


def _like(result: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return result.to(x.dtype) if x.is_floating_point() else result
