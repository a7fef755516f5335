"""Samplers whose step is, along each singular direction of A,

    ỹ′ = kept · ỹ + estimated · (x̂₀ − μ) + b Aᵀ(v − A μ) + c z,   with ỹ = y − √ᾱ μ.

A mixture is a rule that gives those four numbers, from g alone. Under one blur it becomes a step
rule, for the scalar kernel. Under any other operator it is written on images, and traced.
"""

import math
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.program import Program, compile_rule
from spectral_diff.backends.rules.rule import Function, Rule
from spectral_diff.backends.tapes.frame import Frame, inverse, planes_as_images
from spectral_diff.backends.tapes.kernel import TapeKernel
from spectral_diff.backends.tapes.model import Image, Model
from spectral_diff.backends.tapes.tracer import Fixed, Tracer
from spectral_diff.engine.basis import product
from spectral_diff.engine.pool import checkpoint
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.affine import Affine
from spectral_diff.samplers.noises import Noise
from spectral_diff.samplers.sampler import Params

Mix = tuple[float, float, float, float]


def after_the_denoiser(mixture: Function) -> Function:
    """The step rule, where x̂₀ is the denoiser's."""

    def step(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float]:
        kept, estimated, b, c = mixture(lam, g, sigma2, t)
        return kept + estimated * math.sqrt(t.abar) * lam / (t.abar * lam + t.u), b, c

    return step


class Mixture(Affine):
    """A mixture's `t` also has `solver_unseen`: 1 if g = 0 stands for what A leaves out."""

    _lifts = (after_the_denoiser,)
    _own_start: ClassVar[tuple[Function, ...]] = ()  # rules that read g alone

    def _make(self, mixture: Function, params: Params, **options: Any) -> None:
        self._set(_rule=Rule(mixture, "mixture", ("kept", "estimated", "b", "c")))
        self._setup(params, **options)

    def _columns(self) -> dict[str, NDArray]:
        return self.schedule.columns() | {"solver_unseen": np.zeros(len(self.schedule))}

    def _estimate(self, m: Any, x: Image, level: float, t: Any) -> Image:
        """x̂₀ on images, as `_lifts` has it on a mode."""
        return m.denoise(x, level)

    def _on_blocks(self, problem: BlockProblem) -> TapeKernel:
        exact_start = self._starts_exactly(problem, *self._own_start)
        tape = Tracer(Scaled(problem)).trace(_OnImages(self, problem).chain)
        top = float(self.schedule.sigmas[-1])
        return TapeKernel(tape, problem, top, exact_start, self._cut(problem))

    def _follow_blocks(
        self, kernel: TapeKernel, noise: Noise, batch: Any, y: NDArray, v: NDArray
    ) -> None:
        steps = _OnImages(self, kernel.problem)
        m = Frame.of(kernel.problem, batch, kernel.cut)
        seen = m.observation(v)
        for first, noises in noise.together(batch.frequencies):
            for number, z in enumerate(noises, first):
                checkpoint()
                if number:
                    y[...] = steps.step(m, seen, m.image(y), m.image(z), number - 1)[:, 0]
                elif kernel.exact_start:
                    t = steps.level(0)
                    y[...] = batch.posterior().noised(t.abar, t.u).draw(v, z)
                else:
                    v_as_image = partial(_as_image, kernel.problem, batch, v)
                    y[...] = steps.start(m, seen, v_as_image, m.image(z))[:, 0]


def _as_image(problem: Problem, batch: Any, v: NDArray) -> NDArray:
    return product(planes_as_images(problem, batch)[0], v[:, None])


class _OnImages:
    """A mixture's start and steps, for a model `m` that may be a tracer or a frame."""

    def __init__(self, sampler: Mixture, problem: Any) -> None:
        self._sampler = sampler
        self._same_shape = problem.observed.shape == problem.prior.shape
        self._rule = compile_rule(sampler._rule, sampler._fields)
        self._table = sampler._table.copy()
        unseen = problem.pipeline.seen.sum() < problem.modes.grid.channels
        self._table[:, sampler._fields.index("solver_unseen")] = unseen

    def level(self, row: int) -> Any:
        return self._rule.step_type._make(self._table[row].tolist())

    def chain(self, m: Model, v: Image) -> Image:
        y = self.start(m, v, lambda: v, m.noise())
        for row in range(len(self._table)):
            t = self.level(row)
            m.report(y / math.sqrt(t.abar), math.sqrt(t.u / t.abar))
            y = self.step(m, v, y, m.noise(), row)
        return y

    def start(self, m: Any, v: Image, v_as_image: Any, z: Image) -> Image:
        """A v of another shape than x stands for the least image that explains it."""
        rule = self._sampler._start
        if rule is None or rule.function not in self._sampler._own_start:
            return z
        values = _Values(compile_rule(rule, self._sampler._fields), m.sigma, self._table[:1])
        _, direct, _, spread = values.at_zero
        along = m.spectral(Fixed(values.at, 2), v) + m.spectral(Fixed(values.slope, 3), m.A(z))
        y = spread * z + m.At(along)
        if direct and self._same_shape:
            return y + direct * v_as_image()
        return y + direct * m.At(m.spectral(inverse, v))

    def step(self, m: Any, v: Image, y: Image, z: Image, row: int) -> Image:
        """A function of AᵀA is f(0) + Aᵀ slope(A Aᵀ) A, where slope(g) = (f(g) − f(0))/g."""
        t = self.level(row)
        root = math.sqrt(t.abar)
        estimate = self._sampler._estimate(m, y / root, math.sqrt(t.u / t.abar), t)
        values = _Values(self._rule, m.sigma, self._table[row : row + 1])
        after = math.sqrt(t.abar_prev) * m.mean
        along = m.spectral(Fixed(values.at, 2), v - m.A(m.mean))
        for i, image in ((0, y - root * m.mean), (1, estimate - m.mean), (3, z)):
            after = after + values.at_zero[i] * image
            along = along + m.spectral(Fixed(values.slope, i), m.A(image))
        return after + m.At(along)


class _Values:
    """A rule's four results at one step, as functions of g. A cut g is negative."""

    def __init__(self, rule: Program, sigma: float, row: NDArray) -> None:
        self._rule = rule
        self._arguments = sigma**2, row
        self.at_zero = self._all(np.zeros(1))[:, 0].tolist()

    def _all(self, g: NDArray) -> NDArray:
        out = np.empty((4, len(g)))
        self._rule.run(loops.evaluate, g, g, *self._arguments, out)
        return out

    def at(self, i: int, g: NDArray) -> NDArray:
        return self._all(g)[i]

    def slope(self, i: int, g: NDArray) -> NDArray:
        return (self.at(i, g) - self.at_zero[i]) / np.abs(g + (g == 0))
