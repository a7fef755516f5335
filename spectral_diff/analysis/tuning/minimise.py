"""SciPy's optimisers, set up for costs that have a cliff."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.tuning.search import Score

_MARGIN = 1e-3  # a descent nears its constraint from either side, so it aims inside


def in_cube(
    cost: Callable[[NDArray], float], point: NDArray, scan: int = 120, tolerance: float = 1e-7
) -> NDArray:
    """A minimum in the unit cube.

    Each axis is scanned whole, in `scan` steps, since the start may have diverged.
    """
    from scipy.optimize import minimize, minimize_scalar

    point = point.copy()
    for i in range(len(point)):

        @functools.cache
        def along(x: float, i: int = i) -> float:
            return cost(np.where(np.arange(len(point)) == i, x, point))

        coarse = min([point[i], *np.linspace(0, 1, scan + 1)], key=along)
        fine = 1 - tolerance
        if coarse < 1 or along(fine) < along(1):  # a safe weight is often the best
            bounds = max(coarse - 1 / scan, 0), min(coarse + 1 / scan, 1)
            fine = minimize_scalar(along, bounds=bounds, options={"xatol": tolerance}).x
        point[i] = min(coarse, fine, key=along)
    if len(point) == 1:
        return point
    corners = [point, *(point + np.diag(np.where(point > 0.5, -0.02, 0.02)))]
    options = {"initial_simplex": corners, "xatol": 1e-5, "fatol": 1e-5, "adaptive": True}
    return minimize(
        cost, point, method="Nelder-Mead", bounds=[(0, 1)] * len(point), options=options
    ).x


def local_minimum(
    score: Callable[[NDArray], Score], guesses: list[NDArray], bounds: list
) -> NDArray:
    """A local minimum near the best of `guesses`, among the safe points if any is met."""
    from scipy.optimize import minimize

    seen: dict[tuple, Score] = {}

    def at(point: NDArray) -> Score:
        if (key := tuple(point)) not in seen:
            seen[key] = score(point)
        return seen[key]

    def descend(start: NDArray, *constraints: dict) -> None:
        minimize(
            lambda point: at(point).error,
            start,
            method="SLSQP",
            bounds=bounds,
            constraints=constraints,
            options={"maxiter": 80, "ftol": 1e-5, "eps": 1e-6},
        )

    def lowest(measure: str) -> NDArray:
        return np.array(min(seen, key=lambda point: getattr(seen[point], measure)))

    descend(min(guesses, key=lambda point: at(point).error))
    if at(lowest("error")).room < 0:  # so approach the edge of the safe points, from both sides
        for start in (lowest("error"), lowest("cost")):
            descend(start, {"type": "ineq", "fun": lambda point: at(point).room - _MARGIN})
    return lowest("cost")
