"""A stationary Gaussian as independent scalar modes, which is how all layers compute on it."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import magnitude, power, scaled
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks
from spectral_diff.model.grid import Grid
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.means import Means
from spectral_diff.model.support import is_null
from spectral_diff.model.tiling import Source, Tiling, weighted_sum


@dataclass(frozen=True, eq=False)
class Fourier:
    """The variances `lam` (C, F) and means `mu` of the modes, along the eigenvectors `basis`."""

    grid: Grid
    basis: bases.Basis
    lam: NDArray
    mu: Means

    @classmethod
    def build(cls, grid: Grid, lam: NDArray, basis: bases.Basis, mean: checks.ArrayIn) -> Fourier:
        """From a mean as users give it: a number, one per channel, or an image."""
        mean = checks.array(mean, "mean")
        if mean.size == 1:
            mean = np.repeat(mean.reshape(1), grid.channels)
        per_channel = grid.as_given(np.empty((grid.channels, *[1] * len(grid.spatial)))).shape
        if mean.shape in ((grid.channels,), per_channel):
            levels = mean.reshape(-1, 1).astype(float) * grid.pixels**0.5
            mu = bases.rotated(basis, levels.astype(np.result_type(lam, 1j)))
        else:
            mean = grid.check(mean, "mean, if not one number per channel,")
            mu = grid.forward(mean, basis, lam.dtype)
        return cls(grid, basis, lam, Means(mu))

    @property
    def dtype(self) -> np.dtype:
        return self.lam.dtype

    def astype(self, dtype: DTypeLike) -> Fourier:
        """From float64 to the type of the user's image."""
        if dtype == self.dtype:
            return self
        top = magnitude(self.lam)
        if top >= 1e38 or (top > 0 and top <= 1e-36):
            raise ValueError(
                f"The image's spectrum peaks at {top:.3g}, which float32 cannot hold. "
                "Pass the image as float64, or in other units."
            )
        narrowed = partial(scaled, dtype=np.result_type(dtype, 1j))
        basis = None if self.basis is None else narrowed(self.basis)
        return Fourier(self.grid, basis, scaled(self.lam, dtype=dtype), self.mu.apply(narrowed))

    def analyse(self, images: NDArray) -> NDArray:
        """The modes (..., C, F) of images."""
        return self.grid.forward(images, self.basis)

    def synthesise(self, modes: NDArray) -> NDArray:
        """The images with these modes, which are destroyed."""
        return self.grid.inverse(modes, self.basis)

    def planes(self, images: NDArray) -> NDArray:
        """The parts of images within which all values have one law: their channels."""
        return self.grid.channels_first(images)

    def half_spectra(self, sizes: NDArray) -> NDArray:
        """Magnitudes (k, 1, F) at each block's one frequency, as half spectra."""
        return sizes[:, 0]

    def image_of(self, function: Callable[..., NDArray], *sources: Source) -> NDArray:
        """The image whose modes a function gives, part by part."""
        modes = np.empty(self.lam.shape, complex)
        return self.synthesise(self.grid.tiling().fill(modes, function, *sources))

    def given(
        self,
        v: NDArray,
        law: Callable[[slice], LinearLaw],
        tiling: Tiling | None = None,
        label: str | None = None,
    ) -> Fourier:
        """What a source of linear laws in this basis gives for the modes v, which it overwrites."""
        variance = np.empty(v.shape, v.real.dtype)
        (tiling or self.grid.tiling()).map(_answer, law, v, variance, label=label)
        return replace(self, lam=variance, mu=Means(v))

    def level(self) -> NDArray:
        """Each channel's mean over the pixels."""
        zero = bases.rotated(self.basis, self.mu.at_zero(), back=True)
        return zero.real[:, 0] / math.sqrt(self.grid.pixels)

    def mean(self) -> NDArray:
        if self.mu.constant:
            return self.grid.constant(self.level())
        return self.grid.inverse(self.mu.stored, self.basis, overwrite=False)

    def variance(self) -> NDArray:
        """The variance of a pixel, per channel."""
        tiling = self.grid.tiling()
        return tiling.sum(bases.by_channel, self.basis, self.lam, tiling.weights) / self.grid.pixels

    @cached_property
    def energy(self) -> float:
        """E‖x‖²."""
        tiling = self.grid.tiling()
        return tiling.sum(_energy, self.lam, self.mu.at, tiling.weights)

    def matrices(self) -> NDArray:
        """The covariance of the channels at each frequency, (C, C, F)."""
        channels = self.grid.channels
        require_memory(6 * channels * self.lam.nbytes, f"The spectrum of shape {self.grid.shape}")
        out = np.empty((channels, *self.lam.shape), np.result_type(self.lam, 1j))
        return self.grid.tiling().fill(out, _matrices, self.basis, self.lam)

    def sample(self, count: int, rng: Seed) -> NDArray:
        """`count` images, on a new first axis."""
        return self.synthesise(self.draw(count, rng))

    def draw(self, count: int, rng: Seed) -> NDArray:
        """The modes of `count` images. Where they hold both f and −f, they are not Hermitian."""
        size = 4 * count * self.lam.size * self.dtype.itemsize
        require_memory(size, f"Drawing {count} sample(s) of shape {self.grid.shape}")
        modes = np.empty((count, *self.lam.shape), np.result_type(self.lam, 1j))
        tiling = self.grid.tiling(CHUNK)
        groups = chunks(count, CHUNK // self.grid.size)
        tasks = list(itertools.product(groups, tiling.parts()))
        each(partial(self._draw, tiling, Streams(rng), modes), tasks, "Sampling")
        return modes

    def _draw(
        self, tiling: Tiling, streams: Streams, modes: NDArray, task: tuple[slice, slice]
    ) -> None:
        images, part = task
        scale = tiling.noise_scale(part)
        for c, (lam, mu) in enumerate(zip(self.lam[:, part], self.mu.at(part), strict=True)):
            out = modes[images, c, part]
            if is_null(lam):
                out[...] = mu
                continue
            noise = normal(streams(images.start, c, part.start), out.shape, complex)
            noise *= np.sqrt(lam) * scale
            np.add(noise, mu, out=out, casting="same_kind")


def _answer(law: LinearLaw, v: NDArray, variance: NDArray) -> None:
    law.mean(v, out=v)
    variance[...] = law.variance


def _energy(lam: NDArray, mu: NDArray, weight: NDArray) -> float:
    return weighted_sum(lam + power(mu), weight)


def _matrices(basis: bases.Basis, lam: NDArray) -> NDArray:
    root = bases.factor(basis, lam)
    return bases.product(root, bases.adjoint(root))
