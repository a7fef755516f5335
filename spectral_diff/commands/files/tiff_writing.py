"""Writing a TIFF, in the dialect that was read: ImageJ's, OME's or none."""

import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from spectral_diff.commands.files import ome
from spectral_diff.commands.files.picture import ALPHA, DPI, PROFILE, Picture
from spectral_diff.commands.files.tiff_reading import DESCRIPTION, IMAGEJ, PLANAR, RESOLUTION, TAGS

LARGEST = 2**32 - 2**26  # bytes of pixels that a TIFF with 32-bit offsets surely holds


def write(file: BinaryIO, path: Path, picture: Picture, extras: dict[str, Any]) -> None:
    shape, dtype, part = picture.pixels
    axes = picture.axes
    if axes.endswith("YXC"):
        axes = axes[:-1] + "S"
    if extras.pop(PLANAR, False) and axes.endswith("CYX"):
        axes = axes[:-3] + "SYX"
    options = _samples(picture, axes) | _common(extras) | _dialect(path, picture, axes, extras)
    large = dtype.itemsize * np.prod(shape, dtype=float) > LARGEST
    if options.get("imagej"):  # ImageJ has its own way with large files, if they are not compressed
        options |= {"truncate": bool(large)}
    else:
        options |= {"bigtiff": bool(large), "compression": "zlib"}
    within = re.search("S?YXS?$", axes)
    pages = map(part, np.ndindex(shape[: within.start()])) if within else picture.pixels.whole()
    with warnings.catch_warnings(action="ignore"):
        tifffile.imwrite(file, pages, shape=shape, dtype=dtype, **options)


def _samples(picture: Picture, axes: str) -> dict[str, Any]:
    if not axes.endswith(("SYX", "YXS")):
        return {"photometric": "minisblack"} if len(axes) > 1 else {}
    count = picture.pixels.shape[axes.index("S")]
    colours = 3 if count - bool(picture.alpha) >= 3 and count <= 4 else 1
    extra = ["unspecified"] * (count - colours)
    if picture.alpha:
        extra[-1] = "unassalpha" if picture.alpha == "straight" else "assocalpha"
    return {
        "photometric": "rgb" if colours == 3 else "minisblack",
        "planarconfig": None if count == 1 else "contig" if axes[-1] == "S" else "separate",
        "extrasamples": extra or None,
    }


def _common(extras: dict[str, Any]) -> dict[str, Any]:
    options = {"iccprofile": extras.pop(PROFILE, None), "extratags": extras.pop(TAGS, None)}
    if DPI in extras:
        options |= {"resolution": extras.pop(DPI), "resolutionunit": "inch"}
    return options | extras.pop(RESOLUTION, {})


def _dialect(path: Path, picture: Picture, axes: str, extras: dict[str, Any]) -> dict[str, Any]:
    dtype = picture.pixels.dtype
    named_ome = path.stem.lower().endswith(".ome")
    if ome.KEY in extras and extras[ome.KEY].axes == axes and ALPHA not in extras:
        return {"ome": False, "metadata": None, "description": extras.pop(ome.KEY).of_copy(dtype)}
    grey = "S" not in axes and dtype.char in "BHhf"
    rgb = axes[-1] == "S" and dtype.char == "B" and picture.pixels.shape[-1] == 3
    if IMAGEJ in extras and re.fullmatch("T?Z?C?YXS?", axes) and (grey or rgb) and not named_ome:
        return {"imagej": True, "metadata": extras.pop(IMAGEJ) | {"axes": axes}}

    metadata: dict[str, Any] = {"axes": axes}
    calibrated = picture.unit == "µm" and (IMAGEJ in extras or ome.KEY in extras)
    fits_ome = re.fullmatch("[TZC]*(YXS?|SYX)", axes) and dtype.name not in ("int64", "float16")
    if not (fits_ome and (named_ome or calibrated)):
        text = extras.pop(DESCRIPTION, None)
        return {"ome": False, "metadata": metadata, "description": text and str(text).encode()}
    if picture.unit == "µm":
        metadata |= {f"PhysicalSize{x}": size for x, size in picture.pixel_size.items()}
    return {"ome": True, "metadata": metadata}
