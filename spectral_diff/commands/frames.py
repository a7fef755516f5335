"""A picture's frames: taking one out for deblurring, and collecting the results for a file."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.commands.files import atomic, formats, photos
from spectral_diff.commands.files.picture import ALPHA, Index, Picture, Stored, require_room


class Frame(NamedTuple):
    """Colours that do not depend on alpha; and alpha as stored, with a channel axis of length 1."""

    pixels: NDArray
    alpha: NDArray | None

    @classmethod
    def of(cls, picture: Picture, index: Index) -> Frame:
        require_room(picture.frame_shape)
        pixels = picture.pixels.read(index)
        if picture.alpha is None or picture.channel_axis is None:
            return cls(pixels, None)
        colours, alpha = np.split(pixels, [-1], picture.channel_axis)
        if picture.alpha == "premultiplied":
            colours = colours / np.where(alpha > 0, alpha / picture.full_scale, 1)
        return cls(colours, alpha)


class Output:
    """A file that is to hold a picture like `like`. It is refused at once if it cannot.

    Frames wait in a temporary file, which `stack` removes.
    """

    def __init__(
        self, path: Path, like: Picture, as_float: bool, force: bool, stack: ExitStack
    ) -> None:
        kind = formats.for_writing(path, force)
        dtype = like.pixels.dtype
        if as_float:
            dtype = np.promote_types(dtype, np.float32)  # float64, if that cannot hold the values
        picture = like
        if like.alpha and (as_float or not kind.alphas):
            picture = _without_alpha(like)
        elif like.alpha and like.alpha not in kind.alphas:
            picture = replace(like, alpha="straight")
        shape = picture.pixels.shape

        self._path = path
        self._force = force
        self._clipped = 0
        self._spool = None
        if len(like.frames()) > 1:
            self._spool = stack.enter_context(atomic.scratch(path))
        pixels = Stored.raw(self._spool or path, dtype, shape)
        self._picture = replace(picture, pixels=pixels)
        if kind in (formats.PNG, formats.JPEG):
            photos.require_fit(path, self._picture)

    def put(self, index: Index, values: NDArray, alpha: NDArray | None) -> None:
        picture = self._picture
        shape, dtype, _ = picture.pixels
        if alpha is not None and picture.alpha == "premultiplied":
            values = np.clip(values, 0, picture.full_scale) * (alpha / picture.full_scale)
        values = self._rounded(values, dtype)
        if alpha is not None and picture.alpha:
            values = np.concatenate([values, alpha], picture.channel_axis)
        if self._spool is None:
            self._picture = replace(picture, pixels=Stored.of(values.reshape(shape)))
            return
        with (
            atomic.blamed(self._path),
            self._spool.open("r+b" if self._spool.exists() else "wb") as file,
        ):
            _write_at(file, shape, index, values)

    def _rounded(self, values: NDArray, dtype: np.dtype) -> NDArray:
        whole = dtype.kind in "iu"
        limits = np.iinfo(dtype) if whole else np.finfo(dtype)
        low, high = float(limits.min), float(limits.max)
        values = np.rint(values) if whole else values
        if clipped := np.count_nonzero((values < low) | (values > high)):
            self._clipped += int(clipped)
            values = np.clip(values, low, high)
        return values.astype(dtype, copy=False)

    def finish(self, tell: bool = True) -> None:
        """Write the file. With `tell`, a note names the metadata that it lacks."""
        shape, dtype, _ = self._picture.pixels
        if self._clipped:
            share = f"{100 * self._clipped / np.prod(shape):.2g}%"
            warnings.warn(
                f"{share} of the values were clipped to {dtype}; --float keeps them.", stacklevel=1
            )
        formats.write(self._path, self._picture, self._force, tell)


def _without_alpha(picture: Picture) -> Picture:
    """Its layout alone. Grey has no axis of samples left."""
    axis = picture.axes.index("S")
    shape = list(picture.pixels.shape)
    shape[axis] -= 1
    axes = picture.axes
    if shape[axis] == 1:
        del shape[axis]
        axes = axes.replace("S", "")
    pixels = picture.pixels._replace(shape=tuple(shape))
    extras = picture.extras | {ALPHA: None}
    return replace(picture, pixels=pixels, axes=axes, alpha=None, extras=extras)


def _write_at(file: BinaryIO, shape: tuple[int, ...], index: Index, values: NDArray) -> None:
    """As `array[index] = values`. A mapped file would kill the process if the disk were full."""
    lead = max(i for i, x in enumerate(index) if isinstance(x, int)) + 1
    places = np.arange(np.prod(shape[:lead])).reshape(shape[:lead])[index[:lead]]
    for place, run in zip(np.ravel(places), values.reshape(np.size(places), -1), strict=True):
        file.seek(int(place) * run.nbytes)
        file.write(run.tobytes())
