"""A stationary Gaussian as independent scalar modes: the form that all layers compute on."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import magnitude, power, scaled
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks
from spectral_diff.model.grid import Grid, Part


@dataclass(frozen=True, eq=False)
class Fourier:
    """Variances `lam` (C, F) and means `mu` (C, K) of the modes, in the eigenbasis `basis`.

    K is F, or 1 for a mean that is constant in space. A block of `mu` is thus a prefix, perhaps
    empty, of the same block of `lam`, and the missing entries are zero.
    """

    grid: Grid
    basis: bases.Basis
    lam: NDArray
    mu: NDArray

    @classmethod
    def build(cls, grid: Grid, lam: NDArray, basis: bases.Basis, mean: checks.ArrayIn) -> "Fourier":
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
        return cls(grid, basis, lam, mu)

    @property
    def dtype(self) -> np.dtype:
        return self.mu.real.dtype

    def astype(self, dtype: DTypeLike) -> "Fourier":
        """From float64 to the type of the user's image."""
        if dtype == self.dtype:
            return self
        if (top := magnitude(self.lam)) and not 1e-36 < top < 1e38:
            raise ValueError(
                f"The image's spectrum peaks at {top:.3g}, which float32 cannot hold. "
                "Pass the image as float64, or in other units."
            )
        waves = np.result_type(dtype, 1j)
        lam = scaled(self.lam, dtype=dtype)
        mu = scaled(self.mu, dtype=waves)
        basis = None if self.basis is None else scaled(self.basis, dtype=waves)
        return Fourier(self.grid, basis, lam, mu)

    def analyse(self, images: NDArray) -> NDArray:
        """The modes (..., C, F) of images."""
        return self.grid.forward(images, self.basis)

    def synthesise(self, modes: NDArray) -> NDArray:
        """The images with these modes, which are destroyed."""
        return self.grid.inverse(modes, self.basis)

    def times(self, modes: NDArray, gain: Callable[[Part], NDArray]) -> NDArray:
        """New modes (C, F), with each block multiplied by `gain(part)`."""
        out = np.empty_like(modes)
        each(lambda part: np.multiply(modes[part], gain(part), out=out[part]), self.grid.parts())
        return out

    def level(self) -> NDArray:
        """Each channel's mean over the pixels."""
        zero = bases.rotated(self.basis, self.mu[:, :1], back=True)
        return zero.real[:, 0] / math.sqrt(self.grid.pixels)

    def mean(self) -> NDArray:
        if self.mu.shape[1] == 1:
            return self.grid.constant(self.level())
        return self.grid.inverse(self.mu, self.basis, overwrite=False)

    def variance(self) -> NDArray:
        """The variance of a pixel, per channel."""
        if self.basis is None:
            return np.array([self.grid.total(lam) for lam in self.lam]) / self.grid.pixels

        def work(part: Part) -> NDArray:
            lam = self.lam[part]
            return self.per_pixel(part, lam) if lam.max() else np.zeros(self.grid.channels)

        return np.sum(each(work, self.grid.parts()), axis=0)

    def per_pixel(self, part: Part, variances: NDArray) -> NDArray:
        """What a block of modes with these variances (..., n) adds to a pixel's: (..., C)."""
        weighted = variances * self.grid.weights(part[1])
        return bases.shares(self.basis, self.grid.channels, *part, weighted) / self.grid.pixels

    def energy(self) -> float:
        """E‖x‖²."""

        def work(part: Part) -> float:
            mu = self.mu[part].astype(complex, copy=False)
            return np.einsum("i,i", self.grid.weights(part[1])[: len(mu)], power(mu))

        return sum(each(work, self.grid.parts())) + sum(map(self.grid.total, self.lam))

    def matrices(self) -> NDArray:
        """The covariance of the channels at each frequency, (C, C, F)."""
        channels = self.grid.channels
        require_memory(6 * channels * self.lam.nbytes, f"The spectrum of shape {self.grid.shape}")
        out = np.empty((channels, *self.lam.shape), np.result_type(self.lam, 1j))

        def work(block: slice) -> None:
            root = bases.factor(self.basis, self.lam, block)
            bases.product(root, bases.adjoint(root), out[..., block])

        each(work, chunks(self.grid.size, CHUNK // channels))
        return out

    def sample(self, count: int, rng: Seed) -> NDArray:
        """`count` images, on a new first axis."""
        return self.synthesise(self.draw(count, rng))

    def draw(self, count: int, rng: Seed) -> NDArray:
        """The modes of `count` images. Where they hold both f and −f, they are not Hermitian."""
        grid = self.grid
        streams = Streams(rng)
        size = 2 * count * self.lam.size * self.mu.itemsize
        require_memory(size, f"Drawing {count} sample(s) of shape {grid.shape}")
        modes = np.zeros((count, *self.lam.shape), self.mu.dtype)

        def work(task: tuple[slice, Part]) -> None:
            items, (channel, block) = task
            lam = self.lam[channel, block]
            mu = self.mu[channel, block]
            out = modes[items, channel, block]
            if lam.any():
                # Independent noise at f and −f loses half its variance to the inverse transform,
                # and the weights make up for that.
                z = normal(streams(items.start, channel, block.start), out.shape, complex)
                np.multiply(z, np.sqrt(lam / grid.weights(block)), out=out, casting="same_kind")
            out[:, : len(mu)] += mu

        groups = chunks(count, CHUNK // grid.size)
        each(work, [(items, part) for items in groups for part in grid.parts()], "Sampling")
        return modes
