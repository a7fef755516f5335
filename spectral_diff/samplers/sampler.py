"""The first level: a chain that can be run."""

import copy
import keyword
import math
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.kernel import BlockKernel
from spectral_diff.backends.interface import DivergenceError
from spectral_diff.backends.rules.kernel import ScalarKernel
from spectral_diff.backends.rules.program import compile_rule
from spectral_diff.backends.rules.recursion import gpu_for
from spectral_diff.backends.rules.rule import HIDDEN, Lift, Rule
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.console import printable
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.noises import Noise, one_step, whole_run
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.samplers.solvers import Solver

Params = Mapping[str, ArrayIn]


class Sampler(Frozen):
    """An immutable chain y_T → y₀ that can be run. `Affine` adds its exact law.

    Attributes:
        name: Its label in reports.
        schedule: Its noise levels.
    """

    name: str
    schedule: Schedule
    limits: ClassVar[dict[str, tuple[float, float]]] = {}  # the range of each named parameter
    aliases: ClassVar[dict[str, str]] = {}

    _options: ClassVar[tuple[str, ...]] = ("name", "schedule", "start")
    _lifts: ClassVar[tuple[Lift, ...]] = ()  # what turns `_rule` into a step rule
    _guided: ClassVar[bool] = False
    _couples_frequencies: ClassVar[bool] = False
    _rule: Rule
    _start: Rule | None = None
    _params: dict[str, Any]
    _fields: tuple[str, ...]
    _table: NDArray
    _noisy: bool

    def __init__(self) -> None:
        raise TypeError("Sampler is a base class. Make your own with sd.Guided or sd.Affine.")

    def _setup(self, rule: Rule, params: Params, **options: Any) -> None:
        taken = {*self._options, *Schedule.linear(1).columns()}
        for key in params:
            usable = str(key).isidentifier() and not keyword.iskeyword(key)
            if not usable or key in taken or key.startswith(("_", HIDDEN)):
                raise ValueError(
                    f"params cannot have an entry {key!r}. Use a Python name other than "
                    f"{', '.join(sorted(taken))}."
                )
        self._set(_rule=rule, _params=dict.fromkeys(params))
        if options.get("schedule") is None:
            options["schedule"] = Schedule.linear()
        self._change(options | dict(params))

    def _change(self, changes: dict[str, Any]) -> None:
        params = dict(self._params)
        for given, value in changes.items():
            key = self.aliases.get(given, given)
            if key in params:
                params[key] = self._checked(key, given, value)
            elif key not in self._options:
                known = ", ".join([*params, *self._options])
                raise TypeError(f"{type(self).__name__} has no setting {key!r}. It has: {known}.")
            elif key == "start":
                results = ("mean", "direct", "adjoint", "noise")
                self._set(_start=None if value is None else Rule(value, "start", results))
            else:
                self._set(**{key: self._checked_option(key, value)})
        steps = len(self.schedule)
        for key, value in params.items():
            if np.shape(value) not in ((), (steps,)):
                raise ValueError(
                    f"{key} must be one number, or one for each of the schedule's {steps} steps; "
                    f"got shape {np.shape(value)}."
                )
        columns = self._columns() | params
        table = np.empty((steps, len(columns)))
        for i, column in enumerate(columns.values()):
            table[::-1, i] = column
        self._set(_params=params, _fields=tuple(columns), _table=table)
        self._set(_noisy=self._adds_noise())

    def _checked_option(self, key: str, value: Any) -> Any:
        kinds = {"name": str, "schedule": Schedule, "solver": Solver}
        return checks.instance(value, key, kinds[key])

    def _checked(self, key: str, name: str, value: ArrayIn) -> Any:
        values = checks.array(value, name).astype(float)
        for end in (values.min(), values.max()):
            checks.number(end, name, *self.limits.get(key, ()))
        return values if values.ndim else float(values)

    def _columns(self) -> dict[str, NDArray]:
        return self.schedule.columns()

    def _adds_noise(self) -> bool:
        """Whether its steps are known to add noise that dwarfs round-off."""
        return False

    def _cut(self, problem: Problem) -> NDArray | None:
        """The frequencies (F,) at which it takes the blur to be zero, if any."""
        return None

    @property
    def params(self) -> dict[str, Any]:
        """Its named parameters: each a number, or an array with the value for t = 1 first."""
        return {key: read_only(x) if np.ndim(x) else x for key, x in self._params.items()}

    def replace(self, **changes: Any) -> Self:
        """A copy with other `params`, or another `schedule`, `solver`, `start` or `name`."""
        other = copy.copy(self)
        other._change(changes)
        return other

    def backend(self, problem: Problem, device: str = "cpu") -> Any:
        if isinstance(checks.instance(problem, "problem", Problem), BlockProblem):
            return self._on_blocks(problem, device)
        return ScalarKernel(
            step=compile_rule(self._rule, self._fields, *self._lifts),
            start_rule=None if self._start is None else compile_rule(self._start, self._fields),
            table=self._table,
            guided=self._guided,
            noisy=self._noisy,
            cut=self._cut(problem),
            gpu=gpu_for(device),
        )

    def _on_blocks(self, problem: Problem, device: str) -> BlockKernel:
        raise TypeError(
            f"{self.name} is a scalar rule, which needs one blur, not {problem.operator}. Use DPS, "
            "PiGDM, CGDM or a `Guided` covariance. On a small image, `sd.dense.Affine` takes any "
            "linear step; and `sd.audit` judges the samples of any code."
        )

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
        follow = _follow_blocks if isinstance(kernel, BlockKernel) else _follow
        noise.tiling.map(partial(follow, kernel, noise), scaled.batch, y, v, label=noise.label)

    def _image(self, image: NDArray) -> NDArray:
        if not math.isfinite(magnitude(image)):
            raise self.divergence()
        return image

    def divergence(self) -> DivergenceError:
        return DivergenceError(
            f"{self.name} diverges on this problem. Weaken its guidance (`sd.tune_weight` and "
            "`sd.stability_limit` find a weight for a guided sampler, `sd.tune` any parameter), "
            "take more steps, check the Problem's data_range, or use CGDM. `sd.compare` reports "
            "the error of a diverged chain."
        )

    def _identity(self) -> tuple:
        options = (getattr(self, key) for key in self._options if key != "start")
        return type(self), self._rule, self._start, self._fields, self._table.tobytes(), *options

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sampler) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        numbers = {k: x for k, x in vars(self).items() if isinstance(x, float)}
        values = self._params | numbers
        shown = (f"{k}={'per step' if np.ndim(x) else f'{x:.4g}'}" for k, x in values.items())
        settings = ", ".join([*shown, f"steps={len(self.schedule)}"])
        return printable(f"{self.name}({settings})")


def _follow(kernel: ScalarKernel, noise: Noise, batch: Batch, y: NDArray, v: NDArray) -> None:
    for c, first, z, scale in noise.pieces(batch.frequencies):
        modes = batch.channel(c)
        if first == 0:
            start = kernel.start(modes)
            y[c] = start.mean(v[c]) + np.sqrt(start.variance) * scale * z[0]
        else:
            kernel.advance(modes, slice(first - 1, first - 1 + len(z)), y[c], v[c], z, scale)


def _follow_blocks(kernel: BlockKernel, noise: Noise, batch: Any, y: NDArray, v: NDArray) -> None:
    kernel.follow(batch, noise.together(batch.frequencies), y, v)
