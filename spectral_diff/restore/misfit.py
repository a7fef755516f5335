"""Signs, in a result, that the image departs from the model. Each gives one note or none."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.restore.field import Field
from spectral_diff.restore.scene import Scene


def _thinned(plane: NDArray) -> NDArray:
    step = max(1, round((plane.size / 2**15) ** (1 / plane.ndim)))
    return plane[(slice(None, None, step),) * plane.ndim]


def shot_noise(scene: Scene, field: Field, v: NDArray) -> tuple[str, ...]:
    """Whether the residual of the first channel is much wider where it is bright."""
    residual = scene.sigma**2 * _thinned(field.filter(field.q, v)[field.crop][0])
    brightness = (_thinned(v[field.crop][0]) - residual) * math.copysign(
        1, scene.mixing[:, 0].sum()
    )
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


def overshoot(image: NDArray, mean: NDArray) -> tuple[str, ...]:
    """Whether the first channel swings far past the image's range, in both directions."""
    before, after = _thinned(image[0]), _thinned(mean[0])
    margin = np.ptp(before) / 4
    if min(np.mean(after < before.min() - margin), np.mean(after > before.max() + margin)) < 1e-3:
        return ()
    return ("The result swings far outside the image's range. The PSF may be wrong, or too wide.",)
