"""The posterior standard deviation of each pixel.

Its square is the periodic problem's variance, which is exact and the same everywhere, plus what
the uncertainty of the unseen pixels adds near them. Only that second part is estimated, from draws.
"""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.fftw import fast_length
from spectral_diff.engine.pool import each, summed
from spectral_diff.model.grid import Part
from spectral_diff.model.problem import Problem
from spectral_diff.restore.scene import Scene
from spectral_diff.restore.unseen.field import posterior_mean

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

    def work(task: tuple[Problem, Part]) -> dict:
        modes = task[0].modes(task[1])
        evidence = modes.evidence
        spread = modes.weight * modes.lam / evidence
        return {"all": spread.sum(), "blind": spread.sum(where=evidence < 1.1 * modes.sigma2)}

    total = summed(work, [(x, part) for x in problems for part in x.prior.fourier.grid.parts()])
    return float(total["blind"] / total["all"]) if total["all"] else 0.0


def _periodic(problem: Problem) -> NDArray:
    form = problem.prior.fourier

    def work(part: Part) -> NDArray:
        return form.per_pixel(part, problem.modes(part).posterior().variance)

    return np.sum(each(work, form.grid.parts()), axis=0)


def _added(scene: Scene, shape: tuple[int, ...]) -> NDArray:
    fields = scene.fields(shape)
    fewest = 24 if scene.holes is None else 48  # along a border, pixels are averaged too
    draws = min(max(_PIXEL_DRAWS // math.prod(fields[0].form.grid.spatial), fewest), 512)

    def work(draw: int) -> dict:
        errors = (field.fill_error([draw, i], 0.1) for i, field in enumerate(fields))
        shifts = [posterior_mean(f.problem, x)[f.crop] for f, x in zip(fields, errors, strict=True)]
        return {"squares": np.concatenate(shifts) ** 2}

    squares = summed(work, range(draws), "Error bars")["squares"] / draws
    return np.tensordot(scene.mixing**2, squares, 1)
