"""Signs, in a result, that the image departs from the model. Each gives one note or none."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import Scene


def _thinned(scene: Scene, plane: NDArray) -> NDArray:
    step = max(1, round((scene.grid.pixels / 2**15) ** (1 / plane.ndim)))
    return plane[tuple(slice(0, n, step) for n in scene.grid.spatial)]


def _first_channel(scene: Scene, seen: Observed) -> NDArray:
    """Some pixels of v, in the model's first channel."""
    level = np.broadcast_to(seen.level, seen.pixels.shape)
    centred = [
        _thinned(scene, x) - _thinned(scene, y) for x, y in zip(seen.pixels, level, strict=True)
    ]
    return np.tensordot(scene.mixing[:, 0], centred, 1)


def shot_noise(scene: Scene, seen: Observed, residuals: NDArray) -> tuple[str, ...]:
    """Whether the residual of the first channel is much wider where it is bright."""
    residual = _thinned(scene, residuals[0])
    sign = math.copysign(1, scene.mixing[:, 0].sum())
    observed = _first_channel(scene, seen)
    brightness = sign * (observed - residual)
    kept = np.ones(residual.shape, bool) if scene.holes is None else ~_thinned(scene, scene.holes)
    squares = residual[kept][np.argsort(brightness[kept])] ** 2
    if len(squares) < 2000 or not np.ptp(observed):
        return ()
    dark, bright = np.sqrt(
        [squares[: len(squares) // 2].mean(), squares[-len(squares) // 10 :].mean()]
    )
    grows = dark > 0 and bright > 1.25 * dark
    if not grows:
        return ()
    return (
        f"The noise grows with brightness: it is {bright / dark:.2f} times as strong in the "
        "brightest tenth of the image as in its darker half. The stationary model has one "
        "noise level, so the error bars are too narrow in bright areas and too wide in dark ones.",
    )


def overshoot(scene: Scene, seen: Observed, mean: NDArray) -> tuple[str, ...]:
    """Whether the first channel swings far past the image's range, in both directions."""
    before = _first_channel(scene, seen)
    after = _thinned(scene, mean[0])
    margin = np.ptp(before) / 4
    below = np.mean(after < before.min() - margin)
    above = np.mean(after > before.max() + margin)
    if not margin or min(below, above) < 1e-3:
        return ()
    return ("The result swings far outside the image's range. The PSF may be wrong, or too wide.",)
