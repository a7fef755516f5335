"""The support of a Gaussian, where λ > 0, and its null space, where λ = 0.

A colour texture has rank one, so two of its three eigenvectors are null at every frequency. Work
that can skip those asks `is_null`, and gains up to three times.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel


def support(lam: NDArray) -> NDArray:
    """Whether each mode is on the support."""
    return lam > 0


def is_null(lam: NDArray) -> bool:
    """Whether none of these modes is on the support."""
    return not lam.any()


def on_and_off(values: NDArray, lam: NDArray, weight: NDArray) -> NDArray:
    """The sums of `values` (C, n) on the support and off it, each times its block's weight."""
    return _on_and_off(np.ascontiguousarray(values), np.ascontiguousarray(lam), weight)


@partial(kernel, any_order=True)
def _on_and_off(values: NDArray, lam: NDArray, weight: NDArray) -> NDArray:
    on = off = 0.0
    for c in range(len(lam)):
        for i in range(len(weight)):
            value = weight[i] * values[c, i]
            on += value if lam[c, i] > 0 else 0.0
            off += 0.0 if lam[c, i] > 0 else value
    return np.array([on, off])
