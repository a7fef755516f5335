"""Freezing a plain function together with the globals, closure cells and helpers that it reads.

numba bakes such values into the code and never looks at them again. A fingerprint that covers
them all tells when a compiled rule has gone stale.
"""

import dis
import functools
import hashlib
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

_KNOWN_TO_NUMBA = {"builtins", "cmath", "math", "numba", "numpy", "operator", "random"}


@functools.lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that `code` loads, and every name that it mentions, nested code included."""
    loaded = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    mentioned = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            loaded.update(_names(constant)[0])
            mentioned.update(_names(constant)[1])
    return tuple(sorted(loaded)), tuple(sorted(mentioned))


def _is_own(value: Any) -> bool:
    """Whether `value` is a function or module whose inside has to be followed."""
    if not isinstance(value, FunctionType | ModuleType):
        return False
    home = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(home).partition(".")[0] not in _KNOWN_TO_NUMBA


def _reads(value: Any, mentioned: tuple[str, ...]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """What a function or module hands to compiled code, by name, and the names used on it."""
    if isinstance(value, ModuleType):
        return {name: vars(value)[name] for name in mentioned if name in vars(value)}, mentioned
    loaded, mentioned = _names(value.__code__)
    found = {name: value.__globals__[name] for name in loaded if name in value.__globals__}
    cells = (cell.cell_contents for cell in value.__closure__ or ())
    return found | dict(zip(value.__code__.co_freevars, cells, strict=True)), mentioned


def plain(value: Any) -> Any:
    """The Python function behind a numba-compiled one; anything else as it is."""
    return value.py_func if callable(value) and hasattr(value, "py_func") else value


def _describe(value: Any, mentioned: tuple[str, ...] = (), path: tuple = ()) -> Any:
    value = plain(value)
    if _is_own(value) and value not in path:
        reads, mentioned = _reads(value, mentioned)
        body = (value.__code__, value.__defaults__) if callable(value) else ()
        return _describe((*body, *reads.items()), mentioned, (*path, value))
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_varnames, _describe(value.co_consts)
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_describe(v, mentioned, path) for v in value]
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, np.generic):
        return value.dtype.str, value.tobytes()  # its repr follows the print options
    if isinstance(value, ModuleType):
        return value.__name__
    plain_data = isinstance(value, int | float | complex | str | bytes | frozenset | None)
    if plain_data or getattr(value, "__module__", None) == "typing":
        return repr(value)
    return repr(value), id(value)  # a ufunc or a class that is defined again keeps its repr


def fingerprint(value: Any) -> str:
    """A digest that changes whenever the function would compute something else."""
    return hashlib.sha256(repr(_describe(value)).encode()).hexdigest()[:20]


def freeze(
    value: Any,
    wrap: Callable[[Any], Any],
    stand_ins: Mapping[Any, Any] = MappingProxyType({}),
    mentioned: tuple[str, ...] = (),
    path: tuple = (),
) -> Any:
    """A self-contained copy of a function. It and each of its helpers pass through `wrap`.

    Where it reads a library's module or function that is in `stand_ins`, it gets the stand-in.
    """
    value = plain(value)
    if not _is_own(value) or value in path:
        if isinstance(value, np.ndarray):
            return value.copy()
        return next((new for old, new in stand_ins.items() if old is value), value)
    reads, mentioned = _reads(value, mentioned)

    def inner(item: Any) -> Any:
        return freeze(item, wrap, stand_ins, mentioned, (*path, value))

    frozen = {name: inner(item) for name, item in reads.items()}
    if isinstance(value, ModuleType):
        module = ModuleType(f"frozen_{value.__name__}")
        vars(module).update(frozen)
        return module
    defaults = tuple(map(inner, value.__defaults__ or ()))
    cells = tuple(CellType(frozen[name]) for name in value.__code__.co_freevars)
    scope = frozen | {"__name__": __name__}
    return wrap(FunctionType(value.__code__, scope, value.__name__, defaults or None, cells))
