"""The one type of priors, posteriors and laws."""

import operator
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks, halves, priors, textures
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import Part, cut


class Gaussian(Frozen):
    """An immutable Gaussian on signals, images or volumes, with a periodic covariance.

    Priors are stationary, and so are posteriors and laws under one blur. Under other operators,
    those repeat with the operator's `cell`; unless that is one pixel, they have no `spectrum`.

    Args:
        spectrum: The covariance's eigenvalues, laid out as `np.fft.fftn` does, with 1, 2 or 3
            axes. With `channel_axis`, a Hermitian matrix per frequency: shape (*spatial, C, C).
        mean: A number, one per channel, or an image.
        channel_axis: Where the images have their channels; None if they have none.
    """

    fourier: Fourier  # shared by the layers; not for users

    def __init__(
        self, spectrum: ArrayIn, mean: ArrayIn = 0.0, *, channel_axis: int | None = None
    ) -> None:
        self._set(fourier=priors.from_spectrum(spectrum, mean, channel_axis))

    @classmethod
    def of(cls, fourier: Fourier) -> Gaussian:
        gaussian = cls.__new__(cls)
        gaussian._set(fourier=fourier)
        return gaussian

    @classmethod
    def from_texture(
        cls,
        image: ArrayIn,
        channel_axis: int | None = None,
        periodic_component: bool = True,
        *,
        smoothing: float = 0.0,
    ) -> Gaussian:
        """The ADSN model of a texture U with N pixels: μ + ((U − μ)/√N) ⋆ z, for white noise z.

        Args:
            image: The texture, in its own units. Its channels share one noise.
            channel_axis: The axis of the channels, if any.
            periodic_component: First remove the jumps across the borders (Moisan 2011).
            smoothing: The deviation, in frequency bins, of a Gaussian blur of the spectrum.
                Use about 4 to restore other crops than `image` itself.
        """
        return cls.of(textures.from_texture(image, channel_axis, periodic_component, smoothing))

    @classmethod
    def from_examples(
        cls,
        images: Iterable[ArrayIn],
        channel_axis: int | None = None,
        periodic_component: bool = True,
        *,
        smoothing: float = 0.0,
    ) -> Gaussian:
        """The mean colour and mean periodogram of a stack or iterator of images.

        `channel_axis` counts the axes of one image. C or more images give full-rank colour. The
        other arguments are those of `from_texture`.
        """
        return cls.of(textures.from_examples(images, channel_axis, periodic_component, smoothing))

    @classmethod
    def from_autocovariance(
        cls, autocovariance: ArrayIn, mean: ArrayIn = 0.0, *, channel_axis: int | None = None
    ) -> Gaussian:
        """From Cov(x[p + lag], x[p]) at every periodic lag, with lag zero at index 0.

        With `channel_axis`, the entry [*lag, i, j] is Cov(x[p + lag, i], x[p, j]).
        """
        return cls.of(priors.from_autocovariance(autocovariance, mean, channel_axis))

    @classmethod
    def power_law(
        cls, shape: Sequence[int], exponent: float = 2.0, *, std: float = 1.0, mean: ArrayIn = 0.0
    ) -> Gaussian:
        """λ ∝ |f|^−exponent, with pixel deviation `std`. f = 0 counts as the lowest frequency."""
        return cls.of(priors.power_law(shape, exponent, std, mean))

    @classmethod
    def matern(
        cls,
        shape: Sequence[int],
        length: ArrayIn,
        smoothness: float = 1.5,
        *,
        std: float = 1.0,
        mean: ArrayIn = 0.0,
    ) -> Gaussian:
        """λ ∝ (2ν + |2π ℓ f|²)^−(ν + d/2), with pixel deviation `std`.

        This is Matérn's density, cut at the grid's highest frequency. `length` is ℓ in pixels,
        one number or one per axis, and `smoothness` is ν.
        """
        return cls.of(priors.matern(shape, length, smoothness, std, mean))

    @property
    def grid(self) -> Grid:
        return self.fourier.grid  # for the layers, not for users

    @property
    def cell(self) -> tuple[int, ...]:
        """The pixels, along each spatial axis, after which the covariance repeats."""
        return (1,) * len(self.grid.spatial)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one image."""
        return self.grid.shape

    @property
    def channel_axis(self) -> int | None:
        """The axis of the channels, counted from 0, or None."""
        return self.grid.channel_axis

    @property
    def dtype(self) -> np.dtype:
        """float32 if it was made from float32 data, otherwise float64."""
        return self.fourier.dtype

    @property
    def mean(self) -> NDArray:
        """The mean image, read-only. It is computed at first use."""
        if "_mean" not in vars(self):
            self._set(_mean=self.fourier.mean())
        return read_only(vars(self)["_mean"])

    @property
    def std(self) -> NDArray:
        """Each pixel's standard deviation, as a read-only image that repeats with the `cell`."""
        if "_std" not in vars(self):
            self._set(_std=np.sqrt(np.maximum(self.fourier.variance(), 0)).astype(self.dtype))
        return self.fourier.grid.constant(vars(self)["_std"])

    @property
    def spectrum(self) -> NDArray:
        """The spectrum, as the constructor takes it; read-only, and built at each use."""
        grid = self.fourier.grid
        if self.channel_axis is None:
            return read_only(halves.unfold(grid, self.fourier.lam[0]))
        matrices = halves.unfold(grid, self.fourier.matrices())
        return read_only(np.moveaxis(matrices, (0, 1), (-2, -1)))

    def covariance(self, x: ArrayIn) -> NDArray:
        """Σx, for an image x."""
        fourier = self.fourier
        x = fourier.grid.check(x, "x")
        return fourier.grid.filter(x, operator.imul, fourier.lam, basis=fourier.basis)

    def denoise(self, x: ArrayIn, sigma: float) -> NDArray:
        """E[x₀ | x₀ + sigma·n = x] = μ + Σ (Σ + sigma² I)⁻¹ (x − μ), for white noise n."""
        fourier = self.fourier
        shrink = partial(_shrink, checks.number(sigma, "sigma", 0, 1e100) ** 2)
        x = fourier.grid.check(x, "x")
        return fourier.grid.filter(x, shrink, fourier.lam, fourier.mu.at, basis=fourier.basis)

    def sample(self, n: int | None = None, *, rng: Seed = None) -> NDArray:
        """One image, or `n` on a new first axis. `rng` takes what `np.random.default_rng` takes."""
        images = self._samples(1 if n is None else checks.count(n, "n"), rng)
        return images[0] if n is None else images

    def _samples(self, count: int, rng: Seed) -> NDArray:
        return self.fourier.sample(count, rng)

    def roots(self, part: Part) -> NDArray:
        # For the layers, not for users: roots (n, k, B) of the covariances of a cell's planes.
        return bases.factor(cut(self.fourier.basis, part), self.fourier.lam[:, part])

    def __getstate__(self) -> dict:
        return {"fourier": self.fourier}

    def __repr__(self) -> str:
        return f"Gaussian(shape={self.shape}, channel_axis={self.channel_axis}, dtype={self.dtype})"


def _shrink(noise: float, modes: NDArray, lam: NDArray, mu: NDArray) -> None:
    modes -= mu
    modes *= lam / (lam + np.float64(max(noise, 1e-300)))
    modes += mu
