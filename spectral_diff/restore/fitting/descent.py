"""Least squares within bounds, by Levenberg and Marquardt's method.

SciPy's `least_squares` takes five times as long on problems this small.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_MOST_TRIALS = 200
_LONGEST_STEP = 2.0  # the unknowns are logs and their slopes; a longer step can leave the valley


def least_squares(
    terms: Callable[[NDArray], tuple[NDArray, NDArray]], x: NDArray, lower: NDArray, upper: NDArray
) -> NDArray:
    """A minimum near x of the sum of squares. `terms` gives the residuals and their Jacobian."""
    x = np.clip(x, lower, upper)
    damping = 1.0
    residuals, jacobian = terms(x)
    for _ in range(_MOST_TRIALS):
        curvature = jacobian.T @ jacobian
        curvature += np.diag(damping + 1e-12 * np.diag(curvature))
        step = _step(curvature, residuals @ jacobian, lower - x, upper - x)
        trial = x + step / max(np.abs(step).max() / _LONGEST_STEP, 1)
        found = terms(trial)
        cost = residuals @ residuals
        gain = cost - found[0] @ found[0]
        if gain >= 0:
            x = np.clip(trial, lower, upper)
            (residuals, jacobian) = found
        if 0 <= gain < 1e-3 + 1e-7 * cost:
            break
        damping *= 1 / 3 if gain >= 0 else 8
    return x


def _step(curvature: NDArray, gradient: NDArray, lower: NDArray, upper: NDArray) -> NDArray:
    """Newton's step, with each unknown that would cross a bound held there."""
    step = np.zeros(len(gradient))
    held = ((lower > -1e-12) & (gradient > 0)) | ((upper < 1e-12) & (gradient < 0))
    while True:
        pull = gradient + curvature @ (step * held)
        step[~held] = np.linalg.solve(curvature[~held][:, ~held], -pull[~held])
        if not (crossed := (step < lower) | (step > upper)).any():
            return step
        step = np.clip(step, lower, upper)
        held = held | crossed
