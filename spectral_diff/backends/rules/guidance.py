"""Guided chains: the rules that are built on a covariance rule, and what can be read off them.

A lift makes one rule from another. `gain_rule` comes first, and each of the others builds on it.
They use the columns that `Solver` adds to `t`.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.kernel import ScalarKernel
from spectral_diff.backends.rules.patches.atlas import Atlas
from spectral_diff.backends.rules.program import Program, compile_rule
from spectral_diff.backends.rules.recursion import Jump
from spectral_diff.backends.rules.rule import Function, Lift
from spectral_diff.engine.pool import checkpoint, chunks, each
from spectral_diff.model.batch import Batch
from spectral_diff.model.support import is_null


def gain_rule(covariance: Function) -> Function:
    """K = w J/C_t, where J is the denoiser's Jacobian."""

    def gain(lam: float, g: float, sigma2: float, t: Any) -> float:
        lam_t = t.abar * lam + t.u
        # A covariance that is not positive divides by zero here, and is traced from the result.
        return t.weight * t.solver_root * lam / max(lam_t * covariance(lam, g, sigma2, t), 0.0)

    return gain


def step_rule(gain: Function) -> Function:
    """The step (a, b, c); `solvers` gives the formula."""

    def step(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float]:
        b = t.solver_q * gain(lam, g, sigma2, t)
        a = (t.solver_keep * lam + t.solver_k - b * t.solver_root * lam * g) / (t.abar * lam + t.u)
        return a, b, t.solver_c

    return step


def split_rule(gain: Function) -> Function:
    """The unguided a, what guidance takes off it, b and c."""

    def split(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float, float]:
        lam_t = t.abar * lam + t.u
        b = t.solver_q * gain(lam, g, sigma2, t)
        unguided = (t.solver_keep * lam + t.solver_k) / lam_t
        return unguided, b * t.solver_root * lam * g / lam_t, b, t.solver_c

    return split


def load_rule(gain: Function) -> Function:
    """The share of the way from the unguided a down to −1 that guidance takes."""

    def load(lam: float, g: float, sigma2: float, t: Any) -> float:
        pull = t.solver_q * gain(lam, g, sigma2, t) * t.solver_root * lam * g
        return pull / ((t.abar + t.solver_keep) * lam + t.u + t.solver_k)

    return load


class Denoised(NamedTuple):
    """What the exact denoiser x̂₀ makes of y_t: ỹ, 1/λ_t, its Jacobian J, and v − h x̂₀."""

    centred: NDArray
    precision: NDArray
    jacobian: NDArray
    misfit: NDArray

    @classmethod
    def of(cls, batch: Batch, t: Any, y: NDArray, v: NDArray) -> Denoised:
        root = math.sqrt(t.abar)
        precision = 1 / (t.abar * batch.lam + t.u)
        jacobian = root * batch.lam * precision
        centred = y - root * batch.mu
        return cls(centred, precision, jacobian, v - batch.h * (batch.mu + jacobian * centred))


class Guidance:
    """The guidance of a kernel whose step is `step_rule`."""

    def __init__(self, kernel: ScalarKernel) -> None:
        self.kernel = kernel
        self._table = kernel.table

    def _program(self, *lifts: Lift) -> Program:
        return compile_rule(self.kernel.step.rule, self.kernel.step.fields, gain_rule, *lifts)

    # Each reads all that a user's rule reads, so none is made before it is needed.

    @cached_property
    def _gain(self) -> Program:
        return self._program()

    @cached_property
    def _load(self) -> Program:
        return self._program(load_rule)

    @cached_property
    def _split(self) -> Program:
        return self._program(split_rule)

    def score(self, row: int, batch: Batch, y: NDArray, v: NDArray) -> NDArray:
        """s_t(y) = ∇log p_t(y) + K h̄ (v − h x̂₀), at the step in this row of the table."""
        gain = self._largest(self._gain, batch, self._table[[row]])
        denoised = Denoised.of(batch, self.kernel.level(row), y, v)
        prior_score = -denoised.precision * denoised.centred
        return prior_score + gain * batch.h.conj() * denoised.misfit

    def load(self, batch: Batch, calm: Atlas | None = None) -> NDArray:
        """Each mode's largest load over the steps. At 1, some step has a = −1.

        Modes on the patches of `calm` are passed over, and get zero.
        """
        if calm is None:
            return self._largest(self._load, batch, self._table)
        loads = np.zeros(batch.lam.shape)
        for c, lam in enumerate(batch.lam):
            blocks = np.empty(0, int) if is_null(lam) else calm.sort(lam, batch.g).outside
            for run in chunks(len(blocks), self.kernel.modes_at_once):
                checkpoint()
                modes = np.full(run.stop - run.start, c), blocks[run]
                loads[modes] = self.load(batch.pick(*modes))[0]
        return loads

    def _largest(self, program: Program, batch: Batch, table: NDArray) -> NDArray:
        """Each mode's largest value over some steps, of a rule that vanishes with λ."""
        values = np.zeros(batch.lam.shape)
        for lam, out in zip(batch.lam, values, strict=True):
            if not is_null(lam):
                program.run(loops.peak, lam, batch.g, batch.sigma2, table, out)
                program.check(lam, batch.g, batch.sigma2, self._table, out[None])
        return values

    def load_by_step(self, batch: Batch) -> NDArray:
        """The largest load on these modes at each step, t = 1 first."""
        loads = np.zeros(len(self._table))
        for lam in batch.lam:
            self._load.run(loops.peak_by_step, lam, batch.g, batch.sigma2, self._table, loads)
        return loads[::-1]

    def excess_by_weight(self, mode: Batch, factors: NDArray) -> NDArray:
        """`Outcome.excess` of a batch of one mode, with the weight times each of `factors`."""
        arguments = mode.lam.item(), mode.g.item(), mode.sigma2, self._table

        def jump(run: slice) -> NDArray:
            out = np.empty((4, run.stop - run.start))
            self._split.run(loops.rescaled, *arguments, factors[run], out)
            return out

        rows = np.hstack(each(jump, chunks(len(factors), max(2**22 // len(self._table), 8))))
        first = np.zeros(len(factors), int)
        copies = mode.pick(first, first)
        with np.errstate(all="ignore"):
            start = self.kernel.start(copies)
            return self.kernel.outcome(copies, start, Jump(*rows[:, None])).excess[0]
