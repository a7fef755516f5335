"""The deblurring problem and its exact posterior."""

import math
import operator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import clear_below, magnitude, power, scaled
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks, halves
from spectral_diff.model.batch import Batch
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.eigen import round_off
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.tiling import Part

LARGEST_UNSCALED = 10.0  # the root mean square pixel up to which data_range may be left out


class Problem(Frozen):
    """Recover x ~ prior from v = psf ⋆ x + σ n, where n is white noise.

    The convolution is `scipy.ndimage.convolve(x, psf, mode="wrap")`.

    Args:
        prior: The law of x.
        psf: One axis per spatial axis, with the origin at `n // 2`. It is used as given, and is
            not normalised.
        sigma: The noise's standard deviation, in the image's units.
        data_range: The value that counts as 1. Samplers run on x / data_range, and return results
            in the image's units. It may be left out when the prior's root mean square pixel is at
            most 10.
        peak: The width of the range of pixel values, against which PSNR is taken: 2 for images in
            [−1, 1]. It is `data_range` by default.
    """

    prior: Gaussian
    sigma: float
    h: NDArray  # the transfer function (F,); shared by the layers, not for users
    _psf: NDArray | None
    _range: float | None
    _peak: float | None

    def __init__(
        self,
        prior: Gaussian,
        psf: ArrayIn,
        sigma: float,
        data_range: float | None = None,
        *,
        peak: float | None = None,
    ) -> None:
        self._begin(prior, sigma, data_range, peak)
        spatial = prior.fourier.grid.spatial
        psf = checks.psf(psf, spatial)
        h = fft.multiplier(psf, spatial)
        self._finish(h, psf, psf.sum() if psf.min() >= 0 else magnitude(h))

    @classmethod
    def from_transfer(
        cls,
        prior: Gaussian,
        transfer: ArrayIn,
        sigma: float,
        data_range: float | None = None,
        *,
        peak: float | None = None,
    ) -> Problem:
        """From the blur's eigenvalues, laid out as `np.fft.fftn` does: Ax = ifftn(transfer·x̂)."""
        problem = cls.__new__(cls)
        problem._begin(prior, sigma, data_range, peak)
        grid = prior.fourier.grid
        values = checks.sized(transfer, "transfer", kinds="biufc", copies=2)
        if values.shape != grid.spatial:
            raise ValueError(
                f"transfer must have the prior's spatial shape, {grid.spatial}; got "
                f"{values.shape}. Leave `channel_axis` out; pass a PSF to `Problem`."
            )
        h, top = halves.fold(grid, values, "transfer")
        if not top:
            raise ValueError("transfer is zero everywhere. Pass a non-zero one.")
        problem._finish(h.astype(complex, copy=False), None, top)
        return problem

    def like(
        self, prior: Gaussian, sigma: float, data_range: float | None, peak: float | None = None
    ) -> Problem:
        problem = Problem.__new__(Problem)  # for a prior of this grid and type; h is shared
        problem._begin(prior, sigma, data_range, peak)
        problem._set(h=self.h, _psf=self._psf)
        return problem

    def _begin(
        self, prior: Gaussian, sigma: float, data_range: float | None, peak: float | None
    ) -> None:
        checks.instance(prior, "prior", Gaussian)
        require_memory(16 * prior.fourier.grid.size, f"A problem of shape {prior.shape}")
        if data_range is not None:
            data_range = checks.scale(data_range, "data_range")
        if peak is not None:
            peak = checks.scale(peak, "peak")
        self._set(prior=prior, sigma=checks.scale(sigma, "sigma"), _range=data_range, _peak=peak)

    def _finish(self, h: NDArray, psf: NDArray | None, largest: float) -> None:
        """Make the zeros of h exact. It is computed in float64, so that they can be told."""
        floor = (round_off(h.dtype) * largest) ** 2
        self.prior.fourier.grid.tiling(4 * CHUNK).map(lambda x: clear_below(x, floor), h)
        if self.prior.dtype == np.float32:
            h = scaled(h, dtype=np.complex64)
        self._set(h=h, _psf=psf)

    @property
    def psf(self) -> NDArray:
        """The PSF as given; for a problem made from a transfer function, one of full size."""
        if self._psf is not None:
            return read_only(self._psf)
        grid = self.prior.fourier.grid
        return np.fft.fftshift(fft.inverse(self.h[None], grid.spatial)[0]) / math.sqrt(grid.pixels)

    @property
    def transfer(self) -> NDArray:
        """The blur's eigenvalues, as `from_transfer` takes them."""
        return halves.unfold(self.prior.fourier.grid, self.h)

    @property
    def data_range(self) -> float:
        """The value that counts as 1 in a sampler's chain."""
        if self._range is None:
            rms = math.sqrt(self.prior.fourier.energy / math.prod(self.prior.shape))
            if rms > LARGEST_UNSCALED:
                raise ValueError(
                    f"The prior's root mean square pixel is {rms:.3g}, but a chain starts from "
                    "N(0, I), so its error depends on the units. Give the Problem a data_range: "
                    "255 for 8-bit values, 65535 for 16-bit, or 1 to run on the values as they are."
                )
            self._set(_range=1.0)
        return vars(self)["_range"]

    @property
    def peak(self) -> float:
        """The width of the range of pixel values, against which PSNR is taken."""
        return self.data_range if self._peak is None else self._peak

    def batch(self, part: Part) -> Batch:
        prior = self.prior.fourier
        h = self.h[part].astype(complex, copy=False)
        return Batch(
            lam=np.ascontiguousarray(prior.lam[:, part], float),
            mu=prior.mu.at(part),
            h=h,
            g=power(h),
            sigma2=self.sigma**2,
            weight=prior.grid.tiling().weights(part),
            frequencies=part,
        )

    def analyse(self, v: ArrayIn, name: str = "v") -> NDArray:
        prior = self.prior.fourier
        return prior.analyse(prior.grid.check(v, name, copies=3))

    def blur(self, x: ArrayIn) -> NDArray:
        """Ax, the blurred image without noise."""
        grid = self.prior.fourier.grid
        return grid.filter(grid.check(x, "x"), operator.imul, self.h)

    def adjoint(self, v: ArrayIn) -> NDArray:
        """Aᵀv, the image blurred by the flipped PSF."""
        grid = self.prior.fourier.grid
        return grid.filter(grid.check(v, "v"), operator.imul, lambda part: self.h[part].conj())

    def observe(self, x: ArrayIn, *, rng: Seed = None) -> NDArray:
        """An observation Ax + σ n."""
        v = self.blur(x)
        pixels = self.prior.fourier.grid.channels_first(v).reshape(-1)
        each(partial(self._add_noise, Streams(rng), pixels), chunks(len(pixels), 2 * CHUNK))
        return v

    def _add_noise(self, streams: Streams, pixels: NDArray, run: slice) -> None:
        pixels[run] += self.sigma * normal(streams(run.start), pixels[run].shape)

    def posterior(self, v: ArrayIn) -> Gaussian:
        """The exact law of x given the observation v."""
        return Gaussian.of(self.conditioned(self.analyse(v)))

    def conditioned(self, v: NDArray) -> Fourier:
        # For the layers, not for users: the posterior given the modes v, which are overwritten.
        return self.prior.fourier.given(v, lambda part: self.batch(part).posterior())

    def __repr__(self) -> str:
        return f"Problem(shape={self.prior.shape}, sigma={self.sigma:g})"
