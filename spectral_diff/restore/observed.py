"""The pixels of an image, and which of them were not observed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import slabs
from spectral_diff.engine.pool import CHUNK, each, interruptibly
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.grid import Grid
from spectral_diff.restore.padding import padding

_FEWEST_PIXELS = 32
_BARS = "Blank bars or wedges along the image's edges were treated as missing, and filled in."


@dataclass(frozen=True, eq=False)
class Observed:
    """An image, which is not copied unless it has holes.

    Attributes:
        pixels: (C, *spatial), of any type. Holes hold the nearest value that was observed.
        holes: A spatial mask of missing pixels, or None.
        level: What the model expects of `pixels`: their mean, or a given prior's after the blur.
    """

    grid: Grid
    pixels: NDArray
    holes: NDArray | None
    level: NDArray
    notes: tuple[str, ...]

    @classmethod
    def of(cls, grid: Grid, values: NDArray, masks: list[ArrayIn], bars: bool) -> Observed:
        """NaN and masked pixels are missing in all their channels; with `bars`, so is padding."""
        pixels = grid.channels_first(values)
        level = _means(pixels)
        found = [_spatial(grid, x) for x in masks if x is not None and x is not np.ma.nomask]
        if not np.isfinite(level).all():
            found.append(np.isnan(pixels).any(axis=0))
        holes = np.any(found, axis=0) if any(x.any() for x in found) else None
        if holes is not None:
            pixels = _filled(pixels, holes)
            level = _means(pixels)
        if not np.isfinite(level).all():
            raise ValueError(
                "image holds inf. Set such pixels to NaN, to have them count as missing."
            )
        seen = cls(grid, pixels, holes, level, ())
        blank = padding(pixels) if bars and len(grid.spatial) > 1 else None
        return (
            seen.without(blank, _BARS)
            if blank is not None and blank.any() and not blank.all()
            else seen
        )

    def without(self, more: NDArray, note: str) -> Observed:
        """With more holes, and a note that says why."""
        holes = more if self.holes is None else self.holes | more
        pixels = _filled(self.pixels, holes)
        return Observed(self.grid, pixels, holes, _means(pixels), (*self.notes, note))

    def count_to_fit_on(self) -> int:
        """The number of pixels that were seen, which must be enough for a fit."""
        count = self.grid.pixels - (0 if self.holes is None else np.count_nonzero(self.holes))
        if count < _FEWEST_PIXELS:
            raise ValueError(
                f"image has {count} usable pixels, and a fit needs {_FEWEST_PIXELS}. "
                "Give both `prior` and `sigma`."
            )
        return int(count)


def _means(pixels: NDArray) -> NDArray:
    parts = slabs(pixels.shape[1:], 4 * CHUNK // len(pixels))
    sums = each(lambda slab: [x.sum(dtype=float) for x in pixels[:, slab]], parts)
    with np.errstate(invalid="ignore"):
        return np.sum(sums, axis=0).reshape(-1, *[1] * pixels[0].ndim) / pixels[0].size


def _spatial(grid: Grid, mask: ArrayIn) -> NDArray:
    flags = checks.array(mask, "mask") != 0
    if flags.shape not in (grid.shape, grid.spatial):
        raise ValueError(f"mask must have the image's shape, {grid.shape}; got {flags.shape}.")
    return flags if flags.shape == grid.spatial else grid.channels_first(flags).max(axis=0)


def _filled(pixels: NDArray, holes: NDArray) -> NDArray:
    from scipy.ndimage import distance_transform_edt

    if holes.all():
        raise ValueError("image has no pixel left: all are NaN or masked. True means missing.")
    nearest = interruptibly(lambda: distance_transform_edt(holes, None, False, return_indices=True))
    return np.array([plane[tuple(nearest)] for plane in pixels])
