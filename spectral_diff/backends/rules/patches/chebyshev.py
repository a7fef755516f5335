"""Polynomials in two variables on [−1, 1]², from their values at Chebyshev points.

Arrays hold many at once, as (..., N, N). A tile is 4 × 4 of a polynomial's coefficients.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

N = 24
TILE = 4
TAIL = 2  # the last degrees, whose coefficients measure the error. Either alone may vanish
POINTS = np.cos(np.pi * np.arange(N) / (N - 1))


def _transform() -> NDArray:
    """The matrix that takes values at `POINTS` to Chebyshev coefficients."""
    turns = np.outer(np.arange(N), np.arange(N)) % (2 * N - 2)
    halved_ends = np.r_[0.5, np.ones(N - 2), 0.5]
    return np.cos(np.pi * turns / (N - 1)) * np.outer(halved_ends, halved_ends) * 2 / (N - 1)


def _powers() -> NDArray:
    """The matrix whose columns are the Chebyshev polynomials, in powers of x."""
    rows = np.eye(N)
    for k in range(2, N):
        rows[k] = 2 * np.roll(rows[k - 1], 1) - rows[k - 2]
    return rows.T.copy()


TRANSFORM = _transform()
_POWERS = _powers()


class Fit(NamedTuple):
    """Polynomials, each cut down to the tiles that matter.

    Attributes:
        powers: The coefficient of xⁱ yʲ, (..., N, N).
        depth: How many tiles of each row of tiles are not zero, (..., N / 4).
        converged: Whether each is within its tolerance of the function, (...).
    """

    powers: NDArray
    depth: NDArray
    converged: NDArray


def fit(values: NDArray, tolerance: NDArray) -> Fit:
    """The polynomials through these values, each to its own `tolerance` (...)."""
    level = values[..., N // 2 : N // 2 + 1, N // 2 : N // 2 + 1]  # taken off, to spare round-off
    coefficients = TRANSFORM @ (values - level) @ TRANSFORM.T
    coefficients[..., :1, :1] += level
    sizes = np.abs(coefficients)
    tail = np.maximum(sizes[..., -TAIL:, :].max((-2, -1)), sizes[..., -TAIL:].max((-2, -1)))

    depth = _depth(sizes > tolerance[..., None, None] / 4)
    kept = np.arange(N) < TILE * np.repeat(depth, TILE, -1)[..., None]
    powers = _POWERS @ (coefficients * kept) @ _POWERS.T
    round_off = np.finfo(float).eps / 2 * np.abs(powers).sum((-2, -1))
    return Fit(powers, depth, tail + round_off <= tolerance)


def _depth(needed: NDArray) -> NDArray:
    """The least staircase of tiles that holds the `needed` terms, and so their powers too."""
    by_tile = needed.view(np.uint32) > 0  # four flags at a time
    depth = (by_tile * np.arange(1, N // TILE + 1, dtype=np.uint8)).max(-1)
    return np.maximum.accumulate(depth[..., ::-1], -1)[..., ::-1][..., ::TILE].copy()
