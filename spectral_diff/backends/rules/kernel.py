"""The scalar kernel: a step rule's loops, run on batches. All values are in the chain's units."""

import importlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.interface import Outcome, Transition, Watch, curve_of
from spectral_diff.backends.rules import colour_curves, curves, loops
from spectral_diff.backends.rules.patches import quadrature, survey
from spectral_diff.backends.rules.patches.atlas import Atlas
from spectral_diff.backends.rules.program import Program
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, checkpoint, chunks, each
from spectral_diff.model.batch import Batch
from spectral_diff.model.grid import Grid
from spectral_diff.model.law import WHITE, LinearLaw
from spectral_diff.model.support import is_null
from spectral_diff.model.tiling import Tiling
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.model.units import Scaled

ALL_STEPS = slice(None)
_WORK = 1 << 23  # blocks × steps in one part: some milliseconds
_FEWEST_STEPS = 64  # in a leap, and
_FEWEST_MODES = 1 << 14  # in a channel, for patches to save time
_PROOF = 8  # times as many, where a rule must first be proved tame
_ZERO = np.zeros(())


class Jump(NamedTuple):
    """What some steps do to each mode: they map ỹ to P ỹ + G r + √V z.

    The last three are the results of `loops.watch`, or None if the steps were not watched.
    """

    P: NDArray
    G: NDArray
    V: NDArray
    growth: NDArray | None = None
    peak_growth: NDArray | None = None
    least_a: NDArray | None = None


@dataclass(frozen=True, eq=False)
class ScalarKernel:
    """The `Backend` of one sampler's compiled rules and table.

    Attributes:
        step: The step rule.
        start_rule: The start rule; None for white noise.
        table: The fields of `t`, with a row per step in the order taken.
        guided: Whether the step is an unguided one, less a pull that vanishes with λ.
        noisy: Whether the steps are known to add noise that dwarfs round-off.
        cut: The frequencies (F,) at which rules under `sees_cut` get −g, if any.
        device: Where the recursion runs.
        atlas: The patches on which it need not, once `surveyed`.
    """

    step: Program
    start_rule: Program | None
    table: NDArray
    guided: bool
    noisy: bool
    cut: NDArray | None
    device: str = "cpu"
    atlas: Atlas | None = None

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f'device must be "cpu" or "cuda", got {self.device!r}.')
        if self.device == "cuda":
            _cuda().require()

    def surveyed(self, scaled: Scaled, stops: Sequence[int] = ()) -> "ScalarKernel":
        """With an atlas for `solve` or, given its `stops`, for `leaps`; if that saves time."""
        leaps = _between(stops) or [ALL_STEPS]
        grid = scaled.grid
        fewest_modes = _FEWEST_MODES * (1 if self.step.rule.built_in else _PROOF)
        if grid.size < fewest_modes or len(self.table) < _FEWEST_STEPS * len(leaps):
            return self
        sample = scaled.batch(grid.sample(min(grid.size // 61, CHUNK)))
        channels = [c for c, lam in enumerate(sample.lam) if not self._one_chain(lam)]
        if not channels or not self.step.is_tame(sample.sigma2, self.table):
            return self
        lam, g, _ = zip(*(self._arguments(sample, c, self.step) for c in channels), strict=True)
        chain = survey.Chain(
            recursion=partial(self._at_nodes, sample.sigma2),
            leaps=leaps,
            steps=len(self.table),
            abar=np.array([self._signal(rows)[0] ** 2 for rows in leaps]),
            sigma2=sample.sigma2,
            guided=self.guided,
            monotone=self._monotone,
            smooth_below=self._smooth_below(sample),
        )
        modes = grid.size * len(channels)
        return replace(self, atlas=survey.survey(chain, np.hstack(lam), np.hstack(g), modes))

    def tiling(self, grid: Grid) -> Tiling:
        if self.device == "cuda" and self.atlas is None:
            return grid.tiling(max(8 * CHUNK // grid.channels, 1))
        in_cache = min(CHUNK, 2 * CHUNK // grid.channels)
        shared_out = max(grid.size // 8, 1024)
        in_time = in_cache if self.atlas else self._modes_at_once
        length = max(min(in_time, in_cache, shared_out), 1)
        whole_runs = length // loops.RUN * loops.RUN
        return grid.tiling(whole_runs or length)

    def solve(self, batch: Batch, watch: Watch = Watch.DIVERGENCE) -> Outcome:
        return self.outcome(batch, self._jump(batch, ALL_STEPS, self._watched(batch, watch)))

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
        most = self._modes_at_once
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

    def outcome(self, batch: Batch, jump: Jump) -> Outcome:
        """What follows from the jump of all steps."""
        start = self.start(batch)
        transition = self._transition(batch, jump, ALL_STEPS)
        law = transition.after(start)
        surge = _ZERO if jump.peak_growth is None else limits.surge(batch.lam, jump.peak_growth)
        hazard = surge
        if self.guided and jump.least_a is not None:
            hazard = np.maximum(surge, -jump.least_a)
        excess = limits.excess(batch, law, None if self.noisy else jump.growth)
        return Outcome(start, transition, law, excess, surge, hazard)

    def leaps(
        self, batch: Batch, stops: Sequence[int]
    ) -> Iterator[tuple[Transition, NDArray | None]]:
        """The transitions between rising counts of steps taken, from 0.

        Each comes with the growth of round-off so far, as `limits.excess` takes it.
        """
        watched = self._watched(batch, Watch.DIVERGENCE)
        growth = None
        for rows in _between(stops):
            jump = self._jump(batch, rows, watched)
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

    def level(self, row: int) -> Any:
        """A rule's argument `t` at the step in this row of the table."""
        return self.step.step_type(*self.table[row])

    @property
    def _driver(self) -> Any:
        """What runs the step's `recursion` and `track`."""
        return _cuda().Driver(self.step) if self.device == "cuda" else self.step

    def _arguments(
        self, batch: Batch, c: int, program: Program, blocks: slice = slice(None)
    ) -> tuple[NDArray, NDArray, float]:
        """A rule's (λ, g, σ²), for the c-th mode of some blocks."""
        g = batch.g
        if self.cut is not None and program.rule.sees_cut:
            g = np.where(self.cut[batch.frequencies], -g, g)
        return batch.lam[c, blocks], g[blocks], batch.sigma2

    def _one_chain(self, lam: NDArray) -> bool:
        """Whether these modes all take the same steps, as they do where nothing guides them."""
        return self.guided and is_null(lam)

    @property
    def _modes_at_once(self) -> int:
        """As many as the recursion takes in some milliseconds."""
        return 8 * CHUNK if self.device == "cuda" else max(_WORK // len(self.table), 1)

    @property
    def _monotone(self) -> bool:
        """Our own guidance pulls harder as λ and g grow, so one mode can vouch for those below."""
        return self.guided and self.step.rule.built_in

    def _smooth_below(self, sample: Batch) -> tuple[float, float]:
        """Our own steps have poles at about λ = −ς², λ g = −σ² and g = −σ², or further out."""
        if not self.step.rule.built_in:
            return 0.0, 0.0
        last = self.level(-1)
        sigma2 = sample.sigma2
        return 4 * min(last.u, sigma2 / max(sample.g.max(), sigma2)), 4 * sigma2

    def _at_nodes(
        self, sigma2: float, lam: NDArray, g: NDArray, rows: slice, watched: bool
    ) -> NDArray:
        """The recursion on λ and g of any shape, shared out on the pool."""
        length = self._modes_at_once
        if self.device == "cpu":
            length = min(length, loops.RUN)
        nodes = np.ravel(lam), np.ravel(g)

        def run_on(run: slice) -> NDArray:
            arguments = nodes[0][run], nodes[1][run], sigma2, self.table[rows]
            return self._driver.recursion(*arguments, watched)

        return np.hstack(each(run_on, chunks(lam.size, length))).reshape(-1, *lam.shape)

    def _jump(self, batch: Batch, rows: slice, watched: bool) -> Jump:
        values = np.empty((len(batch.lam), len(Jump._fields) if watched else 3, len(batch.h)))
        for c, out in enumerate(values):
            one_chain = self._one_chain(batch.lam[c])
            arguments = self._arguments(batch, c, self.step, slice(1 if one_chain else None))
            if self.atlas and rows in self.atlas.leaps and not one_chain:
                self._interpolate(self.atlas, *arguments, rows, out)
            else:
                out[...] = self._driver.recursion(*arguments, self.table[rows], watched)
            self.step.check(*arguments, self.table, out[:3, : len(arguments[0])])
        return Jump(*values.swapaxes(0, 1))

    def _interpolate(
        self, atlas: Atlas, lam: NDArray, g: NDArray, sigma2: float, rows: slice, out: NDArray
    ) -> None:
        """Fill `out` as the recursion would. Modes outside the atlas do take it."""
        out[3:] = 1  # no step on a patch amplifies errors to speak of
        outside = atlas.fill(lam, g, sigma2, rows, out)
        for run in chunks(len(outside), self._modes_at_once):
            checkpoint()
            modes = outside[run]
            arguments = lam[modes], g[modes], sigma2, self.table[rows]
            out[:, modes] = self._driver.recursion(*arguments, watched=len(out) > 3)

    def _transition(self, batch: Batch, jump: Jump, rows: slice) -> Transition:
        """The jump acts on ỹ = y − √ᾱ μ and r = h̄ (v − h μ). The transition acts on y and v."""
        added = LinearLaw(np.empty_like(batch.mu), np.empty_like(batch.mu), jump.V)
        for P, G, mu, offset, gain in zip(jump.P, jump.G, batch.mu, *added[:2], strict=True):
            _added_mean(P, G, mu, batch.h, batch.g, *self._signal(rows), offset, gain)
        return Transition(jump.P, added)

    def _signal(self, rows: slice) -> tuple[float, float]:
        """√ᾱ before the first of these steps and after the last."""
        taken = range(len(self.table))[rows]
        return math.sqrt(self.level(taken[0]).abar), math.sqrt(self.level(taken[-1]).abar_prev)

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
        tracks = curves.Tracks(trial, self.start(batch), self._levels()[0])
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
        return self.outcome(batch, Jump(*rows)), np.array([on_support + off_support, on_support])

    def _states(self, batch: Batch, counts: list[int]) -> Iterator[tuple[LinearLaw, float, float]]:
        """What `curve_of` takes, after each of these rising counts of steps."""
        abar, u = self._levels()
        law = self.start(batch)
        leaps = self.leaps(batch, sorted({0, *counts}))
        for count in counts:
            law = next(leaps)[0].after(law) if count else law
            yield law, abar[count], u[count]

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


def _between(stops: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in itertools.pairwise(stops)]


def _cuda() -> ModuleType:
    return importlib.import_module("spectral_diff.backends.rules.cuda")
