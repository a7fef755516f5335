"""The Wasserstein distance between two Gaussians."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power
from spectral_diff.model import checks
from spectral_diff.model.blocks.distance import squared_distance
from spectral_diff.model.blocks.gaussian import BlockGaussian
from spectral_diff.model.coupled import squared_bures
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.tiling import cut, weighted_sum


def wasserstein(first: Gaussian, second: Gaussian) -> float:
    """W₂ between two Gaussians of one shape, in their units: not squared, not per pixel."""
    checks.instance(first, "first", Gaussian)
    if first.grid != checks.instance(second, "second", Gaussian).grid:
        raise ValueError(
            f"first and second must have one shape and channel_axis, got {first} and {second}. "
            "Build both on the same layout."
        )
    if isinstance(first, BlockGaussian) or isinstance(second, BlockGaussian):
        return math.sqrt(squared_distance(first, second))
    one = first.fourier
    other = second.fourier
    aligned = bases.same(one.basis, other.basis)
    squares = partial(_in_one_basis if aligned else _in_two_bases, one, other)
    tiling = one.grid.tiling(matrices=not aligned)
    return math.sqrt(tiling.sum(weighted_sum, squares, tiling.weights, label="Distance"))


def _in_one_basis(one: Fourier, other: Fourier, part: slice) -> NDArray:
    bias = one.mu.at(part) - other.mu.at(part)
    spread = np.sqrt(one.lam[:, part], dtype=float) - np.sqrt(other.lam[:, part], dtype=float)
    return power(bias) + spread**2


def _in_two_bases(one: Fourier, other: Fourier, part: slice) -> NDArray:
    mean, root = _by_channel(one, part)
    other_mean, other_root = _by_channel(other, part)
    return power(mean - other_mean) + squared_bures(root, other_root)


def _by_channel(gaussian: Fourier, part: slice) -> tuple[NDArray, NDArray]:
    """The mean (C, n) and a factor (C, k, n) of the covariance, along the image's channels."""
    basis = cut(gaussian.basis, part)
    mean = bases.rotated(basis, gaussian.mu.at(part), back=True)
    return mean, bases.factor(basis, gaussian.lam[:, part])
