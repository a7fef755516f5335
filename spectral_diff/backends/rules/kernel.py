"""The scalar kernel: a step rule's loops, run on batches. All values are in the chain's units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.interface import Outcome, Transition, Watch, curve_of
from spectral_diff.backends.rules import colour_curves, curves, loops
from spectral_diff.backends.rules.patches import quadrature
from spectral_diff.backends.rules.program import Program
from spectral_diff.backends.rules.recursion import ALL_STEPS, Jump, Recursion, between
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import chunks
from spectral_diff.model.batch import Batch
from spectral_diff.model.law import WHITE, LinearLaw
from spectral_diff.model.trial import Trial, Trials

_ZERO = np.zeros(())


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalarKernel(Recursion):
    """The `Backend` of one sampler's compiled rules and table.

    Attributes:
        start_rule: The start rule; None for white noise.
        noisy: Whether the steps are known to add noise that dwarfs round-off.
    """

    start_rule: Program | None
    noisy: bool

    def solve(self, batch: Batch, watch: Watch = Watch.DIVERGENCE) -> Outcome:
        start = self.start(batch)
        watched = self._watched(batch, watch)
        jump = self._jump(batch, ALL_STEPS, watched, self._far_out(batch, start))
        return self.outcome(batch, start, jump)

    def curve(self, trial: Trial) -> tuple[Outcome, NDArray]:
        if trial.turn is None:
            return self._tracked_curve(trial)
        outcome = self.solve(trial.believed, Watch.SAFETY)
        squares, left = colour_curves.curve(trial, self.start, self._histories, self._levels())
        if left.any():
            states = self._states(trial.believed, np.flatnonzero(left).tolist())
            squares[:, left] = curve_of(trial, states)
        return outcome, np.fmin(squares, np.inf)

    def whole_curve(self, trials: Trials) -> NDArray | None:
        own_model = not trials.mismatched and trials.believed.problem.prior.fourier.mu.constant
        if self.atlas is None or self.start_rule is not None or not own_model:
            return None
        tiling = self.tiling(trials.believed.grid)
        most = self.modes_at_once
        return quadrature.curve(self.atlas, trials, tiling, lambda x: self.curve(x)[1], most)

    def start(self, batch: Batch) -> LinearLaw:
        """The law of y_T."""
        if self.start_rule is None:
            return WHITE
        values = np.empty((len(batch.lam), 4, len(batch.h)))
        for c, out in enumerate(values):
            arguments = *self._arguments(batch, c, self.start_rule), self.table[:1]
            self.start_rule.run(loops.evaluate, *arguments, out)
            self.start_rule.check(*arguments, out)
        of_mean, of_v, of_adjoint, of_noise = values.swapaxes(0, 1)
        return LinearLaw(of_mean * batch.mu, of_v + of_adjoint * batch.h.conj(), of_noise**2)

    def outcome(self, batch: Batch, start: LinearLaw, jump: Jump) -> Outcome:
        """What follows from the start and the jump of all steps."""
        transition = self._transition(batch, jump, ALL_STEPS)
        law = transition.after(start)
        surge = _ZERO if jump.peak_growth is None else limits.surge(batch.lam, jump.peak_growth)
        hazard = surge
        if self.guided and jump.least_a is not None:
            hazard = np.maximum(surge, -jump.least_a)
        excess = limits.excess(batch, law, None if self.noisy else jump.growth)
        return Outcome(start, transition, law, excess, surge, hazard)

    def leaps(
        self, batch: Batch, start: LinearLaw, stops: Sequence[int]
    ) -> Iterator[tuple[Transition, NDArray | None]]:
        """The transitions between rising counts of steps taken, from 0.

        Each comes with the growth of round-off so far, as `limits.excess` takes it.
        """
        watched = self._watched(batch, Watch.DIVERGENCE)
        far_out = self._far_out(batch, start)
        growth = None
        for rows in between(stops):
            jump = self._jump(batch, rows, watched, far_out)
            if jump.growth is not None:
                earlier = 0.0 if growth is None else jump.P**2 * growth
                growth = np.fmax(jump.growth, earlier)
            yield self._transition(batch, jump, rows), growth

    def advance(
        self, batch: Batch, rows: slice, y: NDArray, v: NDArray, z: NDArray, scale: NDArray
    ) -> None:
        """Take some steps on one channel's y (n,), in place. The i-th has the noise scale·z[i]."""
        (mu,) = batch.mu
        before, after = self._signal(rows)
        centred = y - before * mu
        r = batch.h.conj() * (v - batch.h * mu)
        arguments = self._arguments(batch, 0, self.step)
        z = np.ascontiguousarray(z, complex)
        self.step.run(loops.advance, *arguments, self.table[rows], centred, r, z, scale)
        self.step.check(*arguments, self.table, centred[None])
        y[...] = centred + after * mu

    def _transition(self, batch: Batch, jump: Jump, rows: slice) -> Transition:
        """The jump acts on ỹ = y − √ᾱ μ and r = h̄ (v − h μ). The transition acts on y and v."""
        added = LinearLaw(np.empty_like(batch.mu), np.empty_like(batch.mu), jump.V)
        for P, G, mu, offset, gain in zip(jump.P, jump.G, batch.mu, *added[:2], strict=True):
            _added_mean(P, G, mu, batch.h, batch.g, *self._signal(rows), offset, gain)
        return Transition(jump.P, added)

    def _levels(self) -> tuple[NDArray, NDArray]:
        """ᾱ and 1 − ᾱ after each count of steps, from 0 to T."""
        t = self.step.step_type(*self.table.T)
        return np.append(t.abar[0], t.abar_prev), np.append(t.u[0], t.u_prev)

    def _histories(self, batch: Batch) -> Iterator[tuple[slice, NDArray]]:
        """Runs of counts of steps taken, each with (P, G, V) at those counts."""
        jumps = np.zeros((colour_curves.CHANNELS, 3, len(batch.h)))
        jumps[: len(batch.lam), 0] = 1
        yield slice(0, 1), jumps[:, None].copy()
        for rows in chunks(len(self.table), 128):
            history = np.zeros((len(jumps), rows.stop - rows.start, *jumps.shape[1:]))
            for c in range(len(batch.lam)):
                arguments = *self._arguments(batch, c, self.step), self.table[rows]
                self.step.run(loops.history, *arguments, jumps[c], history[c])
            yield slice(rows.start + 1, rows.stop + 1), history

    def _tracked_curve(self, trial: Trial) -> tuple[Outcome, NDArray]:
        batch = trial.believed
        start = self.start(batch)
        tracks = curves.Tracks(trial, start, self._levels()[0])
        rows = np.empty((len(Jump._fields), *batch.lam.shape))
        squares = np.zeros((2, len(self.table) + 1))
        for c in range(len(batch.lam)):
            state, constant = tracks.state(c, self._one_chain(batch.lam[c]))
            arguments = self._arguments(batch, c, self.step, slice(state.shape[1]))
            found, tracked = self._driver.track(*arguments, self.table, state)
            self.step.check(*arguments, self.table, found[:3])
            rows[:, c] = found
            squares += tracked + constant
        on_support, off_support = np.fmin(squares, np.inf)
        outcome = self.outcome(batch, start, Jump(*rows))
        return outcome, np.array([on_support + off_support, on_support])

    def _states(self, batch: Batch, counts: list[int]) -> Iterator[tuple[LinearLaw, float, float]]:
        """What `curve_of` takes, after each of these rising counts of steps."""
        abar, u = self._levels()
        law = self.start(batch)
        leaps = self.leaps(batch, law, sorted({0, *counts}))
        for count in counts:
            law = next(leaps)[0].after(law) if count else law
            yield law, abar[count], u[count]

    def _far_out(self, batch: Batch, start: LinearLaw) -> NDArray | None:
        """The modes whose start ỹ_T is over twice the size that a patch's error in P allows for."""
        if self.atlas is None:
            return None
        abar = self.level(0).abar
        if self.start_rule is None:
            return power(batch.mu) > 3 / abar
        mean = start.mean(batch.h * batch.mu) - math.sqrt(abar) * batch.mu
        square = power(mean) + start.widened(start, batch.evidence).variance
        return square > 4 * (abar * batch.lam + 1)

    def _watched(self, batch: Batch, watch: Watch) -> bool:
        """Whether to follow the growth of errors, which adds a quarter to the recursion's time."""
        if watch is Watch.DIVERGENCE and self.noisy:
            return False
        if watch is Watch.MARGIN or not self._monotone:
            return True
        stiffest = np.array([batch.lam.max()]), np.array([batch.g.max()]), batch.sigma2
        *_, least_a = self.step.recursion(*stiffest, self.table, watched=True)
        return least_a[0] < -1


@kernel
def _added_mean(
    P: NDArray,
    G: NDArray,
    mu: NDArray,
    h: NDArray,
    g: NDArray,
    before: float,
    after: float,
    offset: NDArray,
    gain: NDArray,
) -> None:
    for i in range(len(h)):
        of_mean = after - P[i] * before - G[i] * g[i]
        offset[i] = complex(of_mean * mu[i].real, of_mean * mu[i].imag)
        gain[i] = complex(G[i] * h[i].real, -G[i] * h[i].imag)
