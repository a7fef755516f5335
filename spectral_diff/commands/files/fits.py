"""FITS files, plain or compressed. A copy keeps the header and every other unit of the file."""

import gzip
import io
import re
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spectral_diff.commands.files.picture import UNKNOWN, Choice, Picture, Stored, require_room

_UNITS = "FITS header"
_STALE = "BSCALE", "BZERO", "BLANK", "DATAMIN", "DATAMAX", "CHECKSUM", "DATASUM"
# The starts of CTYPE that name an axis, for colours, a spectrum, time, polarisation and depth.
_AXES = {
    "S": "RGB",
    "E": "WAVE|AWAV|WAVN|FREQ|ENER|VRAD|VOPT|ZOPT|VELO|FELO|BETA|LAMBDA",
    "T": "TIME|UTC|TAI|TT|TDB|MJD",
    "P": "STOKES",
    "Z": "Z$",
}


def library() -> Any:
    try:
        from astropy.io import fits
    except ImportError:
        raise ImportError("FITS files need astropy: install the package's `fits` extra.") from None
    return fits


def read(path: Path, series: str | None) -> Picture:
    with library().open(path, memmap=False) as units:
        images = [x for x in units if x.is_image and x.shape]
        if not images:
            raise ValueError("it holds no image")
        choice = Choice([x.name for x in images], series)
        unit = images[choice.place()]
        require_room(unit.shape)
        header = unit.header.copy()  # reading the data takes their scaling out of it
        pixels = unit.data
        place = units.index(unit)
    if len(images) > 1 and series is None:
        warnings.warn(
            f"{path.name} holds the images {choice}. The first was taken; `series` picks another.",
            stacklevel=1,
        )
    if pixels.dtype.kind == "u" and "BLANK" in header:  # astropy leaves these unmarked
        blank = pixels == header["BLANK"] + header.get("BZERO", 0)
        pixels = np.where(blank, np.nan, pixels) if blank.any() else pixels
    axes = "".join(_letter(header, n) for n in range(pixels.ndim, 2, -1)) + "YX"[-pixels.ndim :]
    extras = {_UNITS: (path, place, header)}
    return Picture(Stored.of(pixels), axes, None, _pixel_size(header), "arcsec", extras)


def _letter(header: Any, number: int) -> str:
    kind = str(header.get(f"CTYPE{number}", "")).strip().upper()
    return next((x for x, starts in _AXES.items() if re.match(starts, kind)), UNKNOWN)


def _pixel_size(header: Any) -> dict[str, float]:
    from astropy import wcs

    for key in ("PIXELSCL", "PIXSCALE"):  # as the makers of PSFs write it
        if isinstance(header.get(key), float):
            return dict.fromkeys("YX", header[key])
    if not re.match("RA--|.LON", str(header.get("CTYPE1"))):
        return {}
    linear = {k: header[k] for k in header if re.match(r"(CD|PC)[12]_[12]$|CDELT[12]$", k)}
    with warnings.catch_warnings(action="ignore"):
        degrees = wcs.utils.proj_plane_pixel_scales(wcs.WCS(linear, naxis=2))
    return dict(zip("XY", (3600 * degrees).tolist(), strict=True)) if linear else {}


def write(file: BinaryIO, path: Path, picture: Picture, extras: dict[str, Any]) -> None:
    fits = library()
    source, place, old = extras.pop(_UNITS, (None, 0, fits.Header()))
    header = old.copy()
    for key in _STALE:
        header.remove(key, ignore_missing=True, remove_all=True)
    header.add_history("Deblurred by spectral-diff.")
    pixels = picture.pixels.whole()
    if "S" in picture.axes[:-2] and pixels.shape[picture.axes.index("S")] == 3:
        header[f"CTYPE{pixels.ndim - picture.axes.index('S')}"] = "RGB"

    buffer = io.BytesIO()
    with fits.open(source, memmap=False) if source else fits.HDUList([fits.PrimaryHDU()]) as units:
        kept = list(units)
        if path.suffix.lower() == ".fz":
            lossless = {"compression_type": "GZIP_2", "quantize_level": 0}
            packed = fits.CompImageHDU(pixels, header, **lossless)
            kept[place : place + 1] = [packed] if place else [fits.PrimaryHDU(), packed]
        else:
            kept[place] = (fits.ImageHDU if place else fits.PrimaryHDU)(pixels, header)
        fits.HDUList(kept).writeto(buffer, output_verify="silentfix+ignore")
    zipped = path.suffix.lower() == ".gz"
    file.write(gzip.compress(buffer.getbuffer(), 6) if zipped else buffer.getbuffer())
