"""Finding the pixels that were not observed."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import magnitude
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.grid import Grid


def marked(grid: Grid, data: NDArray, masked: ArrayIn, mask: ArrayIn | None) -> NDArray | None:
    """The pixels that are NaN or masked in any channel. They are zeroed in `data`."""
    holes = np.zeros(grid.spatial, bool)
    if not math.isfinite(magnitude(data)):
        holes |= np.isnan(data).any(axis=0)
    for given in (masked, mask):
        if given is not None and given is not np.ma.nomask:
            flags = checks.array(given, "mask") != 0
            if flags.shape not in (grid.shape, grid.spatial):
                raise ValueError(
                    f"mask must have the image's shape, {grid.shape}; got {flags.shape}."
                )
            holes |= (
                flags if flags.shape == grid.spatial else grid.channels_first(flags).any(axis=0)
            )
    if holes.all():
        raise ValueError("image has no pixel left: all are NaN or masked. True means missing.")
    if holes.any():
        data[:, holes] = 0
    if not math.isfinite(magnitude(data)):
        raise ValueError("image holds inf. Set such pixels to NaN, to have them count as missing.")
    return holes if holes.any() else None


def blank_bars(data: NDArray) -> NDArray:
    """Constant rows or columns at the edges that end in a step: padding, and not scene."""
    bars = np.zeros(data.shape[1:], bool)
    for axis in range(1, data.ndim) if data[0].ndim > 1 else ():
        for way in (slice(None), slice(None, None, -1)):
            lines, flags = data.swapaxes(0, axis)[way], bars.swapaxes(0, axis - 1)[way]
            if lines[0].size < 16 or np.ptp(lines[0].reshape(-1)):
                continue
            width = next((i for i, line in enumerate(lines) if (line != lines[0]).any()), 0)
            if 0 < width < len(lines) - 2:
                step, after = (np.abs(lines[i] - lines[i - 1]).mean() for i in (width, width + 1))
                flags[:width] |= step > 4 * after
    return bars


def filled(data: NDArray, holes: NDArray) -> NDArray:
    """`data` with each hole filled from the nearest pixel that was observed."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(holes, return_distances=False, return_indices=True)
    return np.array([plane[tuple(nearest)] for plane in data])
