"""Every use of a name that numba does not document. Look here first when numba is upgraded."""

import math
import os
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_lock import global_compiler_lock as compiler_lock
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import UnsupportedError
from numba.core.typed_passes import PreLowerStripPhis
from numba.np.arrayobj import make_array, populate_array
from numba.np.unsafe.ndarray import to_fixed_tuple

__all__ = ["Compiler", "cache_on_disk", "compiler_lock", "declare_function", "reinterpreted",
           "return_type", "to_fixed_tuple"]  # fmt: skip

declare_function = cgutils.get_or_insert_function

if hasattr(os, "register_at_fork"):  # a child must not inherit the lock from a compiling thread
    os.register_at_fork(
        before=compiler_lock.acquire,
        after_in_parent=compiler_lock.release,
        after_in_child=compiler_lock.release,
    )


def cache_on_disk(compiled: Any) -> None:
    """As `cache=True`. It raises a RuntimeError if no folder is writable."""
    compiled.enable_caching()


def return_type(compiled: Any, argument_types: tuple) -> Any:
    """Compile a jitted function for these types, and give the type of its result."""
    template = compiled.get_call_template(argument_types, {})[0]
    return template.cases[-1].return_type


def reinterpreted(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """An intrinsic's code, which sees each run along an array's last axis as one item.

    A second argument is the shape of the result.
    """
    source = make_array(signature.args[0])(context, builder, arguments[0])
    target = make_array(signature.return_type)(context, builder)
    strides = cgutils.unpack_tuple(builder, source.strides)[:-1]
    shape = arguments[1] if len(arguments) > 1 else source.shape
    populate_array(
        target,
        data=builder.bitcast(source.data, target.data.type),
        shape=cgutils.unpack_tuple(builder, shape)[: len(strides)],
        strides=strides,
        itemsize=strides[-1],
        meminfo=None,
    )
    return target._getvalue()


class Compiler(CompilerBase):
    """A base for `numba.njit(pipeline_class=)` that edits a function once its types are known.

    A float that was never set reads as NaN, where numba would give zero. The other edits are
    decided by the two methods that a subclass supplies.
    """

    def objection(self, function: Any) -> str | None:
        """Why the code may not mention this function, if it may not."""
        raise NotImplementedError

    def substitute(self, function: Any, arguments: int) -> Callable[..., Any] | None:
        """What to call instead of an operator or function that makes an integer from numbers."""
        raise NotImplementedError

    def define_pipelines(self) -> list:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_Edit, PreLowerStripPhis)
        pipeline.finalize()
        return [pipeline]


@register_pass(mutates_CFG=False, analysis_only=False)
class _Edit(FunctionPass):
    _name = "spectral_diff_edit"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for statement in list(block.find_insts(ir.Assign)):
                _edit(state, block, statement)
        return True


def _edit(state: Any, block: Any, statement: Any) -> None:
    kind = state.typemap[statement.target.name]
    never_set = getattr(statement.value, "op", None) == "null"
    if isinstance(kind, types.Function):
        if objection := state.pipeline.objection(kind.typing_key):
            raise UnsupportedError(objection)
    elif isinstance(kind, types.Float) and never_set:
        statement.value = ir.Const(math.nan, statement.loc)
    elif isinstance(kind, types.Integer):
        _substitute(state, block, statement)


def _substitute(state: Any, block: Any, statement: Any) -> None:
    function, arguments = _as_call(state, statement.value)
    kinds = tuple(types.unliteral(state.typemap[x.name]) for x in arguments)
    if not all(isinstance(kind, types.Number) for kind in kinds):
        return
    substitute = state.pipeline.substitute(function, len(arguments))
    if substitute is None:
        return
    state.typingctx.refresh()
    state.targetctx.refresh()
    callee = block.scope.redefine("$substitute", statement.loc)
    callee_kind = state.typingctx.resolve_value_type(substitute)
    state.typemap[callee.name] = callee_kind
    load = ir.Assign(ir.Global("substitute", substitute, statement.loc), callee, statement.loc)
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
