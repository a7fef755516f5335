"""What reports and tuners ask of a back end. All values are in the chain's units."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import checkpoint
from spectral_diff.model.grid import Grid
from spectral_diff.model.law import WHITE, LinearLaw
from spectral_diff.model.support import support
from spectral_diff.model.tiling import Tiling
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.model.units import Scaled


class DivergenceError(ArithmeticError):
    """The chain has blown up, so it has no image to return."""


class RuleError(ValueError):
    """A user's rule or traced function is at fault.

    A rule cannot be compiled, differs from its Python, or returned an unusable value. A function
    mixes shapes, passes the model an unusable value, or is too long to trace.
    """


class NonlinearError(TypeError):
    """A sampler is not linear, so it has no exact law. `run` and `audit` still take it."""


class Watch(enum.Enum):
    """How much a caller must know of what the steps do to an error. Knowing more takes longer."""

    DIVERGENCE = enum.auto()  # only whether the output has diverged
    SAFETY = enum.auto()  # also whether `surge` and `hazard` pass 1
    MARGIN = enum.auto()  # also their values below 1


class Transition(NamedTuple):
    """Some steps, which map y to keep·y plus an independent draw from `added`."""

    keep: NDArray
    added: LinearLaw

    def after(self, law: LinearLaw) -> LinearLaw:
        """The law after these steps, from the law before them."""
        if law is WHITE:
            return self.added._replace(variance=self.keep**2 + self.added.variance)
        return LinearLaw(
            self.keep * law.offset + self.added.offset,
            self.keep * law.gain + self.added.gain,
            self.keep**2 * law.variance + self.added.variance,
        )


class Verdicts:
    """What an outcome's shares of the limits say of the whole batch."""

    law: Any
    excess: Any
    surge: Any

    @property
    def diverged(self) -> bool:
        return bool(self.excess.max() > 1)

    @property
    def blows_up(self) -> bool:
        return bool(self.surge.max() > 1)

    def given(self, v: NDArray) -> Any:
        """On blocks, the law for one observation, whose mean is its offset; None if it diverged."""
        return None if self.diverged else self.law._replace(offset=self.law.mean(v))


@dataclass(frozen=True, eq=False)
class Outcome(Verdicts):
    """A chain on a batch. The last three are shares of the limits in `limits`, for each mode.

    Attributes:
        start: The law of y_T.
        transition: All the steps.
        law: The law of y₀.
        excess: Past 1, the chain has diverged.
        surge: Past 1, it blows up on the way.
        hazard: Past 1, it is not safe to run as a loop on images.
    """

    start: LinearLaw
    transition: Transition
    law: LinearLaw
    excess: NDArray
    surge: NDArray
    hazard: NDArray

    def restarted(self, start: LinearLaw) -> LinearLaw:
        """The law of y₀, from another law of y_T."""
        return self.transition.after(start)


class Backend(Protocol):
    """One sampler's chain, ready for any batch of one problem."""

    @property
    def cut(self) -> NDArray | None:
        """The frequencies (F,) that it treats unlike the others, whatever their λ and g; if any."""

    def surveyed(self, scaled: Scaled) -> Backend:
        """Itself, after any work that pays only in a pass of `solve` over the whole spectrum."""

    def tiling(self, grid: Grid) -> Tiling:
        """Parts that each take it some milliseconds."""

    def solve(self, batch: Any, watch: Watch = Watch.DIVERGENCE) -> Any:
        """The chain's exact law, as an `Outcome` or its like for the kind of batch."""

    def curve(self, trial: Trial) -> tuple[Any, NDArray]:
        """`solve` on the believed batch, watched for safety, and `curve_of` from T down to 0."""

    def whole_curve(self, trials: Trials) -> NDArray | None:
        """The sum of all parts' curves from T down to 1, if it knows a faster way to that."""


def curve_of(trial: Trial, states: Iterable[tuple[Any, float, float]]) -> NDArray:
    """W₂² (2, states) to the true p_t(· | v): whole, and on the true prior's support.

    A state is the chain's law at some t, with ᾱ and 1 − ᾱ there.
    """
    has_null_space = not support(trial.truth.lam).all()
    squares = []
    for law, abar, u in states:
        checkpoint()
        pair = trial.turned(law), trial.target(abar, u)
        whole = on_support = trial.squared_distance(*pair)
        if has_null_space:
            on_support = trial.squared_distance(*pair, on_support=True)
        squares.append([whole, on_support])
    return np.transpose(squares)
