"""Reading images and PSFs from files."""

import io
import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import imagecodecs
import imageio.v3 as iio
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

from spectral_diff.engine.memory import require_memory
from spectral_diff.model import checks, psf

TIFF = (".tif", ".tiff")
FITS = (".fits", ".fit", ".fts")
NAMED_PSFS = "gaussian:STD, disc:RADIUS, bicubic:SCALE, motion:LENGTH[,ANGLE] or shake:SIZE[,SEED]"


@dataclass(frozen=True, eq=False)
class Picture:
    """Pixels as stored, with what a copy of the file should keep.

    Attributes:
        pixels: Without alpha.
        channel_axis: The axis that the file says holds channels.
        unsure: Whether the file leaves open if that axis, or any, holds channels or slices.
        tags: A TIFF's calibration, as `tifffile.imwrite` takes it.
    """

    pixels: NDArray
    channel_axis: int | None = None
    alpha: NDArray | None = None
    profile: bytes | None = None
    unsure: bool = False
    tags: dict[str, Any] = field(default_factory=dict)

    @property
    def full_scale(self) -> float:
        """The value that counts as 1: the largest that a type of up to 16 bits holds."""
        dtype = self.pixels.dtype
        return float(np.iinfo(dtype).max) if dtype.kind in "iu" and dtype.itemsize <= 2 else 1.0


def read_picture(path: Path) -> Picture:
    """An image, a signal or a stack. Its size is checked before its pixels are read."""
    suffix = path.suffix.lower()
    reader = {".npy": _npy} | dict.fromkeys(TIFF, _tiff) | dict.fromkeys(FITS, _fits)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        picture = reader.get(suffix, _common)(path)
    except MemoryError, ImportError:
        raise
    except Exception as error:  # each decoder has its own errors for a damaged file
        raise ValueError(f"{path} cannot be read as an image: {error}") from None
    pixels = checks.numbers(picture.pixels, str(path))
    return replace(picture, pixels=pixels * np.uint8(255) if pixels.dtype == bool else pixels)


def _require_room(path: Path, shape: tuple[int, ...]) -> None:
    require_memory(32 * math.prod(shape), f"{path}, which says that its shape is {shape},")


def _npy(path: Path) -> Picture:
    pixels = np.load(path, mmap_mode="r")
    _require_room(path, pixels.shape)
    return Picture(pixels, unsure=True)


def _fits(path: Path) -> Picture:
    try:
        from astropy.io import fits
    except ImportError:
        raise ImportError("FITS files need astropy: install the package's `fits` extra.") from None
    with fits.open(path, memmap=False) as units:
        for unit in units:
            if unit.is_image and unit.shape:
                _require_room(path, unit.shape)
                return Picture(unit.data.squeeze() if len(unit.shape) > 2 else unit.data)
    raise ValueError("it holds no image")


def _tiff(path: Path) -> Picture:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page = file.series[0].keyframe
        slices = len(file.series) if all(x.shape == series.shape for x in file.series) else 1
        _require_room(path, (slices, *series.shape))
        pixels = series.asarray()
        axes = series.axes
        if slices > 1:  # a stack that was saved page by page
            pixels = np.stack([x.asarray() for x in file.series])
            axes = "Z" + axes
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
            colours = np.asarray(page.colormap).T
            return _without_alpha(
                (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)[pixels]
            )
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and pixels.dtype.kind in "ub":
            pixels = ~pixels
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise ValueError("it is CMYK. Convert it to RGB")
        tags: dict[str, Any] = {
            "resolution": page.resolution,
            "resolutionunit": page.resolutionunit,
        }
        if file.is_imagej and set(axes) <= set("TZCYX"):
            known = (file.imagej_metadata or {}).items()
            kept = {key: x for key, x in known if key in ("spacing", "unit", "finterval", "mode")}
            tags |= {"imagej": True, "metadata": kept | {"axes": axes}}
        profile = page.iccprofile
        alpha = any(page.extrasamples)
        shaped = file.is_shaped
    axis = next((axes.index(name) for name in "SC" if name in axes), None)
    # tifffile has long saved a bare stack of 3 or 4 slices as planar colour.
    if axis is not None and axes[axis:] == "SYX" and shaped:
        return Picture(pixels, axis, None, profile, unsure=True)
    if axis is not None and alpha:
        return replace(
            _without_alpha(np.moveaxis(pixels, axis, -1), profile, alpha=True), tags=tags
        )
    return Picture(pixels, axis, None, profile, tags=tags)


def _common(path: Path) -> Picture:
    Image.MAX_IMAGE_PIXELS = None  # memory sets the limit
    with Image.open(path) as file:
        _require_room(path, (file.height, file.width, len(file.getbands())))
        kind = file.format
        mode = file.mode
        profile = file.info.get("icc_profile")
        if kind != "MPO" and getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is an animation. Save one frame, or a TIFF stack")
    if kind == "PNG":  # Pillow would cut 16-bit colour to 8 bits
        pixels = imagecodecs.png_decode(path.read_bytes())
    else:
        convert = "RGB" if mode == "CMYK" else None
        pixels = iio.imread(path, plugin="pillow", index=0, rotate=True, mode=convert)
        profile = None if convert else profile
    picture = _without_alpha(pixels, profile, alpha=pixels.shape[2:] in ((2,), (4,)))
    if mode == "P" and picture.channel_axis and not np.ptp(picture.pixels, axis=-1).any():
        return Picture(picture.pixels[..., 0], None, picture.alpha)  # a palette of greys
    return picture


def _without_alpha(pixels: NDArray, profile: bytes | None = None, alpha: bool = False) -> Picture:
    """Split channels-last pixels."""
    if pixels.ndim == 2:
        return Picture(pixels, None, None, profile)
    colour, opacity = (pixels[..., :-1], pixels[..., -1]) if alpha else (pixels, None)
    if colour.shape[-1] == 1:
        return Picture(colour[..., 0], None, opacity, profile)
    return Picture(colour, colour.ndim - 1, opacity, profile)


def read_psf(text: str, ndim: int) -> NDArray:
    """A PSF from a name such as `gaussian:2`, which gets `ndim` axes, or from a file."""
    name, _, settings = text.partition(":")
    if name in psf.__all__ and not Path(text).is_file():
        try:
            first, *rest = numbers = [float(x) for x in settings.split(",")]
            if name == "gaussian":
                return psf.gaussian(numbers if rest else first, ndim)
            if name == "motion":
                return psf.motion(*numbers)
            if name == "shake":
                return psf.shake(int(first), *map(int, rest or [0]))
            return getattr(psf, name)(*numbers, ndim=ndim)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"The PSF {text!r} is not one of {NAMED_PSFS}: {error}") from None
    path = Path(text)
    if not path.is_file():
        raise FileNotFoundError(f"The PSF {text!r} is neither a file nor one of {NAMED_PSFS}.")
    if path.suffix.lower() in (".txt", ".csv", ".tsv", ".dat", ".psf", ""):
        table = _table(path)
        return table.ravel() if ndim == 1 and 1 in table.shape else table
    picture = read_picture(path)
    if picture.channel_axis is None or picture.unsure:
        return picture.pixels
    if np.ptp(picture.pixels, axis=picture.channel_axis).any():
        raise ValueError(f"{path} is in colour, but one PSF serves all channels. Save it in grey.")
    return picture.pixels.take(0, picture.channel_axis)


def _table(path: Path) -> NDArray:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        without_comments = (line.partition("#")[0].strip().rstrip(",;\t ") for line in lines)
        rows = [row for row in without_comments if row]
        if not rows:
            raise ValueError("it is empty")
        text = "\n".join(rows)
        delimiter = next((mark for mark in ";," if mark in text), None)
        return np.loadtxt(io.StringIO(text), delimiter=delimiter, ndmin=2, quotechar='"')
    except ValueError as error:
        raise ValueError(
            f"{path} is not a table of numbers: {str(error).partition('; use')[0].rstrip('.')}. "
            "Save it as UTF-8, with decimal points, no header, and commas, tabs or spaces between."
        ) from None
