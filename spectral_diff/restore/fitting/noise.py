"""Noise that one level does not describe: that of photons, and that of a JPEG."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 1 << 16  # pixels
_SHARES = np.array([0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.82, 0.9, 0.95, 0.98, 0.995, 1])
_FEWEST = 100  # pixels at one brightness
_GROWTH = 1.5  # of the variance, from dark to bright, below which the noise counts as even
_LUMA = 0.299, 0.587, 0.114
_BLOCK = 8


class Noise(NamedTuple):
    """A channel's noise, in the image's units. A pixel's variance is read² + gain·(value − dark).

    Attributes:
        sigma: The typical standard deviation.
        gain: The value of one photon; 0 if the noise does not grow with brightness.
        read: The standard deviation at the value `dark` and below.
        dark: 0 or, if the variance would be too small there, the darkest level that was seen.
    """

    sigma: float
    gain: float
    read: float
    dark: float

    @classmethod
    def even(cls, sigma: float) -> Noise:
        return cls(sigma, 0.0, sigma, 0.0)


def photons(residual: NDArray, brightness: NDArray, sigma: float) -> Noise:
    """From pixels of a filtered image that holds noise alone, at its true variance."""
    step = len(residual) // _SAMPLE + 1
    order = np.argsort(brightness[::step])
    ends = np.rint(_SHARES[1:-1] * len(order)).astype(int)
    groups = [step * x for x in np.split(order, ends) if len(x) >= _FEWEST]
    if len(groups) < 4:
        return Noise.even(sigma)
    levels = np.array([np.median(brightness[x]) for x in groups], float)
    variances = np.array([np.median(residual[x] ** 2) / 0.455 for x in groups], float)
    if not np.ptp(levels) or not variances.all():
        return Noise.even(sigma)
    # A median's relative variance is 5.4/n for independent pixels. Filtered ones are less so.
    errors = np.sqrt([16 / len(x) + 0.003 for x in groups])
    line = variances
    for _ in range(3):
        (gain, darkest), covariance = np.polyfit(
            levels - levels[0], variances, 1, w=1 / (errors * line), cov="unscaled"
        )
        line = np.maximum(darkest + gain * (levels - levels[0]), variances.min() / 2)
    straight = np.mean(((variances / line - 1) / errors) ** 2) < 8
    sure = gain > 4 * math.sqrt(covariance[0, 0]) and line[-1] > _GROWTH * line[0]
    if not (sure and straight):
        return Noise.even(sigma)
    at_zero = line[0] - gain * levels[0]
    if levels[0] > 0 and at_zero > line[0] / 4:
        return Noise(sigma, float(gain), math.sqrt(at_zero), 0.0)
    return Noise(sigma, float(gain), math.sqrt(line[0]), float(levels[0]))


def grey_level(values: NDArray) -> float:
    """The step between an image's values if it has 8 bits or fewer, in any units; or else 0."""
    sample = values[
        (slice(None, None, math.ceil((values.size / 2**14) ** (1 / values.ndim))),) * values.ndim
    ]
    distinct = np.unique(sample).astype(float)
    if not 2 < len(distinct) <= min(256, sample.size / 8):
        return 0.0
    return float(np.diff(distinct).min())


def jpeg_noise(pixels: NDArray) -> float:
    """The noise that JPEG's rounding left in an image (C, rows, columns); 0 if it shows none.

    The lowest cosines of its 8×8 blocks then lie on a lattice, whose step is q grey levels.
    """
    from scipy.fft import dctn

    if pixels.ndim != 3 or len(pixels) not in (1, 3) or min(pixels.shape[1:]) < 5 * _BLOCK:
        return 0.0
    top, left = (max(n // 2 - 128, 0) for n in pixels.shape[1:])
    tile = pixels[:, top : top + 256, left : left + 256].astype(float)
    level = grey_level(pixels)
    if not level:
        return 0.0
    luma = np.tensordot(_LUMA if len(tile) == 3 else [1], tile, 1) / level
    for _ in range(2):  # the grid lies where the rows' slope changes most
        luma = luma[_seam(luma) :].T
        luma = luma[:, : luma.shape[1] // _BLOCK * _BLOCK]
    blocks = luma.reshape(-1, _BLOCK, luma.shape[1] // _BLOCK, _BLOCK)
    cosines = dctn(blocks, axes=(1, 3), norm="ortho")
    steps = [_lattice(cosines[:, i, :, j].ravel()) for i, j in ((0, 1), (1, 0), (1, 1))]
    return float(level * np.median(steps) / math.sqrt(12))


def _seam(luma: NDArray) -> int:
    jumps = np.minimum(np.abs(np.diff(luma, 3, axis=0)), 10).mean(axis=1)
    places = (np.arange(len(jumps)) + 2) % _BLOCK
    return int(np.argmax(np.bincount(places, jumps) / np.bincount(places)))


def _lattice(values: NDArray) -> int:
    """The largest step whose multiples hold the values; or 0."""
    for step in range(80, 2, -1):
        far = values[np.abs(values) > step / 2]
        if len(far) >= 12 and np.cos(2 * np.pi * far / step).mean() > 0.5 + 1.2 / len(far) ** 0.5:
            return step
    return 0
