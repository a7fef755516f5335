"""Units: those in which a sampler's chain runs, and moving a problem between ranges of values."""

import dataclasses
import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import scaled
from spectral_diff.engine.basis import rotated
from spectral_diff.model import checks
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import Part


class Scaled:
    """A problem in a chain's units, in which `unit` counts as 1. By default that is `data_range`.

    This is the only door between the two: `batch`, `analyse` and `state` lead in, and the rest
    lead out. Batches and laws are those of the problem's kind: scalar, or on blocks.
    """

    def __init__(self, problem: Problem, unit: float | None = None) -> None:
        self.problem = checks.instance(problem, "problem", Problem)
        self.unit = unit or problem.data_range
        self.modes: Any = problem.modes
        self.grid = self.modes.grid
        self.basis = self.modes.basis

    def batch(self, part: Part) -> Any:
        return self.problem.batch(part).scaled(1 / self.unit)

    def analyse(self, v: checks.ArrayIn) -> NDArray:
        """The coefficients of a user's observation."""
        return self._times(self.problem.analyse(v), 1 / self.unit)

    def state(self, y: checks.ArrayIn) -> NDArray:
        """The modes of a user's image."""
        image = self.problem.prior.grid.check(y, "y", copies=3)
        return self._times(self.modes.analyse(image), 1 / self.unit)

    def synthesise(self, modes: NDArray, power: int = 1) -> NDArray:
        """The user's images from modes, which are destroyed. A gradient's `power` is −1."""
        return self.modes.synthesise(self._times(modes, self.unit**power))

    def law(self, law: Any) -> Any:
        """A law in the image's units."""
        return law.scaled(self.unit)

    def length(self, square: Any) -> Any:
        """The root of a squared distance, or of an array of them, in the image's units."""
        return self.unit * np.sqrt(square)

    def _times(self, modes: NDArray, factor: float) -> NDArray:
        if factor == 1:
            return modes
        return self.grid.tiling().fill(modes, partial(np.multiply, np.float64(factor)), modes)


def convert(
    problem: Problem,
    v: checks.ArrayIn,
    *,
    source: tuple[float, float],
    target: tuple[float, float],
    data_range: float | None = None,
) -> tuple[Problem, NDArray]:
    """A problem and its observation, moved from images in `source` to images in `target`.

    From (0, 1) to (−1, 1), x becomes 2x − 1, σ doubles, and v becomes 2v − A1. The posterior
    moves with them. A sampler's error does not merely rescale, as its chain runs in the new
    units. `data_range` is that of the new problem, whose `peak` is the width of `target`.
    """
    prior = checks.instance(problem, "problem", Problem).prior.fourier
    low, span = _range(source, "source")
    new_low, new_span = _range(target, "target")
    scale = new_span / span
    shift = new_low - scale * low
    v = problem.observation(v)

    mu = prior.mu.apply(partial(scaled, factor=scale))
    levels = mu.at_zero()
    levels += rotated(prior.basis, np.full_like(levels, shift * math.sqrt(prior.grid.pixels)))
    moved_prior = dataclasses.replace(prior, lam=scaled(prior.lam, scale**2), mu=mu)
    moved_v = scaled(v, scale, dtype=checks.precision(v))
    moved_v += problem.of_constant(shift)
    moved = problem.like(Gaussian.of(moved_prior), scale * problem.sigma, data_range, new_span)
    return moved, moved_v


def _range(ends: tuple[float, float], name: str) -> tuple[float, float]:
    values = checks.array(ends, name).astype(float)
    if values.shape != (2,) or values[0] >= values[1]:
        raise ValueError(f"{name} must be (low, high), such as (0, 1) or (-1, 1); got {ends}.")
    return float(values[0]), float(values[1] - values[0])
