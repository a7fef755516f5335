"""Whether a PSF was meant for correlation, and so must be turned by 180° for convolution.

Both ways have the same g, so a spectrum cannot tell them apart. But the wrong one leaves ghosts of
each edge, which make the restored image's gradients less sparse.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.fftw import fast_length
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem
from spectral_diff.restore.fitting.mismatch import FEWEST_PIXELS
from spectral_diff.restore.fitting.periodogram import taper
from spectral_diff.restore.fitting.radial import Radial

_PIXELS = 1 << 16  # in the tile that is looked at
_TILES = 4  # to choose from, along each axis
_CLEAR = 0.015  # real shakes show 0.06 to 0.1; on Gaussian fields it is about 1/√pixels
NOTE = (
    "The PSF was turned by 180°, which clearly fits the image better: it seems meant for "
    "correlation, not convolution. `turn=False` leaves it."
)


def better(pixels: NDArray, psf: NDArray, radial: Radial) -> NDArray | None:
    """The turned PSF, if the first component of pixels (C, *spatial) clearly calls for that."""
    other = _turned(psf, pixels.shape[1:])
    if other is None or pixels[0].size < FEWEST_PIXELS:
        return None
    tile = np.tensordot(radial.mixing.T[:1], _liveliest_tile(pixels, other), 1)
    grid = Grid(tile.shape[1:], 1, 0)
    prior = Gaussian.of(Fourier.build(grid, radial.spectra(grid)[:1], None, 0.0))
    return other if _is_better(other, Problem(prior, psf, radial.sigma), tile) else None


def _turned(psf: NDArray, spatial: tuple[int, ...]) -> NDArray | None:
    """The PSF turned about its origin; None if that would only move it, or would not fit."""
    if np.abs(psf - np.flip(psf)).sum() < 0.01:
        return None
    odd = np.pad(psf, [(0, 1 - n % 2) for n in psf.shape])
    return np.flip(odd) if np.less_equal(odd.shape, spatial).all() else None


def _liveliest_tile(pixels: NDArray, psf: NDArray) -> NDArray:
    """The part of an image (C, *spatial) with the most contrast."""
    spatial = pixels.shape[1:]
    usual = round(_PIXELS ** (1 / psf.ndim))
    sides = np.minimum(spatial, [fast_length(max(usual, 4 * k)) for k in psf.shape])
    choices = []
    for n, side in zip(spatial, sides.tolist(), strict=True):
        starts = np.linspace(0, n - side, min(n // side, _TILES) + 2)[1:-1].astype(int)
        choices.append([slice(start, start + side) for start in starts])
    tiles = (pixels[:, *place] for place in itertools.product(*choices))
    return max(tiles, key=lambda tile: tile[..., ::5].std(dtype=float))


def _is_better(other: NDArray, problem: Problem, tile: NDArray) -> bool:
    """Whether another PSF clearly explains a tile (1, *spatial) better than the problem's own."""
    tapered = (tile - tile.mean()) * (weights := taper(tile.shape[1:], 0)) / weights.max()
    rivals = problem, Problem(problem.prior, other, problem.sigma)
    own, its = (_evenness(x.posterior(tapered).mean[0]) for x in rivals)
    return bool(its < own * (1 - _CLEAR - 2 / math.sqrt(tile.size)))


def _evenness(image: NDArray) -> float:
    """The mean of |∇x| over its root mean square."""
    inner = tuple(slice(max(n - 1, 1)) for n in image.shape)
    squares = sum(
        np.diff(image, axis=axis)[inner] ** 2 for axis in range(image.ndim) if image.shape[axis] > 1
    )
    return float(np.sqrt(squares).mean() / math.sqrt(np.mean(squares) + 1e-300))
