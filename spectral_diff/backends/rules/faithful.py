"""A numba compiler for users' rules, under which they mean what they mean in Python.

numba's integers have 64 bits, wrap around, and give 10**-2 = 0. It reads a float that was never
set as zero. And it compiles random numbers, which have no place in an exact law.
"""

import functools
import math
import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from spectral_diff.engine import numba_private

_LARGEST = 2.0**63


class IntegerError(ArithmeticError):
    """An operation on integers did not give Python's result."""


@register_jitable
def _shifted(a: float, b: float) -> float:
    return a * 2.0**b


@register_jitable
def _shifted_back(a: float, b: float) -> float:
    return a // 2.0**b


# Each operation whose integer result can be wrong, and the same operation on floats.
_ON_FLOATS: dict[Any, Any] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.floordiv: operator.floordiv,
    operator.mod: operator.mod,
    operator.pow: operator.pow,
    operator.lshift: _shifted,
    operator.rshift: _shifted_back,
    pow: operator.pow,
    np.power: operator.pow,
}
_ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)


@functools.cache
def _checked_operation(operation: Callable[..., Any]) -> Callable[..., Any]:
    on_floats = _ON_FLOATS[operation]

    @register_jitable(error_model="numpy")
    def checked(a: int, b: int) -> int:
        expected = on_floats(float(a), float(b))
        if not abs(expected) < _LARGEST:  # first, since LLVM assumes that nothing overflows
            raise IntegerError
        result = operation(a, b)
        if abs(result - expected) > 1e-12 * abs(expected):
            raise IntegerError
        return result

    return checked


@functools.cache
def _checked_rounding(rounding: Callable[..., Any]) -> Callable[..., Any]:
    @register_jitable
    def checked(x: float) -> int:
        if not abs(x) < _LARGEST:
            raise IntegerError
        return rounding(x)

    return checked


class Compiler(numba_private.Compiler):
    """For `numba.njit(pipeline_class=)`."""

    def objection(self, function: Any) -> str | None:
        owner = getattr(function, "__self__", None)
        module = str(getattr(function, "__module__", ""))
        of_a_generator = isinstance(owner, random.Random | np.random.RandomState)
        if of_a_generator or module.startswith("numpy.random"):
            return "it draws random numbers, so it has no exact law"
        return None

    def substitute(self, function: Any, arguments: int) -> Callable[..., Any] | None:
        if function in _ON_FLOATS and arguments == 2:
            return _checked_operation(function)
        if function in _ROUNDINGS and arguments == 1:
            return _checked_rounding(function)
        return None
