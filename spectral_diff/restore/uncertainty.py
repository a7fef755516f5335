"""The posterior standard deviation of each pixel.

Its square is the periodic problem's variance, which is exact and the same everywhere, plus what
the uncertainty of the unseen pixels adds near them. Only that second part is estimated, from draws.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.basis import Basis
from spectral_diff.engine.fftw import fast_length
from spectral_diff.engine.pool import summed
from spectral_diff.model.batch import Batch
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import weighted_sum
from spectral_diff.restore.scene import Scene
from spectral_diff.restore.unseen.field import Field, posterior_mean

_LONGEST = 4096, 640, 80  # the side of the stand-in's field, for 1, 2 and 3 axes
_PIXEL_DRAWS = 1 << 21  # spent on an estimate, where that gives enough draws and not too many


def deviation(scene: Scene) -> NDArray:
    """(C, *spatial)."""
    spatial = scene.grid.spatial
    inner = np.concatenate([_periodic(problem) for problem in scene.problems(scene.size)])
    inner = (scene.mixing**2 @ inner).reshape(-1, *[1] * len(spatial))
    if scene.holes is not None:
        return np.sqrt(inner + _added(scene, spatial)).astype(scene.dtype, copy=False)
    if scene.size == spatial:
        return np.broadcast_to(np.sqrt(inner).astype(scene.dtype), (len(inner), *spatial))

    # A border's effect fades with distance, so a large image is stood for by a smaller one whose
    # middle is stretched. Away from the ends of an axis it varies slowly, and is smoothed along it.
    from scipy.ndimage import uniform_filter1d

    borders = np.subtract(scene.size, spatial).tolist()
    longest = _LONGEST[len(spatial) - 1]
    pairs = zip(spatial, borders, strict=True)
    small = tuple(min(n, fast_length(max(4 * k, longest)) - k) for n, k in pairs)
    added = _added(scene, small)
    for axis, (m, k) in enumerate(zip(small, borders, strict=True), 1):
        middle = added.swapaxes(0, axis)[k : m - k]
        if len(middle):
            middle[:] = uniform_filter1d(middle, k + 1, 0)
    std = np.sqrt(inner + added).astype(scene.dtype)
    for axis, (n, m) in reversed(list(enumerate(zip(spatial, small, strict=True), 1))):
        std = std.repeat(np.where(np.arange(m) == m // 2, n - m + 1, 1), axis)
    return std


def unconstrained(problems: list[Problem]) -> float:
    """The share of the periodic problems' variance at frequencies where g λ < σ²/10."""
    sums = [x.prior.fourier.grid.tiling().sum(_variances, x.batch) for x in problems]
    whole, from_prior = np.sum(sums, axis=0)
    return float(from_prior / whole) if whole else 0.0


def _variances(batch: Batch) -> NDArray:
    """The posterior variance over σ²: all of it, and that where the signal is faint."""
    evidence = batch.evidence
    variance = batch.lam / evidence
    faint = evidence < 1.1 * batch.sigma2
    return np.array([weighted_sum(x, batch.weight) for x in (variance, variance * faint)])


def _periodic(problem: Problem) -> NDArray:
    """A pixel's posterior variance in each channel, if the whole field is observed."""
    prior = problem.prior.fourier
    return prior.grid.tiling().sum(_by_channel, problem.batch, prior.basis) / prior.grid.pixels


def _by_channel(batch: Batch, basis: Basis) -> NDArray:
    return batch.posterior().by_channel(basis, batch.weight)


def _added(scene: Scene, shape: tuple[int, ...]) -> NDArray:
    """What the unseen pixels add to the variance, for an image of this shape."""
    fields = scene.fields(shape)
    fewest = 24 if scene.holes is None else 48  # along a border, pixels are averaged too
    draws = min(max(_PIXEL_DRAWS // fields[0].prior.grid.pixels, fewest), 512)
    squares = summed(partial(_squared_shift, fields), range(draws), "Error bars") / draws
    return np.tensordot(scene.mixing**2, squares, 1)


def _squared_shift(fields: list[Field], draw: int) -> NDArray:
    """How far one draw of the unseen pixels moves the posterior mean, squared."""
    shifts = []
    for group, field in enumerate(fields):
        error = field.fill_error([draw, group], 0.1)
        shifts.append(posterior_mean(field.problem, error)[field.crop])
    return np.concatenate(shifts) ** 2
