"""Samplers made from a scalar rule, which numba compiles: the fast path for one blur."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.interface import Backend
from spectral_diff.backends.rules.kernel import ScalarKernel
from spectral_diff.backends.rules.program import compile_rule
from spectral_diff.backends.rules.recursion import gpu_for
from spectral_diff.backends.rules.rule import Function, Lift, Rule
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.linear import Linear
from spectral_diff.samplers.noises import ModeNoise, Noise
from spectral_diff.samplers.sampler import Params
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.samplers.stepped import Stepped


def exact_start(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float, float]:
    """A start rule that draws y_T from the true p_T(· | v). Pass it as `start=`."""
    evidence = g * lam + sigma2
    root = math.sqrt(t.abar)
    spread = math.sqrt(t.abar * lam * sigma2 / evidence + t.u)
    return root * sigma2 / evidence, 0.0, root * lam / evidence, spread


class Affine(Stepped, Linear):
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

    _options: ClassVar[tuple[str, ...]] = ("name", "schedule", "start")
    _lifts: ClassVar[tuple[Lift, ...]] = ()  # what turns `_rule` into a step rule
    _guided: ClassVar[bool] = False
    _rule: Rule
    _start: Rule | None = None

    def __init__(
        self,
        step: Function,
        *,
        params: Params | None = None,
        start: Function | None = None,
        schedule: Schedule | None = None,
        name: str | None = None,
    ) -> None:
        self._set(_rule=Rule(step, "step", ("a", "b", "c")))
        self._setup(params or {}, start=start, schedule=schedule, name=name or step.__name__)

    def _set_option(self, key: str, value: Any) -> None:
        if key != "start":
            return super()._set_option(key, value)
        results = "mean", "direct", "adjoint", "noise"
        self._set(_start=None if value is None else Rule(value, "start", results))

    def _adds_noise(self) -> bool:
        """Whether its steps are known to add noise that dwarfs round-off."""
        return False

    def _cut(self, problem: Problem) -> NDArray | None:
        """The frequencies at which it takes the blur to be zero, if any."""
        return None

    def backend(self, problem: Problem, device: str = "cpu") -> Any:
        if isinstance(checks.instance(problem, "problem", Problem), BlockProblem):
            if gpu_for(device) is not None:
                raise ValueError(
                    f'Only one blur runs on a GPU, not {problem.operator}. Pass device="cpu".'
                )
            return self._on_blocks(problem)
        return ScalarKernel(
            step=compile_rule(self._rule, self._fields, *self._lifts),
            start_rule=None if self._start is None else compile_rule(self._start, self._fields),
            table=self._table,
            guided=self._guided,
            noisy=self._adds_noise(),
            cut=self._cut(problem),
            gpu=gpu_for(device),
        )

    def _on_blocks(self, problem: Any) -> Any:
        raise TypeError(
            f"{self.name} is a scalar rule, which needs one blur, not {problem.operator}. Write it "
            "on images, for `sd.Traced`; or as a covariance, for `sd.Guided`."
        )

    def _starts_exactly(self, problem: Problem, *others: Function) -> bool:
        """On blocks, whether the start is `exact_start`. Else it must be white or in `others`."""
        if self._start is not None and self._start.function not in (exact_start, *others):
            raise TypeError(
                f"{self._start} is a scalar rule, which needs one blur, not {problem.operator}. "
                "Keep the sampler's own start, or pass start=sd.exact_start."
            )
        return self._start is not None and self._start.function is exact_start

    def _advance(self, kernel: Any, scaled: Scaled, noise: Noise, y: NDArray, v: NDArray) -> None:
        follow = _follow if isinstance(kernel, ScalarKernel) else self._follow_blocks
        noise.tiling.map(partial(follow, kernel, noise), scaled.batch, y, v, label=noise.label)

    def _follow_blocks(self, kernel: Any, noise: Noise, batch: Any, y: NDArray, v: NDArray) -> None:
        kernel.follow(batch, noise.together(batch.frequencies), y, v)

    def _identity(self) -> tuple:
        return *super()._identity(), self._rule, self._start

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


def _follow(kernel: ScalarKernel, noise: Noise, batch: Batch, y: NDArray, v: NDArray) -> None:
    for c, first, z, scale in noise.pieces(batch.frequencies):
        modes = batch.channel(c)
        if first == 0:
            start = kernel.start(modes)
            y[c] = start.mean(v[c]) + np.sqrt(start.variance) * scale * z[0]
        else:
            kernel.advance(modes, slice(first - 1, first - 1 + len(z)), y[c], v[c], z, scale)
