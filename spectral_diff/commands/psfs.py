"""The PSF that a command is given, by name or as a file, made to suit the image."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.commands.files import formats, tables
from spectral_diff.commands.files.picture import SPACE, Picture, Stored, bare_axes
from spectral_diff.model import checks, psf
from spectral_diff.restore import measured
from spectral_diff.restore.fitting.mismatch import resized

NAMED = "gaussian:STD, disc:RADIUS, bicubic:SCALE, motion:LENGTH[,ANGLE] or shake:SIZE[,SEED]"
_TABLES = ".txt", ".csv", ".tsv", ".dat", ".psf", ""
_SAME = 0.01  # the relative difference up to which two pixel sizes are one
_FARTHEST = 20  # the ratio of pixel sizes past which one of them must be wrong


class Kernel(NamedTuple):
    """A PSF's values, with the size of their pixels along Z, Y and X where that is known."""

    values: NDArray
    name: str
    pixel_size: dict[str, float]
    unit: str


class Source:
    """One `--psf`. A file is read once, and a name is built for each image's number of axes."""

    def __init__(self, text: str, as_is: bool = False) -> None:
        self._text = text
        named = text.partition(":")[0] in psf.__all__ and not Path(text).is_file()
        self._kernels = [] if named else _from_file(Path(text))
        if as_is:
            self._kernels = [x._replace(pixel_size={}) for x in self._kernels]
        for kernel in () if as_is else self._kernels:
            _refuse_several_beads(kernel)

    @property
    def is_a_stack(self) -> bool:
        return any(kernel.values.ndim == 3 for kernel in self._kernels)

    def kernels(self, ndim: int) -> list[Kernel]:
        """One, or one for each of the file's channels."""
        return self._kernels or [Kernel(_named(self._text, ndim), self._text, {}, "")]


def fitted(
    sources: list[Source],
    picture: Picture,
    spatial: tuple[int, ...],
    pedestal: float | None,
    centre: bool,
) -> list[NDArray]:
    """One PSF, or one for each channel, for a `spatial` part of the picture. Each sums to 1."""
    kernels = [kernel for source in sources for kernel in source.kernels(len(spatial))]
    if len(kernels) not in (1, picture.channels):
        raise ValueError(
            f"--psf gives {len(kernels)} PSFs, for an image of {picture.channels} channel(s). Give "
            "one for all, or one for each. A file in colour gives one for each of its channels."
        )
    letters = sorted(picture.space, key=SPACE.index)  # a PSF's axes are in this order
    sizes = tuple(spatial[picture.space.index(x)] for x in letters)
    order = [letters.index(x) for x in picture.space]
    return [_fitted(x, picture, sizes, pedestal, centre).transpose(order) for x in kernels]


def _fitted(
    kernel: Kernel, picture: Picture, spatial: tuple[int, ...], pedestal: float | None, centre: bool
) -> NDArray:
    values = kernel.values.squeeze() if len(spatial) == 1 else kernel.values
    extra = max(values.ndim - len(spatial), 0)
    if math.prod(values.shape[:extra]) > 1:
        raise ValueError(
            f"The PSF {kernel.name} has shape {values.shape}, but the image's space is {spatial}. "
            "If the image has more axes of space, name them with --axes."
        )
    values = np.array(values[(0,) * extra], ndmin=len(spatial))
    factors = _factors(kernel, picture, values.shape)
    room = np.ceil(np.divide(spatial, factors)).astype(int)
    values, notes = measured.prepare(values, tuple(room.tolist()), pedestal, centre)
    for note in notes:
        warnings.warn(note, stacklevel=1)
    return resized(values, factors, spatial) if (factors != 1).any() else values


def _factors(kernel: Kernel, picture: Picture, shape: tuple[int, ...]) -> NDArray:
    """The PSF's pixel size over the image's, along each axis on which both are known."""
    factors = np.ones(len(shape))
    changes = []
    for axis, letter in enumerate(SPACE[-len(shape) :]):
        own = kernel.pixel_size.get(letter, 0)
        wanted = picture.pixel_size.get(letter, 0)
        known = own and wanted and kernel.unit == picture.unit and shape[axis] > 1
        if known and abs(own / wanted - 1) > _SAME:
            factors[axis] = own / wanted
            changes.append(f"from {own:.4g} to {wanted:.4g} {kernel.unit} in {letter}")
    if np.abs(np.log(factors)).max() > np.log(_FARTHEST):
        raise ValueError(
            f"The PSF's pixels would have to go {', '.join(changes)}, so one file's calibration "
            "seems wrong. Mend it, or pass --psf-as-is."
        )
    if changes:
        warnings.warn(
            f"The PSF was resampled {', '.join(changes)}; --psf-as-is leaves it.", stacklevel=1
        )
    return factors


def _named(text: str, ndim: int) -> NDArray:
    name, _, settings = text.partition(":")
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
        raise ValueError(f"The PSF {text!r} is not one of {NAMED}: {error}") from None


def _from_file(path: Path) -> list[Kernel]:
    if not path.is_file():
        raise FileNotFoundError(f"The PSF {str(path)!r} is neither a file nor one of {NAMED}.")
    suffix = path.suffix.lower()
    if suffix in _TABLES or suffix == ".mat":
        values = _matlab(path) if suffix == ".mat" else tables.read(path)
        picture = Picture(Stored.of(values), bare_axes(values.ndim))
    else:
        picture = formats.read(path, hint="Save the PSF in a file of its own.")
    values = picture.pixels.whole()
    planes = [values]
    if letter := picture.channel_letter:
        planes = list(np.moveaxis(values, picture.axes.index(letter), 0))
        planes = planes[:-1] if picture.alpha else planes
        planes = planes[:1] if not np.ptp(planes, axis=0).any() else planes
    if planes[0].ndim > 3:
        planes = [x.squeeze() for x in planes]
    return [Kernel(x, str(path), picture.pixel_size, picture.unit) for x in planes]


def _matlab(path: Path) -> NDArray:
    """Its only array, or the one that is named as a PSF. MATLAB has a stack's slices last."""
    from scipy.io import loadmat

    try:
        variables = loadmat(path)
    except NotImplementedError:
        raise ValueError(f"{path} is in MATLAB's HDF5 format. Save it with -v7.") from None
    except Exception as error:  # a damaged file fails in many ways
        raise ValueError(f"{path} cannot be read as a MATLAB file: {error}.") from None
    arrays = {
        name: x
        for name, x in variables.items()
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf" and x.size > 1
    }
    named = [x for name, x in arrays.items() if name.lower() in ("psf", "kernel")]
    if len(found := named or list(arrays.values())) != 1:
        raise ValueError(f"{path} holds the arrays {list(arrays)}. Save one alone, or name it psf.")
    return np.moveaxis(found[0], 2, 0) if found[0].ndim == 3 else found[0]


def _refuse_several_beads(kernel: Kernel) -> None:
    """Beads are bright spots that lie apart by more than their size, with darkness between."""
    from scipy import ndimage

    values = checks.array(kernel.values, f"The PSF {kernel.name}").squeeze()
    if values.ndim < 2:
        return
    image = ndimage.gaussian_filter(values.max(axis=tuple(range(values.ndim - 2))), 1, output=float)
    darkest, ground = np.quantile(image, [0.02, 0.16])
    noise = ground - darkest
    image -= ground
    labels, count = ndimage.label(image > max(0.005 * image.max(), 6 * noise), np.ones((3, 3)))
    light = ndimage.sum_labels(image, labels, range(1, count + 1))
    bright = np.flatnonzero(light > 0.15 * light.max(initial=0))
    if len(bright) < 2:
        return
    spots = ndimage.find_objects(labels)
    boxes = np.array([[(x.start, x.stop) for x in spots[i]] for i in bright])
    if np.ptp(boxes.mean(axis=2), axis=0).max() > np.diff(boxes).max():
        raise ValueError(
            f"{kernel.name} shows {len(bright)} separate spots, like a field of beads. Crop it to "
            "one. If that is the blur itself, pass --psf-as-is."
        )
