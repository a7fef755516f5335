"""The model that computes on NumPy arrays, in float64."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import DivergenceError, RuleError
from spectral_diff.backends.tapes.frame import Frame, inverse
from spectral_diff.backends.tapes.model import (
    Image,
    Model,
    Shape,
    Spectral,
    finite_values_of,
    mixed_shapes,
    squared,
    where,
)
from spectral_diff.engine.arrays import magnitude
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.tiling import place
from spectral_diff.model.units import Scaled

Noises = Callable[[Shape], NDArray]
Listener = Callable[[NDArray, float], None]  # takes a state and its squared level


class ArrayModel(Model):
    """For a problem, with a source of noises and a listener to the states."""

    def __init__(
        self,
        scaled: Scaled,
        noises: Noises,
        listener: Listener = lambda x, level2: None,
        most_calls: float = math.inf,
    ) -> None:
        super().__init__(scaled, most_calls)
        self._problem = problem = scaled.problem
        self._mean = np.divide(problem.prior.mean, scaled.unit, dtype=float)
        self._scaled = scaled
        self._noises = noises
        self._listener = listener

    def run(self, function: Callable[[Model, Image], Image], v: NDArray) -> NDArray:
        """Call a function of this model and of v. Overflow is for the caller to look for."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._returned(function(self, self._marked(v))))

    @property
    def mean(self) -> NDArray:
        return self._mean.copy()

    def _noise(self, like: Image, shape: Shape) -> NDArray:
        return self._marked(self._noises(shape))

    def _checked(self, value: Image, shape: Shape, need: str) -> NDArray:
        values = np.asarray(super()._checked(value, shape, need))
        if values.dtype.kind not in "biuf":
            raise RuleError(f"{need} of real numbers, but got {values.dtype}, {where()}.")
        if not math.isfinite(magnitude(values)):
            raise DivergenceError(
                f"{need}, but got NaN or inf, {where()}. The chain diverges, or divides by zero."
            )
        return values.astype(float, copy=False)

    def _denoise(self, x: NDArray, level2: float) -> NDArray:
        denoised = self._shrink(x - self._mean, level2)
        denoised += self._mean
        return denoised

    def _shrink(self, u: NDArray, level2: float) -> NDArray:
        prior = self._problem.prior.fourier
        shrink = partial(_shrink, squared(math.sqrt(level2) * self._scaled.unit))
        return prior.grid.filter(u, shrink, prior.lam, basis=prior.basis)

    def _observe(self, x: NDArray) -> NDArray:
        return self._marked(self._problem.blur(x))

    def _adjoint(self, y: NDArray) -> NDArray:
        return self._problem.adjoint(y)

    def _solve(self, y: NDArray, a: float, b: float, level2: float | None) -> NDArray:
        at_zero = partial(inverse, np.array(b))
        return self._filtered(y, lambda frame, y: frame.solved(y, a, b, level2), at_zero)

    def _spectral(self, f: Spectral, y: NDArray) -> NDArray:
        at_zero = partial(finite_values_of, f, np.zeros(1))
        return self._filtered(y, lambda frame, y: frame.spectral(f, y), at_zero)

    def _filtered(
        self, y: NDArray, change: Callable[[Frame, NDArray], NDArray], at_zero: Callable[[], Any]
    ) -> NDArray:
        """A function of A Aᵀ times y. Values that a mask hides have the eigenvalue 0."""
        problem = self._problem
        coefficients = problem.analyse(y)
        changed_part = partial(_changed, change, self._frames)
        self._scaled.grid.tiling().fill(coefficients, changed_part, coefficients, place)
        changed = problem.synthesise(coefficients)
        if isinstance(problem, BlockProblem) and not problem.pipeline.seen.all():
            hidden = y - problem.observation(y)
            changed += at_zero() * hidden if hidden.any() else 0
        return self._marked(changed)

    @cached_property
    def _frames(self) -> dict[int, Frame]:
        return Frame.of_parts(self._scaled)

    def _report(self, x: NDArray, level2: float) -> None:
        self._listener(x, level2)

    def _marked(self, values: NDArray) -> NDArray:
        return values if values.shape == self._image_shape else _marked(values, self._image_shape)


class _Observation(np.ndarray):
    """An array that is not broadcast against an image, as one of a single channel would be."""

    image_shape: Shape | None = None

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        for other in inputs:
            if np.shape(other) == self.image_shape != self.shape:
                raise mixed_shapes(other.shape, self.shape)
        if "out" in options:
            options["out"] = tuple(_plain(options["out"]))
        result = getattr(ufunc, method)(*_plain(inputs), **options)
        same_shape = isinstance(result, np.ndarray) and result.shape == self.shape
        return _marked(result, self.image_shape) if same_shape else result

    def __array_finalize__(self, origin: Any) -> None:
        self.image_shape = getattr(origin, "image_shape", None)


def _marked(values: NDArray, image_shape: Shape | None) -> NDArray:
    marked: Any = values.view(_Observation)
    marked.image_shape = image_shape
    return marked


def _plain(values: tuple) -> Iterator[Any]:
    return (x.view(np.ndarray) if isinstance(x, _Observation) else x for x in values)


def _changed(change: Callable, frames: dict[int, Frame], values: NDArray, part: slice) -> NDArray:
    frame = frames[part.start]
    return frame.in_planes(change(frame, frame.observation(values))).reshape(values.shape)


def _shrink(level2: float, modes: NDArray, lam: NDArray) -> None:
    modes *= lam / np.add(lam, level2, dtype=float)
