"""The posterior variance of each pixel.

It is the periodic problem's, which is exact and the same everywhere, plus what the doubt about
the unseen pixels adds near them. Only that second part is estimated, from draws.
"""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import summed
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.problem import Problem
from spectral_diff.restore.scene import Scene

_LONGEST = 4096, 768, 64  # the side of the stand-in, for 1, 2 and 3 axes
_PIXEL_DRAWS = 1 << 21  # spent on an estimate, where that gives enough draws and not too many


def variance(scene: Scene) -> NDArray:
    """(C, *spatial)."""
    spatial = scene.grid.spatial
    inner = np.concatenate([_periodic(scene, form) for form in scene.priors(scene.size)])
    inner = (scene.mixing**2 @ inner).reshape(-1, *[1] * len(spatial))
    if scene.holes is not None:
        return inner + _added(scene, spatial)
    if scene.size == spatial:
        return np.broadcast_to(inner, scene.data.shape)

    # A border's effect fades with distance, so a large image is stood for by a smaller one whose
    # middle is stretched. Away from the ends of an axis it varies slowly, and is smoothed along it.
    from scipy.ndimage import uniform_filter1d

    borders = np.subtract(scene.size, spatial).tolist()
    longest = _LONGEST[len(spatial) - 1]
    small = tuple(min(n, max(3 * k, longest)) for n, k in zip(spatial, borders, strict=True))
    added = _added(scene, small)
    for axis, (n, m, k) in enumerate(zip(spatial, small, borders, strict=True), 1):
        middle = added.swapaxes(0, axis)[k : m - k]
        if len(middle):
            middle[:] = uniform_filter1d(middle, k + 1, 0)
        added = added.repeat(np.where(np.arange(m) == m // 2, n - m + 1, 1), axis)
    return np.add(added, inner, out=added)


def _periodic(scene: Scene, form: Fourier) -> NDArray:
    problem = Problem(Gaussian.of(form), scene.psf, scene.sigma)
    return problem.posterior(np.broadcast_to(0.0, form.grid.shape)).fourier.variance()


def _added(scene: Scene, shape: tuple[int, ...]) -> NDArray:
    fields = scene.fields(shape)
    fewest = 24 if scene.holes is None else 48  # along a border, pixels are averaged too
    draws = min(max(_PIXEL_DRAWS // math.prod(fields[0].form.grid.spatial), fewest), 512)

    def work(draw: int) -> dict:
        doubts = (field.doubt([draw, i], 0.1) for i, field in enumerate(fields))
        shifts = [f.problem.posterior(x).mean[f.crop] for f, x in zip(fields, doubts, strict=True)]
        return {"squares": np.concatenate(shifts) ** 2}

    squares = summed(work, range(draws), "Error bars")["squares"] / draws
    return np.tensordot(scene.mixing**2, squares, 1)
