"""An audit's sums by pixel: of each channel, and of differences between channels and neighbours."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import slabs
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, each
from spectral_diff.model.fourier import Fourier


class View(NamedTuple):
    """An image made from a sample: a plane, less another that is moved by `lag`, if there is one.

    The planes are the channels and then, in colour, their sum.
    """

    plane: int
    other: int | None
    lag: tuple[int, ...]


class Pixels:
    """Sums over the samples of their gaps to the reference's mean, and of each view's square."""

    def __init__(self, law: Fourier) -> None:
        self.grid = grid = law.grid
        self.views = _views(grid.channels, grid.spatial)
        self._centre = grid.channels_first(law.mean()).reshape(grid.channels, -1, grid.spatial[-1])
        self._planes = grid.channels + (grid.channels > 1)
        self._first = np.zeros((self._planes, *self._centre.shape[1:]))
        self._second = np.zeros((len(self.views), *self._centre.shape[1:]))

    def add(self, images: NDArray) -> None:
        """Add a stack (count, C, *spatial)."""
        channels = self.grid.channels
        images = images.reshape(len(images), *self._centre.shape)
        gaps = np.empty((self._planes, len(images), *self._centre.shape[1:]))

        def centre(rows: slice) -> None:
            for c in range(channels):
                np.subtract(
                    images[:, c, rows], self._centre[c, rows], gaps[c, :, rows], dtype=float
                )
            if channels > 1:
                gaps[-1, :, rows] = gaps[:-1, :, rows].sum(axis=0)
            self._first[:, rows] += gaps[:, :, rows].sum(axis=1)

        def square(rows: slice) -> None:
            for view, sums in zip(self.views, self._second, strict=True):
                self._add_squares(view, gaps, rows, 1.0, sums)

        parts = slabs(self._centre.shape[1:], CHUNK // 2)
        each(centre, parts)
        each(square, parts)

    def squared_mean(self, channel: int, count: int) -> NDArray:
        """The image of a channel's squared mean error."""
        mean = self._first[channel] / count
        return np.square(mean, out=mean).reshape(self.grid.spatial)

    def variance(self, index: int, count: int) -> NDArray:
        """The image of a view's unbiased variance."""
        out = np.empty(self._second.shape[1:])

        def centre_squares(rows: slice) -> None:
            out[rows] = self._second[index, rows]
            self._add_squares(self.views[index], self._first[:, None], rows, -1 / count, out)
            np.maximum(out[rows] / (count - 1), 0, out=out[rows])

        each(centre_squares, slabs(out.shape, CHUNK))
        return out.reshape(self.grid.spatial)

    def _add_squares(
        self, view: View, planes: NDArray, rows: slice, factor: float, sums: NDArray
    ) -> None:
        """Add factor·view² to some rows of `sums`, for each image in `planes` (plane, image, …)."""
        own = np.arange(rows.start, rows.stop)
        leading = (1, *self.grid.spatial[:-1])
        moved = np.add(np.unravel_index(own, leading), np.c_[[0, *view.lag[:-1]]])
        others = np.ravel_multi_index(tuple(moved), leading, "wrap")
        shift = view.lag[-1] % self.grid.spatial[-1]
        other, sign = (view.plane, 0.0) if view.other is None else (view.other, -1.0)
        _squares(planes[view.plane], planes[other], own, others, shift, sign, factor, sums)


def _views(channels: int, spatial: tuple[int, ...]) -> list[View]:
    """The channels; each less the next; and differences of neighbours, in an image diagonal too."""
    here = (0,) * len(spatial)
    views = [View(c, None, here) for c in range(channels)]
    views += [View(c, (c + 1) % channels, here) for c in range(channels - (channels < 3))]
    total = channels if channels > 1 else 0
    for lag in itertools.product((0, 1, -1), repeat=len(spatial)):
        moved = np.flatnonzero(lag)
        straight = len(moved) == 1 or len(spatial) == 2
        if lag > here and straight and all(spatial[axis] > 2 for axis in moved):
            views.append(View(total, total, lag))
    return views


@kernel
def _squares(
    one: NDArray,
    other: NDArray,
    rows: NDArray,
    other_rows: NDArray,
    shift: int,
    sign: float,
    factor: float,
    sums: NDArray,
) -> None:
    """sums[row] += factor·(one[row] + sign·other[other row], moved along it)², for each image."""
    split = sums.shape[1] - shift
    for j, item in np.ndindex(len(rows), len(one)):
        for start, stop, source in ((0, split, shift), (split, sums.shape[1], 0)):
            out = sums[rows[j], start:stop]
            left = one[item, rows[j], start:stop]
            right = other[item, other_rows[j], source:]
            for i in range(len(out)):
                out[i] += factor * (left[i] + sign * right[i]) ** 2
