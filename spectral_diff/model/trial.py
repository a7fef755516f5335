"""Judging a linear law against the true problem, which need not be the one that it was made for."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.model import checks
from spectral_diff.model.batch import Batch
from spectral_diff.model.coupled import CoupledLaw
from spectral_diff.model.law import LinearLaw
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

    believed: Batch
    truth: Batch
    turn: NDArray | None = None
    v: NDArray | None = None

    def blocks(self, run: slice) -> Trial:
        """The trial on a run of its blocks."""
        batches = self.believed.blocks(run), self.truth.blocks(run)
        return Trial(*batches, cut(self.turn, run), cut(self.v, run))

    def turned(self, law: LinearLaw) -> Law:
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


class Trials:
    """A source of a `Trial` for any part, in the units of the believed problem's chains."""

    def __init__(
        self, problem: Problem, truth: Problem | None, v: checks.ArrayIn | None = None
    ) -> None:
        self.believed = Scaled(problem)
        self.truth = self.believed
        if truth is not None:
            self.truth = Scaled(_same_layout(problem, truth), self.believed.unit)
        self.coupled = not bases.same(self.believed.basis, self.truth.basis)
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
        return Trial(believed, truth, turn, cut(self.v, part))


def _same_layout(problem: Problem, truth: Problem) -> Problem:
    believed = problem.prior
    true = checks.instance(truth, "truth", Problem).prior
    if believed.fourier.grid != true.fourier.grid:
        raise ValueError(
            f"truth must have the problem's shape, {believed.shape} with channel_axis="
            f"{believed.channel_axis}; got {true.shape} with channel_axis={true.channel_axis}. "
            "Build both priors on the same layout."
        )
    return truth
