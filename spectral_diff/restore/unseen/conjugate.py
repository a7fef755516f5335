"""Preconditioned conjugate gradients, stopped on the preconditioned residual, as SciPy's is not."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.blas import serial_blas
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each

MOST_ITERATIONS = 5000
Operator = Callable[[NDArray, NDArray], object]  # puts its result for one vector into another


class ConvergenceError(ArithmeticError):
    """The solve for the unseen pixels did not reach its tolerance."""


@serial_blas()
def solve(apply: Operator, precondition: Operator, residual: NDArray, tolerance: float) -> NDArray:
    """A⁻¹ residual, to an error of about `tolerance` in A's norm. `residual` is destroyed."""
    (x, direction, z) = np.zeros((3, len(residual)))
    previous = 1.0
    parts = chunks(len(x), 8 * CHUNK)

    def dot(a: NDArray, b: NDArray) -> float:
        return sum(each(lambda part: a[part] @ b[part], parts))

    def update(a: NDArray, keep: float, b: NDArray, factor: float) -> None:
        each(lambda part: _update(a[part], keep, b[part], factor), parts)

    for _ in range(MOST_ITERATIONS):
        precondition(residual, z)
        energy = dot(residual, z)
        if 0 <= energy <= tolerance**2:
            return x
        if not energy > 0:
            break
        update(direction, energy / previous, z, 1.0)
        apply(direction, z)
        length = energy / dot(direction, z)
        previous = energy
        update(x, 1.0, direction, length)
        update(residual, 1.0, z, -length)
    raise ConvergenceError(
        "The solve for the borders and holes did not converge. "
        "Give a larger sigma, or crop away wide missing areas."
    )


@kernel
def _update(a: NDArray, keep: float, b: NDArray, factor: float) -> None:
    for i in range(len(a)):
        a[i] = keep * a[i] + factor * b[i]
