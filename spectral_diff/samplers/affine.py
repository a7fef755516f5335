"""The second level: a chain that is affine, and so has an exact Gaussian law."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.blocks.kernel import BlockKernel
from spectral_diff.backends.interface import Backend
from spectral_diff.backends.rules.kernel import ScalarKernel
from spectral_diff.backends.rules.rule import Function, Rule
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.batch import BlockLaw
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.problem import Problem
from spectral_diff.model.stores import Store, store_for
from spectral_diff.model.tiling import place
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.noises import ModeNoise
from spectral_diff.samplers.sampler import Params, Sampler
from spectral_diff.samplers.schedule import Schedule


def exact_start(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float, float]:
    """A start rule that draws y_T from the true p_T(· | v). Pass it as `start=`."""
    evidence = g * lam + sigma2
    root = math.sqrt(t.abar)
    spread = math.sqrt(t.abar * lam * sigma2 / evidence + t.u)
    return root * sigma2 / evidence, 0.0, root * lam / evidence, spread


@dataclass(frozen=True, eq=False)
class Solution:
    """A sampler's recursion on one problem, after which any observation costs only FFTs."""

    problem: Problem
    _laws: Store

    def law(self, v: ArrayIn) -> Gaussian:
        """The exact law of the chain's output, for the observation v."""
        return self._laws.given(v)


class Affine(Sampler):
    """A sampler made from a step rule, which acts on each frequency as

        ỹ_{t−1} = a ỹ_t + b r + c z,   with ỹ_t = y_t − √ᾱ_t μ and r = h̄ (v − h μ).

    Args:
        step: A plain function `step(lam, g, sigma2, t)` that returns (a, b, c). `t` has `abar`,
            `abar_prev`, `u` = 1 − ᾱ, `u_prev`, `beta`, `step` (from T down to 1) and `params`.
        params: Named numbers, or arrays with one value per step, t = 1 first.
        start: A function of the same arguments that returns (m, d, e, s), for
            y_T = m μ + d v + e Aᵀv + s z. The default is white noise, (0, 0, 0, 1).
        schedule: The noise levels; `Schedule.linear()` by default.
        name: Its label in reports; the function's name by default.
    """

    def __init__(
        self,
        step: Function,
        *,
        params: Params | None = None,
        start: Function | None = None,
        schedule: Schedule | None = None,
        name: str | None = None,
    ) -> None:
        rule = Rule(step, "step", ("a", "b", "c"))
        self._setup(rule, params or {}, start=start, schedule=schedule, name=name or step.__name__)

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
        if isinstance(problem, BlockProblem):
            return problem.given(v, partial(self._law_given, backend, scaled), self.name)
        modes = problem.analyse(v)
        laws = partial(self._law, backend, scaled)
        tiling = backend.tiling(scaled.grid)
        return Gaussian.of(problem.prior.fourier.given(modes, laws, tiling, self.name))

    def _law(self, backend: Backend, scaled: Scaled, part: slice) -> LinearLaw:
        """The law of y₀, in the image's units."""
        outcome = backend.solve(scaled.batch(part))
        if outcome.diverged:
            raise self.divergence()
        return scaled.law(outcome.law)

    def _law_given(self, kernel: BlockKernel, scaled: Scaled, part: slice, v: NDArray) -> BlockLaw:
        """The same on blocks, for one observation."""
        law = kernel.given(scaled.batch(part), v.astype(complex) / scaled.unit)
        if law is None:
            raise self.divergence()
        return scaled.law(law)

    def _require_stable(self, kernel: Backend, scaled: Scaled) -> None:
        kernel = kernel.surveyed(scaled)
        tiling = kernel.tiling(scaled.grid)
        tiling.map(lambda law: None, partial(self._law, kernel, scaled), label=self.name)

    def snapshots(
        self, problem: Problem, v: ArrayIn, times: Sequence[int], *, rng: Seed = None
    ) -> NDArray:
        """y_t of one trajectory at each of `times` (0 to T), stacked in the order given.

        It jumps from each time to the next with the exact joint law, and takes no step between.
        """
        if isinstance(problem, BlockProblem):
            raise TypeError(
                f"snapshots needs one blur, not {problem.operator}. Call `step` in a loop, and "
                "keep the states that you want."
            )
        scaled = Scaled(problem)
        v = scaled.analyse(v)
        steps = len(self.schedule)
        given = checks.numbers(times, "times").reshape(-1)
        taken = np.array([steps - checks.count(t, "Each of times", 0, steps) for t in given])
        require_memory(2 * len(taken) * v.nbytes, f"{len(taken)} snapshots of {scaled.grid.shape}")
        out = np.empty((len(taken), *v.shape), v.dtype)
        stops = sorted({0, steps, *taken.tolist()})
        kernel = self.backend(problem).surveyed(scaled, stops)
        noise = ModeNoise(kernel.tiling(scaled.grid), scaled.grid.channels, rng)
        leap = partial(self._leap, kernel, noise, stops, taken)
        noise.tiling.map(leap, scaled.batch, v, out, label=self.name)
        return self._image(scaled.synthesise(out))

    def _leap(
        self,
        kernel: ScalarKernel,
        noise: ModeNoise,
        stops: list[int],
        taken: NDArray,
        batch: Batch,
        v: NDArray,
        out: NDArray,
    ) -> None:
        """Put into out[i] the state after taken[i] steps."""
        white = noise.endless(batch.frequencies)
        law = kernel.start(batch)
        y = law.mean(v) + np.sqrt(law.variance) * next(white)
        out[taken == 0] = y
        for stop, leap in zip(stops[1:], kernel.leaps(batch, law, stops), strict=True):
            transition, growth = leap
            added = transition.added
            y = transition.keep * y + added.mean(v) + np.sqrt(added.variance) * next(white)
            out[taken == stop] = y
            law = transition.after(law)
        if limits.excess(batch, law, growth).max() > 1:
            raise self.divergence()


def no_law(sampler: Sampler) -> TypeError:
    return TypeError(
        f"{sampler.name} is not affine: its step couples the frequencies, so its output has no "
        "Gaussian law. Draw from it with `run`, and estimate its error with `sd.audit`."
    )


def require_affine(sampler: Any) -> Affine:
    """`sampler`, which must have an exact law."""
    if not isinstance(checks.instance(sampler, "sampler", Sampler), Affine):
        raise no_law(sampler)
    return sampler
