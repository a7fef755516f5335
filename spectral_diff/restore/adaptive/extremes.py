"""The ends of an image's range: clipped pixels, highlights, and the ground on which they stand."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.restore.fitting.periodogram import taper
from spectral_diff.restore.measured import extent

NONE = -1e30  # a ground that binds nothing
_CLIPPED = 10  # the excess that a clipped pixel counts as
_BRIGHTEST = 1e4  # the most excess, which is for a ground without noise
_SHOWN = 10  # times the noise's variance, which a dimmed image must keep
_DEEPER = 3  # how many times as deep a dip may have been before the blur
_SAMPLE = 1 << 16
_BLOCK = 64  # pixels whose mean stands for the level of a place
_SPARSE = 10  # how much further the lights rise above the median than the ground lies below it


def sample(plane: NDArray) -> NDArray:
    step = math.ceil((plane.size / _SAMPLE) ** (1 / plane.ndim))
    return plane[(slice(None, None, step),) * plane.ndim]


def rough_noise(plane: NDArray) -> float:
    """About σ, from the steps between neighbours along some of the rows."""
    rows = plane.reshape(-1, plane.shape[-1])[:: plane.size // _SAMPLE + 1]
    return float(np.median(np.abs(np.diff(rows.ravel().astype(float)))))


def clipped(plane: NDArray, seen: NDArray | bool) -> NDArray | None:
    """The pixels at the channel's highest value, if far more have it than the next values."""
    at_top = (plane == plane.max()) & seen
    count = np.count_nonzero(at_top)
    if count < 5 or count == plane.size:
        return None
    rest = plane[~at_top]
    next_count = np.count_nonzero(rest == rest.max())
    return at_top if count > 3 * next_count + 3 * math.sqrt(next_count) else None


def highlights(plane: NDArray, at_top: NDArray | None) -> NDArray | None:
    """How far each pixel rises above the channel's usual range, in units of that; or None."""
    low, high = np.quantile(sample(plane), [0.05, 0.95])
    low = min(low, high - (plane.max() - high) / _BRIGHTEST)
    few_clipped = at_top is not None and at_top.mean() < 0.05
    if high == low or not (few_clipped or plane.max() > 3 * high - 2 * low):
        return None
    excess = np.maximum((plane - high) / (high - low) - 1, 0).astype(np.float32)
    if few_clipped:
        excess[at_top] = np.maximum(excess[at_top], _CLIPPED)
    return excess


def quieted(plane: NDArray, psf: NDArray, excess: NDArray) -> NDArray:
    """The channel with its `highlights` smoothly dimmed, or one would set its whole spectrum.

    Where the scene has nothing else, enough of them is kept to show a spectrum.
    """
    from scipy.ndimage import gaussian_filter, maximum_filter

    widths = [min(2 + extent(psf, axis, 1 / 6) / 2, 6) for axis in range(psf.ndim)]
    spread = gaussian_filter(maximum_filter(excess, [2 * round(x) + 1 for x in widths]), widths)
    centred = plane - np.median(sample(plane))
    wanted = _SHOWN * rough_noise(plane) ** 2
    while spread.max() > 1 and np.var(centred / (1 + spread), dtype=float) < wanted:
        spread /= 2
    window = 1 / (1 + spread)
    kept = np.mean((window * taper(plane.shape)) ** 2, dtype=float)  # of the noise's periodogram
    return centred * window / math.sqrt(kept)


class Ground:
    """Levels below which a channel's scene is taken not to go. They stop bright points ringing.

    A level lies under the darkest block of pixels, by as much as that lies under the median block.
    It drops further around dark detail.
    """

    def __init__(self, plane: NDArray) -> None:
        self._plane = plane
        self._sides = np.minimum(round(_BLOCK ** (1 / plane.ndim)), plane.shape)
        self._means = self._by_block(plane).mean(axis=self._within, dtype=float)
        self._noise = rough_noise(plane)
        self._chance = self._noise / math.sqrt(self._sides.prod())  # the same for a block

    @property
    def _within(self) -> tuple[int, ...]:
        return tuple(range(1, 2 * self._plane.ndim, 2))

    def _by_block(self, values: NDArray) -> NDArray:
        counts = values.shape // self._sides
        whole = values[tuple(map(slice, counts * self._sides))]
        return whole.reshape(np.ravel([counts, self._sides], "F"))

    def _by_pixel(self, levels: NDArray) -> NDArray:
        places = (
            np.arange(n) // side for n, side in zip(self._plane.shape, self._sides, strict=True)
        )
        for axis, along in enumerate(places):
            levels = levels.astype(np.float32).take(along, axis, mode="clip")
        return levels

    def _under(self, middle: NDArray, darkest: NDArray) -> NDArray:
        return middle - 2 * np.maximum(middle - darkest - 4 * self._chance, 0) - 4 * self._chance

    def _drop(self, middle: NDArray) -> NDArray:
        from scipy.ndimage import maximum_filter, uniform_filter

        lows = self._by_block(uniform_filter(self._plane, 3, float)).min(axis=self._within)
        chance = 5 * self._noise / 3 ** (self._plane.ndim / 2)
        dips = np.maximum(np.minimum(middle, self._means) - lows - chance, 0)
        return _DEEPER * maximum_filter(dips, 3)

    def of_sky(self) -> NDArray | None:
        """A tilted plane, if the scene is sparse lights on a dark sky."""
        means = self._means.ravel()
        places = np.indices(self._means.shape).reshape(self._plane.ndim, -1).T
        design = np.column_stack([places, np.ones(len(places))])
        tilt = np.zeros(len(means))
        for _ in range(3):  # the tilt is that of the darker half
            dark = means - tilt <= np.median(means - tilt)
            tilt = places @ np.linalg.lstsq(design[dark], means[dark])[0][:-1]
        middle = np.median(means - tilt)
        darkest = np.min(means - tilt)
        if self._plane.max() - np.median(means) <= _SPARSE * max(middle - darkest, self._noise):
            return None
        slope = tilt.reshape(self._means.shape)
        return self._by_pixel(slope + self._under(middle, darkest) - self._drop(slope + middle))

    def near(self, excess: NDArray) -> NDArray:
        """The local level around some `highlights`, and `NONE` elsewhere."""
        from scipy.ndimage import maximum_filter, minimum_filter, rank_filter

        middle = rank_filter(self._means, 5**self._plane.ndim // 3, 5)
        local = self._under(middle, minimum_filter(self._means, 5))
        darkest, usual = np.quantile(self._means, [0, 0.95])
        around = maximum_filter(self._by_block(excess).any(axis=self._within), 7)
        levels = np.maximum(local, darkest - (usual - darkest) / 10) - self._drop(middle)
        return self._by_pixel(np.where(around, levels, NONE))
