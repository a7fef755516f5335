"""Hot and dead pixels: those that stand out from their neighbours as no blurred point could."""

import itertools

import numpy as np
from numpy.typing import NDArray

from spectral_diff.restore.adaptive.extremes import rough_noise, sample
from spectral_diff.restore.fitting.noise import grey_level

_SURE = 8  # times the noise, or a grey level
_SHARPEST = 10  # a PSF whose own peak is sharper than this cannot be told from a spike
_MOST = 0.01  # the share of spikes past which they are the image's noise


def spikes(pixels: NDArray, psfs: list[NDArray]) -> NDArray:
    """A spatial mask, for pixels (C, *spatial)."""
    found = np.zeros(pixels.shape[1:], bool)
    for plane, psf in zip(pixels, psfs, strict=True):
        padded = np.pad(psf, 1)
        heights, spans = _relief(padded, np.nonzero(padded > 0.2 * psf.max()))
        sharpness = np.max(heights / (spans + 1e-3 * psf.max()))
        if sharpness < _SHARPEST and plane.ndim > 1 and min(plane.shape) > 2:
            found[_in_plane(plane, 1 + 2 * max(sharpness, 0))] = True
    return found if found.mean() < _MOST else np.zeros_like(found)


def _in_plane(plane: NDArray, sharpness: float) -> tuple[NDArray, ...]:
    usual = np.ptp(np.quantile(sample(plane).astype(float), [0.05, 0.95]))
    least = max(_SURE * rough_noise(plane), _SURE * grey_level(plane), usual / 8)
    steps = np.abs(np.subtract(plane[..., 1:], plane[..., :-1], dtype=float)) > least
    places = np.nonzero(
        np.pad(steps[..., 1:] & steps[..., :-1], [(0, 0)] * (plane.ndim - 1) + [(1, 1)])
    )
    heights, spans = _relief(plane, places)
    return tuple(x[heights > least + sharpness * spans] for x in places)


def _relief(plane: NDArray, places: tuple[NDArray, ...]) -> tuple[NDArray, NDArray]:
    """How far each place lies outside the range of its neighbours, and that range."""
    highest = np.full(len(places[0]), -np.inf)
    lowest = -highest
    last = np.array(plane.shape)[:, None] - 1
    for offset in filter(any, itertools.product((-1, 0, 1), repeat=plane.ndim)):
        mirrored = last - np.abs(last - np.abs(places + np.array(offset)[:, None]))
        highest = np.maximum(highest, plane[*mirrored])
        lowest = np.minimum(lowest, plane[*mirrored])
    return np.maximum(plane[places] - highest, lowest - plane[places]), highest - lowest
