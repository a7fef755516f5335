"""Reading a TIFF: its axes, its pixels a frame at a time, and its metadata."""

import math
import re
import warnings
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from spectral_diff.commands.files import ome
from spectral_diff.commands.files.picture import (
    DPI,
    PROFILE,
    UNKNOWN,
    Choice,
    Index,
    Picture,
    SeveralImages,
    Stored,
    is_sideways,
    require_room,
    upright,
)

IMAGEJ = "ImageJ metadata"
TAGS = "TIFF tags"
PLANAR = "marking as RGB"
DESCRIPTION = "description"
RESOLUTION = "TIFF resolution"
_LAYOUT = "ImageJ", "images", "channels", "slices", "frames", "hyperstack"  # of ImageJ's keys
_COARSEST = 10  # µm. A plain TIFF's resolution that gives larger pixels is meant for printing
_MICRONS = {2: 25400, 3: 1e4}  # in each ResolutionUnit
# Tags that describe how pixels are stored, or that are read by name.
_STRUCTURE = {
    *range(254, 268), 273, 274, *range(277, 285), 296, 297, 305, 317, 320, *range(322, 326), 330,
    *range(338, 342), 347, *range(512, 533), 32997, 32998, 34675, 50838, 50839,
}  # fmt: skip
_MODES: dict[int, str] = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_ALPHAS: dict[tuple, Any] = {(1,): "premultiplied", (2,): "straight"}  # by ExtraSamples
_AS_STORED = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB


def read(path: Path, series: str | None) -> Picture:
    file = TiffFile(path)

    def part(index: Index) -> NDArray:
        return _shown(stored.read(index[:lead]), page, axes, file.is_imagej)

    weakref.finalize(part, file.close)
    chosen = _chosen(file, series)
    page = chosen[0].keyframe
    require_room(page.shape)
    stored = _stored(path, chosen)
    axes = UNKNOWN * (len(chosen) > 1) + re.sub("[QI]", UNKNOWN, chosen[0].axes)
    lead = min(axes.index(x) for x in "SYX" if x in axes)
    first = part((0,) * lead)
    pixels = Stored(stored.shape[:lead] + first.shape, first.dtype, lambda i: _rest(part, i, lead))
    if first.ndim > len(axes) - lead:
        axes += "S"  # a palette's colours
    if page.photometric in _MODES and page.compression != COMPRESSION.JPEG:
        warnings.warn(
            f"{path.name} was converted from {_MODES[page.photometric]} to RGB.", stacklevel=1
        )

    alpha = _ALPHAS.get(page.extrasamples[-1:])
    extras = _extras(file, chosen[0], axes)
    # tifffile has long saved a bare stack of 3 or 4 slices as planar colour.
    unnamed = file.is_shaped and "axes" not in (file.shaped_metadata or [{}])[0]
    if unnamed and axes.endswith("SYX") and page.photometric == PHOTOMETRIC.RGB:
        return Picture(pixels, axes.replace("S", UNKNOWN), extras=extras | {PLANAR: True})
    sizes = {x: size for x, size in _pixel_size(extras).items() if size > 0}
    return Picture(pixels, axes, alpha, sizes, extras=extras)


def _rest(part: Any, index: Index, lead: int) -> NDArray:
    """Pages are read whole, and what is left of the index is applied to them."""
    kept = tuple(x for x in index[:lead] if isinstance(x, slice))
    return part(index)[(slice(None),) * len(kept) + index[lead:]]


def _chosen(file: TiffFile, asked: str | None) -> list[TiffPageSeries]:
    """One series; or all, if they are a stack that was saved page by page."""
    every = [x for x in file.series if not x.keyframe.is_reduced] or list(file.series)
    promised = (file.imagej_metadata or {}).get("images", 1)
    if sum(x.size // x.keyframe.size for x in every) < promised:
        raise ValueError(f"it is cut short of its {promised} planes")
    kinds = {(x.shape, x.dtype, len(x)) for x in every}
    choice = Choice([x.name for x in every], asked)
    if asked is not None or len(every) == 1:
        return [every[choice.place()]]
    if len(kinds) == 1 and len(every[0]) == 1 and not file.is_ome:
        return every
    raise SeveralImages(f"holds {len(every)} separate images: {choice}")


def _stored(path: Path, chosen: list[TiffPageSeries]) -> Stored:
    series = chosen[0]
    file: Any = series.parent
    dtype = np.dtype(series.dtype)
    if len(chosen) == 1 and series.dataoffset is not None and not series.is_multifile:
        return Stored.raw(path, dtype.newbyteorder(file.byteorder), series.shape, series.dataoffset)
    pages: list[Any] = [page for x in chosen for page in x]
    if None in pages:
        raise ValueError("some of its planes are missing, or in files that are not beside it")
    shape = (len(chosen),) * (len(chosen) > 1) + series.shape
    lead = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == series.keyframe.size)
    numbers = np.arange(len(pages)).reshape(shape[:lead])

    def planes(index: Index) -> NDArray:
        wanted = numbers[index[:lead]]
        with warnings.catch_warnings(action="ignore"):  # other files of a set are opened again
            stack = np.array([pages[n].asarray() for n in wanted.flat])
        stack = stack.reshape(wanted.shape + shape[lead:])
        return stack[(slice(None),) * wanted.ndim + index[lead:]]

    return Stored(shape, dtype, planes)


def _shown(pixels: NDArray, page: TiffPage, axes: str, is_imagej: bool) -> NDArray:
    """Whole pages as grey or RGB, and upright."""
    if "Y" in axes:
        pixels = upright(pixels, _orientation(page), axes.index("Y") - len(axes))
    kind = page.photometric
    if kind == PHOTOMETRIC.PALETTE and not is_imagej:
        colours = np.asarray(page.colormap).T
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        grey = not np.ptp(colours, axis=1).any()
        return (colours[:, 0] if grey else colours)[pixels.astype(int)]
    if kind == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "ub":
        return ~pixels if pixels.dtype == bool else 2**page.bitspersample - 1 - pixels
    decoded = (
        kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    )  # by the JPEG codec
    if decoded or kind in (*_AS_STORED, PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE):
        return pixels
    if kind not in _MODES or pixels.dtype.itemsize > 1 or pixels.shape[-1] != 3:
        name = "CMYK" if kind == PHOTOMETRIC.SEPARATED else getattr(kind, "name", kind)
        raise ValueError(f"its colours are {name}. Convert it to RGB")
    image = Image.frombytes(_MODES[kind], (1, pixels.size // 3), pixels.tobytes())
    return np.asarray(image.convert("RGB")).reshape(pixels.shape)


def _orientation(page: TiffPage) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _extras(file: TiffFile, series: TiffPageSeries, axes: str) -> dict[str, Any]:
    page = series.keyframe
    sideways = is_sideways(_orientation(page))
    resolution = page.resolution[:: -1 if sideways else 1]
    extras: dict[str, Any] = {}
    if page.iccprofile and page.photometric != PHOTOMETRIC.CIELAB:
        extras[PROFILE] = page.iccprofile
    if page.resolutionunit in _MICRONS and resolution != (1, 1) and min(resolution) > 0:
        extras[DPI] = tuple(x * _MICRONS[2] / _MICRONS[page.resolutionunit] for x in resolution)
    if series.is_pyramidal:
        extras["smaller copies"] = None
    if resolution != (1, 1):
        extras[RESOLUTION] = {"resolution": resolution, "resolutionunit": page.resolutionunit}
    if series.kind == "ome" and file.ome_metadata:
        shown = axes if not sideways else ""
        extras[ome.KEY] = ome.Description(file.ome_metadata, file.series.index(series), shown)
    elif file.is_imagej:
        known = file.imagej_metadata or {}
        extras[IMAGEJ] = {key: x for key, x in known.items() if key not in _LAYOUT}

    layouts = page.imagej_description, page.shaped_description, file.ome_metadata
    for tag in page.tags:
        if tag.code in _STRUCTURE or (tag.name == "ImageDescription" and tag.value in layouts):
            continue
        if tag.name == "ImageDescription":
            extras[DESCRIPTION] = tag.value
        elif tag.code in TIFF.TAG_FILTERED or (isinstance(tag.value, dict) and tag.count == 1):
            extras[f"{tag.name} tag"] = None  # it points elsewhere in the file, so it is lost
        else:
            extras.setdefault(TAGS, []).append(tag.astuple())
    return extras


def _pixel_size(extras: dict[str, Any]) -> dict[str, float]:
    if ome.KEY in extras:
        return extras[ome.KEY].pixel_size()
    if "unit" in (imagej := extras.get(IMAGEJ, {})):
        across, down = extras.get(RESOLUTION, {}).get("resolution", (1, 1))
        sizes = {"X": 1 / across, "Y": 1 / down, "Z": imagej.get("spacing", 1.0)}
        units = {x: imagej.get(f"{x.lower()}unit", imagej["unit"]) for x in sizes}
        return {x: ome.microns(sizes[x], units[x]) for x in sizes}
    sizes = {x: _MICRONS[2] / dpi for x, dpi in zip("XY", extras.get(DPI, ()), strict=False)}
    return {x: size for x, size in sizes.items() if size < _COARSEST}
