"""The ends of an image's range: clipped pixels, highlights, and a dark ground under sparse lights."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.restore.measured import extent

_SAMPLE = 1 << 16
_BLOCK = 64  # pixels whose mean stands for the level of a place
_SPARSE = 10  # how much further the lights rise above the median than the ground lies below it


def _sample(plane: NDArray) -> NDArray:
    step = math.ceil((plane.size / _SAMPLE) ** (1 / plane.ndim))
    return plane[(slice(None, None, step),) * plane.ndim]


def clipped(plane: NDArray, seen: NDArray | bool) -> NDArray | None:
    """The pixels at the channel's highest value, if far more have it than the next values."""
    at_top = (plane == plane.max()) & seen
    count = np.count_nonzero(at_top)
    if count < 5 or count == plane.size:
        return None
    rest = plane[~at_top]
    next_count = np.count_nonzero(rest == rest.max())
    return at_top if count > 3 * next_count + 3 * math.sqrt(next_count) else None


def quieted(plane: NDArray, psf: NDArray, at_top: NDArray | None) -> NDArray | None:
    """The channel with its highlights smoothly dimmed, to fit a spectrum on; None if it has none.

    One bright point would otherwise set the spectrum of the whole image.
    """
    from scipy.ndimage import gaussian_filter, maximum_filter

    low, middle, high = np.quantile(_sample(plane), [0.05, 0.5, 0.95])
    few_clipped = at_top is not None and at_top.mean() < 0.05
    if high == low or not (few_clipped or plane.max() > 3 * high - 2 * low):
        return None
    excess = np.maximum((plane - high) / (high - low) - 1, 0).astype(np.float32)
    if few_clipped:
        excess[at_top] = np.maximum(excess[at_top], 10)
    widths = [min(2 + extent(psf, axis, 1 / 6) / 2, 6) for axis in range(psf.ndim)]
    spread = maximum_filter(excess, [2 * round(x) + 1 for x in widths])
    window = 1 / (1 + gaussian_filter(spread, widths))
    return (plane - middle) * window / math.sqrt(np.mean(window**2, dtype=float))


def ground(plane: NDArray) -> NDArray | None:
    """A plane below which the scene does not go, if it is sparse lights on a dark ground."""
    sides = [min(round(_BLOCK ** (1 / plane.ndim)), n) for n in plane.shape]
    counts = [n // side for n, side in zip(plane.shape, sides, strict=True)]
    whole = plane[tuple(slice(count * side) for count, side in zip(counts, sides, strict=True))]
    blocks = whole.reshape(np.ravel([counts, sides], "F"))
    means = blocks.mean(axis=tuple(range(1, blocks.ndim, 2)), dtype=float)

    # The tilt is that of the darker half.
    places = np.indices(counts).reshape(plane.ndim, -1).T
    design = np.column_stack([places, np.ones(len(places))])
    above = means.ravel()
    for _ in range(3):
        dark = above <= np.median(above)
        slopes = np.linalg.lstsq(design[dark], means.ravel()[dark])[0][:-1]
        above = means.ravel() - places @ slopes
    middle = np.median(above)
    depth = middle - above.min()
    peak = np.abs(np.diff(_sample(plane).astype(float))).mean()  # about a noise's deviation
    if plane.max() - np.median(means) <= _SPARSE * max(depth, peak):
        return None
    centred = [
        (np.arange(n) - (side - 1) / 2) / side for n, side in zip(plane.shape, sides, strict=True)
    ]
    tilt = sum(
        np.float32(slope) * x.astype(np.float32)
        for slope, x in zip(slopes, np.ix_(*centred), strict=True)
    )
    return tilt + (middle - 2 * depth)
