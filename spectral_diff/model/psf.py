"""Ready PSFs. Each sums to 1 and has odd sides, with its centre of mass at the origin."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks

__all__ = ["bicubic", "disc", "gaussian", "motion", "shake"]


def _offsets(reach: float, ndim: int) -> NDArray:
    side = 2 * math.ceil(reach) + 1
    require_memory(24 * side**ndim, f"A PSF {side} pixels wide")
    return np.arange(side) - side // 2


def _separable(profiles: list[NDArray]) -> NDArray:
    return functools.reduce(np.multiply.outer, [profile / profile.sum() for profile in profiles])


def gaussian(std: checks.ArrayIn, ndim: int = 2) -> NDArray:
    """A Gaussian cut at 4 deviations. `std` is in pixels: one for `ndim` axes, or one per axis."""
    given = checks.array(std, "std")
    widths = given if given.ndim else [given] * checks.count(ndim, "ndim", 1, 3)
    stds = [checks.number(width, "std", positive=True) for width in widths]
    return _separable([np.exp(-0.5 * (_offsets(4 * s, len(stds)) / s) ** 2) for s in stds])


def disc(radius: float, ndim: int = 2) -> NDArray:
    """Defocus: a disc, or a ball, whose edge fades over one pixel."""
    radius = checks.number(radius, "radius", positive=True)
    ndim = checks.count(ndim, "ndim", 1, 3)
    distance = np.sqrt(sum(x**2 for x in np.ix_(*[_offsets(radius - 0.5, ndim)] * ndim)))
    weights = np.clip(radius + 0.5 - distance, 0, 1)
    return weights / weights.sum()


def bicubic(scale: float, ndim: int = 2) -> NDArray:
    """The low-pass filter of a bicubic reduction by `scale`: Keys' kernel with a = −½."""
    scale = checks.number(scale, "scale", 1)
    ndim = checks.count(ndim, "ndim", 1, 3)
    x = np.abs(_offsets(2 * scale - 1, ndim)) / scale
    near = 1.5 * x**3 - 2.5 * x**2 + 1
    far = -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2
    return _separable([np.where(x <= 1, near, far)] * ndim)


def motion(length: float, angle: float = 0.0) -> NDArray:
    """Straight motion over `length` pixels, at `angle` degrees anticlockwise from the right."""
    length = checks.number(length, "length", positive=True)
    turn = math.radians(checks.number(angle, "angle"))
    count = 32 * len(_offsets(length, 2))
    along = length * ((np.arange(count) + 0.5) / count - 0.5)
    return _trace(np.outer(along, [-math.sin(turn), math.cos(turn)]).round(12))


def shake(size: int, rng: Seed = None) -> NDArray:
    """Camera shake: a smooth random path that fits in `size` pixels. A seed fixes the path."""
    reach = (checks.count(size, "size", 3) - 1) // 2
    time = np.linspace(0, 1, 64 * len(_offsets(reach, 2)))
    harmonics = np.arange(1, 9)
    amplitudes = np.random.default_rng(rng).standard_normal((8, 2)) / harmonics[:, None] ** 1.5
    path = np.sin(np.pi * np.outer(time, harmonics - 0.5)) @ amplitudes
    path -= path.mean(axis=0)
    return _trace(path * (reach * (1 - 1e-9) / np.abs(path).max()))


def _trace(path: NDArray) -> NDArray:
    """Share each point (row, column) of a path among its four nearest pixels."""
    reach = np.ceil(np.abs(path).max(axis=0)).astype(int)
    weights = np.zeros(2 * reach + 2)
    corner = np.floor(path).astype(int)
    for shift in np.ndindex(2, 2):
        share = (1 - np.abs(path - corner - shift)).prod(axis=1)
        np.add.at(weights, tuple((corner + shift + reach).T), share)
    return weights[:-1, :-1] / len(path)
