"""Writing images and tables. A write is atomic, and replaces a file only when asked to."""

import csv
import io
import json
import math
import os
import struct
import tempfile
import warnings
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from spectral_diff.commands.reading import FITS, TIFF, Picture

_JPEG = (".jpg", ".jpeg")


def require_free(path: Path, force: bool) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file.")
    if os.path.lexists(path) and not force:
        raise FileExistsError(f"{path} exists. Pass --force to replace it.")


def write(path: Path, content: bytes, force: bool) -> None:
    """Write beside `path`, then move the finished file there.

    Encoders get no file, only memory: some of them overlook a write that falls short.
    """
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spectral-diff-") as folder:
            draft = Path(folder, path.name)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # a network disk may say only now that it is full
            require_free(path, force)
            draft.replace(path)
    except OSError as error:
        raise OSError(f"{path} was not written: {error.strerror or error}.") from None


def require_writable(path: Path, picture: Picture, force: bool) -> None:
    """Refuse, before any work is done, a file that could not take an image like this one."""
    require_free(path, force)
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise FileNotFoundError(f"{path.parent} is not a folder that can be written to.")
    suffix = path.suffix.lower()
    pixels = _channels_last(picture)
    if suffix not in (".png", ".npy", *_JPEG, *TIFF, *FITS):
        raise ValueError(f"{path} must end in .png, .jpg, .tif, .npy or .fits.")
    flat = pixels.ndim == 2 if picture.channel_axis is None else pixels.shape[2:] == (3,)
    if suffix in (".png", *_JPEG) and not (flat and pixels.dtype.char in "BH"):
        raise ValueError(
            f"{path} cannot hold {pixels.dtype.name} values of shape {picture.pixels.shape}. "
            "Write a .tif or a .npy."
        )
    if suffix in FITS:
        import astropy  # noqa: F401


def stored_like(values: NDArray, picture: Picture) -> Picture:
    """`picture` with these values, in its own type."""
    dtype = picture.pixels.dtype.newbyteorder("=")
    if dtype.kind in "iu":
        values = np.rint(values)
        limits = np.iinfo(dtype)
        if clipped := np.count_nonzero((values < limits.min) | (values > limits.max)):
            share = f"{100 * clipped / values.size:.2g}%"
            warnings.warn(
                f"{share} of the values were clipped to {dtype}; --float keeps them.", stacklevel=2
            )
        values = np.clip(values, limits.min, limits.max)
    return replace(picture, pixels=values.astype(dtype, copy=False))


def as_float(values: NDArray, picture: Picture) -> Picture:
    """`picture` with these values as floats, in the same units and without alpha."""
    dtype = np.float64 if picture.pixels.dtype.itemsize == 8 else np.float32
    return replace(picture, pixels=values.astype(dtype, copy=False), alpha=None)


def encode_picture(picture: Picture, path: Path) -> bytes:
    """The content of a file of the kind that `path` names."""
    suffix = path.suffix.lower()
    if suffix == ".png":
        return _png(_with_alpha(picture), picture.profile)
    if picture.alpha is not None and suffix not in TIFF:
        warnings.warn(f"{path.name} has no alpha channel; a .png or a .tif would.", stacklevel=2)
    buffer = io.BytesIO()
    if suffix in TIFF:
        _tiff(picture, buffer)
    elif suffix in _JPEG:
        pixels = _channels_last(picture)
        if pixels.dtype.itemsize > 1:
            warnings.warn(f"{path.name} has 8 bits; a .png or a .tif would keep 16.", stacklevel=2)
            pixels = np.rint(pixels / 257).astype(np.uint8)
        options = {"quality": 95, "subsampling": 0, "icc_profile": picture.profile}
        Image.fromarray(pixels).save(buffer, "JPEG", **options)
    elif suffix in FITS:
        from astropy.io import fits

        fits.writeto(buffer, picture.pixels)
    else:
        np.save(buffer, picture.pixels)
    return buffer.getvalue()


def encode_figure(figure: Any) -> bytes:
    """A matplotlib figure as a PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _channels_last(picture: Picture) -> NDArray:
    axis = picture.channel_axis
    return picture.pixels if axis is None else np.moveaxis(picture.pixels, axis, -1)


def _with_alpha(picture: Picture) -> NDArray:
    pixels = _channels_last(picture)
    if picture.alpha is not None:
        pixels = np.concatenate(
            [pixels.reshape(*picture.alpha.shape, -1), picture.alpha[..., None]], -1
        )
    return np.ascontiguousarray(pixels)


def _png(pixels: NDArray, profile: bytes | None) -> bytes:
    """imagecodecs writes 16-bit colour but no profile, so that chunk is put after the header."""
    data = bytes(imagecodecs.png_encode(pixels))
    if profile is None:
        return data
    chunk = b"iCCP" + b"profile\0\0" + zlib.compress(profile)
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data[:33] + framed + data[33:]


def _tiff(picture: Picture, buffer: io.BytesIO) -> None:
    axis = picture.channel_axis
    pixels = picture.pixels
    options: dict[str, Any] = {"photometric": "minisblack", "iccprofile": picture.profile}
    if picture.alpha is not None:
        pixels = _with_alpha(picture)
        options |= {"extrasamples": ["unassalpha"], "planarconfig": "contig"}
        options |= {"photometric": "rgb"} if pixels.shape[-1] == 4 else {}
    elif axis is not None and pixels.ndim >= 3:
        names = list("ZYX"[1 - pixels.ndim :])
        rgb = pixels.shape[axis:] == (3,)
        names.insert(axis, "S" if rgb else "C")
        options |= {
            "photometric": "rgb" if rgb else "minisblack",
            "metadata": {"axes": "".join(names)},
        }
    tifffile.imwrite(buffer, pixels, compression="zlib", **options | picture.tags)


def encode_json(records: list[dict[str, Any]]) -> bytes:
    """JSON has no inf, so an overflow is null."""

    def value(x: Any) -> Any:
        return None if isinstance(x, float) and not math.isfinite(x) else x

    rows = [{key: value(x) for key, x in record.items()} for record in records]
    return (json.dumps(rows, indent=2, ensure_ascii=False) + "\n").encode()


def encode_csv(records: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]) if records else [])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode("utf-8-sig")
