"""SciPy's conjugate gradients, stopped on the error in the system's own norm."""

import contextlib
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.blas import serial_blas

MOST_ITERATIONS = 5000
Operator = Callable[[NDArray], NDArray]


class ConvergenceError(ArithmeticError):
    """The solve for the unseen pixels did not reach its tolerance."""


class _Stop(Exception):
    pass


@serial_blas()
@np.errstate(all="ignore")
def solve(apply: Operator, precondition: Operator, target: NDArray, tolerance: float) -> NDArray:
    """A⁻¹ target, to an error of about `tolerance` in A's norm.

    SciPy would stop on the plain residual, which says little here: A spans many decades.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    solution = np.zeros(len(target))
    energy = 0.0

    def precondition_or_stop(residual: NDArray) -> NDArray:
        nonlocal energy
        direction = precondition(residual)
        energy = residual @ direction
        if not energy > tolerance**2:
            raise _Stop
        return direction

    shape = len(target), len(target)
    with contextlib.suppress(_Stop):
        cg(
            LinearOperator(shape, apply, dtype=float),
            target,
            rtol=0,
            maxiter=MOST_ITERATIONS,
            M=LinearOperator(shape, precondition_or_stop, dtype=float),
            callback=partial(np.copyto, solution),
        )
    if not energy >= 0 or energy > tolerance**2:
        raise ConvergenceError(
            "The solve for the borders and holes did not converge. "
            "Give a larger sigma, or crop away wide missing areas."
        )
    return solution
