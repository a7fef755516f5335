"""How much guidance a chain can take, where its steps are matrices."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.kernel import BlockKernel
from spectral_diff.engine.arrays import power
from spectral_diff.engine.progress import progress
from spectral_diff.model.blocks.batch import BlockBatch
from spectral_diff.model.problem import Problem
from spectral_diff.model.ranking import highest
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.guided import Guided

_PRECISION = 1e-3
_SUSPECTS = 8  # blocks whose cliff is sought together


class StiffestBlocks:
    """The blocks with the largest load, for a sampler whose largest weight is 1."""

    def __init__(self, sampler: Guided, problem: Problem) -> None:
        self._sampler = sampler
        self._scaled = Scaled(problem)
        self._tiling = self._scaled.grid.tiling()
        by_part = self._tiling.map(self._peaks, self._scaled.batch, label="Searching")
        loads, rows = np.hstack(by_part)
        self._suspects = highest(loads, _SUSPECTS)
        self._block = int(np.argmax(loads))
        self.load = float(loads[self._block])
        self.step = len(sampler.schedule) - int(rows[self._block])

    @functools.cached_property
    def _unit(self) -> BlockKernel:
        return self._kernel(1.0)

    def _kernel(self, weight: float) -> BlockKernel:
        weighted = self._sampler.replace(weight=weight * self._sampler.weight)
        return weighted.backend(self._scaled.problem)

    def _peaks(self, batch: BlockBatch) -> NDArray:
        """Each block's largest load, and the row of the table at which it has that."""
        loads = self._unit.loads(batch)
        return np.array([loads.max(axis=0), loads.argmax(axis=0)])

    @property
    def frequency(self) -> tuple[float, ...]:
        return self._frequency(self._block)

    def _frequency(self, block: int) -> tuple[float, ...]:
        """That of the block's alias which adds most to the observation."""
        batch = self._scaled.batch(np.array([block]))
        mode = np.argmax(power(batch.H).sum(axis=0) * batch.lam)
        frequencies = self._scaled.modes.lattice.cycles_per_pixel(batch.frequencies)[..., 0]
        return tuple(frequencies[:, mode % frequencies.shape[1]].tolist())

    def cliff(self) -> tuple[float, tuple[float, ...]]:
        """The weight at which the suspects diverge, until no other block diverges under it."""
        suspects = self._suspects
        cliff = 2 / self.load
        while True:
            cliff, culprit = self._cliff_of(self._scaled.batch(suspects), cliff)
            if len(suspects) == self._tiling.size or not cliff:
                return cliff, self._frequency(suspects[culprit])
            cliff *= 1 - 2 * _PRECISION
            excess = functools.partial(_excess, self._kernel(cliff))
            shares = np.hstack(self._tiling.map(excess, self._scaled.batch, label="Searching"))
            if shares.max() <= 1:
                return cliff / (1 - 2 * _PRECISION), self._frequency(suspects[culprit])
            suspects = highest(shares, _SUSPECTS)

    def _cliff_of(self, batch: BlockBatch, guess: float) -> tuple[float, int]:
        """A weight near `guess` at which some blocks begin to diverge, and which of them does."""
        from scipy.optimize import brentq

        @functools.cache
        def shares(weight: float) -> NDArray:
            report(0)
            return _excess(self._kernel(weight), batch)

        def margin(weight: float) -> float:
            return math.asinh(math.log(np.clip(shares(weight).max(), 1e-300, 1e300)))

        with progress("Searching", None) as report:
            low = high = guess
            while margin(high) <= 0:
                low = high
                high *= 1.5
            while margin(low) > 0:
                if low < 1e-9 * guess:
                    return 0.0, int(np.argmax(shares(low)))
                high = low
                low /= 1.5
            cliff = brentq(margin, low, high, xtol=1e-300, rtol=_PRECISION)
            return cliff, int(np.argmax(shares(cliff)))


def _excess(kernel: BlockKernel, batch: BlockBatch) -> NDArray:
    return kernel.solve(batch).excess.max(axis=0)
