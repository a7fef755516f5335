"""An inverse problem and its exact posterior. Here the operator is one blur; see also `blocks`."""

import copy
import math
from functools import partial, reduce
from operator import imul

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power, scaled
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks, halves
from spectral_diff.model import transfer as transfers
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.stages import Blurring
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.operators import Blur, Operator
from spectral_diff.model.tiling import Part

LARGEST_UNSCALED = 10.0  # the root mean square pixel up to which data_range may be left out


class Problem(Frozen):
    """Recover x ~ prior from v = psf ⋆ x + σ n, where n is white noise.

    The convolution is `scipy.ndimage.convolve(x, psf, mode="wrap")`. `from_operator` takes other
    operators A in its place.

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
        if isinstance(psf, Operator):
            raise TypeError(f"psf must be an array. For {psf}, use Problem.from_operator.")
        psf = checks.psf(psf, prior.grid.spatial)
        self._finish(transfers.of_psf(psf, prior.grid), psf)

    @staticmethod
    def from_operator(
        prior: Gaussian,
        operator: Operator,
        sigma: float,
        data_range: float | None = None,
        *,
        peak: float | None = None,
    ) -> Problem:
        """For v = A x + σ n, with A from `sd.ops`: super-resolution, inpainting, colourisation."""
        from spectral_diff.model.blocks.problem import BlockProblem

        problem = Problem.__new__(Problem)
        problem._begin(prior, sigma, data_range, peak)
        if not isinstance(operator, Operator):
            raise TypeError(
                f"operator must come from sd.ops, got {type(operator).__name__}. Wrap a PSF in "
                "sd.ops.Blur, or a mask in sd.ops.Mask."
            )
        pipeline = operator.on(prior.grid)
        blurs = [x for x in pipeline.stages if isinstance(x, Blurring) and len(x.psfs) == 1]
        if len(blurs) < len(pipeline.stages):
            return BlockProblem.of(problem, operator, pipeline)
        h = reduce(np.multiply, (blur.h[0] for blur in blurs))
        problem._finish(h, blurs[0].psfs[0] if len(blurs) == 1 else None)
        return problem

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
        transfers.refuse_one_sided_mask(values)
        h, top = halves.fold(grid, values, "transfer")
        if not top:
            raise ValueError("transfer is zero everywhere. Pass a non-zero one.")
        problem._finish(transfers.with_exact_zeros(h.astype(complex, copy=False), grid, top), None)
        return problem

    def like(
        self, prior: Gaussian, sigma: float, data_range: float | None, peak: float | None = None
    ) -> Problem:
        problem = copy.copy(self)  # for a prior of this grid and type; the operator is shared
        problem._begin(prior, sigma, data_range, peak)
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

    def _finish(self, h: NDArray, psf: NDArray | None) -> None:
        if self.prior.dtype == np.float32:
            h = scaled(h, dtype=np.complex64)
        self._set(h=h, _psf=psf)

    @property
    def operator(self) -> Operator:
        """A."""
        return Blur(self.psf)

    @property
    def cell(self) -> tuple[int, ...]:
        """The pixels, along each spatial axis, after which the operator repeats."""
        return self.prior.cell

    @property
    def modes(self) -> Fourier:
        return self.prior.fourier  # for the layers: what takes x to its modes, and back

    @property
    def observed(self) -> Grid:
        return self.prior.grid  # for the layers: the grid of v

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

    def observation(self, v: ArrayIn) -> NDArray:
        # For the layers, not for users: v, once it is checked.
        _refuse_low_resolution(np.shape(v) if hasattr(v, "shape") else (), self.prior.shape)
        return self.prior.grid.check(v, "v", copies=3)

    def analyse(self, v: ArrayIn) -> NDArray:
        return self.modes.analyse(self.observation(v))

    def synthesise(self, coefficients: NDArray) -> NDArray:
        return self.modes.synthesise(coefficients)  # for the layers: the inverse of `analyse`

    def blur(self, x: ArrayIn) -> NDArray:
        """Ax: the observation without its noise, whatever the operator."""
        grid = self.prior.fourier.grid
        return grid.filter(grid.check(x, "x"), imul, self.h)

    def adjoint(self, v: ArrayIn) -> NDArray:
        """Aᵀv. For a blur, that is v blurred by the flipped PSF."""
        grid = self.prior.fourier.grid
        return grid.filter(self.observation(v), imul, lambda part: self.h[part].conj())

    def of_constant(self, level: float) -> NDArray:
        return level * self.h[0].real  # for the layers: Ax for a constant x, which may broadcast

    def observe(self, x: ArrayIn, *, rng: Seed = None) -> NDArray:
        """An observation Ax + σ n. Values that a mask hides are zero."""
        return self._with_noise(self.blur(x), rng)

    def _with_noise(self, v: NDArray, rng: Seed) -> NDArray:
        stack = np.ascontiguousarray(self.observed.channels_first(v))
        pixels = stack.reshape(-1)
        each(partial(self._add_noise, Streams(rng), pixels), chunks(len(pixels), 2 * CHUNK))
        return self.observed.as_given(stack)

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


def _refuse_low_resolution(found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    """An observation whose sides divide the prior's was decimated, or has lost its colours."""
    found = tuple(found)[-len(shape) :]
    if (
        len(found) == len(shape)
        and found != shape
        and all(found)
        and not np.mod(shape, found).any()
    ):
        raise ValueError(
            f"v must have the prior's shape, {shape}, got {found}. If it is of lower "
            "resolution, use Problem.from_operator with sd.ops.Decimate(s) @ sd.ops.Blur(psf); "
            "if it has fewer channels, with sd.ops.Mix. Otherwise build the prior at this shape."
        )
