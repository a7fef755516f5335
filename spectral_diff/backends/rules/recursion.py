"""What a rule's steps do to each mode, by the recursion or from patches. In the chain's units."""

import importlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules import loops
from spectral_diff.backends.rules.patches import survey
from spectral_diff.backends.rules.patches.atlas import Atlas
from spectral_diff.backends.rules.program import Program
from spectral_diff.engine.pool import CHUNK, checkpoint, chunks, each
from spectral_diff.model.batch import Batch
from spectral_diff.model.grid import Grid
from spectral_diff.model.support import is_null
from spectral_diff.model.tiling import Tiling
from spectral_diff.model.units import Scaled

ALL_STEPS = slice(None)
_WORK = 1 << 23  # modes × steps that take some milliseconds

# What patches cost, in the recursion's own terms.
_STEPS_PER_VALUE = 80  # interpolating at one mode
_SURVEYED_MODES = 1 << 13  # the nodes, and the modes that no patch holds
_PROOF_MODES = 1 << 16  # several times the proof that a user's rule is tame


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


@dataclass(frozen=True, eq=False, kw_only=True)
class Recursion:
    """A compiled step rule and its table.

    Attributes:
        step: The step rule.
        table: The fields of `t`, with a row per step in the order taken.
        guided: Whether the step is an unguided one, less a pull that vanishes with λ.
        cut: The frequencies (F,) at which rules under `sees_cut` get −g, if any.
        gpu: The number of the GPU on which the recursion runs; None for the CPU.
        atlas: The patches on which it need not, once `surveyed`.
    """

    step: Program
    table: NDArray
    guided: bool
    cut: NDArray | None
    gpu: int | None
    atlas: Atlas | None = None

    def surveyed(self, scaled: Scaled, stops: Sequence[int] = ()) -> Self:
        """With an atlas for all the steps, or for the leaps between `stops`; if that saves time."""
        leaps = between(stops) or [ALL_STEPS]
        grid = scaled.grid
        if not self.repays_survey(grid, len(leaps)):
            return self
        sample = scaled.batch(grid.sample(min(grid.size // 64 + 1, CHUNK)))
        channels = [lam for lam in sample.lam if not self._one_chain(lam)]
        if not channels or not self.step.is_tame(sample.sigma2, self.table):
            return self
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
        count = len(channels)
        modes = np.hstack(channels), np.tile(sample.g, count)
        return replace(self, atlas=survey.survey(chain, *modes, count * grid.size))

    def repays_survey(self, grid: Grid, leaps: int = 1) -> bool:
        """Whether patches would save more than some milliseconds, if they passed their check."""
        modes = grid.size - _SURVEYED_MODES - (0 if self.step.rule.built_in else _PROOF_MODES)
        steps = len(self.table) / leaps - _STEPS_PER_VALUE
        return modes > 0 and modes * steps > 2 * _WORK

    def tiling(self, grid: Grid) -> Tiling:
        if self.gpu is not None and self.atlas is None:
            return grid.tiling(max(8 * CHUNK // grid.channels, 1))
        in_cache = min(CHUNK, 2 * CHUNK // grid.channels)
        shared_out = max(grid.size // 8, 1024)
        in_time = in_cache if self.atlas else self.modes_at_once
        length = max(min(in_time, in_cache, shared_out), 1)
        whole_runs = length // loops.RUN * loops.RUN
        return grid.tiling(whole_runs or length)

    def level(self, row: int) -> Any:
        """A rule's argument `t` at the step in this row of the table."""
        return self.step.step_type(*self.table[row])

    @property
    def _driver(self) -> Any:
        """What runs the step's `recursion` and `track`."""
        return self.step if self.gpu is None else _cuda().Driver(self.step, self.gpu)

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
    def modes_at_once(self) -> int:
        """As many as the recursion takes in some milliseconds."""
        return 8 * CHUNK if self.gpu is not None else max(_WORK // len(self.table), 1)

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
        length = self.modes_at_once
        if self.gpu is None:
            length = min(length, loops.RUN)
        nodes = np.ravel(lam), np.ravel(g)

        def run_on(run: slice) -> NDArray:
            arguments = nodes[0][run], nodes[1][run], sigma2, self.table[rows]
            return self._driver.recursion(*arguments, watched)

        return np.hstack(each(run_on, chunks(lam.size, length))).reshape(-1, *lam.shape)

    def _jump(self, batch: Batch, rows: slice, watched: bool, direct: NDArray | None) -> Jump:
        """With an atlas, `direct` (C, n) marks modes that take the recursion even on a patch."""
        values = np.empty((len(batch.lam), len(Jump._fields) if watched else 3, len(batch.h)))
        for c, out in enumerate(values):
            one_chain = self._one_chain(batch.lam[c])
            arguments = self._arguments(batch, c, self.step, slice(1 if one_chain else None))
            if self.atlas and direct is not None and rows in self.atlas.leaps and not one_chain:
                out[3:] = 1  # no step on a patch amplifies errors to speak of
                outside = self.atlas.fill(*arguments, rows, out)
                if direct[c].any():
                    outside = np.union1d(outside, np.flatnonzero(direct[c]))
                self._recurse_at(outside, *arguments, rows, out)
            else:
                out[...] = self._driver.recursion(*arguments, self.table[rows], watched)
            self.step.check(*arguments, self.table, out[:3, : len(arguments[0])])
        return Jump(*values.swapaxes(0, 1))

    def _recurse_at(
        self, places: NDArray, lam: NDArray, g: NDArray, sigma2: float, rows: slice, out: NDArray
    ) -> None:
        """Put the recursion's results into these columns of `out`."""
        for run in chunks(len(places), self.modes_at_once):
            checkpoint()
            modes = places[run]
            arguments = lam[modes], g[modes], sigma2, self.table[rows]
            out[:, modes] = self._driver.recursion(*arguments, watched=len(out) > 3)

    def _signal(self, rows: slice) -> tuple[float, float]:
        """√ᾱ before the first of these steps and after the last."""
        taken = range(len(self.table))[rows]
        return math.sqrt(self.level(taken[0]).abar), math.sqrt(self.level(taken[-1]).abar_prev)


def between(stops: Sequence[int]) -> list[slice]:
    return [slice(*pair) for pair in itertools.pairwise(stops)]


def gpu_for(device: str) -> int | None:
    """The number of the GPU that the calling thread has selected, if `device` asks for one."""
    if device not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu" or "cuda", got {device!r}.')
    if device == "cpu":
        return None
    try:
        gpu = _cuda().selected()
    except ModuleNotFoundError:
        gpu = None
    if gpu is None:
        raise RuntimeError(
            'device="cuda" needs an NVIDIA GPU with its driver, and the package\'s `cuda` extra. '
            'No usable GPU was found. Pass device="cpu".'
        )
    return gpu


def _cuda() -> ModuleType:
    return importlib.import_module("spectral_diff.backends.rules.cuda")
