"""Spectra of priors, from textures, examples, covariances and parametric models."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine import fft
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import blocks, each
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Grid


def from_spectrum(spectrum: ArrayIn, mean: ArrayIn, channel_axis: int | None) -> Fourier:
    kinds = "biuf" if channel_axis is None else "biufc"
    values = checks.array(spectrum, "spectrum", kinds=kinds, copies=2)
    grid, stack = _as_matrices(values, channel_axis, "spectrum")
    return _from_matrices(grid, grid.fold(stack, "spectrum"), mean, "spectrum")


def from_autocovariance(
    autocovariance: ArrayIn, mean: ArrayIn, channel_axis: int | None
) -> Fourier:
    values = checks.array(autocovariance, "autocovariance", copies=3)
    grid, stack = _as_matrices(values, channel_axis, "autocovariance")
    half = fft.forward(stack.reshape(-1, *grid.spatial), checks.precision(values))
    half = half.reshape(grid.channels, grid.channels, -1)
    half *= math.sqrt(grid.pixels)
    return _from_matrices(grid, half, mean, "autocovariance", computed=True)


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


def _from_matrices(
    grid: Grid, matrices: NDArray, mean: ArrayIn, name: str, computed: bool = False
) -> Fourier:
    """From covariances (C, C, F). Those `computed` by a transform carry its round-off."""
    largest = checks.magnitude(matrices.real)

    def asymmetry(block: slice) -> float:
        part = matrices[..., block]
        return checks.magnitude(part - part.swapaxes(0, 1).conj())

    if max(each(asymmetry, blocks(grid.size))) > 1e-5 * largest:
        raise ValueError(
            f"{name} is not symmetric, so it is no covariance. Put lag or frequency zero at index "
            "0 (np.fft.ifftshift moves it there), and make the channel matrices Hermitian."
        )
    lam, basis = bases.diagonalise(matrices)
    noise = 4 * np.finfo(lam.dtype).eps * largest
    if (least := float(lam.min())) < -noise * (16 if computed else 1):
        raise ValueError(
            f"{name} has a negative eigenvalue, {least:.3g}, so it is no covariance. Pass a "
            "non-negative spectrum; an autocovariance must have lag zero at index 0."
        )
    floor = noise if computed else 0.0
    each(lambda part: np.copyto(lam[part], 0, where=lam[part] <= floor), grid.parts())
    return Fourier.build(grid, lam, basis, mean)


def from_texture(
    image: ArrayIn, channel_axis: int | None, periodic_component: bool, smoothing: float
) -> Fourier:
    values = checks.array(image, "image", copies=2)
    if checks.number(smoothing, "smoothing", 0) > 0:
        return from_examples([values], channel_axis, periodic_component, smoothing)
    grid = Grid.of(values.shape, channel_axis, "image")
    waves = _waves(grid, values, periodic_component)
    mean = waves[:, 0].real / math.sqrt(grid.pixels)
    waves[:, 0] = 0
    floor = (bases.round_off(waves.dtype) * checks.magnitude(values)) ** 2
    return Fourier.build(grid, *bases.rank_one(waves, floor), mean).astype(checks.precision(values))


def from_examples(
    images: Iterable[ArrayIn], channel_axis: int | None, periodic_component: bool, smoothing: float
) -> Fourier:
    smoothing = checks.number(smoothing, "smoothing", 0)
    levels: list[NDArray] = []
    largest = 0.0
    for item in images:
        image = checks.array(item, "images", copies=2)
        if not levels:
            grid, dtype = (
                Grid.of(image.shape, channel_axis, "Each of images"),
                checks.precision(image),
            )
            require_memory(32 * grid.channels * image.size, f"A spectrum of shape {image.shape}")
            total = np.zeros((grid.channels, grid.channels, grid.size), complex)
        if image.shape != grid.shape:
            raise ValueError(f"images must have one shape, got {grid.shape} and {image.shape}.")
        waves = _waves(grid, image, periodic_component)
        levels.append(waves[:, 0].real.copy())
        largest = max(largest, checks.magnitude(image))
        _add_periodogram(total, waves, (bases.round_off(waves.dtype) * largest) ** 2)
    if not levels:
        raise ValueError("images is empty. Pass at least one image.")
    centred = np.array(levels) - np.mean(levels, axis=0)
    centred *= np.abs(centred) > bases.round_off(total.dtype) * largest * math.sqrt(grid.pixels)
    total[..., 0] = centred.T @ centred
    total /= len(levels)
    if smoothing:
        total = _smoothed(grid, total, smoothing)
    mean = np.mean(levels, axis=0) / math.sqrt(grid.pixels)
    return _from_matrices(grid, total, mean, "images", computed=smoothing > 0).astype(dtype)


def _add_periodogram(total: NDArray, waves: NDArray, floor: float) -> None:
    def work(block: slice) -> None:
        x = waves[:, block]
        x *= x.real**2 + x.imag**2 > floor
        total[..., block] += x[:, None] * x.conj()

    each(work, blocks(waves.shape[1], 8192))


def _smoothed(grid: Grid, matrices: NDArray, width: float) -> NDArray:
    """Blur spectra by a Gaussian of `width` frequency bins, which is a window on the lags."""
    lags = fft.inverse(matrices.reshape(-1, grid.size), grid.spatial, overwrite=True)
    windows = []
    for n in grid.spatial:
        bell = np.exp(-0.5 * (np.arange(n // 2 + 1) / width) ** 2)
        window = fft.inverse(bell[None] + 0j, (n,))[0]
        windows.append(window / window[0])
    for window in np.ix_(*windows):
        lags *= window
    return fft.forward(lags, float).reshape(matrices.shape)


def _waves(grid: Grid, image: NDArray, periodic_component: bool) -> NDArray:
    """The coefficients (C, F) of an image, or of its periodic component (Moisan 2011).

    The rest of the image is smooth: its Laplacian is the jump across the borders. The work is in
    float64 even for float32, so that structural zeros can be told from round-off.
    """
    stack, jumps = grid.channels_first(image), []
    levels = np.array([np.median(x.flat[:: x.size // 1000 + 1].astype(float)) for x in stack])
    waves = fft.forward(stack, float, levels)
    waves[:, 0] += levels * math.sqrt(grid.pixels)
    if not periodic_component:
        return waves
    for axis, n in enumerate(grid.spatial):
        swapped = stack.swapaxes(1, axis + 1)
        first, last = (
            x.swapaxes(1, axis + 1).astype(float) for x in (swapped[:, :1], swapped[:, -1:])
        )
        jump = fft.forward(last - first, float) / math.sqrt(n)
        jump = jump.reshape(grid.channels, *Grid(first.shape[1:]).half)
        jumps.append(np.broadcast_to(jump, (grid.channels, *grid.half)))
    shaped = waves.reshape(grid.channels, *grid.half)
    edges = [1 - np.exp(2j * np.pi * f) for f in grid.frequencies()]
    curvatures = [np.abs(edge) ** 2 for edge in edges]

    def work(slab: slice) -> None:
        inverse = 1 / sum(curvatures[:-1], curvatures[-1][slab])
        if slab.start == 0:
            inverse.flat[0] = 0
        for channel, out in enumerate(shaped[:, slab]):
            smooth = jumps[-1][channel, slab] * edges[-1][slab]
            for jump, edge in zip(jumps[:-1], edges, strict=False):
                smooth += jump[channel, slab] * edge
            smooth *= inverse
            out += smooth

    each(work, grid.slabs())
    return waves


def resampled(form: Fourier, grid: Grid) -> Fourier:
    """The covariance of `form` on another grid, with zero mean. The spectrum is interpolated."""
    if form.grid.spatial == grid.spatial:
        return Fourier.build(grid, form.lam.astype(float), form.basis, 0.0)
    full = form.grid.unfold(form.matrices()).astype(complex, copy=False)
    for axis, (old, new) in enumerate(zip(form.grid.spatial, grid.spatial, strict=True), 2):
        below, share = np.divmod(np.fft.fftfreq(new) * old, 1)
        share, below = share.reshape(-1, *[1] * (full.ndim - axis - 1)), below.astype(int)
        lower, upper = (full.take(below + i, axis, mode="wrap") for i in (0, 1))
        full = lower + share * (upper - lower)
    lam, basis = bases.diagonalise(grid.fold(full, "prior"))
    return Fourier.build(grid, np.maximum(lam, 0), basis, 0.0)


def power_law(shape: Sequence[int], exponent: float, std: float, mean: ArrayIn) -> Fourier:
    power, grid = -checks.number(exponent, "exponent", -20, 20) / 2, _grid(shape)
    lowest = 1 / max(grid.spatial) ** 2
    return _scaled(grid, lambda f: np.maximum(sum(x**2 for x in f), lowest) ** power, std, mean)


def matern(
    shape: Sequence[int], length: ArrayIn, smoothness: float, std: float, mean: ArrayIn
) -> Fourier:
    nu, grid = checks.number(smoothness, "smoothness", positive=True), _grid(shape)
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
    form = Fourier.build(grid, grid.tabulate(density)[None], None, mean)
    factor = checks.number(std, "std", 0) ** 2 / form.variance()[0]
    each(lambda part: np.multiply(form.lam[part], factor, out=form.lam[part]), grid.parts())
    return form
