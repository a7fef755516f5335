"""Samplers that are linear, and so have an exact Gaussian law."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from numpy.typing import NDArray

from spectral_diff.backends.interface import Backend, NonlinearError
from spectral_diff.model import checks
from spectral_diff.model.blocks.batch import BlockLaw
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.problem import Problem
from spectral_diff.model.stores import Store, store_for
from spectral_diff.model.tiling import place
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.sampler import Sampler


@dataclass(frozen=True, eq=False)
class Solution:
    """A sampler's recursion on one problem, after which any observation costs only FFTs."""

    problem: Problem
    _laws: Store

    def law(self, v: ArrayIn) -> Gaussian:
        """The exact law of the chain's output, for the observation v."""
        return self._laws.given(v)


class Linear(Sampler):
    """A sampler whose output has an exact law. Reports and tuners take any of these."""

    def backend(self, problem: Problem, device: str = "cpu") -> Any:
        raise NotImplementedError

    def solve(self, problem: Problem, *, device: str = "cpu") -> Solution:
        """Run the recursion once, for the laws of many observations.

        Raises:
            DivergenceError: If the chain blows up.
        """
        scaled = Scaled(problem)
        backend = self.backend(problem, device).surveyed(scaled)
        laws = store_for(problem)
        source = partial(self._law, backend, scaled)
        backend.tiling(scaled.grid).map(laws.put, place, source, label=self.name)
        return Solution(problem, laws)

    def law(self, problem: Problem, v: ArrayIn, *, device: str = "cpu") -> Gaussian:
        """The exact law of the chain's output. `solve` keeps the recursion; this keeps nothing.

        Raises:
            DivergenceError: If the chain blows up.
        """
        scaled = Scaled(problem)
        backend = self.backend(problem, device).surveyed(scaled)
        tiling = backend.tiling(scaled.grid)
        if isinstance(problem, BlockProblem):
            return problem.given(v, partial(self._law_given, backend, scaled), tiling, self.name)
        modes = problem.analyse(v)
        laws = partial(self._law, backend, scaled)
        return Gaussian.of(problem.prior.fourier.given(modes, laws, tiling, self.name))

    def _law(self, backend: Backend, scaled: Scaled, part: slice) -> LinearLaw:
        """The law of y₀, in the image's units."""
        outcome = backend.solve(scaled.batch(part))
        if outcome.diverged:
            raise self.divergence()
        return scaled.law(outcome.law)

    def _law_given(self, kernel: Any, scaled: Scaled, part: slice, v: NDArray) -> BlockLaw:
        """The same on blocks, for one observation."""
        law = kernel.given(scaled.batch(part), v.astype(complex) / scaled.unit)
        if law is None:
            raise self.divergence()
        return scaled.law(law)


def no_law(sampler: Sampler) -> NonlinearError:
    return NonlinearError(
        f"{sampler.name} is not linear: its step divides by a norm, so its output has no "
        "Gaussian law. Draw from it with `run`, and estimate its error with `sd.audit`."
    )


def require_linear(sampler: Any) -> Linear:
    """`sampler`, which must be of a kind that has an exact law."""
    if callable(sampler) and not isinstance(sampler, type):
        raise TypeError(
            f"sampler must be a Sampler, got {sampler!r}. Wrap it: sd.Traced(function)."
        )
    if not isinstance(checks.instance(sampler, "sampler", Sampler), Linear):
        raise no_law(sampler)
    return sampler
