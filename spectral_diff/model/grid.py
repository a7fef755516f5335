"""The shape of an image, and the layout of its frequencies."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import fft, halves
from spectral_diff.engine.arrays import slabs
from spectral_diff.engine.basis import Basis, rotate_block, rotation
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks

Part = tuple[int, slice]  # a channel and a block of frequencies: an index into a (C, F) array


@dataclass(frozen=True)
class Grid:
    """Moves arrays between the user's layout and (C, F): channels, then the half spectrum."""

    spatial: tuple[int, ...]
    channels: int = 1
    channel_axis: int | None = None  # never negative

    @classmethod
    def of(cls, shape: tuple[int, ...], channel_axis: int | None, name: str) -> "Grid":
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
        return (self.spatial[-1] // 2 + 1, *self.spatial[:-1])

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
        self, image: NDArray, update: Callable[[NDArray, Part], object], basis: Basis = None
    ) -> NDArray:
        """The image after `update(modes, part)` has changed each block of its modes in place."""

        def work(waves: NDArray, planes: slice) -> None:
            for start in range(planes.start, planes.stop, CHUNK):
                rotate_block(basis, waves, block := slice(start, min(start + CHUNK, planes.stop)))
                for channel, modes in enumerate(waves[0]):
                    update(modes[block], (channel, block))
                rotate_block(basis, waves, block, back=True)

        stack = self.channels_first(image)
        dtype = checks.precision(image)
        return self.as_given(fft.filtered(stack, dtype, fft.Update(self.channels, work)))

    def multiply(
        self, image: NDArray, gain: Callable[[Part], NDArray], basis: Basis = None
    ) -> NDArray:
        """The image with each block of its modes multiplied by `gain(part)`."""
        return self.filter(image, lambda y, part: np.multiply(y, gain(part), out=y), basis)

    def parts(self, length: int = CHUNK) -> list[Part]:
        """Indices that cut a (C, F) array into blocks."""
        return [(c, block) for c in range(self.channels) for block in chunks(self.size, length)]

    def weights(self, block: slice) -> NDArray:
        """How many frequencies each entry stands for: 1 where −f is stored too, otherwise 2."""
        column = math.prod(self.spatial[:-1])
        result = np.full(block.stop - block.start, 2.0)
        result[: max(0, column - block.start)] = 1
        if self.spatial[-1] % 2 == 0:
            result[max(0, self.size - column - block.start) :] = 1
        return result

    def real_indices(self) -> NDArray:
        """The indices into F at which f = −f, so that a coefficient is real."""
        ends = [sorted({0, n // 2 * (n % 2 == 0)}) for n in (self.spatial[-1], *self.spatial[:-1])]
        return np.ravel_multi_index(np.ix_(*ends), self.half).reshape(-1)

    def real_in(self, block: slice) -> NDArray:
        """Those of `real_indices` that lie in a block, counted from its start."""
        real = self.real_indices()
        return real[(real >= block.start) & (real < block.stop)] - block.start

    def slabs(self) -> list[slice]:
        """Slices that cut the first axis of `half` into blocks."""
        return slabs(self.half, CHUNK)

    def frequencies(self, slab: slice = slice(None)) -> list[NDArray]:
        """Cycles per pixel along each spatial axis, as arrays that broadcast to `half`[slab]."""
        last = np.arange(*slab.indices(self.half[0])) / self.spatial[-1]
        first, *others = np.ix_(last, *(np.fft.fftfreq(n) for n in self.spatial[:-1]))
        return [*others, first]

    def frequency(self, index: int) -> tuple[float, ...]:
        """The frequency at a flat index into (C, F), in cycles per pixel along each axis."""
        at = np.unravel_index(index % self.size, self.half)
        return tuple(float(np.broadcast_to(f, self.half)[at]) for f in self.frequencies())

    def tabulate(self, function: Callable[[list[NDArray]], NDArray]) -> NDArray:
        """The values (F,) of a function of `frequencies` that is even in each of them."""
        out = np.empty(self.half)
        n = self.half[-1]
        (*others, last) = self.frequencies()
        kept = n // 2 + 1 if others else None

        def work(slab: slice) -> None:
            rows = out[slab]
            rows[..., :kept] = values = function([f[..., :kept] for f in (*others, last[slab])])
            if kept:
                rows[..., kept:] = values[..., n - kept : 0 : -1]

        each(work, slabs(self.half, 4 * CHUNK))
        return out.reshape(-1)

    def total(self, values: NDArray) -> float:
        """The sum of values (F,) with their `weights`, which are 2 but in the end planes."""
        parts = chunks(self.size, 8 * CHUNK)
        plane = self.size // self.half[0]
        ends = [values[:plane], values[-plane:]] if self.spatial[-1] % 2 == 0 else [values[:plane]]
        whole = sum(each(lambda block: values[block].sum(dtype=float), parts))
        return 2 * whole - sum(x.sum(dtype=float) for x in ends)

    def radius(self) -> NDArray:
        """|f| (F,), in cycles per pixel."""
        return self.tabulate(lambda axes: np.sqrt(sum(f**2 for f in axes)))

    def fold(self, full: NDArray, name: str) -> tuple[NDArray, float]:
        """The half (..., F) of finite, Hermitian spectra (..., *spatial), and their magnitude."""
        dtype = np.result_type(checks.precision(full), 1j if full.dtype.kind == "c" else 1.0)
        half, top, gap = halves.fold(full, self.spatial, dtype)
        if gap <= (noise := 16 * float(np.finfo(dtype).eps) * top) < math.inf:
            return half, top
        checks.bounded(full, name, kinds="biufc")
        if gap := halves.asymmetry(full, self.spatial, top, noise):
            raise ValueError(
                f"{name} is not symmetric: its value at −f must be the conjugate of that at f, and "
                f"differs by up to {gap:.3g}. Lay it out as np.fft.fftn does; if the zero "
                "frequency is in the middle, apply np.fft.ifftshift."
            )
        return half, top

    def unfold(self, half: NDArray) -> NDArray:
        """The inverse of `fold`: spectra laid out as np.fft.fftn does."""
        return halves.unfold(half, self.spatial)
