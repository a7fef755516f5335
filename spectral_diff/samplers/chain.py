"""A sampler's steps applied to a batch of modes. Values come and go in the user's units."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.program import Function, Program
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.pool import CHUNK, chunks
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes, Response
from spectral_diff.model.problem import Problem

ABAR = 0  # the first two columns of every table
ABAR_PREV = 1
_GROWTH = 3  # the rows of a watched jump, from `loops.watch`
_TOP = 4
_LEAST_A = 5
_ROUND_OFF = 1e-7  # the error of one step on float32 images
_WORK = 1 << 23  # modes × steps in one task: some milliseconds
_seeing_cut: set[Function] = set()


def sees_cut(rule: Function) -> Function:
    """Mark a built-in rule that takes a negative g to mean a frequency that its sampler cuts."""
    _seeing_cut.add(rule)
    return rule


class DivergenceError(ArithmeticError):
    """The chain has blown up, so it has no image to return."""


@dataclass(frozen=True, eq=False)
class Chain:
    """The compiled rules and the table of one sampler, for one `data_range`."""

    step: Program
    start_rule: Program | None  # None is white noise
    table: NDArray  # a row per step, in the order taken
    data_range: float
    guided: bool  # whether it is an unguided step, less a pull that vanishes with λ
    noisy: bool  # whether its steps are known to add noise that dwarfs round-off
    cut: NDArray | None  # the frequencies (F,) at which rules under `sees_cut` get −g
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "cuda"):
            raise ValueError(f'device must be "cpu" or "cuda", got {self.device!r}.')
        if self.device == "cuda":
            _cuda().require()

    def _loop(self, name: Literal["recursion", "track"]) -> Callable[..., Any]:
        if self.device == "cuda":
            return partial(getattr(_cuda(), name), self.step)
        return getattr(self.step, name)

    def parts(self, problem: Problem) -> list[Part]:
        """The tasks of a recursion over a whole spectrum."""
        grid = problem.prior.fourier.grid
        lam = problem.prior.fourier.lam
        if self.device == "cuda":
            return grid.parts(8 * CHUNK)
        length = min(_WORK // len(self.table), CHUNK, max(grid.size // 8, 1024))
        length = max(length // loops.RUN * loops.RUN, min(length, loops.RUN))
        idle = [self.guided and c > 0 and not magnitude(lam[c]) for c in range(grid.channels)]
        lengths = [max(length, min(CHUNK, 8 * length)) if x else length for x in idle]
        return [(c, block) for c, n in enumerate(lengths) for block in chunks(grid.size, n)]

    def condensed(self, problem: Problem, part: Part) -> Modes:
        """The modes of a part; or, if the chain cannot tell them apart, one that weighs as all."""
        form = problem.prior.fourier
        first = part[1].start
        if not self.guided or self.start_rule or form.mu[part].size or form.lam[part].max():
            return problem.modes(part)
        weight = form.grid.weights(part[1]).sum(keepdims=True)
        return problem.modes((part[0], slice(first, first + 1)))._replace(weight=weight)

    def arguments(
        self, modes: Modes, program: Program | None = None
    ) -> tuple[NDArray, NDArray, float]:
        """(λ, g, σ²) in the chain's units, for the step rule or another."""
        g = modes.g
        if self.cut is not None and (program or self.step).rule.function in _seeing_cut:
            g = np.where(self.cut[modes.frequencies], -g, g)
        return modes.lam / self.data_range**2, g, modes.sigma2 / self.data_range**2

    def start(self, modes: Modes) -> Response:
        """The law of y_T."""
        size = len(modes.lam)
        known = len(modes.mu)
        if self.start_rule is None:
            return Response.zero(modes)._replace(variance=np.full(size, self.data_range**2))
        out = np.empty((4, size))
        arguments = *self.arguments(modes, self.start_rule), self.table[:1]
        self.start_rule.run(loops.evaluate, *arguments, out)
        self.start_rule.trace(*arguments, out.sum(axis=0))
        mean, direct, adjoint, noise = out
        variance = (noise * self.data_range) ** 2
        return Response(mean[:known], direct if direct.any() else None, adjoint, variance)

    def jump(self, modes: Modes, rows: slice = slice(None), *, watched: bool = False) -> NDArray:
        """(P, G, V) of the steps in `rows`, which map ỹ to P ỹ + G r + √V z.

        If `watched`, the rows of `loops.watch` follow.
        """
        lam, g, sigma2 = self.arguments(modes)
        arguments = (lam[:1], g[:1], sigma2) if self.shared(modes) else (lam, g, sigma2)
        out = self._loop("recursion")(*arguments, self.table[rows], watched)
        return self._jump(modes, arguments, out)

    def track(self, modes: Modes, state: NDArray) -> tuple[NDArray, NDArray]:
        """The watched `jump` of all steps, and the sums of `loops.track`.

        `state` is in the chain's units. That of one mode stands for all, if they are `shared`.
        """
        lam, g, sigma2 = self.arguments(modes)
        arguments = lam[: state.shape[1]], g[: state.shape[1]], sigma2
        out, sums = self._loop("track")(*arguments, self.table, state)
        return self._jump(modes, arguments, out), sums * self.data_range**2

    def shared(self, modes: Modes) -> bool:
        """Whether one scalar chain serves all these modes."""
        return self.guided and not modes.lam.any()

    def _jump(
        self, modes: Modes, arguments: tuple[NDArray, NDArray, float], out: NDArray
    ) -> NDArray:
        if not self.step.rule.built_in:  # which spares ours the sum
            self.step.trace(*arguments, self.table, out[:3].sum(axis=0))
        out[2] *= self.data_range**2
        return np.broadcast_to(out, (len(out), len(modes.lam)))

    def carry(self, modes: Modes, law: Response, jump: NDArray, rows: slice) -> Response:
        """The law after the steps in `rows`, from the law before them and their `jump`."""
        P, G, V = jump[:3]
        n = len(modes.mu)
        before, after = _roots(self.table[rows])
        return Response(
            after + P[:n] * (law.carry - before) - G[:n] * modes.g[:n],
            None if law.direct is None else P * law.direct,
            P * law.gain + G,
            P * P * law.variance + V,
        )

    def output(self, modes: Modes, jump: NDArray | None = None) -> Response:
        """The law of y₀, from the `jump` of all steps if that is known."""
        jump = self.jump(modes) if jump is None else jump
        return self.carry(modes, self.start(modes), jump, slice(None))

    def judged_jump(self, modes: Modes) -> NDArray:
        """The `jump` of all steps, watched if `excess` needs that."""
        return self.jump(modes, watched=self.feels_round_off(modes))

    def continued(self, earlier: NDArray | None, jump: NDArray) -> NDArray:
        """`jump`, with a growth that also counts the errors made during the `earlier` one."""
        if earlier is None or len(jump) <= _GROWTH:
            return jump
        joined = jump.copy()
        joined[_GROWTH] = np.fmax(jump[_GROWTH], jump[0] ** 2 * earlier[_GROWTH])
        return joined

    def feels_round_off(self, modes: Modes) -> bool:
        """Whether amplified round-off could outweigh the chain's own noise."""
        return not self.noisy and self.may_amplify(modes)

    def excess(self, modes: Modes, output: Response, jump: NDArray) -> NDArray:
        """Each mode's noise and random bias as a share of 100 (1 + λ). Past 1 it has diverged.

        Round-off counts as noise. A chain that adds none of its own can amplify round-off so much
        that neither it nor its computed law keeps a right digit.
        """
        error = output.variance + modes.scatter(output.minus(modes.posterior()))
        error /= self.data_range**2
        if len(jump) > _GROWTH and not self.noisy:
            error += _ROUND_OFF**2 * jump[_GROWTH]
        return np.fmin(error / self._limit(modes), np.inf)

    def diverged(self, modes: Modes, output: Response, jump: NDArray) -> bool:
        return bool(self.excess(modes, output, jump).max() > 1)

    def surge(self, modes: Modes, jump: NDArray) -> NDArray:
        """Each mode's amplification as a share of 10 √(1 + λ). Past 1 it blows up on the way.

        Without guidance a chain amplifies by up to about √(1 + λ), to reach the prior's scale.
        """
        if len(jump) <= _GROWTH:  # `may_amplify` saw no need to watch
            return np.zeros(len(modes.lam))
        return np.sqrt(jump[_TOP] / self._limit(modes))

    def hazard(self, modes: Modes, jump: NDArray) -> NDArray:
        """Each mode's `surge` or, if guided and that is more, its largest −a. Up to 1 is safe."""
        surge = self.surge(modes, jump)
        return np.maximum(surge, -jump[_LEAST_A]) if self.guided else surge

    def may_amplify(self, modes: Modes) -> bool:
        """Whether these modes need watching, which adds a quarter to the recursion's time.

        Our own guidance pulls harder as λ and g grow, so one frequency can vouch for all.
        """
        if not (self.guided and self.step.rule.built_in):
            return True
        lam, g, sigma2 = self.arguments(modes)
        stiffest = lam.max(keepdims=True), g.max(keepdims=True)
        return self.step.recursion(*stiffest, sigma2, self.table, watched=True)[_LEAST_A, 0] < -1

    def _limit(self, modes: Modes) -> NDArray:
        return 100 * (1 + modes.lam / self.data_range**2)

    def advance(
        self,
        modes: Modes,
        table: NDArray,
        y: NDArray,
        v: NDArray,
        z: NDArray,
        size: NDArray | float,
    ) -> None:
        """Take the steps in `table` on y, in place, with the noise size·z[i] at the i-th."""
        before, after = _roots(table)
        n = len(modes.mu)
        inverse = 1 / (size * self.data_range)
        state = y.astype(complex)
        state[:n] -= before * modes.mu
        state *= inverse
        r = modes.h.conj() * modes.residual(v) * inverse
        arguments = self.arguments(modes)
        self.step.run(loops.advance, *arguments, table, state, r, np.ascontiguousarray(z, complex))
        self.step.trace(*arguments, self.table, state)
        state *= size * self.data_range
        state[:n] += after * modes.mu
        y[...] = state


def _cuda() -> ModuleType:
    return importlib.import_module("spectral_diff.backends.rules.cuda")


def _roots(table: NDArray) -> tuple[float, float]:
    """√ᾱ before the first of these steps and after the last."""
    return math.sqrt(table[0, ABAR]), math.sqrt(table[-1, ABAR_PREV])
