"""Bands of |f|, by which an audit reports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.grid import Grid

EDGES = np.array([0, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1])  # cycles per pixel
_BAND_OF_RING = np.searchsorted(EDGES, np.arange(64) / 64, "right") - 1
BANDS = len(EDGES) - 1


@dataclass(frozen=True)
class Band:
    """The samples against the reference, in one band of frequencies on the support.

    Attributes:
        low: The band's lower edge, in cycles per pixel.
        high: Its upper edge.
        size: Its number of frequencies, over all channels.
        bias: The root mean square bias, in the reference's standard deviations. It needs two
            samples: with one, it counts as variance.
        variance_ratio: The samples' variance over the reference's.
    """

    low: float
    high: float
    size: int
    bias: float
    variance_ratio: float


def band_numbers(grid: Grid) -> NDArray:
    """Each frequency's band, (F,)."""
    return band_of(grid.radius())


def band_of(radius: NDArray) -> NDArray:
    return _BAND_OF_RING.astype(np.uint16)[(64 * radius).astype(np.uint8)]
