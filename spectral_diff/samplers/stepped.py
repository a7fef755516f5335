"""A chain of single steps, each of which reads a row of a table and takes one noise."""

from contextlib import closing
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.rule import HIDDEN
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.noises import Noise, one_step, whole_run
from spectral_diff.samplers.sampler import Sampler
from spectral_diff.samplers.schedule import Schedule


class Stepped(Sampler):
    """A chain y_T → y₀ whose steps can be taken one at a time: any sampler but a `Traced` one."""

    _couples_frequencies: ClassVar[bool] = False
    _fields: tuple[str, ...]
    _table: NDArray

    def _taken(self) -> set[str]:
        return {*self._options, *Schedule.linear(1).columns()}

    def _is_taken(self, key: str) -> bool:
        return super()._is_taken(key) or key.startswith(("_", HIDDEN))

    def _change(self, changes: dict[str, Any]) -> None:
        super()._change(changes)
        steps = len(self.schedule)
        for key, value in self._params.items():
            if np.shape(value) not in ((), (steps,)):
                raise ValueError(
                    f"{key} must be one number, or one for each of the schedule's {steps} steps; "
                    f"got shape {np.shape(value)}."
                )
        columns = self._columns() | self._params
        table = np.empty((steps, len(columns)))
        for i, column in enumerate(columns.values()):
            table[::-1, i] = column
        self._set(_fields=tuple(columns), _table=table)

    def _columns(self) -> dict[str, NDArray]:
        return self.schedule.columns()

    def backend(self, problem: Problem, device: str = "cpu") -> Any:
        raise NotImplementedError

    def run(
        self, problem: Problem, v: ArrayIn, *, rng: Seed = None, noise: ArrayIn | None = None
    ) -> NDArray:
        """Run the chain on the observation v, one step at a time, and return y₀.

        Args:
            problem: What is being solved.
            v: The observation.
            rng: A seed for the chain's noise.
            noise: Or the noise itself: T + 1 standard normal images. `noise[0]` is the start's
                (it is y_T / data_range, for a white start), and `noise[i]` is the z of the i-th
                step taken.

        Raises:
            DivergenceError: If the chain blows up.
        """
        scaled = Scaled(problem)
        kernel = self.backend(problem)
        v = scaled.analyse(v)
        as_images = self._couples_frequencies
        noises = whole_run(problem, len(self.schedule), rng, noise, as_images, self.name)
        self._require_stable(kernel, scaled)
        y = np.empty((scaled.grid.channels, scaled.grid.size), complex)
        with closing(noises):
            for stretch in noises:
                self._advance(kernel, scaled, stretch, y, v)
        return self._image(scaled.synthesise(y.astype(v.dtype, copy=False)))

    def step(
        self,
        problem: Problem,
        v: ArrayIn,
        y: ArrayIn,
        t: int,
        *,
        noise: ArrayIn | None = None,
        rng: Seed = None,
    ) -> NDArray:
        """One step, from the image y_t to y_{t−1}, for t from 1 to T.

        y is in the image's units. `noise` is a standard normal image, drawn from `rng` if left out.
        """
        scaled = Scaled(problem)
        row = self._row(t)
        kernel = self.backend(problem)
        y = scaled.state(y)
        v = scaled.analyse(v)
        stretch = one_step(problem, row, rng, noise, y.real.dtype)
        self._advance(kernel, scaled, stretch, y, v)
        return self._image(scaled.synthesise(y))

    def _row(self, t: int) -> int:
        """The row of the table that takes y_t to y_{t−1}."""
        return len(self._table) - checks.count(t, "t", 1, len(self._table))

    def _require_stable(self, kernel: Any, scaled: Scaled) -> None:
        """Raise a DivergenceError if the chain is known to diverge. Most that do stay finite."""

    def _advance(self, kernel: Any, scaled: Scaled, noise: Noise, y: NDArray, v: NDArray) -> None:
        """Take the modes y, in place, through the stretch of the chain that `noise` drives."""
        raise NotImplementedError

    def _identity(self) -> tuple:
        options = (getattr(self, key) for key in self._options if key != "start")
        return type(self), self._fields, self._table.tobytes(), *options
