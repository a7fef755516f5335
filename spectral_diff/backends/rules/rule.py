"""Rules: plain functions of (lam, g, sigma2, t), as users write them."""

import inspect
import os
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from spectral_diff.backends.rules.capture import fingerprint, freeze, plain

Function = Callable[..., Any]
Lift = Callable[[Function], Function]  # builds one rule on another

HIDDEN = "solver_"  # how the fields of `t` that are not for users begin
_PACKAGE = str(Path(__file__).parents[2]) + os.sep
_seeing_cut: set[Function] = set()


def sees_cut(function: Function) -> Function:
    """Mark a built-in rule that takes a negative g to mean a frequency that its sampler cuts."""
    _seeing_cut.add(function)
    return function


@dataclass(frozen=True, eq=False)
class Rule:
    """A function, the role that it plays, and the names of the numbers that it must return."""

    function: Function
    role: str
    results: tuple[str, ...]
    positive: bool = False  # whether they must be above zero, or else finite

    def __post_init__(self) -> None:
        need = f"{self.role} must be a plain function of (lam, g, sigma2, t)"
        if not isinstance(plain(self.function), FunctionType):
            raise TypeError(f"{need}, got {self.function!r}. Pass its settings in `params`.")
        if self.function.__code__.co_kwonlyargcount:
            raise TypeError(f"{need}, with no keyword-only arguments. Pass those in `params`.")
        try:
            # Annotations may name what only a type checker imports.
            signature = inspect.signature(plain(self.function), annotation_format=Format.STRING)
            signature.bind(*range(4))
        except TypeError as error:
            raise TypeError(f"{need}; `{self.function.__name__}` is not: {error}.") from None

    def __str__(self) -> str:
        return f"The {self.role} rule `{self.function.__name__}`"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Rule) and fingerprint(self.function) == fingerprint(other.function)

    def __hash__(self) -> int:
        return hash(self.function.__code__.co_code)

    def __reduce__(self) -> tuple:
        function = self.function if self.built_in else freeze(self.function, lambda copy: copy)
        return _unpickle, (cloudpickle.dumps(function), self.role, self.results, self.positive)

    @property
    def built_in(self) -> bool:
        return self.function.__code__.co_filename.startswith(_PACKAGE)

    @property
    def sees_cut(self) -> bool:
        return self.function in _seeing_cut


def _unpickle(function: bytes, *fields: Any) -> Rule:
    return Rule(cloudpickle.loads(function), *fields)
