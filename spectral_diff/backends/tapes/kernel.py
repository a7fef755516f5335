"""The tape's kernel: a traced function's exact law on any batch. In the chain's units."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.blocks.curves import LawCurve
from spectral_diff.backends.interface import Verdicts, Watch, curve_of
from spectral_diff.backends.tapes.laws import Laws, Stretch
from spectral_diff.backends.tapes.plan import Plan, forward
from spectral_diff.backends.tapes.tape import State, Tape
from spectral_diff.engine import lanes
from spectral_diff.engine.basis import product
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import get_threads
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.batch import BlockBatch, BlockLaw
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import Tiling
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.model.units import Scaled

_MODES = 1 << 13  # in a part, under one blur
_ENTRIES = 1 << 15  # of a register, below which Python takes longer than the sweep
_REGISTER_VALUES = 1 << 21  # in all of a part's registers


@dataclass(frozen=True, eq=False)
class TapeKernel:
    """The `Backend` of a tape on one problem.

    Attributes:
        top: The schedule's noisiest level, at which the chain is meant to start.
        exact_start: Whether its first state is replaced by a draw from the exact law there.
        cut: The observed values (m, F) at which spectral functions get −g, if any.
    """

    tape: Tape
    problem: Problem
    top: float
    exact_start: bool = False
    cut: NDArray | None = None

    def surveyed(self, scaled: Scaled) -> TapeKernel:
        return self

    def whole_curve(self, trials: Trials) -> None:
        if not self.tape.states:
            raise no_states("A curve")

    def tiling(self, grid: Grid) -> Tiling:
        n = grid.channels
        on_blocks = isinstance(self.problem, BlockProblem)
        values = self._whole.plan.registers * (n**2 if on_blocks else n)
        require_memory(
            16 * values * min(grid.size, get_threads()),
            f"Following {self._whole.plan.registers} images at once, in blocks of {n} values,",
            "Keep fewer images in the function's lists, or use a smaller cell.",
        )
        usual = max(grid.tiling().length, _ENTRIES // n**2) if on_blocks else max(_MODES // n, 1)
        length = max(min(usual, _REGISTER_VALUES // values), 1)
        return grid.tiling(length // lanes.WIDTH * lanes.WIDTH or length)

    def solve(self, batch: Any, watch: Watch = Watch.DIVERGENCE) -> TapeOutcome:
        laws = Laws(self.tape, self.problem, batch, self.cut)
        if self.exact_start:
            joint, growth = laws.advance(self._after_start, self._exact(laws, batch))
        else:
            joint, growth = laws.advance(self._whole, None)
        scale = self.tape.output.scale
        return TapeOutcome(self, laws, batch, laws.first_of(joint, scale), scale * scale * growth)

    def given(self, batch: BlockBatch, v: NDArray) -> BlockLaw | None:
        return self.solve(batch).given(v)

    def curve(self, trial: Trial) -> tuple[TapeOutcome, NDArray]:
        outcome = self.solve(trial.believed)
        states = itertools.chain(self._reported(outcome), [(outcome.law, 1.0, 0.0)])
        own_blocks = isinstance(trial.believed, BlockBatch) and trial.truth is trial.believed
        if not own_blocks or self.tape.mixes:
            return outcome, np.fmin(curve_of(trial, states), np.inf)
        squares = list(itertools.starmap(LawCurve(trial).squares, states))
        return outcome, np.fmin(np.transpose(squares), np.inf)

    def _reported(self, outcome: TapeOutcome) -> Iterator[tuple[Any, float, float]]:
        """What `curve_of` takes, at each state that the function reported."""
        laws = outcome.laws
        joint = None
        for state, stretch in zip(self.tape.states, self._stretches, strict=True):
            if joint is None and self.exact_start:
                joint = self._exact(laws, outcome.batch)
            else:
                joint, _ = laws.advance(stretch, joint)
            yield laws.first_of(joint, _to_chain(state)), state.abar, state.u

    def _exact(self, laws: Laws, batch: Any) -> BlockLaw:
        first = self.tape.states[0]
        return laws.joint_of(batch.posterior().noised(first.abar, first.u), _to_chain(first))

    def restarted(self, laws: Laws, start: Any) -> Any:
        """The output's law from this law of y_T; None if the first state is not all of y_T."""
        for first in self.tape.states[:1]:
            at_the_top = math.isclose(first.level2, self.top**2, rel_tol=1e-9)
            if at_the_top and first.scale and len(self.tape.alive(first)) == 1:
                joint, _ = laws.advance(self._after_start, laws.joint_of(start, _to_chain(first)))
                return laws.first_of(joint, self.tape.output.scale)
        return None

    @cached_property
    def _whole(self) -> Stretch:
        return Stretch.of(self.tape, None, self.tape.output)

    @cached_property
    def _after_start(self) -> Stretch:
        return Stretch.of(self.tape, self.tape.states[0], self.tape.output)

    @cached_property
    def _stretches(self) -> list[Stretch]:
        states = self.tape.states
        return [Stretch.of(self.tape, *pair) for pair in zip([None, *states], states, strict=False)]

    @cached_property
    def forward(self) -> Plan:
        return forward(self.tape)


@dataclass(frozen=True, eq=False)
class TapeOutcome(Verdicts):
    """As `Outcome`. `growth` is the most that the square of an error is multiplied, to the end."""

    kernel: TapeKernel
    laws: Laws
    batch: Any
    law: Any
    growth: NDArray

    def restarted(self, start: Any) -> Any:
        return self.kernel.restarted(self.laws, start)

    @cached_property
    def _peak(self) -> NDArray:
        """The largest square on the way. It takes a sweep of its own."""
        return self.laws.largest(self.kernel.forward)

    @cached_property
    def excess(self) -> NDArray:
        batch = self.batch
        if isinstance(batch, Batch):
            return limits.excess(batch, self.law, self.growth.reshape(batch.lam.shape))
        gaps = product(self.law.gain - batch.gain, batch.evidence)
        variance = limits.with_round_off(self.law.variance, self.growth)
        return limits.block_excess(batch.lam, variance, gaps, self._peak)

    @property
    def surge(self) -> NDArray:
        lam = self.batch.lam
        if isinstance(self.batch, Batch):
            return limits.surge(lam, self._peak.reshape(lam.shape))
        return limits.surge(lam.max(axis=0), self._peak)

    @property
    def hazard(self) -> NDArray:
        return self.surge


def _to_chain(state: State) -> float:
    """What takes a state's node to y = √ᾱ x."""
    return state.scale * math.sqrt(state.abar)


def no_states(subject: str) -> ValueError:
    return ValueError(
        f"{subject} needs the chain's states, and the function reports none. Call "
        "m.report(x, level) at the top of its loop."
    )
