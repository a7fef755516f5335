"""The model that computes nothing, and records a tape."""

import math
import pickle
import random
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import NonlinearError, RuleError
from spectral_diff.backends.tapes import tape
from spectral_diff.backends.tapes.model import (
    Image,
    Model,
    Shape,
    Spectral,
    values_of,
    where,
)
from spectral_diff.backends.tapes.symbol import Symbol, Terms, from_another_call
from spectral_diff.backends.tapes.tape import State, Tape
from spectral_diff.model.units import Scaled

_PROBES = np.union1d(np.geomspace(1e-12, 1e4, 257), np.linspace(0.01, 1, 100))  # values of g
_SOME = slice(30, -40)


class Fixed(partial):
    """A spectral function of our own, which is known to act on each g alone and not to change."""


class Tracer(Model):
    """For the shapes and the σ of a problem."""

    def __init__(self, scaled: Scaled, most_calls: float = math.inf) -> None:
        super().__init__(scaled, most_calls)
        self.operations = 0
        self._edges: list[tuple] = []
        self._observed = list(tape.SOURCES_OBSERVED)
        self._functions: list[Spectral] = []
        self._probed: list[tuple[Spectral, NDArray]] = []
        self._states: list[State] = []
        self._refusal: NonlinearError | None = None

    def trace(self, function: Callable[[Model, Image], Image]) -> Tape:
        """Call a function of this model and of v."""
        returned = function(self, Symbol(self, self._observed_shape, {tape.V: 1.0}))
        if self._refusal:  # the function caught it, so on arrays it would take another path
            raise self._refusal
        output = self._state(self._image(self._returned(returned), "report"), 0.0)
        for f, before in self._probed:
            if not _same(values_of(f, _PROBES), before):
                raise RuleError(
                    "A function given to m.spectral reads a list, an attribute or a global that "
                    "changes after the call. Bind the value, as in `lambda g, c=c[0]: g + c`."
                )
        edges = np.fromiter(self._edges, tape.EDGE)
        observed = np.array(self._observed)
        return Tape(edges, observed, self._functions, self._states, output, self.evaluations)

    def refuse(self, what: str) -> NoReturn:
        self._refusal = NonlinearError(
            f"An exact law cannot follow {what}, {where()}. It needs a linear function: one that "
            "only adds images, scales them by numbers, and passes them to `m`. Draw from this one "
            "with `run`, and estimate its error with `sd.audit`."
        )
        raise self._refusal

    @property
    def mean(self) -> Symbol:
        return Symbol(self, self._image_shape, {tape.MEAN: 1.0})

    def _noise(self, like: Image, shape: Shape) -> Symbol:
        observed = shape != self._image_shape
        if isinstance(like, Symbol) and like._terms:
            observed = self._all_observed(like._terms)
        source = tape.OBSERVED_NOISE if observed else tape.IMAGE_NOISE
        return self._mapped(tape.NOISE, (source, 1.0), observed)

    def _denoise(self, x: Symbol, level2: float) -> Symbol:
        node, scale = self._term(x, False)
        self._edges.append((tape.WATCH, node, node, scale, 0, 0, level2))
        denoised = self._mapped(tape.SHRINK, (node, scale), False, level2=level2)
        self._edges.append((tape.REST, tape.MEAN, len(self._observed) - 1, 1, 0, 0, level2))
        return denoised

    def _shrink(self, u: Symbol, level2: float) -> Symbol:
        return self._mapped(tape.SHRINK, self._term(u, False), False, level2=level2)

    def _observe(self, x: Symbol) -> Symbol:
        return self._mapped(tape.OBSERVE, self._term(x, False), True)

    def _adjoint(self, y: Symbol) -> Symbol:
        return self._mapped(tape.ADJOINT, self._term(y, True), False)

    def _solve(self, y: Symbol, a: float, b: float, level2: float | None) -> Symbol:
        kind = tape.SOLVE if level2 is None else tape.SOLVE_AT_LEVEL
        return self._mapped(kind, self._term(y, True), True, a, b, level2 or 0.0)

    def _spectral(self, f: Spectral, y: Symbol) -> Symbol:
        """f is called again long after this, and on a few eigenvalues at a time."""
        if not isinstance(f, Fixed):
            f = _as_it_is_now(f)
            self._probed.append((f, _probed(f)))
        self._functions.append(f)
        return self._mapped(tape.SPECTRAL, self._term(y, True), True, len(self._functions) - 1)

    def _report(self, x: Symbol, level2: float) -> None:
        self._states.append(self._state(x, level2))

    def _state(self, x: Symbol, level2: float) -> State:
        node, scale = self._term(x, False)
        if node < len(tape.SOURCES_OBSERVED):
            node = self._sum({node: 1.0}, False)
        return State(len(self._edges), node, scale, level2)

    def _checked(self, value: Image, shape: Shape, need: str) -> Symbol:
        if type(value) is Symbol and value.shape == shape:
            return value
        return Symbol(self, shape, {}) + super()._checked(value, shape, need)

    def _mapped(
        self,
        kind: int,
        term: tuple[int, float],
        observed: bool,
        a: float = 0.0,
        b: float = 0.0,
        level2: float = 0.0,
    ) -> Symbol:
        node = len(self._observed)
        self._observed.append(observed)
        self._edges.append((kind, term[0], node, term[1], a, b, level2))
        return Symbol(self, self._observed_shape if observed else self._image_shape, {node: 1.0})

    def _term(self, value: Symbol, observed: bool) -> tuple[int, float]:
        """A value as a multiple of one node, which is an observation or else an image."""
        if value._recorder is not self:
            raise from_another_call()
        terms = value._terms
        if not terms:
            return self._sum(terms, observed), 0.0
        if len(terms) > 1:
            self.settle(terms)
        ((node, coefficient),) = terms.items()
        if self._observed[node] != observed:
            node = self._sum({node: 1.0}, observed)
        return node, coefficient * value._scale

    def settle(self, terms: Terms) -> None:
        node = self._sum(terms, self._all_observed(terms))
        terms.clear()
        terms[node] = 1.0

    def _all_observed(self, terms: Terms) -> bool:
        return all(map(self._observed.__getitem__, terms))

    def _sum(self, terms: Terms, observed: bool) -> int:
        """A new node. Terms of the other kind have the same shape, and are taken as they are."""
        node = len(self._observed)
        self._observed.append(observed)
        for source, coefficient in terms.items():
            kind = tape.SCALE
            if source == tape.V and not observed:
                source = tape.V_AS_IMAGE
            elif self._observed[source] != observed:
                kind = tape.AS_OBSERVATION if observed else tape.AS_IMAGE
            if coefficient:
                self._edges.append((kind, source, node, coefficient, 0, 0, 0))
        return node


def trace(function: Callable[[Model, Image], Image], scaled: Scaled) -> Tape:
    """The function's tape. If a global generator was used meanwhile, a second must be the same."""
    generators = _global_generators()
    first = Tracer(scaled).trace(function)
    if _global_generators() != generators:
        second = Tracer(scaled).trace(function)
        if first.output != second.output or not np.array_equal(first.edges, second.edges):
            raise RuleError(
                "The function draws random numbers of its own, so its law would be that of one "
                "draw. Take noise from m.noise(). Draw random settings once, and pass them in "
                "`params`."
            )
    return first


def _global_generators() -> tuple:
    return random.getstate(), pickle.dumps(np.random.get_bit_generator().state)


def _probed(f: Spectral) -> NDArray:
    values = values_of(f, _PROBES)
    if not _same(values_of(f, _PROBES[_SOME]), values[_SOME]):
        raise RuleError(
            f"The function given to m.spectral must act on each g alone, {where()}. It gets only "
            "some eigenvalues at a time, so it cannot take their maximum or their mean."
        )
    return values


def _same(one: NDArray, other: NDArray) -> bool:
    """Equality, but for the last bits, in which NumPy's vector code differs from its scalar."""
    return one.tobytes() == other.tobytes() or np.allclose(one, other, 1e-13, 0, equal_nan=True)


def _as_it_is_now(f: Any, path: tuple = ()) -> Any:
    """A closure with copies of its variables, such as a loop's. Anything else, as it is."""
    if not isinstance(f, FunctionType) or not f.__closure__ or f in path:
        return f
    cells = tuple(_copied(cell, (*path, f)) for cell in f.__closure__)
    return FunctionType(f.__code__, f.__globals__, None, f.__defaults__, cells, f.__kwdefaults__)


def _copied(cell: CellType, path: tuple) -> CellType:
    return cell if cell == CellType() else CellType(_as_it_is_now(cell.cell_contents, path))
