"""What stands for an image while a function is traced: a sum of the tape's nodes.

Sums and multiples are only noted here. They reach the tape when the model is called on them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

import numpy as np

from spectral_diff.backends.interface import RuleError
from spectral_diff.backends.tapes.model import Shape, mixed_shapes, where

MOST_OPERATIONS = 1_000_000
_MOST_TERMS = 6
Terms = dict[int, float]  # node: coefficient


class Recorder(Protocol):
    operations: int

    def settle(self, terms: Terms) -> None:
        """Put a sum on the tape, and leave its node as the only term."""

    def refuse(self, what: str) -> NoReturn:
        """Raise the error for a step that cannot be traced."""


class Symbol:
    """scale · Σ coefficient · node. Multiples of one sum share its `terms`."""

    __slots__ = ("_recorder", "_scale", "_terms", "shape")
    dtype = np.dtype(float)

    def __init__(self, recorder: Recorder, shape: Shape, terms: Terms, scale: float = 1.0) -> None:
        recorder.operations += 1
        if recorder.operations > MOST_OPERATIONS:
            raise RuleError(
                f"The function takes over {MOST_OPERATIONS:,} operations on images, which is the "
                f"most that a tape holds, {where()}. Take fewer steps or inner iterations, or "
                "replace an inner loop by m.solve or m.spectral. `run` has no such limit."
            )
        self._recorder = recorder
        self._terms = terms
        self._scale = scale
        self.shape = shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def copy(self) -> Symbol:
        return self * 1.0

    def astype(self, dtype: Any, **options: Any) -> Symbol:
        if np.dtype(dtype).kind != "f":
            self._recorder.refuse(f"a conversion to {np.dtype(dtype)}")
        return self.copy()

    def __deepcopy__(self, memo: dict) -> Symbol:
        return self.copy()

    def __mul__(self, other: Any) -> Symbol:
        scale = self._scale * self._number(other, "product")
        if not math.isfinite(scale):
            raise RuleError(f"An image is multiplied by {scale}, {where()}.")
        return Symbol(self._recorder, self.shape, self._terms, scale)

    def __truediv__(self, other: Any) -> Symbol:
        return self * (1 / self._number(other, "quotient"))

    def __neg__(self) -> Symbol:
        return self * -1.0

    def _plus(self, other: Any, sign: float = 1.0) -> Symbol:
        if type(other) is not Symbol:
            self._require_zero(other)
            return self.copy()
        if other._recorder is not self._recorder:
            raise from_another_call()
        if other.shape != self.shape:
            raise mixed_shapes(self.shape, other.shape)
        scale = self._scale
        terms = {node: scale * coefficient for node, coefficient in self._terms.items()}
        scale = sign * other._scale
        for node, coefficient in other._terms.items():
            terms[node] = terms.get(node, 0.0) + scale * coefficient
        if len(terms) > _MOST_TERMS:
            self._recorder.settle(terms)
        return Symbol(self._recorder, self.shape, terms)

    def __sub__(self, other: Any) -> Symbol:
        return self._plus(other, -1.0)

    def __rsub__(self, other: Any) -> Symbol:
        return -self + other

    __rmul__ = __mul__
    __add__ = __radd__ = _plus
    __pos__ = __copy__ = copy

    # As with arrays, every name and list that holds this image sees a change in place.

    def __iadd__(self, other: Any) -> Symbol:  # type: ignore[misc]
        return self._become(self + other)

    def __isub__(self, other: Any) -> Symbol:
        return self._become(self - other)

    def __imul__(self, other: Any) -> Symbol:
        return self._become(self * other)

    def __itruediv__(self, other: Any) -> Symbol:
        return self._become(self / other)

    def __setitem__(self, index: Any, other: Any) -> None:
        if index is not ... and not (isinstance(index, slice) and index == slice(None)):
            self._recorder.refuse("a part of an image")
        self._become(Symbol(self._recorder, self.shape, {}) + other)

    def _become(self, other: Symbol) -> Symbol:
        self._terms = other._terms
        self._scale = other._scale
        return self

    def _number(self, value: Any, result: str) -> float:
        if isinstance(value, (float, int)):
            return float(value)
        if isinstance(value, Symbol):
            self._recorder.refuse(f"a {result} of two images")
        found = np.asarray(value)
        if found.size != 1:
            self._recorder.refuse(f"a {result} of an image and an array")
        if found.dtype.kind not in "biuf":
            raise RuleError(f"An image is scaled by {value!r}, not a real number, {where()}.")
        return float(found.item())

    def _require_zero(self, value: Any) -> None:
        if np.any(value):
            self._recorder.refuse("a constant or an array added to an image (for noise, m.noise())")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Symbol:
        if method != "__call__" or ufunc not in _UFUNCS:
            self._recorder.refuse(f"np.{ufunc.__name__}")
        if options:
            self._recorder.refuse("a change in place of an array (start from 0 * x instead)")
        if isinstance(inputs[0], Symbol):
            return _UFUNCS[ufunc][0](*inputs)
        return getattr(self, _UFUNCS[ufunc][1])(inputs[0])

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS or options.keys() - {"dtype"} or len(arguments) > 1:
            self._recorder.refuse(f"{function.__module__}.{function.__name__}")
        return _FUNCTIONS[function](self)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"An image has no attribute {name!r}.")
        self._recorder.refuse(f"an image's .{name}")

    def __repr__(self) -> str:
        return f"<a traced image of shape {self.shape}>"


_UFUNCS: dict[Any, tuple[Callable[..., Symbol], str]] = {
    np.add: (operator.add, "__radd__"),
    np.subtract: (operator.sub, "__rsub__"),
    np.multiply: (operator.mul, "__rmul__"),
    np.divide: (operator.truediv, "__rtruediv__"),
    np.negative: (operator.neg, ""),
}
_FUNCTIONS: dict[Any, Callable[[Symbol], Any]] = {
    np.zeros_like: lambda x: 0.0 * x,
    np.copy: Symbol.copy,
    np.shape: lambda x: x.shape,
    np.size: lambda x: x.size,
    np.ndim: lambda x: x.ndim,
}
_REFUSED = {
    "a test on an image's values": "bool lt le gt ge eq ne contains",
    "an image's values as numbers": "float int round iter len",
    "an array made of images (for their mean, write sum(images) / len(images))": "array",
    "a power, a size or a quotient of an image": "pow rpow abs rtruediv floordiv mod",
    "a matrix product with an image": "matmul rmatmul",
    "a part of an image": "getitem",
}


def _refusal(what: str) -> Callable[..., NoReturn]:
    return lambda self, *arguments, **options: self._recorder.refuse(what)


for _what, _names in _REFUSED.items():
    for _name in _names.split():
        setattr(Symbol, f"__{_name}__", _refusal(_what))


def from_another_call() -> RuleError:
    return RuleError(
        f"An image that was kept from an earlier call of the function is used again, {where()}. "
        "Make its lists and other state inside the function."
    )
