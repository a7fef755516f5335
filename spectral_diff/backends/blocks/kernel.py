"""The block kernel: a guided sampler's chain on batches of blocks. In the chain's units."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.blocks.chain import Coordinates, LawChain, PathChain, engine_for
from spectral_diff.backends.blocks.curves import OwnCurve
from spectral_diff.backends.blocks.pulls import Pulls, adjoint
from spectral_diff.backends.blocks.small import SmallBlocks
from spectral_diff.backends.blocks.state import Setup, State
from spectral_diff.backends.blocks.steps import Steps
from spectral_diff.backends.interface import Verdicts, Watch, curve_of
from spectral_diff.engine import matrices
from spectral_diff.engine.basis import product, times
from spectral_diff.engine.pool import checkpoint
from spectral_diff.engine.progress import progress
from spectral_diff.model.blocks.batch import BlockBatch, BlockLaw
from spectral_diff.model.grid import GOLDEN, Grid
from spectral_diff.model.tiling import Tiling
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.model.units import Scaled

_FEW = 2  # observations in a block, for which the gain costs no more than a mean
_NEAR = 0.1  # of the limit of divergence


@dataclass(frozen=True, eq=False)
class BlockKernel:
    """The `Backend` of some steps. They start from white noise, or from the exact p_T(· | v)."""

    steps: Steps
    exact_start: bool
    cut = None

    def surveyed(self, scaled: Scaled) -> BlockKernel:
        return self

    def tiling(self, grid: Grid) -> Tiling:
        return grid.tiling()

    def whole_curve(self, trials: Trials) -> None:
        return None

    def start(self, batch: BlockBatch) -> BlockLaw:
        """The law of y_T."""
        if self.exact_start:
            return batch.posterior().noised(*self.steps.noise_level(0))
        m, n, blocks = batch.H.shape
        white = matrices.diagonal_matrices(np.ones((n, blocks)))
        return BlockLaw(np.zeros((n, blocks)), np.zeros((n, m, blocks)), white)

    def solve(self, batch: BlockBatch, watch: Watch = Watch.DIVERGENCE) -> BlockOutcome:
        return self.from_start(batch, self.start(batch))

    def from_start(self, batch: BlockBatch, start: BlockLaw) -> BlockOutcome:
        chain = LawChain(self.steps, batch, start)
        chain.advance(len(self.steps))
        return BlockOutcome(self, batch, start, chain.law(), chain.engine.peak())

    def given(self, batch: BlockBatch, v: NDArray) -> BlockLaw | None:
        """The law for one observation, whose mean is its offset; None if the chain diverges.

        It spares the gain, which is up to half the work. One typical observation stands for it in
        the test of divergence, and `solve` has the last word wherever that comes near the limit.
        """
        if len(v) <= _FEW:
            return self.solve(batch).given(v)
        signs = np.where(np.arange(len(v)) * GOLDEN % 1 < 0.5, 1.0, -1.0)
        typical = times(batch.evidence, signs[:, None] * np.ones(v.shape))[:, None]
        start = self.start(batch)
        start = BlockLaw(start.mean(v), product(start.gain, typical), start.covariance)
        data = np.hstack([(v - batch.expected)[:, None], typical])
        chain = LawChain(self.steps, batch, start, data)
        chain.advance(len(self.steps))
        law = chain.law()
        gaps = law.gain - product(batch.gain, typical)
        excess = limits.block_excess(batch.lam, law.variance, gaps, chain.engine.peak())
        return None if excess.max() > _NEAR and self.solve(batch).diverged else law

    def curve(self, trial: Trial) -> tuple[BlockOutcome, NDArray]:
        batch = trial.believed
        start = self.start(batch)
        chain = LawChain(self.steps, batch, start)
        squares = np.empty((2, len(self.steps) + 1))
        own = OwnCurve(trial, chain) if trial.truth is batch else None
        with progress("Curve", len(self.steps)) as report:
            for taken, out in enumerate(squares.T):
                chain.advance(min(taken, 1))
                level = self.steps.noise_level(taken)
                if own:
                    out[...] = own.squares(*level)
                else:
                    out[...] = curve_of(trial, [(chain.law(), *level)])[:, 0]
                report(taken)
        outcome = BlockOutcome(self, batch, start, chain.law(), chain.engine.peak())
        return outcome, np.fmin(squares, np.inf)

    def follow(
        self, batch: BlockBatch, noises: Iterable[tuple[int, NDArray]], y: NDArray, v: NDArray
    ) -> None:
        """Take y (n, B), in place, through runs of noises (k, n, B), each from a number on."""
        chain = None
        for first, z in noises:
            if first == 0:
                y[...] = self.start(batch).draw(v, z[0]) if self.exact_start else z[0]
                continue
            chain = chain or PathChain(self.steps, batch, first - 1, y, v)
            chain.advance(z)
        if chain:
            y[...] = chain.y()

    def score(self, row: int, batch: BlockBatch, y: NDArray, v: NDArray) -> NDArray:
        """s_t(y) at the step in this row: what a step with q = 1 and d = −1/λ_t makes of ỹ."""
        t = self.steps.level(row)._replace(solver_q=1.0)
        data = (v - batch.expected)[:, None]
        pulls = Pulls(Setup(batch.lam, batch.H, len(y), data))
        pull = pulls.at(t, self.steps.slopes(pulls.lam, [row])[0])
        centred = y - t.solver_root * batch.mu
        return pull.step(-1 / (t.abar * pulls.lam + t.u), centred.T[..., None])[..., 0].T

    def loads(self, batch: BlockBatch, every_step: bool = False) -> NDArray:
        """The share (T, B) of the way down to an eigenvalue of −1 that guidance takes each step.

        Only the largest is sure to be exact, unless `every_step` is set. The rest are upper bounds.
        """
        coordinates = Coordinates.of_support(batch)
        m, _, blocks = batch.H.shape
        setup = coordinates.setup(np.empty((m, 0, blocks)))
        engine = engine_for(self.steps, setup, State(np.empty((setup.live, 0, blocks)), None))
        bounds = engine.load_bounds()
        if m == 1 and isinstance(engine, SmallBlocks):
            return bounds
        pulls = Pulls(setup)
        largest = 0.0
        for row in np.argsort(-bounds.max(axis=1)).tolist():
            if not every_step and bounds[row].max() <= largest:
                break
            checkpoint()
            t = self.steps.level(row)
            E = pulls.at(t, self.steps.slopes(pulls.lam, [row])[0]).E
            shared = E / np.sqrt(1 + pulls.diagonals(t)[0])[:, None]
            bounds[row] = np.linalg.eigvalsh(shared @ adjoint(shared))[:, -1]
            largest = max(largest, bounds[row].max())
        return bounds


@dataclass(frozen=True, eq=False)
class BlockOutcome(Verdicts):
    """As `Outcome`, for blocks. `peak` is each block's largest variance on the way."""

    kernel: BlockKernel
    batch: BlockBatch
    start: BlockLaw
    law: BlockLaw
    peak: NDArray

    def restarted(self, start: BlockLaw) -> BlockLaw:
        return self.kernel.from_start(self.batch, start).law

    @cached_property
    def excess(self) -> NDArray:
        gaps = product(self.law.gain - self.batch.gain, self.batch.evidence)
        return limits.block_excess(self.batch.lam, self.law.variance, gaps, self.peak)

    @property
    def surge(self) -> NDArray:
        return limits.surge(self.batch.lam.max(axis=0), self.peak)

    @property
    def hazard(self) -> NDArray:
        return np.maximum(self.surge, 2 * self.kernel.loads(self.batch).max(axis=0) - 1)
