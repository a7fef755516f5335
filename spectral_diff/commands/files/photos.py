"""PNG and JPEG, and for reading also BMP, GIF and WebP."""

import io
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from spectral_diff.commands.files.picture import (
    DPI,
    PROFILE,
    Choice,
    Picture,
    Stored,
    is_sideways,
    require_room,
    upright,
)

_FORMATS = "PNG", "JPEG", "BMP", "GIF", "WEBP"  # Pillow opens others, but misreads some
_OPTIONS = {PROFILE: "icc_profile", DPI: "dpi", "EXIF": "exif", "XMP": "xmp", "comment": "comment"}
_CHUNKS = b"gAMA", b"cHRM", b"sRGB", b"cICP", b"pHYs"
_XMP_KEY = "XML:com.adobe.xmp"
_HEADER = 33  # bytes of a PNG, to the end of its first chunk


def read(path: Path, series: str | None) -> Picture:
    Choice([""], series).place()
    Image.MAX_IMAGE_PIXELS = None  # memory sets the limit
    with Image.open(path, formats=_FORMATS) as file:
        require_room((file.height, file.width, len(file.getbands())))
        if file.format != "MPO" and getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is an animation. Save one frame, or a TIFF stack")
        orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
        pixels = upright(_pixels(file, path), orientation, 0)
        ImageOps.exif_transpose(file, in_place=True)  # for its metadata, which lose the tag
        extras = _extras(file, path, is_sideways(orientation))
        if file.mode == "P" and not np.ptp(pixels[..., :3], axis=-1).any():  # a palette of greys
            pixels = pixels[..., 2:] if pixels.shape[2] == 4 else pixels[..., 0]
            extras.pop(PROFILE, None)
    alpha = pixels.shape[2:] in ((2,), (4,))
    axes = "YXS"[: pixels.ndim]
    return Picture(Stored.of(pixels), axes, "straight" if alpha else None, extras=extras)


def _pixels(file: Image.Image, path: Path) -> NDArray:
    if file.format == "PNG":  # Pillow would cut 16-bit colour to 8 bits
        return imagecodecs.png_decode(path.read_bytes())
    if file.mode == "CMYK":
        warnings.warn("The CMYK image was converted to RGB, without its profile.", stacklevel=1)
        file.info.pop("icc_profile", None)
    mode = "RGBA" if file.has_transparency_data else "L" if file.mode in ("1", "L") else "RGB"
    return np.asarray(file.convert(mode))


def _extras(file: Image.Image, path: Path, sideways: bool) -> dict[str, Any]:
    extras = {name: file.info[key] for name, key in _OPTIONS.items() if file.info.get(key)}
    if DPI in extras:
        extras[DPI] = tuple(map(float, extras[DPI]))[:: -1 if sideways else 1]
    if isinstance(file, PngImagePlugin.PngImageFile):
        extras.pop("comment", None)  # it is one of the texts
        if texts := {key: x for key, x in file.text.items() if key != _XMP_KEY}:
            extras["PNG texts"] = texts
        for kind, data, _ in _chunks(path.read_bytes()):
            if kind == b"pHYs" and sideways:
                data = data[4:8] + data[:4] + data[8:]
            if kind in _CHUNKS and not (kind == b"pHYs" and DPI in extras):
                extras[f"{kind.decode()} chunk"] = data
    return extras


def _chunks(png: bytes) -> Iterator[tuple[bytes, bytes, int]]:
    """The kind, data and end of each, up to the pixels."""
    start = len(b"\x89PNG\r\n\x1a\n")
    while (head := struct.unpack_from(">I4s", png, start))[1] != b"IDAT":
        length, kind = head
        yield kind, png[start + 8 : start + 8 + length], (start := start + length + 12)


def require_fit(path: Path, picture: Picture) -> None:
    flat = picture.space == "YX" and len(picture.frames()) == 1
    grey_or_rgb = picture.channels in (1, 3)
    dtype = picture.pixels.dtype
    if not (flat and grey_or_rgb and dtype.char in "BH"):
        raise ValueError(
            f"{path} cannot hold {dtype.name} values of shape {picture.pixels.shape}. "
            "Write a .tif or a .npy."
        )


def _samples_last(picture: Picture) -> NDArray:
    pixels = picture.pixels.read(*picture.frames())
    if picture.channel_axis is None:
        return pixels
    pixels = np.moveaxis(pixels, picture.channel_axis, -1)
    return np.ascontiguousarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def write_png(file: BinaryIO, path: Path, picture: Picture, extras: dict[str, Any]) -> None:
    """imagecodecs writes 16-bit colour but no metadata, so its file gets Pillow's chunks."""
    info = PngImagePlugin.PngInfo()
    for kind in _CHUNKS:
        if data := extras.pop(f"{kind.decode()} chunk", None):
            info.add(kind, data)
    for key, text in extras.pop("PNG texts", {}).items():
        info.add_text(key, text)
    if xmp := extras.pop("XMP", None):
        info.add_itxt(_XMP_KEY, xmp)
    options = {_OPTIONS[x]: extras.pop(x) for x in (PROFILE, DPI, "EXIF") if x in extras}
    Image.new("L", (1, 1)).save(dot := io.BytesIO(), "PNG", pnginfo=info, **options)
    *_, (_, _, end) = _chunks(dot.getvalue())
    png = bytes(imagecodecs.png_encode(_samples_last(picture)))
    file.write(png[:_HEADER] + dot.getvalue()[_HEADER:end] + png[_HEADER:])


def write_jpeg(file: BinaryIO, path: Path, picture: Picture, extras: dict[str, Any]) -> None:
    pixels = _samples_last(picture)
    if pixels.dtype.itemsize > 1:
        warnings.warn(f"{path.name} has 8 bits; a .png or a .tif would keep 16.", stacklevel=1)
        pixels = np.rint(pixels / 257).astype(np.uint8)
    options = {key: extras.pop(name) for name, key in _OPTIONS.items() if name in extras}
    buffer = io.BytesIO()  # given a file, the encoder overlooks a write that falls short
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95, subsampling=0, **options)
    file.write(buffer.getvalue())
