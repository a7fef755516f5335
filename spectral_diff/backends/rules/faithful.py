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
from numba.core import ir, types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import UnsupportedError
from numba.core.typed_passes import PreLowerStripPhis
from numba.extending import register_jitable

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


@register_pass(mutates_CFG=False, analysis_only=False)
class _AsInPython(FunctionPass):
    """Edits the statements of a function whose types are known."""

    _name = "spectral_diff_as_in_python"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in list(block.find_insts(ir.Assign)):
                kind = state.typemap[statement.target.name]
                operation = getattr(statement.value, "op", None)
                if _draws(kind):
                    raise UnsupportedError("it draws random numbers, so it has no exact law")
                if isinstance(kind, types.Float) and operation == "null":
                    statement.value = ir.Const(math.nan, statement.loc)  # a variable never set
                elif isinstance(kind, types.Integer):
                    _check_integers(state, block, statement)
        return True


def _draws(kind: Any) -> bool:
    function = kind.typing_key if isinstance(kind, types.Function) else None
    bound = isinstance(getattr(function, "__self__", None), random.Random | np.random.RandomState)
    return bound or str(getattr(function, "__module__", "")).startswith("numpy.random")


def _check_integers(state: Any, block: Any, statement: Any) -> None:
    """If the statement's integer can be wrong, have a checked function compute it."""
    function, arguments = _as_call(state, statement.value)
    kinds = tuple(types.unliteral(state.typemap[x.name]) for x in arguments)
    if not all(isinstance(kind, types.Number) for kind in kinds):
        return
    if function in _ON_FLOATS and len(arguments) == 2:
        checked = _checked_operation(function)
    elif function in _ROUNDINGS and len(arguments) == 1:
        checked = _checked_rounding(function)
    else:
        return
    state.typingctx.refresh()
    state.targetctx.refresh()
    callee = block.scope.redefine("$checked", statement.loc)
    callee_kind = state.typemap[callee.name] = state.typingctx.resolve_value_type(checked)
    load = ir.Assign(ir.Global("checked", checked, statement.loc), callee, statement.loc)
    position = next(i for i, x in enumerate(block.body) if x is statement)
    block.body.insert(position, load)
    statement.value = ir.Expr.call(callee, arguments, (), statement.loc)
    state.calltypes[statement.value] = state.typingctx.resolve_function_type(callee_kind, kinds, {})


def _as_call(state: Any, expression: Any) -> tuple[Any, list]:
    """The function and the arguments of an operator or a call; otherwise None and none."""
    operation = getattr(expression, "op", None)
    if operation == "binop":
        return expression.fn, [expression.lhs, expression.rhs]
    if operation == "inplace_binop":
        return expression.immutable_fn, [expression.lhs, expression.rhs]
    if operation == "call" and not expression.kws and not expression.vararg:
        return getattr(state.typemap[expression.func.name], "typing_key", None), expression.args
    return None, []


class Compiler(CompilerBase):
    """For `numba.njit(pipeline_class=)`."""

    def define_pipelines(self) -> list:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_AsInPython, PreLowerStripPhis)
        pipeline.finalize()
        return [pipeline]
