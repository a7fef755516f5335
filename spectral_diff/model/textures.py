"""Spectra of priors that are measured on images: one texture, or many examples."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.memory import require_memory
from spectral_diff.model import checks, eigen
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Grid
from spectral_diff.model.priors import from_matrices


def from_texture(
    image: ArrayIn, channel_axis: int | None, periodic_component: bool, smoothing: float
) -> Fourier:
    if checks.number(smoothing, "smoothing", 0) > 0:
        return from_examples([image], channel_axis, periodic_component, smoothing, "image")
    values, top = checks.bounded(image, "image", copies=2)
    grid = Grid.of(values.shape, channel_axis, "image")
    waves = _waves(grid, values, periodic_component)
    mean = waves[:, 0].real / math.sqrt(grid.pixels)
    waves[:, 0] = 0
    lam, basis = eigen.rank_one(grid, waves, (eigen.round_off(waves.dtype) * top) ** 2)
    return Fourier.build(grid, lam, basis, mean).astype(checks.precision(values))


def from_examples(
    images: Iterable[ArrayIn],
    channel_axis: int | None,
    periodic_component: bool,
    smoothing: float,
    name: str = "Each of images",
) -> Fourier:
    smoothing = checks.number(smoothing, "smoothing", 0)
    levels: list[NDArray] = []
    floor = 0.0
    waves = None
    for item in images:
        image, top = checks.bounded(item, name, copies=2)
        if not levels:
            grid = Grid.of(image.shape, channel_axis, name)
            dtype = checks.precision(image)
            require_memory(32 * grid.channels * image.size, f"A spectrum of shape {image.shape}")
            total = np.zeros((grid.channels, grid.channels, grid.size), complex)
        if image.shape != grid.shape:
            raise ValueError(f"images must have one shape, got {grid.shape} and {image.shape}.")
        floor = max(floor, eigen.round_off(total.dtype) * top)
        waves = _waves(grid, image, periodic_component, partial(_add_outer, total, floor**2), waves)
        levels.append(waves[:, 0].real.copy())
    if not levels:
        raise ValueError("images is empty. Pass at least one image.")
    centred = np.array(levels) - np.mean(levels, axis=0)
    centred *= np.abs(centred) > floor * math.sqrt(grid.pixels)
    total[..., 0] = centred.T @ centred
    if smoothing:
        _smooth(grid, total, smoothing)
    mean = np.mean(levels, axis=0) / math.sqrt(grid.pixels)
    prior = from_matrices(grid, total, mean, name, 1 / len(levels), computed=smoothing > 0)
    return prior.astype(dtype)


@kernel
def _add_outer(total: NDArray, floor: float, waves: NDArray, start: int, stop: int) -> None:
    """Add x xᴴ at each frequency, without the entries of x whose square is under `floor`."""
    for i, j in np.ndindex(total.shape[:2]):
        out = total[i, j, start:stop]
        a = waves[i, start:stop]
        b = waves[j, start:stop]
        for f in range(len(out)):
            least = min(a[f].real ** 2 + a[f].imag ** 2, b[f].real ** 2 + b[f].imag ** 2)
            out[f] += a[f] * b[f].conjugate() if least > floor else 0


def _smooth(grid: Grid, matrices: NDArray, width: float) -> None:
    """Blur spectra by a Gaussian of `width` frequency bins, which is a window on the lags."""
    windows = []
    for n in grid.spatial:
        bell = np.exp(-0.5 * (np.arange(n // 2 + 1) / width) ** 2)
        window = fft.inverse(bell[None] + 0j, (n,))[0]
        windows.append(window / window[0])
    for i, j in itertools.combinations_with_replacement(range(len(matrices)), 2):
        lags = fft.inverse(matrices[i, j, None], grid.spatial, overwrite=True)
        smoothed = fft.forward(lags, float, windows=windows)[0]
        grid.tiling().map(_store_pair, smoothed, matrices[i, j], matrices[j, i])


def _store_pair(values: NDArray, entry: NDArray, transposed: NDArray) -> None:
    transposed[...] = values.conj()
    entry[...] = values


def _waves(
    grid: Grid,
    image: NDArray,
    periodic_component: bool,
    use: Callable[[NDArray, int, int], None] = lambda waves, start, stop: None,
    out: NDArray | None = None,
) -> NDArray:
    """The coefficients (C, F) of an image, or of its periodic component (Moisan 2011).

    The work is in float64 even for float32, so that structural zeros can be told from round-off.
    `use` sees each part while it is in cache, before frequency zero has its value.
    """
    stack = grid.channels_first(image)
    levels = np.array([np.median(x.flat[:: x.size // 1000 + 1].astype(float)) for x in stack])
    volumes = stack.reshape(len(stack), *[1] * (4 - stack.ndim), *grid.spatial)
    removers = [_smooth_remover(volume) for volume in volumes] if periodic_component else []

    def finish(waves: NDArray, part: slice) -> None:
        for remove, channel in zip(removers, waves[0], strict=False):
            remove(channel, part)
        use(waves[0], part.start, part.stop)

    waves = fft.forward(stack, float, levels, then=fft.Update(len(stack), finish), out=out)
    waves[:, 0] += levels * math.sqrt(grid.pixels)
    return waves


def _smooth_remover(volume: NDArray) -> Callable[[NDArray, slice], None]:
    """What takes off, in some planes, the component whose Laplacian is the jump across borders."""
    grid = Grid(volume.shape)

    def jump(axis: int) -> NDArray:
        first, last = (volume[*[slice(None)] * axis, i, None] for i in (0, -1))
        n = volume.shape[axis]
        half = Grid(first.shape).half
        if n == 1:
            waves = np.zeros(half, complex)
        else:
            waves = fft.forward(np.subtract(last, first, dtype=float)[None] / math.sqrt(n), float)
        return waves.reshape(half).squeeze((axis + 1) % 3)

    jumps = [jump(axis) for axis in range(3)]
    edges = tuple(1 - np.exp(2j * np.pi * f.ravel()) for f in grid.frequencies())
    return lambda waves, part: _add_solution(
        waves.reshape(grid.half), *jumps, edges, part.start // grid.plane, part.stop // grid.plane
    )


@kernel
def _add_solution(
    out: NDArray, x: NDArray, y: NDArray, z: NDArray, edges: tuple, start: int, stop: int
) -> None:
    """Add Σ jump·edge / Σ |edge|² to out[k, i, j]. The jumps are x[k, j], y[k, i] and z[i, j]."""
    for k in range(start, stop):
        for i in range(out.shape[1]):
            a = edges[0][i]
            b = edges[1]
            c = edges[2][k]
            row = out[k, i]
            xs = x[k]
            level = y[k, i]
            zs = z[i]
            rest = abs(a) ** 2 + abs(c) ** 2 + 1e-300
            for j in range(len(row)):
                jump = xs[j] * a + level * b[j] + zs[j] * c
                inverse = 1 / (rest + b[j].real ** 2 + b[j].imag ** 2)
                row[j] += complex(jump.real * inverse, jump.imag * inverse)
