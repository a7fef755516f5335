"""Padding that is not scene: blank bars, and the wedges that a rotation or a deskew leaves.

Seen from a side of the image, padding is a constant that each line keeps for some pixels. It ends
along a straight edge, and in a step, which no blurred scene has.
"""

import numpy as np
from numpy.typing import NDArray

_FEWEST_LINES = 16
_STEEP = 4  # how many times the step exceeds what follows it
_VISIBLE = 0.1  # the least step, in the image's deviations: a dark corner steps by one grey level
_STRAIGHT = 0.9  # the share of an edge at which it must not bend


def padding(pixels: NDArray) -> NDArray:
    """A spatial mask, for pixels (C, *spatial)."""
    found = np.zeros(pixels.shape[1:], bool)
    for axis in range(found.ndim):
        for way in (slice(None), slice(None, None, -1)):
            lines = np.moveaxis(pixels, axis + 1, 1)[:, way]
            for fill in _fills(lines[:, 0]):
                _mark(lines, fill, np.moveaxis(found, axis, 0)[way])
    return found


def _fills(side: NDArray) -> set:
    """The values at a side's corners that enough of it holds, in all channels."""
    corners = side[0][np.ix_(*[[0, -1]] * (side.ndim - 1))]
    return {x for x in corners.flat if (side == x).all(axis=0).sum() >= _FEWEST_LINES}


def _mark(lines: NDArray, fill: float, found: NDArray) -> None:
    """Flag the padding at the start of lines (C, length, ...), if there is any."""
    blank = (lines == fill).all(axis=0)
    depths = np.where(blank.all(axis=0), len(blank), blank.argmin(axis=0))
    ends = (depths > 0) & (depths < len(blank) - 3)
    if ends.sum() < _FEWEST_LINES or not _straight(depths, ends):
        return
    after = [lines[:, depths[ends] + i, *ends.nonzero()].astype(float) for i in range(4)]  # type: ignore[arg-type]
    # Interpolation spreads a slanted edge's step over two pixels.
    for spread in (0, 1) if np.ptp(depths[ends]) else (0,):
        step = np.abs(after[spread] - fill).mean()
        following = np.abs(after[2 * spread + 1] - after[spread]).mean()
        if step > max(_STEEP * following, _VISIBLE * lines[..., ::7].std(dtype=float)):
            partly_filled = np.abs(after[0] - fill).mean() < 0.8 * np.abs(after[1] - fill).mean()
            places = np.arange(len(blank)).reshape(-1, *[1] * depths.ndim)
            found |= places < depths + partly_filled
            return


def _straight(depths: NDArray, ends: NDArray) -> bool:
    """Whether the depths change evenly, but for rounding, where three lines in a row end."""
    for axis in range(depths.ndim):
        along, ended = (np.moveaxis(x, axis, 0) for x in (depths, ends))
        bends = np.abs(np.diff(along, 2, axis=0))[ended[2:] & ended[1:-1] & ended[:-2]]
        if len(along) > 2 and (len(bends) < _FEWEST_LINES - 2 or np.mean(bends <= 1) < _STRAIGHT):
            return False
    return True
