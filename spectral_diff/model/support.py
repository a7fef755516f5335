"""The support of a Gaussian, where λ > 0, and its null space, where λ = 0.

A colour texture has rank one, so two of its three eigenvectors are null at every frequency. Work
that can skip those asks `is_null`, and gains up to three times.
"""

import numpy as np
from numpy.typing import NDArray


def support(lam: NDArray) -> NDArray:
    """Whether each mode is on the support."""
    return lam > 0


def is_null(lam: NDArray) -> bool:
    """Whether none of these modes is on the support."""
    return not lam.any()


def on_and_off(values: NDArray, lam: NDArray) -> NDArray:
    """The sums of `values` on the support, and off it."""
    inside = support(lam)
    return np.array([values.sum(where=inside), values.sum(where=~inside)])
