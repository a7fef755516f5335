"""The deblurring problem and its exact posterior."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import clear_below, magnitude, power
from spectral_diff.engine.eigen import round_off
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes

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
    ) -> "Problem":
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
        h, top = grid.fold(values, "transfer")
        if not top:
            raise ValueError("transfer is zero everywhere. Pass a non-zero one.")
        problem._finish(h.astype(complex, copy=False), None, top)
        return problem

    def like(
        self, prior: Gaussian, sigma: float, data_range: float | None, peak: float | None = None
    ) -> "Problem":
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
        kept = h if self.prior.dtype == np.float64 else np.empty(h.shape, np.complex64)

        def work(block: slice) -> None:
            clear_below(h[block], floor)
            if kept is not h:
                kept[block] = h[block]

        each(work, chunks(len(h), 4 * CHUNK))
        self._set(h=kept, _psf=psf)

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
        return self.prior.fourier.grid.unfold(self.h)

    @property
    def data_range(self) -> float:
        """The value that counts as 1 in a sampler's chain."""
        if self._range is None:
            rms = math.sqrt(self.prior.fourier.energy() / math.prod(self.prior.shape))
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

    def modes(self, part: Part) -> Modes:
        form = self.prior.fourier
        h = self.h[part[1]].astype(complex, copy=False)
        lam = form.lam[part].astype(float, copy=False)
        mu = form.mu[part].astype(complex, copy=False)
        return Modes(lam, h, power(h), mu, form.grid.weights(part[1]), self.sigma**2, part[1])

    def analyse(self, v: ArrayIn, name: str = "v") -> NDArray:
        form = self.prior.fourier
        return form.analyse(form.grid.check(v, name, copies=3))

    def blur(self, x: ArrayIn) -> NDArray:
        """Ax, the blurred image without noise."""
        grid = self.prior.fourier.grid
        return grid.multiply(grid.check(x, "x"), lambda part: self.h[part[1]])

    def adjoint(self, v: ArrayIn) -> NDArray:
        """Aᵀv, the image blurred by the flipped PSF."""
        grid = self.prior.fourier.grid
        return grid.multiply(grid.check(v, "v"), lambda part: self.h[part[1]].conj())

    def observe(self, x: ArrayIn, *, rng: Seed = None) -> NDArray:
        """An observation Ax + σ n."""
        v = self.blur(x)
        streams = Streams(rng)
        flat = self.prior.fourier.grid.channels_first(v).reshape(-1)

        def work(block: slice) -> None:
            flat[block] += self.sigma * normal(streams(block.start), flat[block].shape)

        each(work, chunks(len(flat), 2 * CHUNK))
        return v

    def posterior(self, v: ArrayIn) -> Gaussian:
        """The exact law of x given the observation v."""
        return Gaussian.of(self.conditioned(self.analyse(v)))

    def conditioned(self, v: NDArray) -> Fourier:
        # For the layers, not for users: the posterior given the modes v, which are overwritten.
        form = self.prior.fourier
        mean = v
        variance = np.zeros(mean.shape, mean.real.dtype)

        def work(part: Part) -> None:
            if not form.lam[part].max():  # off the support, v says nothing
                mean[part] = 0
                mean[part][: len(form.mu[part])] = form.mu[part]
                return
            modes = self.modes(part)
            response = modes.posterior()
            response.mean(modes.h, modes.mu, mean[part], out=mean[part])
            variance[part] = response.variance

        each(work, form.grid.parts())
        return Fourier(form.grid, form.basis, variance, mean)

    def __repr__(self) -> str:
        return f"Problem(shape={self.prior.shape}, sigma={self.sigma:g})"
