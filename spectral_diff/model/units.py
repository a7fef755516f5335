"""Moving a problem between ranges of values."""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import scaled
from spectral_diff.engine.basis import rotated
from spectral_diff.model import checks
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.problem import Problem


def convert(
    problem: Problem,
    v: checks.ArrayIn,
    *,
    source: tuple[float, float],
    target: tuple[float, float],
    data_range: float | None = None,
) -> tuple[Problem, NDArray]:
    """A problem and its observation, moved from images in `source` to images in `target`.

    From (0, 1) to (−1, 1), x becomes 2x − 1, σ doubles, and v becomes 2v − sum(psf). The posterior
    moves with them. A sampler's error does not merely rescale, as its chain runs in the new
    units. `data_range` is that of the new problem, whose `peak` is the width of `target`.
    """
    form = checks.instance(problem, "problem", Problem).prior.fourier
    (low, span) = _range(source, "source")
    (new_low, new_span) = _range(target, "target")
    scale = new_span / span
    shift = new_low - scale * low
    v = form.grid.check(v, "v")
    mu = scaled(form.mu, scale)
    level = shift * math.sqrt(form.grid.pixels)
    mu[:, :1] += rotated(form.basis, np.full((form.grid.channels, 1), level, mu.dtype))
    prior = Gaussian.of(dataclasses.replace(form, lam=scaled(form.lam, scale**2), mu=mu))
    moved = scaled(v, scale, shift * problem.h[0].real, checks.precision(v))
    return problem.like(prior, scale * problem.sigma, data_range, new_span), moved


def _range(ends: tuple[float, float], name: str) -> tuple[float, float]:
    values = checks.array(ends, name).astype(float)
    if values.shape != (2,) or values[0] >= values[1]:
        raise ValueError(f"{name} must be (low, high), such as (0, 1) or (-1, 1); got {ends}.")
    return float(values[0]), float(values[1] - values[0])
