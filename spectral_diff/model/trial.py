"""Judging a linear law against the true problem, which need not be the one that it was made for."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.model import checks
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.coupled import CoupledLaw
from spectral_diff.model.problem import Problem
from spectral_diff.model.support import support
from spectral_diff.model.tiling import Part, cut, weighted_sum
from spectral_diff.model.units import Scaled

Law = Any  # a LinearLaw or a CoupledLaw; all the laws of one trial are of one kind


class Errors(NamedTuple):
    """One law against another, at each mode (C, n). An overflow is inf.

    Attributes:
        shift: The difference of the means; with no v, its own mean over all observations.
        bias2: The squared difference of the means; with no v, its mean over all observations.
        spread2: The mode's share of the squared distance between the covariances.
    """

    shift: NDArray
    bias2: NDArray
    spread2: NDArray

    @property
    def squares(self) -> NDArray:
        """Each mode's share of W₂²."""
        return self.bias2 + self.spread2


class Trial(NamedTuple):
    """The same blocks of two problems, each along the eigenvectors of its own prior.

    Attributes:
        believed: What a sampler is told.
        truth: What makes the observations, and has the posterior that a law is judged against.
        turn: The eigenvectors (C, C, n) of `believed` along those of `truth`; None if they agree.
        v: The observation, along those of `truth`. None stands for all that the truth can make.
    """

    believed: Any
    truth: Any
    turn: NDArray | None = None
    v: NDArray | None = None

    def blocks(self, run: slice) -> Trial:
        """The trial on a run of its blocks."""
        batches = self.believed.blocks(run), self.truth.blocks(run)
        return type(self)(*batches, cut(self.turn, run), cut(self.v, run))

    def turned(self, law: Any) -> Law:
        """A law of the believed modes, as one of the true modes."""
        return law if self.turn is None else CoupledLaw.of(law, self.turn)

    def target(self, abar: float = 1.0, u: float = 0.0) -> Law:
        """The true posterior, or the law of √ᾱ x + √u z under it."""
        law = self.truth.posterior()
        law = law.noised(abar, u) if u else law
        return law if self.turn is None else CoupledLaw.of(law)

    def bias(self, law: Law, reference: Law) -> tuple[NDArray, NDArray]:
        """The `shift` and `bias2` of `errors`, which cost far less than its `spread2`."""
        if self.v is None:
            return law.bias(reference, self.truth.expected, self.truth.evidence)
        return law.bias(reference, self.v, None)

    def errors(self, law: Law, reference: Law) -> Errors:
        """The errors between two laws of the true modes."""
        return Errors(*self.bias(law, reference), law.squared_spread(reference))

    def squared_distance(self, law: Law, reference: Law, on_support: bool = False) -> float:
        """W₂² between two laws of the true modes, or between their parts on the true support."""
        if on_support:
            kept = support(self.truth.lam)
            law = law.projected(kept)
            reference = reference.projected(kept)
        return weighted_sum(self.errors(law, reference).squares, self.truth.weight)


class BlockTrial(Trial):
    """The same for two `BlockBatch`es. `v` has the observed planes' coefficients."""

    def turned(self, law: Any) -> Law:
        return law.factored() if self.turn is None else law.factored().turned(self.turn)

    def target(self, abar: float = 1.0, u: float = 0.0) -> Law:
        law = self.truth.posterior()
        return (law.noised(abar, u) if u else law).factored()


class Trials:
    """A source of a `Trial` for any part, in the units of the believed problem's chains."""

    def __init__(
        self, problem: Problem, truth: Problem | None, v: checks.ArrayIn | None = None
    ) -> None:
        if truth is not None:
            problem, truth = _on_the_same_blocks(problem, truth)
        self.believed = Scaled(problem)
        self.truth = self.believed if truth is None else Scaled(truth, self.believed.unit)
        priors = problem.prior.fourier, self.truth.problem.prior.fourier
        self.coupled = not bases.same(*(prior.basis for prior in priors))
        self._kind = BlockTrial if isinstance(problem, BlockProblem) else Trial
        self.v = None if v is None else self.truth.analyse(v)

    @property
    def mismatched(self) -> bool:
        return self.truth is not self.believed

    def __call__(self, part: Part) -> Trial:
        believed = self.believed.batch(part)
        truth = self.truth.batch(part) if self.mismatched else believed
        turn = None
        if self.coupled:
            own = bases.vectors(cut(self.believed.basis, part), *truth.lam.shape)
            true = bases.vectors(cut(self.truth.basis, part), *truth.lam.shape)
            turn = bases.product(bases.adjoint(true), own)
        return self._kind(believed, truth, turn, cut(self.v, part))


def on_common_blocks(problem: Problem, truths: list[Problem | None]) -> list[Trials]:
    """The trials of one problem against each of some truths, all cut into the same blocks."""
    for truth in filter(None, truths):
        problem = _on_the_same_blocks(problem, truth)[0]
    return [Trials(problem, truth) for truth in truths]


def _on_the_same_blocks(problem: Problem, truth: Problem) -> tuple[Problem, Problem]:
    believed = checks.instance(problem, "problem", Problem).prior
    true = checks.instance(truth, "truth", Problem).prior
    if believed.fourier.grid != true.fourier.grid:
        raise ValueError(
            f"truth must have the problem's shape, {believed.shape} with channel_axis="
            f"{believed.channel_axis}; got {true.shape} with channel_axis={true.channel_axis}. "
            "Build both priors on the same layout."
        )
    if not isinstance(problem, BlockProblem) and not isinstance(truth, BlockProblem):
        return problem, truth
    cell = tuple(map(math.lcm, problem.cell, truth.cell, strict=True))
    one, other = (BlockProblem.on_cell(x, cell) for x in (problem, truth))
    same_values = np.array_equal(one.pipeline.seen, other.pipeline.seen)
    if one.observed != other.observed or not same_values:
        raise ValueError(
            f"truth must observe the same values as the problem. They are {problem.operator}, of "
            f"shape {one.observed.shape}, and {truth.operator}, of shape {other.observed.shape}. "
            "Keep the factors and masks; the prior, the PSFs, the mixing and σ may differ."
        )
    return one, other
