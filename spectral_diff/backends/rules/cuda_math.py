"""NumPy's scalar functions that numba-cuda-mlir lacks, in terms of `math`, which it has."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

_LOG2 = math.log(2)
_MISSING: dict[str, Callable[..., Any]] = {
    "cbrt": lambda x: math.copysign(abs(x) ** (1 / 3), x),
    "copysign": lambda x, y: math.copysign(x, y),
    "exp2": lambda x: 2.0**x,
    "expm1": lambda x: math.expm1(x),
    "fabs": lambda x: math.fabs(x),
    "float_power": lambda x, y: float(x) ** float(y),
    "floor_divide": lambda x, y: x // y,
    "isfinite": lambda x: math.isfinite(x),
    "isinf": lambda x: math.isinf(x),
    "log1p": lambda x: math.log1p(x),
    "logaddexp": lambda x, y: max(x, y) + (_LOG2 if x == y else math.log1p(math.exp(-abs(x - y)))),
    "mod": lambda x, y: x % y,
    "negative": lambda x: -x,
    "power": lambda x, y: x**y,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: 1.0 if x > 0 else -1.0 if x < 0 else x * 0.0,
    "sqrt": lambda x: math.sqrt(x),
    "square": lambda x: x * x,
    "trunc": lambda x: np.floor(x) if x > 0 else np.ceil(x),
    "where": lambda condition, x, y: x if condition else y,
}


def stand_ins(on_device: Callable[[Any], Any]) -> dict[Any, Any]:
    """For `freeze`: device functions for those, and a NumPy that has them under all their names."""
    functions = {getattr(np, name): on_device(function) for name, function in _MISSING.items()}
    module = ModuleType("numpy_on_device")
    for name, value in vars(np).items():
        setattr(module, name, next((functions[x] for x in functions if x is value), value))
    return functions | {np: module}
