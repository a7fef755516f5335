"""The operators of `sd.ops`: what users give them, and whether that fits an image."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import checks
from spectral_diff.model.blocks import stages
from spectral_diff.model.blocks.pipeline import Pipeline, sides
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.frozen import Frozen
from spectral_diff.model.grid import Grid


class Operator(Frozen, ABC):
    """A linear map on images, which repeats with some cell of pixels."""

    __array_ufunc__ = None  # so that `@` with an array is refused, not broadcast

    @abstractmethod
    def _stages(self, grid: Grid) -> list[stages.Stage]:
        """What it does to the images of this grid, in order."""

    def on(self, grid: Grid) -> Pipeline:
        return Pipeline.of(self._stages(grid))  # for the layers, not for users

    def __matmul__(self, first: Operator) -> Operator:
        if not isinstance(first, Operator):
            raise TypeError(
                f"@ composes two operators, got {type(first).__name__}. To apply A, call A(x)."
            )
        return _Product(self, first)

    def __call__(self, x: ArrayIn, channel_axis: int | None = None) -> NDArray:
        """Ax. Values that a mask hides are zero."""
        image = checks.array(x, "x", copies=2)
        return self.on(Grid.of(image.shape, channel_axis, "x")).apply(image)


class _Product(Operator):
    _second: Operator
    _first: Operator

    def __init__(self, second: Operator, first: Operator) -> None:
        self._set(_second=second, _first=first)

    def _stages(self, grid: Grid) -> list[stages.Stage]:
        earlier = self._first._stages(grid)
        try:
            return [*earlier, *self._second._stages(earlier[-1].output)]
        except ValueError:
            Pipeline.of(earlier)  # a size that does not divide is the first thing to mend
            raise

    def __repr__(self) -> str:
        return f"{self._second!r} @ {self._first!r}"


class Blur(Operator):
    """Periodic convolution, as in `Problem`.

    Args:
        psf: One axis per spatial axis, with the origin at `n // 2`. It is not normalised.
        channel_axis: The axis of `psf` along which it holds a PSF for each channel. With 0, it
            may be a list of PSFs of different sizes.
    """

    _psfs: tuple[NDArray, ...]

    def __init__(self, psf: ArrayIn, channel_axis: int | None = None) -> None:
        if channel_axis is None:
            if isinstance(psf, list) and len({getattr(x, "shape", ()) for x in psf}) > 1:
                raise ValueError(
                    "psf holds arrays of several shapes. For one per channel, pass channel_axis=0."
                )
            given = [psf]
        elif channel_axis == 0 and isinstance(psf, list | tuple) and psf:
            given = list(psf)
        else:
            given = list(_channels_first(checks.array(psf, "psf"), channel_axis))
        self._set(_psfs=tuple(checks.array(x, "psf").astype(float) for x in given))

    def _stages(self, grid: Grid) -> list[stages.Stage]:
        if len(self._psfs) not in (1, grid.channels):
            raise ValueError(
                f"Blur has {len(self._psfs)} PSFs, but its input has {grid.channels} channel(s). "
                "Check the `channel_axis` of both."
            )
        psfs = tuple(checks.psf(x, grid.spatial) for x in self._psfs)
        shared = all(np.array_equal(x, psfs[0]) for x in psfs)
        return [stages.Blurring(grid, psfs[:1] if shared else psfs)]

    def __repr__(self) -> str:
        return f"Blur({', '.join(sides(x.shape) for x in self._psfs)})"


class Decimate(Operator):
    """`x[::s, ::s]`, for one `factor` s or one per spatial axis. Blur first, to average."""

    _factors: tuple[int, ...]

    def __init__(self, factor: int | tuple[int, ...]) -> None:
        given = checks.numbers(factor, "factor").ravel().tolist()
        self._set(_factors=tuple(checks.count(x, "factor") for x in given))

    def _stages(self, grid: Grid) -> list[stages.Stage]:
        ndim = len(grid.spatial)
        if len(self._factors) not in (1, ndim):
            raise ValueError(
                f"Decimate has {len(self._factors)} factors, but the image's spatial shape is "
                f"{grid.spatial}. Give one, or one per spatial axis; name a colour axis with "
                "`channel_axis`."
            )
        return [stages.Decimation(grid, self._factors * (ndim // len(self._factors)))]

    def __repr__(self) -> str:
        return f"Decimate({'×'.join(map(str, self._factors))})"


class Mask(Operator):
    """Keeps the values at which a boolean `tile`, repeated over the image, is True.

    The observation has the image's shape. Its other values are ignored, and may be NaN. The cost
    grows with the tile, which is first reduced to the least one that repeats.

    Args:
        tile: True or non-zero where a pixel is seen, as in deepinv; `deblur`'s `mask` is the
            opposite. It may be as large as the image.
        channel_axis: For a tile with an axis of channels, such as a Bayer pattern: where that is,
            if not where the image has its own.
    """

    _tile: NDArray
    _channel_axis: int | None

    def __init__(self, tile: ArrayIn, channel_axis: int | None = None) -> None:
        values = checks.array(tile, "tile")
        if not values.any():
            raise ValueError("tile is False everywhere, so nothing is seen. Mark seen pixels True.")
        if not ((values == 0) | (values == values.max())).all() or values.min() < 0:
            raise ValueError(
                f"tile must be boolean, or hold only zero and one value above it; got "
                f"{len(np.unique(values))} values from {values.min():g} to {values.max():g}. "
                "Compare it with a threshold."
            )
        self._set(_tile=values != 0, _channel_axis=channel_axis)

    def _stages(self, grid: Grid) -> list[stages.Stage]:
        given = self._tile
        axis = self._channel_axis
        while axis is None and given.ndim > len(grid.shape) and len(given) == 1:
            given = given[0]  # a batch of one
        if axis is None and given.ndim == len(grid.shape):
            axis = grid.channel_axis
        stack = given[None] if axis is None else _channels_first(given, axis)
        fits = stack.ndim == len(grid.spatial) + 1 and len(stack) in (1, grid.channels)
        if not fits or np.greater(_least_tile(stack).shape[1:], grid.spatial).any():
            raise ValueError(
                f"tile has shape {self._tile.shape}, but what it masks has shape {grid.shape}, "
                f"with channel_axis={grid.channel_axis}. Give it the same spatial axes, in order "
                "and no longer. If its channels lie elsewhere, name its own `channel_axis`."
            )
        tile = _least_tile(stack)
        return [stages.Masking(grid, np.broadcast_to(tile, (grid.channels, *tile.shape[1:])))]

    def __repr__(self) -> str:
        return f"Mask({sides(self._tile.shape)}, {self._tile.mean():.0%} seen)"


class Mix(Operator):
    """A (C′, C) `matrix` on the C channels of each pixel. One row makes grey, for colourisation."""

    _matrix: NDArray

    def __init__(self, matrix: ArrayIn) -> None:
        values = np.atleast_2d(checks.array(matrix, "matrix")).astype(float)
        if values.ndim != 2 or not values.any():
            raise ValueError(
                f"matrix must have two axes and not be all zero; got shape {values.shape}. Give "
                "it a row for each channel that is observed."
            )
        self._set(_matrix=values)

    def _stages(self, grid: Grid) -> list[stages.Stage]:
        if grid.channel_axis is None or self._matrix.shape[1] != grid.channels:
            raise ValueError(
                f"Mix has a matrix of shape {self._matrix.shape}, but its input has shape "
                f"{grid.shape}, with channel_axis={grid.channel_axis}. It needs an image with a "
                "`channel_axis`, and a column for each channel."
            )
        return [stages.Mixing(grid, self._matrix)]

    def __repr__(self) -> str:
        return f"Mix({self._matrix.shape[1]} to {len(self._matrix)} channels)"


def _channels_first(values: NDArray, channel_axis: int) -> NDArray:
    axis = checks.count(channel_axis, "channel_axis", -values.ndim, values.ndim - 1)
    return np.moveaxis(values, axis, 0)


def _least_tile(stack: NDArray) -> NDArray:
    """The least tile (C, *sides) that repeats to this one."""
    for axis, length in enumerate(stack.shape[1:], 1):
        for side in (x for x in range(1, length) if length % x == 0):
            if np.array_equal(stack, np.roll(stack, side, axis)):
                stack = stack.take(range(side), axis)
                break
    return stack
