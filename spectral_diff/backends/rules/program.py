"""Compiling a rule into the loops."""

import functools
import itertools
import re
from collections import namedtuple
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import RuleError
from spectral_diff.backends.rules import faithful, loops
from spectral_diff.backends.rules.capture import fingerprint, freeze
from spectral_diff.backends.rules.crosscheck import CrossCheck
from spectral_diff.backends.rules.patches import tame
from spectral_diff.backends.rules.rule import HIDDEN, Function, Lift, Rule
from spectral_diff.engine.jit import clone, serial
from spectral_diff.engine.numba_private import compiler_lock, return_type

_KEPT_PROGRAMS = 128
_fixed_fingerprint = functools.lru_cache(_KEPT_PROGRAMS)(fingerprint)  # for what nobody edits
_programs: dict[str, Program] = {}


def compile_rule(rule: Rule, fields: tuple[str, ...], *lifts: Lift) -> Program:
    """The loops for a rule as it stands now, under `lifts`, for a `t` with these fields."""
    digest = _fixed_fingerprint if rule.built_in else fingerprint
    key = digest((rule.function, fields, lifts, _flags(rule)))
    program = _programs.get(key)
    if program is None:
        program = _programs.setdefault(key, Program(rule, fields, lifts, key))
        for old in list(_programs)[:-_KEPT_PROGRAMS]:
            _programs.pop(old, None)
    return program


def _flags(rule: Rule) -> tuple[str, ...]:
    """LLVM's fast-math flags for our code. "nnan" lets a quotient cancel in CGDM.

    Around a user's rule it is left out, since it would hide a NaN that the rule returns.
    """
    return tuple(sorted(loops.FASTMATH | {"nnan"} if rule.built_in else loops.FASTMATH))


@functools.lru_cache(maxsize=_KEPT_PROGRAMS)
def _step_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Step", fields)


def cause(error: Exception) -> str:
    """The gist of a compiler's long message, and the line that it names."""
    lines = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).splitlines()
    useful = [x.strip() for x in lines if x.strip() and not x.startswith("Failed in")]
    gist = useful[0] if useful else type(error).__name__
    if call := next((x for x in useful if x.startswith(">>> ")), None):
        gist = f"numba has no {call[4:]}"
        if "getitem" in call:
            gist += "; index with int(...)"
    place = next((f" ({x.strip(' :')})" for x in lines if x.startswith("File ")), "")
    return gist[:160] + place


class Program:
    """A frozen rule with its compiled loops. Those of built-in rules are kept on disk."""

    def __init__(self, rule: Rule, fields: tuple[str, ...], lifts: tuple[Lift, ...], key: str):
        self.rule = rule
        self.fields = fields
        self.key = key
        self.step_type = _step_type(fields)  # that of the rule's argument `t`
        self._own = freeze(rule.function, lambda copy: copy)
        self.function = functools.reduce(lambda inner, lift: lift(inner), lifts, self._own)
        self._lifts = lifts
        self._fastmath = set(_flags(rule))
        self._loops: dict[Function, Any] = {}

    def loop(self, template: Function) -> Any:
        """The compiled copy of one of the functions in `loops`."""
        if template not in self._loops:
            with compiler_lock:
                names = {"Step": self.step_type, "WIDTH": len(self.fields)}
                copy = clone(template, self.key, names | {"rule": self._compiled})
                compiled = serial(copy, on_disk=self.rule.built_in, fastmath=self._fastmath)
                self._loops.setdefault(template, compiled)
        return self._loops[template]

    def run(self, template: Function, *arguments: Any) -> None:
        self._guarded(self.loop(template), *arguments)

    def _guarded(self, compiled: Any, *arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except IndexError:
            raise RuleError(
                f"{self.rule} reads past the end of an array. t.step runs from T down to 1; "
                "values per step are better passed in `params`."
            ) from None
        except faithful.IntegerError:
            raise RuleError(
                f"{self.rule} has integer arithmetic that compiled code would get wrong: a "
                "negative power, a division by zero, or a value beyond 2**63. Use floats, as in "
                "10.0**-k or float(n)**7."
            ) from None

    def is_tame(self, sigma2: float, table: NDArray) -> bool:
        """Whether the rule is known to have no narrow feature in λ or g, at any of these steps."""
        if self.rule.built_in:
            return not self.rule.sees_cut  # those jump at another g in each step
        ends_first = table[[0, -1]].tolist(), table[1:-1].tolist()
        steps = map(self.step_type._make, itertools.chain(*ends_first))
        return tame.is_tame(self._own, self.rule.positive, sigma2, steps)

    def validate(self) -> None:
        """Raise a RuleError if the rule cannot be compiled."""
        self.loop(loops.recursion)

    @functools.cached_property
    def _compiled(self) -> Any:
        """The rule under its lifts."""
        jit = functools.partial(self._inlined, fastmath=self._fastmath)
        return functools.reduce(
            lambda inner, lift: jit(lift(inner)), self._lifts, self._own_compiled
        )

    @functools.cached_property
    def _own_compiled(self) -> Any:
        if self.rule.built_in:
            return freeze(self._own, functools.partial(self._inlined, fastmath=self._fastmath))
        # No fast-math: a quotient that is off by one bit can take another branch than in Python.
        strict = {"fastmath": False, "boundscheck": True, "pipeline_class": faithful.Compiler}
        own = freeze(self._own, functools.partial(self._inlined, **strict))
        self._require_usable(own)
        return own

    def _inlined(self, function: Any, **options: Any) -> Any:
        function.__qualname__ = f"{function.__name__}_{self.key}"
        return numba.njit(forceinline=True, error_model="numpy", **options)(function)

    def _require_usable(self, own: Any) -> None:
        """Compile the user's function alone, so that an error is about it and nothing else."""
        t = self.step_type(*[1.0] * len(self.fields))
        try:
            returned = return_type(own, (*[numba.float64] * 3, numba.typeof(t)))
        except Exception as error:
            raise RuleError(self._explain(error)) from None
        several = isinstance(returned, numba.types.BaseTuple) and len(self.rule.results) > 1
        parts = list(returned) if several else [returned]
        real = all(isinstance(part, numba.types.Float | numba.types.Integer) for part in parts)
        if not real or len(parts) != len(self.rule.results):
            raise RuleError(
                f"{self.rule} must return the real value(s) {', '.join(self.rule.results)}, "
                f"but returns {returned}."
            )

    def _explain(self, error: Exception) -> str:
        public = ", ".join(name for name in self.fields if not name.startswith(HIDDEN))
        return (
            f"{self.rule} cannot be compiled: {cause(error)}. A rule is arithmetic "
            f"on numbers, with `math`, NumPy's scalar functions and plain helpers. t has: {public}."
        )

    def check(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, results: NDArray
    ) -> None:
        """Raise a RuleError if a user's rule is at fault in these `results`, (k, modes)."""
        if not self.rule.built_in:
            self._cross_check(lam, g, sigma2, table, results.sum(axis=0))

    @functools.cached_property
    def _cross_check(self) -> CrossCheck:
        compiled = functools.partial(self._guarded, self._own_compiled)
        return CrossCheck(str(self.rule), self.rule.positive, self._own, compiled, self.step_type)

    def recursion(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, watched: bool = False
    ) -> NDArray:
        """(P, G, V), stacked; if `watched`, the rows of `loops.watch` follow."""
        out = np.empty((6 if watched else 3, len(lam)))
        self.run(loops.recursion, lam, g, sigma2, table, out)
        return out

    def track(
        self, lam: NDArray, g: NDArray, sigma2: float, table: NDArray, state: NDArray
    ) -> tuple[NDArray, NDArray]:
        """The watched `recursion`, and the weighted W₂² (2, T + 1) of `loops.track`."""
        out = np.empty((6, len(lam)))
        sums = np.zeros((2, len(table) + 1))
        self.run(loops.track, lam, g, sigma2, table, state, out, sums)
        return out, sums
