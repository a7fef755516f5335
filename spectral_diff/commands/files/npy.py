"""NumPy's .npy files, whose axes have no names."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spectral_diff.commands.files.picture import UNKNOWN, Choice, Picture, Stored, bare_axes
from spectral_diff.model import checks


def read(path: Path, series: str | None) -> Picture:
    Choice([""], series).place()
    mapped = checks.numbers(np.load(path, mmap_mode="r"), "it")
    pixels = Stored(mapped.shape, mapped.dtype, lambda i: np.array(np.load(path, "r")[i]))
    return Picture(pixels, UNKNOWN * mapped.ndim if mapped.ndim > 2 else bare_axes(mapped.ndim))


def write(file: BinaryIO, path: Path, picture: Picture, extras: dict[str, Any]) -> None:
    shape, dtype, part = picture.pixels
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for index in np.ndindex(shape[: max(picture.axes.find("Y"), 0)]):
        file.write(part(index).tobytes())
