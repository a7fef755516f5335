"""An image as a file holds it: pixels with named axes, and what else a copy should keep."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine.memory import require_memory

SPACE = "ZYX"
UNKNOWN = "?"

# The keys of `Picture.extras` that several formats can hold.
PROFILE = "colour profile"
DPI = "resolution"
ALPHA = "alpha channel"  # once it has been dropped, which no format takes back

type Index = tuple[int | slice, ...]


class Stored(NamedTuple):
    """An array that stays on disk. `read` returns the part at an index of its first axes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Index], NDArray]

    @classmethod
    def of(cls, array: NDArray) -> Stored:
        return cls(array.shape, array.dtype, array.__getitem__)

    @classmethod
    def raw(cls, path: Path, dtype: DTypeLike, shape: tuple[int, ...], offset: int = 0) -> Stored:
        """The file is mapped anew for each read, so that what was read does not stay in memory."""

        def read(index: Index) -> NDArray:
            return np.array(np.memmap(path, dtype, "r", offset, shape)[index])

        return cls(shape, np.dtype(dtype), read)

    def whole(self) -> NDArray:
        require_room(self.shape)
        return self.read(())


@dataclass(frozen=True, eq=False)
class Picture:
    """One image of a file.

    Attributes:
        axes: A letter for each. Z, Y and X are space, C is channels, and S is a pixel's samples,
            such as its colours. "?" is unknown. Any other, such as T, counts frames.
        alpha: How the last sample is an opacity, if it is one.
        pixel_size: Along each axis of space that is calibrated, in `unit`.
        extras: The file's other metadata, under the names by which a note would call them.
    """

    pixels: Stored
    axes: str
    alpha: Literal["straight", "premultiplied"] | None = None
    pixel_size: dict[str, float] = field(default_factory=dict)
    unit: Literal["µm", "arcsec"] = "µm"
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def full_scale(self) -> float:
        """The value that counts as 1: the largest that a type of up to 16 bits holds."""
        dtype = self.pixels.dtype
        return float(np.iinfo(dtype).max) if dtype.kind in "iu" and dtype.itemsize <= 2 else 1.0

    @property
    def channel_letter(self) -> str:
        """S or C, or none. Of a file that has both, each C is a frame."""
        return next((letter for letter in "SC" if letter in self.axes), "")

    @property
    def frame_axes(self) -> str:
        """The axes that one frame has."""
        return "".join(x for x in self.axes if x in SPACE + self.channel_letter)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """Without alpha."""
        sizes = dict(zip(self.axes, self.pixels.shape, strict=True))
        return tuple(sizes[x] - bool(x == "S" and self.alpha) for x in self.frame_axes)

    @property
    def channel_axis(self) -> int | None:
        """Of one frame."""
        return self.frame_axes.index(self.channel_letter) if self.channel_letter else None

    @property
    def space(self) -> str:
        return "".join(x for x in self.axes if x in SPACE)

    @property
    def spatial(self) -> tuple[int, ...]:
        """The length of each axis of `space`."""
        return tuple(self.pixels.shape[self.axes.index(x)] for x in self.space)

    @property
    def channels(self) -> int:
        """Without alpha."""
        return 1 if self.channel_axis is None else self.frame_shape[self.channel_axis]

    def frames(self) -> list[Index]:
        """The index of each."""
        within = [letter in self.frame_axes for letter in self.axes]
        counts = np.where(within, 1, self.pixels.shape)
        return [
            tuple(slice(None) if whole else i for whole, i in zip(within, place, strict=True))
            for place in np.ndindex(*counts)
        ]


class Choice(NamedTuple):
    """The images that a file holds, by name, and the one that the user has asked for."""

    names: list[str]
    asked: str | None

    def place(self) -> int:
        """By default, the first."""
        if self.asked in self.names:
            return self.names.index(self.asked)
        if self.asked not in (None, *map(str, range(len(self.names)))):
            raise SeveralImages(f"has no image {self.asked!r}, only {self}")
        return int(self.asked or 0)

    def __str__(self) -> str:
        listed = [f"{i} ({name})" if name else str(i) for i, name in enumerate(self.names)]
        return ", ".join(listed if len(listed) < 9 else [*listed[:6], "...", listed[-1]])


class SeveralImages(ValueError):
    """It is open which image of a file is meant."""


def require_room(shape: tuple[int, ...]) -> None:
    require_memory(32 * math.prod(shape), f"An image of shape {shape}")


def bare_axes(ndim: int) -> str:
    """Those of an array that names none."""
    return UNKNOWN * (ndim - 2) + "YX"[-ndim:]


def upright(pixels: NDArray, orientation: int, rows: int) -> NDArray:
    """The pixels as TIFF's orientation tag has them shown. `rows` is the axis before columns."""
    if is_sideways(orientation):
        pixels = pixels.swapaxes(rows, rows + 1)
    if orientation in (3, 4, 7, 8):
        pixels = np.flip(pixels, rows)
    return np.flip(pixels, rows + 1) if orientation in (2, 3, 6, 7) else pixels


def is_sideways(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)
