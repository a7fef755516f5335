"""What a function on images is given as `m`, and the checks that all its models share."""

import math
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import RuleError
from spectral_diff.model.units import Scaled

Image = Any  # an array, or what stands for one while a function is traced
Shape = tuple[int, ...]
Spectral = Callable[[NDArray], Any]
_OURS = __name__.rpartition(".")[0]
_LEAST = 1e-300  # stands for a squared level of zero, so that λ = 0 has a quotient


class Model(ABC):
    """The denoiser and the operator, as a `Traced` function calls them.

    An image has the shape of x, and an observation has that of v. Both add, subtract, and scale by
    numbers. All values are in the chain's units, in which `data_range` counts as 1.

    Attributes:
        sigma: The standard deviation of the observation's noise.
    """

    sigma: float

    def __init__(self, scaled: Scaled, most_calls: float) -> None:
        self.sigma = scaled.problem.sigma / scaled.unit
        self.evaluations = 0
        self._image_shape = scaled.problem.prior.shape
        self._observed_shape = scaled.problem.observed.shape
        self._most_calls = most_calls

    @property
    @abstractmethod
    def mean(self) -> Image:
        """The prior's mean."""

    def denoise(self, x: Image, level: float) -> Image:
        """E[x₀ | x₀ + level·n = x], for white noise n. Each call counts as one evaluation."""
        self.evaluations += 1
        if self.evaluations > self._most_calls:
            raise OverBudget
        return self._denoise(self._image(x, "denoise"), squared(level))

    def vjp(self, x: Image, level: float, u: Image) -> Image:
        """The transposed Jacobian of `denoise` at x, times the image u."""
        self._image(x, "vjp")
        return self._shrink(self._image(u, "vjp"), squared(level))

    def A(self, x: Image) -> Image:
        """The observation that the operator makes of the image x, without noise."""
        return self._observe(self._image(x, "A"))

    def At(self, y: Image) -> Image:
        """The image that the operator's adjoint makes of the observation y."""
        return self._adjoint(self._observation(y, "At"))

    def solve(self, y: Image, a: float, b: float, level: float | None = None) -> Image:
        """(a A D Aᵀ + b I)⁻¹ y, for an observation y.

        D is I or, with `level`, Cov(x₀ | x₀ + level·n). Without `level`, b may be 0: that gives
        the pseudo-inverse.
        """
        y = self._observation(y, "solve")
        a = _not_negative(a, "m.solve's a")
        b = _not_negative(b, "m.solve's b")
        if level is not None and not b:
            raise RuleError(f"With a level, m.solve's b must be above 0, {where()}.")
        return self._solve(y, a, b, None if level is None else squared(level))

    def spectral(self, f: Spectral, y: Image) -> Image:
        """f(A Aᵀ) y, for an observation y.

        f takes an array of eigenvalues g, which are the squared singular values of A and may be 0.
        It must act on each alone, as `lambda g: np.where(g > 0.01, 1 / g, 0)` does.
        """
        if not callable(f):
            raise TypeError(f"m.spectral takes a function of g, and then y; {where()}.")
        return self._spectral(f, self._observation(y, "spectral"))

    def noise(self, like: Image = None) -> Image:
        """Fresh white noise, of an image's shape or of the shape of `like`."""
        shape = self._image_shape if like is None else getattr(like, "shape", ())
        if shape not in (self._image_shape, self._observed_shape):
            raise RuleError(f"m.noise's `like` must be an image or an observation, {where()}.")
        return self._noise(like, shape)

    def report(self, x: Image, level: float) -> None:
        """Mark x as the chain's state, which stands for x₀ + level·n, for curves and snapshots."""
        self._report(self._image(x, "report"), squared(level))

    def _returned(self, value: Any) -> Image:
        if getattr(value, "shape", None) != self._image_shape:
            found = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
            raise RuleError(
                f"The function must return an image, of shape {self._image_shape}; got {found}. "
                "End it with `return x`, and mark its states with `m.report(x, level)`."
            )
        return value

    def _image(self, x: Image, call: str) -> Image:
        return self._checked(x, self._image_shape, f"m.{call} takes an image")

    def _observation(self, y: Image, call: str) -> Image:
        return self._checked(y, self._observed_shape, f"m.{call} takes an observation")

    def _checked(self, value: Image, shape: Shape, need: str) -> Image:
        found = getattr(value, "shape", None)
        if found != shape:
            got = type(value).__name__ if found is None else f"shape {found}"
            raise RuleError(f"{need}, of shape {shape}, but got {got}, {where()}. {_BETWEEN}")
        return value

    @abstractmethod
    def _noise(self, like: Image, shape: Shape) -> Image: ...

    @abstractmethod
    def _denoise(self, x: Image, level2: float) -> Image: ...

    @abstractmethod
    def _shrink(self, u: Image, level2: float) -> Image: ...

    @abstractmethod
    def _observe(self, x: Image) -> Image: ...

    @abstractmethod
    def _adjoint(self, y: Image) -> Image: ...

    @abstractmethod
    def _solve(self, y: Image, a: float, b: float, level2: float | None) -> Image: ...

    @abstractmethod
    def _spectral(self, f: Spectral, y: Image) -> Image: ...

    @abstractmethod
    def _report(self, x: Image, level2: float) -> None: ...


class OverBudget(BaseException):
    """Stops a function whose evaluations are only being counted. It is not for it to catch."""


_BETWEEN = "m.A takes an image to an observation, and m.At takes one back."


def mixed_shapes(one: Shape, other: Shape) -> RuleError:
    return RuleError(
        f"An image and an observation are combined, but their shapes are {one} and {other}, "
        f"{where()}. {_BETWEEN}"
    )


def values_of(f: Spectral, g: NDArray) -> NDArray:
    """f(g), as real numbers of g's shape. Those that are not finite are kept."""
    with np.errstate(all="ignore"):
        values = np.asarray(f(g.copy()))
    if values.dtype.kind not in "biuf" or values.shape not in ((), g.shape):
        raise RuleError(
            f"The function {_named(f)} must return a real number for each g; "
            f"got {values.dtype} of shape {values.shape} for {g.shape}."
        )
    return values.astype(float, copy=False) if values.ndim else np.full(g.shape, values, float)


def finite_values_of(f: Spectral, g: NDArray) -> NDArray:
    values = values_of(f, g)
    if not (finite := np.isfinite(values)).all():
        raise RuleError(
            f"The function {_named(f)} is {values[~finite][0]} at g = {abs(g[~finite][0]):g}, "
            "which is an eigenvalue of A Aᵀ. Give it a finite value there, with np.where."
        )
    return values


def _named(f: Spectral) -> str:
    code = getattr(f, "__code__", None)
    place = f" at {code.co_filename}, line {code.co_firstlineno}" if code else ""
    return f"given to m.spectral{place}"


def squared(level: float) -> float:
    return max(_not_negative(level, "A noise level") ** 2, _LEAST)


def _not_negative(value: Any, name: str) -> float:
    if type(value) is not float and isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, (float, int)) or not 0 <= value < math.inf:
        got = repr(value) if np.isscalar(value) else type(value).__name__
        raise RuleError(f"{name} must be a finite number from 0 up, but is {got}, {where()}.")
    return float(value)


def where() -> str:
    """The innermost line of the user's code that is being run."""
    libraries = {"numpy", "scipy", *sys.stdlib_module_names} - {"__main__"}
    for frame, number in traceback.walk_stack(sys._getframe()):
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] not in libraries and not module.startswith(_OURS):
            place = traceback.FrameSummary(frame.f_code.co_filename, number, frame.f_code.co_name)
            text = f": `{place.line}`" if place.line else ""
            return f"at {place.filename}, line {number}, in {place.name}{text}"
    return "at an unknown line"
