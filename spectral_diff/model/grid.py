"""The shape of an image, and the layout of its frequencies."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import by_slab, slabs
from spectral_diff.engine.basis import Basis, rotate, rotation
from spectral_diff.engine.pool import CHUNK
from spectral_diff.model import checks
from spectral_diff.model.tiling import Source, Tiling, cut

GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Grid:
    """Moves arrays between the user's layout and (C, F): channels, then the half spectrum."""

    spatial: tuple[int, ...]
    channels: int = 1
    channel_axis: int | None = None  # never negative

    @classmethod
    def of(cls, shape: tuple[int, ...], channel_axis: int | None, name: str) -> Grid:
        """The grid of the argument `name`, which has this shape."""
        spatial = list(shape)
        channels = 1
        if channel_axis is not None:
            channel_axis = checks.count(channel_axis, "channel_axis", -len(shape), len(shape) - 1)
            channel_axis %= len(shape)
            channels = spatial.pop(channel_axis)
        if not 1 <= len(spatial) <= 3:
            raise ValueError(
                f"{name} must have 1, 2 or 3 spatial axes, got shape {shape} with "
                f"channel_axis={channel_axis}. Pass one image, and name its colour axis, if any."
            )
        return cls(tuple(spatial), channels, channel_axis)

    @property
    def shape(self) -> tuple[int, ...]:
        axis = self.channel_axis
        if axis is None:
            return self.spatial
        return (*self.spatial[:axis], self.channels, *self.spatial[axis:])

    @property
    def pixels(self) -> int:
        """Pixels in one channel."""
        return math.prod(self.spatial)

    @property
    def size(self) -> int:
        """F, the frequencies in the half spectrum of one channel."""
        return fft.half_size(self.spatial)

    @property
    def half(self) -> tuple[int, ...]:
        """The shape that F is flattened from."""
        return fft.half_shape(self.spatial)

    @property
    def plane(self) -> int:
        """The frequencies at one place along the first axis of `half`."""
        return math.prod(self.spatial[:-1])

    def tiling(self, length: int | None = None, *, matrices: bool = False) -> Tiling:
        """Parts of `length` blocks; by default, as many as fit the cache with their `matrices`."""
        values = self.channels**2 if matrices else self.channels
        return Tiling(self.spatial, length or max(CHUNK // values, 16))

    def sample(self, count: int) -> NDArray:
        """About `count` indices into F, spread evenly over every axis."""
        places = np.arange(count)
        within = places * GOLDEN % 1  # so that no stride falls in step with the rows
        return ((places + within) * (self.size / count)).astype(int)

    def check(self, image: checks.ArrayIn, name: str, copies: float = 2) -> NDArray:
        """`image` as a finite array of this shape. It may come as a batch of one."""
        result = checks.array(image, name, copies=copies)
        lead = result.shape[: max(result.ndim - len(self.shape), 0)]
        if result.shape[len(lead) :] != self.shape or math.prod(lead) != 1:
            remedy = "Crop it or move its channel axis, or build the prior at this shape."
            if lead:
                remedy = "Pass one image. For (1, C, H, W), build the prior with channel_axis=0."
            raise ValueError(
                f"{name} must have the prior's shape, {self.shape}, got {result.shape}. {remedy}"
            )
        return result.reshape(self.shape)

    def channels_first(self, images: NDArray) -> NDArray:
        """A view (..., C, *spatial) of images (..., *shape)."""
        lead = images.ndim - len(self.shape)
        if self.channel_axis is None:
            return np.expand_dims(images, lead)
        return np.moveaxis(images, lead + self.channel_axis, lead)

    def as_given(self, stack: NDArray) -> NDArray:
        """The inverse of `channels_first`."""
        lead = stack.ndim - len(self.spatial) - 1
        if self.channel_axis is None:
            return stack.squeeze(lead)
        return np.moveaxis(stack, lead, lead + self.channel_axis)

    def constant(self, values: NDArray) -> NDArray:
        """A read-only image with one value per channel, which takes no memory."""
        column = values.reshape(-1, *[1] * len(self.spatial))
        return np.broadcast_to(self.as_given(column), self.shape)

    def forward(
        self,
        images: NDArray,
        basis: Basis = None,
        dtype: DTypeLike | None = None,
        out: NDArray | None = None,
    ) -> NDArray:
        """The unitary coefficients (..., C, F) of images (..., *shape), in a basis."""
        stack = self.channels_first(images)
        dtype = dtype or checks.precision(images)
        flat = fft.forward(stack.reshape(-1, *self.spatial), dtype, then=rotation(basis), out=out)
        return flat.reshape(*stack.shape[: -len(self.spatial)], -1)

    def inverse(self, modes: NDArray, basis: Basis = None, *, overwrite: bool = True) -> NDArray:
        """The images with these coefficients, which are destroyed unless `overwrite` is off."""
        flat = modes.reshape(-1, self.size)
        turn = rotation(basis, back=True)
        stack = fft.inverse(flat, self.spatial, overwrite=overwrite, first=turn)
        return self.as_given(stack.reshape(*modes.shape[:-1], *self.spatial))

    def filter(
        self, image: NDArray, change: Callable[..., object], *sources: Source, basis: Basis = None
    ) -> NDArray:
        """The image after `change(modes, *cuts of the sources)` has edited each part in place."""
        update = fft.Update(self.channels, partial(self._change, change, sources, basis))
        stack = fft.filtered(self.channels_first(image), checks.precision(image), update)
        return self.as_given(stack)

    def _change(
        self, change: Callable, sources: tuple, basis: Basis, waves: NDArray, planes: slice
    ) -> None:
        for part in self.tiling().parts(planes):
            rotate(basis, waves, part)
            change(waves[0, :, part], *(cut(source, part) for source in sources))
            rotate(basis, waves, part, back=True)

    def slabs(self) -> list[slice]:
        """Slices that cut the first axis of `half` into pieces that fit the cache."""
        return slabs(self.half, CHUNK)

    def frequencies(self, slab: slice = slice(None)) -> list[NDArray]:
        """Cycles per pixel along each spatial axis, as arrays that broadcast to `half`[slab]."""
        last = np.arange(*slab.indices(self.half[0])) / self.spatial[-1]
        first, *others = np.ix_(last, *(np.fft.fftfreq(n) for n in self.spatial[:-1]))
        return [*others, first]

    def frequency(self, index: int) -> tuple[float, ...]:
        """The frequency at an index into F, in cycles per pixel along each axis."""
        at = np.unravel_index(index, self.half)
        return tuple(float(np.broadcast_to(f, self.half)[at]) for f in self.frequencies())

    def tabulate(
        self, function: Callable[[list[NDArray]], NDArray], dtype: DTypeLike = float
    ) -> NDArray:
        """The values (F,) of a function of `frequencies`."""
        out = np.empty(self.half, dtype)
        *others, halved = self.frequencies()
        by_slab(lambda rows, f: np.copyto(rows, function([*others, f]), "unsafe"), out, halved)
        return out.reshape(-1)

    def radius(self) -> NDArray:
        """|f| (F,), in cycles per pixel."""
        return self.tabulate(lambda axes: np.sqrt(sum(f**2 for f in axes)))
