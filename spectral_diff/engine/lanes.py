"""Arithmetic on eight small problems at once, for kernels whose loops are too short to vectorise.

A value in such a kernel is eight numbers, real or complex, which stay in vector registers. It has
+, − and ×; the real ones have ÷ too. A float mixes with either. Arrays go through `pack`, and are
seen through `lanes` inside the kernel. Each lane's result is what it would be alone.
"""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_jitable,
    register_model,
    type_callable,
)
from numpy.typing import NDArray

from spectral_diff.engine.jit import aligned
from spectral_diff.engine.numba_private import declare_function, reinterpreted

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_FLAGS = ("contract",)


def empty(shape: tuple[int, ...], dtype: Any) -> NDArray:
    """Room (*shape, WIDTH) for values. A complex one holds its real parts, then its imaginary."""
    parts = 2 if np.dtype(dtype).kind == "c" else 1
    return aligned(1, math.prod(shape) * parts * WIDTH).view(dtype).reshape(*shape, WIDTH)


def pack(values: NDArray, groups: int | None = None) -> NDArray:
    """Values (..., B) as (groups, ..., WIDTH). The last problem fills any spare lanes."""
    *shape, count = values.shape
    groups = groups or math.ceil(count / WIDTH)
    if count < groups * WIDTH:
        values = values.take(np.arange(groups * WIDTH), axis=-1, mode="clip")
    grouped = np.moveaxis(values.reshape(*shape, groups, WIDTH), -2, 0)
    out = empty((groups, *shape), np.result_type(values, float))
    parts = out.view(float)
    parts[..., :WIDTH] = grouped.real
    if out.dtype.kind == "c":
        parts[..., WIDTH:] = grouped.imag
    return out


def unpack(packed: NDArray, count: int) -> NDArray:
    """The inverse of `pack`, for `count` problems."""
    parts = np.moveaxis(packed.view(float), 0, -2)
    values = np.empty((*parts.shape[:-1], WIDTH), packed.dtype)
    values.real = parts[..., :WIDTH]
    if packed.dtype.kind == "c":
        values.imag = parts[..., WIDTH:]
    return values.reshape(*parts.shape[:-2], len(packed) * WIDTH)[..., :count]


class _Lanes(types.Type):
    def __init__(self, parts: int) -> None:
        self.parts = parts
        super().__init__(f"Lanes({WIDTH}, {parts})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, kind.parts))


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """A packed array, as an array of values with one axis fewer. It must outlive the result."""
    return _seen_as(array)(array), reinterpreted


@intrinsic
def shaped(typing: Any, array: Any, shape: Any) -> Any:
    """`lanes(array)`, told its own shape. Sides that are constants make its indexing cheaper."""
    return _seen_as(array)(array, shape), reinterpreted


def _seen_as(array: Any) -> Any:
    kind = _Lanes(2 if isinstance(array.dtype, types.Complex) else 1)
    return types.Array(kind, array.ndim - 1, "C", aligned=False)


@intrinsic
def any_positive(typing: Any, value: Any) -> Any:
    """Whether a real value is above zero in any lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        above = builder.fcmp_ordered(">", builder.extract_value(arguments[0], 0), _VECTOR(None))
        bits = ir.IntType(WIDTH)
        return builder.icmp_unsigned("!=", builder.bitcast(above, bits), bits(0))

    return types.boolean(value), emit


class _Code:
    """Emits operations on values, each a list of its parts as vectors."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def parts(self, kind: Any, value: Any) -> list:
        if isinstance(kind, _Lanes):
            return [self.builder.extract_value(value, i) for i in range(kind.parts)]
        index = ir.IntType(32)
        first = self.builder.insert_element(_VECTOR(None), value, index(0))
        return [self.builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))]

    def whole(self, parts: list) -> Any:
        value = ir.ArrayType(_VECTOR, len(parts))(None)
        for i, part in enumerate(parts):
            value = self.builder.insert_value(value, part, i)
        return value

    def call(self, name: str, *vectors: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
        function = declare_function(self.builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
        return self.builder.call(function, vectors)

    def add(self, a: list, b: list) -> list:
        sums = [self.builder.fadd(x, y, flags=_FLAGS) for x, y in zip(a, b, strict=False)]
        return [*sums, *a[len(sums) :], *b[len(sums) :]]

    def negate(self, a: list) -> list:
        return [self.builder.fneg(x, flags=_FLAGS) for x in a]

    def subtract(self, a: list, b: list) -> list:
        return self.add(a, self.negate(b))

    def add_product(self, total: list, a: list, b: list) -> list:
        sums = dict(enumerate(total))
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                factor = self.builder.fneg(x) if i and j else x
                part = (i + j) % 2
                if part in sums:
                    sums[part] = self.call("fmuladd", factor, y, sums[part])
                else:
                    sums[part] = self.builder.fmul(factor, y, flags=_FLAGS)
        return list(sums.values())

    def multiply(self, a: list, b: list) -> list:
        return self.add_product([], a, b)

    def divide(self, a: list, b: list) -> list:
        (divisor,) = b
        return [self.builder.fdiv(x, divisor) for x in a]

    def conjugate(self, a: list) -> list:
        return [a[0], *self.negate(a[1:])]

    def real(self, a: list) -> list:
        return a[:1]

    def zero(self, a: list) -> list:
        return [_VECTOR(None)] * len(a)

    def root(self, a: list) -> list:
        return [self.call("sqrt", *a)]

    def larger(self, a: list, b: list) -> list:
        return self.select(self.subtract(b, a), b, a)

    def select(self, test: list, a: list, b: list) -> list:
        above = self.builder.fcmp_ordered(">", *test, _VECTOR(None))
        pairs = itertools.zip_longest(a, b, fillvalue=_VECTOR(None))
        return [self.builder.select(above, x, y) for x, y in pairs]


def _define(name: Any, emit: Callable[..., list], arity: int, real: bool = False) -> None:
    """Make an operator or a function work on values, by one of the methods of `_Code`."""

    def result(*kinds: Any) -> _Lanes | None:
        parts = [x.parts for x in kinds if isinstance(x, _Lanes)]
        if not parts or len(parts) + kinds.count(types.float64) < arity:
            return None
        return _Lanes(1 if real else max(parts))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        code = _Code(builder)
        return code.whole(emit(code, *map(code.parts, signature.args, values, strict=True)))

    typers = [lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c)]
    type_callable(name)(lambda context: typers[arity - 1])
    lower_builtin(name, *[_Lanes] * arity)(lower)
    if arity == 2:
        lower_builtin(name, _Lanes, types.float64)(lower)
        lower_builtin(name, types.float64, _Lanes)(lower)


def add_product(total: Any, a: Any, b: Any) -> Any:
    """total + a·b, in the fewest instructions."""


def conj(value: Any) -> Any:
    """The complex conjugate."""


def real(value: Any) -> Any:
    """The real part."""


def zero_like(value: Any) -> Any:
    """Zero, real or complex as `value` is."""


def sqrt(value: Any) -> Any:
    """The root of a real value."""


def maximum(a: Any, b: Any) -> Any:
    """The larger of two real values. Where either is NaN, it is `a`."""


def where_positive(test: Any, a: Any, b: Any) -> Any:
    """`a` where the real `test` is above zero, and `b` elsewhere."""


_define(operator.add, _Code.add, 2)
_define(operator.sub, _Code.subtract, 2)
_define(operator.mul, _Code.multiply, 2)
_define(operator.truediv, _Code.divide, 2)
_define(operator.neg, _Code.negate, 1)
_define(add_product, _Code.add_product, 3)
_define(conj, _Code.conjugate, 1)
_define(real, _Code.real, 1, real=True)
_define(zero_like, _Code.zero, 1)
_define(sqrt, _Code.root, 1)
_define(maximum, _Code.larger, 2)
_define(where_positive, _Code.select, 3)

inlined = register_jitable(forceinline=True, error_model="numpy")


@inlined
def dot(a: Any, b: Any, length: int) -> Any:
    """Σ a[i]·conj(b[i]), over the first `length` values."""
    total = zero_like(a[0])
    for i in range(length):
        total = add_product(total, a[i], conj(b[i]))
    return total
