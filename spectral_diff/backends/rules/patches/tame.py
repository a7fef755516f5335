"""Proving that a user's rule hides nothing between the nodes.

No check on samples can rule out a narrow spike, so the rule is read instead: it is called at every
step on symbols for λ and g. It is tame if it only adds, subtracts and multiplies them, and divides
by or takes powers of what is positive term by term. Such a rule has no pole near a positive λ or g,
and on log axes no feature narrower than about one over its degree. Anything else, such as a test
on λ or an exponential, is not defined on a symbol.
"""

import math
from collections.abc import Callable, Iterable
from types import CodeType, SimpleNamespace
from typing import Any

from spectral_diff.backends.rules.capture import freeze

_HIGHEST_DEGREE = 16


class _Symbol:
    """A function of λ and g.

    Attributes:
        degree: A bound on the slope of each of its terms, on log axes.
        added: Whether none of its terms in λ and g was subtracted.
        constant: Its other term, which is summed as it goes: ᾱ λ + 1 − ᾱ is positive.
    """

    __slots__ = ("added", "constant", "degree")

    def __init__(self, degree: float, added: bool, constant: float = 0.0) -> None:
        self.degree = degree
        self.added = added
        self.constant = constant

    @property
    def positive(self) -> bool:
        return self.added and self.constant >= 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` must take the branch that it takes for a number."""
        return float

    def __add__(self, other: Any) -> _Symbol:
        if type(other) is not _Symbol:
            return _Symbol(self.degree, self.added, self.constant + float(other))
        degree = max(self.degree, other.degree)
        return _Symbol(degree, self.added and other.added, self.constant + other.constant)

    def __sub__(self, other: Any) -> _Symbol:
        return self + -other

    def __rsub__(self, other: Any) -> _Symbol:
        return -self + other

    def __neg__(self) -> _Symbol:
        return _Symbol(self.degree, added=False)

    def __mul__(self, other: Any) -> _Symbol:
        other = _symbol(other)
        return _Symbol(self.degree + other.degree, self.positive and other.positive)

    def __truediv__(self, other: Any) -> _Symbol:
        return self * (other**-1 if isinstance(other, _Symbol) else other)

    def __rtruediv__(self, other: Any) -> _Symbol:
        return self**-1 * other

    def __pow__(self, exponent: float) -> _Symbol:
        if not self.positive and (float(exponent) < 0 or exponent % 1):
            raise TypeError("A difference may vanish, so this power may have a pole or a kink.")
        return _Symbol(self.degree * abs(float(exponent)), self.positive)

    def sqrt(self) -> _Symbol:
        """NumPy's `sqrt` calls this."""
        return self**0.5

    def __bool__(self, *other: Any) -> bool:
        raise TypeError("A test on λ or g may make a jump.")

    __radd__ = __add__
    __rmul__ = __mul__
    __eq__ = __ne__ = __bool__


_CONSTANTS = _Symbol(0, added=False), _Symbol(0, added=True)


def _symbol(value: Any) -> _Symbol:
    return value if type(value) is _Symbol else _CONSTANTS[float(value) >= 0]


def _sqrt(x: Any) -> Any:
    return x.sqrt() if type(x) is _Symbol else math.sqrt(x)


_MATH = SimpleNamespace(**vars(math) | {"sqrt": _sqrt, "pow": pow})
_STAND_INS = {math: _MATH, math.sqrt: _sqrt, math.pow: pow}


def _handles_errors(code: CodeType) -> bool:
    nested = (x for x in code.co_consts if isinstance(x, CodeType))
    return bool(code.co_exceptiontable) or any(map(_handles_errors, nested))


def _without_handlers(function: Any) -> Any:
    if _handles_errors(function.__code__):
        raise TypeError("An `except` could swallow what a symbol refuses to do.")
    return function


def is_tame(rule: Callable[..., Any], divisor: bool, sigma2: float, steps: Iterable[Any]) -> bool:
    """Whether a rule is tame for each of these `t`. A `divisor` is one that the step divides by."""
    variable = _Symbol(1, added=True)
    try:
        on_symbols = freeze(rule, _without_handlers, _STAND_INS)
        for t in steps:
            result = on_symbols(variable, variable, sigma2, t)
            values = [1 / _symbol(result)] if divisor else map(_symbol, result)
            if max(x.degree for x in values) > _HIGHEST_DEGREE:
                return False
    except Exception:  # what is really wrong with a rule, the recursion reports
        return False
    return True
