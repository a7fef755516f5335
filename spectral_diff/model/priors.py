"""Spectra of priors, from covariances and parametric models."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine import fft
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.memory import require_memory
from spectral_diff.model import checks, eigen, halves
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Grid


def from_spectrum(spectrum: ArrayIn, mean: ArrayIn, channel_axis: int | None) -> Fourier:
    kinds = "biuf" if channel_axis is None else "biufc"
    values = checks.sized(spectrum, "spectrum", kinds=kinds, copies=2)
    grid, stack = _as_matrices(values, channel_axis, "spectrum")
    matrices, top = halves.fold(grid, stack, "spectrum")
    _require_hermitian(grid, matrices, top, "spectrum")
    return from_matrices(grid, matrices, mean, "spectrum")


def from_autocovariance(
    autocovariance: ArrayIn, mean: ArrayIn, channel_axis: int | None
) -> Fourier:
    values = checks.array(autocovariance, "autocovariance", copies=3)
    grid, stack = _as_matrices(values, channel_axis, "autocovariance")
    half = fft.forward(stack.reshape(-1, *grid.spatial), checks.precision(values))
    half = half.reshape(grid.channels, grid.channels, -1)
    _require_hermitian(grid, half, magnitude(half), "autocovariance")
    return from_matrices(grid, half, mean, "autocovariance", math.sqrt(grid.pixels), computed=True)


def _as_matrices(values: NDArray, channel_axis: int | None, name: str) -> tuple[Grid, NDArray]:
    """The grid of an array of spatial shape, or (*spatial, C, C), and its view (C, C, *spatial)."""
    if channel_axis is None:
        return Grid.of(values.shape, None, name), values[None, None]
    if values.ndim < 3 or values.shape[-1] != values.shape[-2]:
        raise ValueError(
            f"With channel_axis, {name} must have shape (*spatial, C, C), got {values.shape}. "
            "For independent channels, put each one's values on the diagonal."
        )
    axis = checks.count(channel_axis, "channel_axis", 1 - values.ndim, values.ndim - 2)
    shape = np.moveaxis(values[..., 0], -1, axis).shape
    return Grid.of(shape, axis, name), np.moveaxis(values, (-2, -1), (0, 1))


def _require_hermitian(grid: Grid, matrices: NDArray, top: float, name: str) -> None:
    if grid.channels == 1 and matrices.dtype.kind == "f":
        return
    gaps = grid.tiling(matrices=True).map(lambda x: magnitude(x - bases.adjoint(x)), matrices)
    if max(gaps) > 1e-5 * top:
        raise ValueError(
            f"{name} is not symmetric, so it is no covariance. Put lag or frequency zero at index "
            "0 (np.fft.ifftshift moves it there), and make the channel matrices Hermitian."
        )


def from_matrices(
    grid: Grid,
    matrices: NDArray,
    mean: ArrayIn,
    name: str,
    scale: float = 1.0,
    computed: bool = False,
) -> Fourier:
    """From covariances `scale`·matrices (C, C, F). `computed` ones have an FFT's round-off."""
    lam, basis = eigen.diagonalise(grid, matrices, scale)
    tiling = grid.tiling()
    least = min(tiling.map(np.min, lam))
    noise = 4 * np.finfo(lam.dtype).eps * magnitude(lam) if computed or least < 0 else 0.0
    if least < -noise * (16 if computed else 1):
        raise ValueError(
            f"{name} has a negative eigenvalue, {least:.3g}, so it is no covariance. Pass a "
            "non-negative spectrum; an autocovariance must have lag zero at index 0."
        )
    floor = noise if computed else 0.0
    if least <= floor:
        tiling.map(lambda values: np.copyto(values, 0, where=values <= floor), lam)
    return Fourier.build(grid, lam, basis, mean)


def resampled(prior: Fourier, grid: Grid) -> Fourier:
    """The covariance of `prior` on another grid, with zero mean. The spectrum is interpolated."""
    if prior.grid.spatial == grid.spatial:
        return Fourier.build(grid, prior.lam.astype(float), prior.basis, 0.0)
    full = halves.unfold(prior.grid, prior.matrices()).astype(complex, copy=False)
    for axis, (old, new) in enumerate(zip(prior.grid.spatial, grid.spatial, strict=True), 2):
        below, share = np.divmod(np.fft.fftfreq(new) * old, 1)
        share = share.reshape(-1, *[1] * (full.ndim - axis - 1))
        lower = full.take(below.astype(int), axis, mode="wrap")
        upper = full.take(below.astype(int) + 1, axis, mode="wrap")
        full = lower + share * (upper - lower)
    lam, basis = eigen.diagonalise(grid, halves.fold(grid, full, "prior")[0])
    return Fourier.build(grid, np.maximum(lam, 0), basis, 0.0)


def power_law(shape: Sequence[int], exponent: float, std: float, mean: ArrayIn) -> Fourier:
    slope = -checks.number(exponent, "exponent", -20, 20) / 2
    grid = _grid(shape)
    lowest = 1 / max(grid.spatial) ** 2
    return _scaled(grid, lambda f: np.maximum(sum(x**2 for x in f), lowest) ** slope, std, mean)


def matern(
    shape: Sequence[int], length: ArrayIn, smoothness: float, std: float, mean: ArrayIn
) -> Fourier:
    nu = checks.number(smoothness, "smoothness", positive=True)
    grid = _grid(shape)
    scales = 2 * np.pi * checks.per_axis(length, "length", len(grid.spatial)) / math.sqrt(2 * nu)

    def density(f: list[NDArray]) -> NDArray:
        terms = ((scale * x) ** 2 for scale, x in zip(scales, f, strict=True))
        return sum(terms, np.ones(1)) ** -(nu + len(f) / 2)

    return _scaled(grid, density, std, mean)


def _grid(shape: Sequence[int]) -> Grid:
    sizes = tuple(checks.count(n, "shape") for n in np.atleast_1d(shape))
    require_memory(8 * math.prod(sizes), f"A prior of shape {sizes}")
    return Grid.of(sizes, None, "shape")


def _scaled(
    grid: Grid, density: Callable[[list[NDArray]], NDArray], std: float, mean: ArrayIn
) -> Fourier:
    """The prior with this spectrum, up to the factor that gives a pixel the deviation `std`."""
    lam = grid.tabulate(density)
    tiling = grid.tiling()
    factor = checks.number(std, "std", 0) ** 2 * grid.pixels / tiling.total(lam)
    tiling.fill(lam, partial(np.multiply, factor), lam)
    return Fourier.build(grid, lam[None], None, mean)
