"""Signs, in a result, that the image departs from the model. Each gives one note or none."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.restore.field import Field
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import Scene

Notes = tuple[str, ...]


def misfits(scene: Scene, seen: Observed, field: Field, v: NDArray, mean: NDArray) -> Notes:
    """Judged on a few pixels of the model's first channel, which has these modes and this mean."""
    level = np.broadcast_to(seen.level, seen.pixels.shape)
    pairs = zip(scene.mixing[:, 0], seen.pixels, level, strict=True)
    image = np.sum([share * (_thinned(x) - _thinned(y)) for share, x, y in pairs], axis=0)
    residual = scene.sigma**2 * _thinned(field.image(v, field.q.__getitem__)[0])
    return _shot_noise(scene, image, residual) + _overshoot(image, _thinned(mean))


def _thinned(plane: NDArray) -> NDArray:
    step = max(1, round((plane.size / 2**15) ** (1 / plane.ndim)))
    return plane[(slice(None, None, step),) * plane.ndim]


def _shot_noise(scene: Scene, image: NDArray, residual: NDArray) -> Notes:
    """Whether the residual is much wider where the image is bright."""
    brightness = (image - residual) * math.copysign(1, scene.mixing[:, 0].sum())
    seen = np.ones(residual.shape, bool) if scene.holes is None else ~_thinned(scene.holes)
    squares = residual[seen][np.argsort(brightness[seen])] ** 2
    if len(squares) < 2000:
        return ()
    dark, bright = np.sqrt(
        [squares[: len(squares) // 2].mean(), squares[-len(squares) // 10 :].mean()]
    )
    if not bright > 1.25 * dark > 0:
        return ()
    return (
        f"The noise grows with brightness: it is {bright / dark:.2f} times as strong in the "
        "brightest tenth of the image as in its darker half. The model has one noise level, "
        "so the error bars are too narrow in bright areas and too wide in dark ones.",
    )


def _overshoot(before: NDArray, after: NDArray) -> Notes:
    """Whether the mean swings far past the image's range, in both directions."""
    margin = np.ptp(before) / 4
    if min(np.mean(after < before.min() - margin), np.mean(after > before.max() + margin)) < 1e-3:
        return ()
    return ("The result swings far outside the image's range. The PSF may be wrong, or too wide.",)
