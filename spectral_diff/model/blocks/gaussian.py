"""Gaussians whose covariance repeats with a cell: the posteriors and laws of block problems."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import matrices
from spectral_diff.engine.basis import adjoint, product, times
from spectral_diff.engine.matrices import diagonal, stacked
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.model import checks, priors
from spectral_diff.model.blocks.modes import Modes
from spectral_diff.model.blocks.pipeline import sides
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.frozen import read_only
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import Part, Source, cut, place


class BlockGaussian(Gaussian):
    """A mean image, and a source of each block's `packed` covariance along some `modes`."""

    modes: Modes
    _mean: NDArray
    _covariances: Source

    def __init__(self, modes: Modes, mean: NDArray, covariances: Source) -> None:
        self._set(modes=modes, _mean=mean, _covariances=covariances)

    @property
    def grid(self) -> Grid:
        return self.modes.lattice.grid

    @property
    def cell(self) -> tuple[int, ...]:
        return self.modes.lattice.cell

    @cached_property
    def fourier(self) -> Fourier:  # type: ignore[override]
        """With a cell of one pixel, the operator ties only channels, and it is stationary."""
        if math.prod(self.cell) == 1:
            planes = self.modes.grid
            spectrum = np.empty((planes.channels, planes.channels, planes.size), complex)
            planes.tiling().fill(spectrum, lambda root: product(root, adjoint(root)), self.roots)
            built = priors.from_matrices(self.grid, spectrum, self._mean, "The law", computed=True)
            return built.astype(self.dtype)
        raise checks.NoSuchPart(
            f"This Gaussian is not stationary: its covariance repeats every {sides(self.cell)} "
            "pixels. So it has no spectrum, and cannot be a prior. Use its `std`, `covariance` "
            "and `sample`; `sd.compare(..., maps=True)` gives errors by frequency."
        )

    @property
    def dtype(self) -> np.dtype:
        return self._mean.dtype

    @property
    def std(self) -> NDArray:
        if "_std" not in vars(self):
            planes = self.modes.grid
            variances = planes.tiling().sum(self._variances, place, label="Deviations")
            deviations = np.sqrt(np.maximum(variances / planes.pixels, 0)).astype(self.dtype)
            self._set(_std=self.modes.lattice.repeated(deviations))
        return read_only(vars(self)["_std"])

    def _variances(self, part: slice) -> NDArray:
        """Some blocks' share of the variance of each value in a cell.

        From aliases to planes, only phases differ between blocks, so they are summed first.
        """
        weights = self.modes.grid.tiling().weights(part)
        by_alias = _turned(partial(self.modes.to_aliases, part=part), self.covariances(part))
        total = np.einsum("ijb,b->ij", by_alias, weights)[..., None]
        by_plane = _turned(partial(self.modes.lattice.to_planes, part=slice(0, 1)), total)
        return diagonal(by_plane)[:, 0].real

    def covariances(self, part: Part) -> NDArray:
        return matrices.unpacked(cut(self._covariances, part))

    def roots(self, part: Part) -> NDArray:
        return product(self.modes.basis(part), matrices.root(self.covariances(part)))

    def covariance(self, x: ArrayIn) -> NDArray:
        modes = self.modes.analyse(self.grid.check(x, "x"))
        self.modes.grid.tiling().fill(modes, times, self.covariances, modes)
        return self.modes.synthesise(modes)

    def denoise(self, x: ArrayIn, sigma: float) -> NDArray:
        noise = checks.number(sigma, "sigma", 0, 1e100) ** 2
        x = self.grid.check(x, "x")
        modes = self.modes.analyse((x - self._mean).astype(checks.precision(x), copy=False))
        self.modes.grid.tiling().fill(modes, partial(_shrunk, noise), self.covariances, modes)
        return np.add(self._mean, self.modes.synthesise(modes), dtype=checks.precision(x))

    def _samples(self, count: int, rng: Seed) -> NDArray:
        planes = self.modes.grid
        require_memory(4 * count * self._mean.nbytes, f"Drawing {count} sample(s) of {self.shape}")
        modes = np.empty((count, planes.channels, planes.size), np.result_type(self.dtype, 1j))
        draw = partial(self._draw, count, Streams(rng))
        planes.tiling().fill(modes, draw, place, label="Sampling")
        images = self.modes.synthesise(modes)
        images += self._mean
        return images

    def _draw(self, count: int, streams: Streams, part: slice) -> NDArray:
        """Each mode has its own noise, whichever others have no spread, so that laws share it."""
        root = matrices.root(self.covariances(part))
        n, _, blocks = root.shape
        noise = normal(streams(part.start), (n, count, blocks), complex)[root.any(axis=(1, 2))]
        noise *= self.modes.grid.tiling().noise_scale(part)
        return product(root, noise).swapaxes(0, 1)

    def __getstate__(self) -> dict:
        return vars(self)


def _turned(transform: Callable[[NDArray], NDArray], covariances: NDArray) -> NDArray:
    """T V Tᴴ, where `transform` applies T to each of some vectors (k, n, B)."""
    return transform(adjoint(transform(covariances.swapaxes(0, 1)))).conj()


def _shrunk(noise: float, covariances: NDArray, modes: NDArray) -> NDArray:
    values, vectors = matrices.principal_axes(stacked(covariances))
    along = np.einsum("bik,ib->bk", vectors.conj(), modes)
    return np.einsum("bik,bk->ib", vectors, along * values / (values + max(noise, 1e-300)))
