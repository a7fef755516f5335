"""Reading and writing a picture, in the format that its file's name gives."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.commands.files import atomic, fits, npy, photos, tiff_reading, tiff_writing
from spectral_diff.commands.files.picture import DPI, Index, Picture, SeveralImages, Stored
from spectral_diff.model import checks


class Format(NamedTuple):
    """`write(file, path, picture, extras)` removes from `extras` what it has kept."""

    endings: tuple[str, ...]
    read: Callable[[Path, str | None], Picture]
    write: Callable[..., None]
    alphas: tuple[str, ...] = ()


_FITS_ENDINGS = tuple(f".{x}{y}" for x in ("fits", "fit", "fts") for y in ("", ".gz", ".fz"))
_TIFF_ENDINGS = ".tif", ".tiff", ".btf", ".tf8"
PNG = Format((".png",), photos.read, photos.write_png, ("straight",))
JPEG = Format((".jpg", ".jpeg"), photos.read, photos.write_jpeg)
TIFF = Format(_TIFF_ENDINGS, tiff_reading.read, tiff_writing.write, ("straight", "premultiplied"))
FITS = Format(_FITS_ENDINGS, fits.read, fits.write)
_ALL = PNG, JPEG, TIFF, FITS, Format((".npy",), npy.read, npy.write)


def of(path: Path) -> Format | None:
    return next((x for x in _ALL if path.name.lower().endswith(x.endings)), None)


def read(
    path: Path, series: str | None = None, *, hint: str = "Pick one with `series`."
) -> Picture:
    """`hint` says what to do about a file of several images."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        picture = (of(path) or PNG).read(path, series)
    except SeveralImages as error:
        raise ValueError(f"{path} {error}. {hint}") from None
    except MemoryError, ImportError:
        raise
    except Exception as error:  # each decoder has its own errors for a damaged file
        raise _damaged(path, error) from None
    shape, dtype, read_part = picture.pixels
    checks.numbers(np.broadcast_to(np.zeros((), dtype), shape), str(path))

    def part(index: Index) -> NDArray:
        try:
            pixels = read_part(index)
        except (ValueError, RuntimeError, OSError) as error:
            raise _damaged(path, error) from None
        return pixels * np.uint8(255) if pixels.dtype == bool else pixels

    native = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
    return replace(picture, pixels=Stored(shape, native, part))


def _damaged(path: Path, error: Exception) -> ValueError:
    kinds = "" if of(path) else " Name it .png, .jpg, .tif, .npy or .fits, after its format."
    return ValueError(f"{path} cannot be read as an image: {str(error).rstrip('.')}.{kinds}")


def for_writing(path: Path, force: bool) -> Format:
    """The format of a file that may be written."""
    atomic.require_free(path, force)
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent} is not a folder that can be written to.")
    if (kind := of(path)) is None:
        raise ValueError(f"{path} must end in .png, .jpg, .tif, .npy or .fits.")
    if kind is FITS:
        fits.library()
    return kind


def write(path: Path, picture: Picture, force: bool, tell: bool = True) -> None:
    """With `tell`, a note names the metadata that the format cannot hold."""
    left: dict[str, Any] = dict(picture.extras)
    kind = for_writing(path, force)
    with atomic.written(path, force) as file:
        kind.write(file, path, picture, left)
    if tiff_reading.RESOLUTION in left and DPI in picture.extras:
        del left[tiff_reading.RESOLUTION]  # the same, in another form
    if left and tell:
        warnings.warn(f"{path.name} does not keep the input's {', '.join(left)}.", stacklevel=1)
