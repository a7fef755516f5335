"""What all samplers are: immutable values, with a name, a schedule and parameters."""

import bisect
import copy
import keyword
import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import DivergenceError
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.console import printable
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.schedule import MOST_STEPS, Schedule

Params = Mapping[str, ArrayIn]


class Sampler(Frozen):
    """An immutable chain that can be run. `Linear` adds its exact law.

    Attributes:
        name: Its label in reports.
        schedule: Its noise levels.
    """

    name: str
    schedule: Schedule
    limits: ClassVar[dict[str, tuple[float, float]]] = {}  # the range of each named parameter
    aliases: ClassVar[dict[str, str]] = {}

    _options: ClassVar[tuple[str, ...]] = ("name", "schedule")
    _levels: ClassVar[Any] = None  # a function that gives its own schedule, for any count of steps
    _params: dict[str, Any]

    def __init__(self) -> None:
        raise TypeError(
            f"{type(self).__name__} is a base class. Make your own sampler with sd.Traced, "
            "sd.Guided or sd.Affine."
        )

    def _setup(self, params: Params, **options: Any) -> None:
        for key in params:
            usable = str(key).isidentifier() and not keyword.iskeyword(key)
            if not usable or self._is_taken(key):
                raise ValueError(
                    f"params cannot have an entry {key!r}. Use a Python name other than "
                    f"{', '.join(sorted(self._taken()))}."
                )
        self._set(_params=dict.fromkeys(params))
        if options.get("schedule") is None:
            options["schedule"] = Schedule.linear()
        self._change(options | dict(params))

    def _taken(self) -> set[str]:
        return set(self._options)

    def _is_taken(self, key: str) -> bool:
        return key in self._taken()

    def _change(self, changes: dict[str, Any]) -> None:
        params = dict(self._params)
        for given, value in changes.items():
            key = self.aliases.get(given, given)
            if key in params:
                params[key] = self._checked(key, given, value)
            elif key in self._options:
                self._set_option(key, value)
            else:
                known = ", ".join([*params, *self._options])
                raise TypeError(f"{type(self).__name__} has no setting {key!r}. It has: {known}.")
        self._set(_params=params)

    def _set_option(self, key: str, value: Any) -> None:
        self._set(**{key: checks.instance(value, key, {"name": str, "schedule": Schedule}[key])})

    def _checked(self, key: str, name: str, value: ArrayIn) -> Any:
        values = checks.array(value, name).astype(float)
        for end in (values.min(), values.max()):
            checks.number(end, name, *self.limits.get(key, ()))
        return values if values.ndim else float(values)

    @property
    def params(self) -> dict[str, Any]:
        """Its named parameters. A rule's values per step have that for t = 1 first."""
        return self._params | {key: read_only(x) for key, x in self._arrays().items()}

    def tunable(self) -> dict[str, tuple[Any, tuple[float, float]]]:
        # For the tuners: each setting that they may vary, with its value and its limits.
        unlimited = -math.inf, math.inf
        return {key: (x, self.limits.get(key, unlimited)) for key, x in self.params.items()}

    def replace(self, **changes: Any) -> Self:
        """A copy with other `params`, or another `schedule`, `solver`, `start` or `name`."""
        other = copy.copy(self)
        other._change(changes)
        return other

    @property
    def nfe(self) -> int:
        """The number of function evaluations: how often one run calls the denoiser."""
        return int(self._evaluations(math.inf, None))

    def _evaluations(self, most: float, problem: Problem | None) -> float:
        """`nfe`; or any number above `most`, if it is more than that."""
        return len(self.schedule)

    def with_budget(self, nfe: int, problem: Problem | None = None) -> Self:
        """A copy with as many steps as `nfe` evaluations of the denoiser allow.

        A published sampler spaces its levels as its released code would. Any other schedule is
        respaced, or else interpolated in log ς. Values per step are interpolated too. A traced
        function's calls are counted on `problem`, or else on a small blur.
        """
        nfe = checks.count(nfe, "nfe", 1, MOST_STEPS)

        def calls(steps: int) -> float:
            return self.with_steps(steps)._evaluations(nfe, problem)

        steps = bisect.bisect_right(range(1, nfe + 1), float(nfe), key=calls)
        if not steps or not calls(steps):
            raise ValueError(f"{self.name} cannot take a step in {nfe} evaluation(s). Allow more.")
        return self.with_steps(steps)

    def with_steps(self, steps: int) -> Self:
        """A copy with this many steps, whose levels and values are chosen as in `with_budget`."""
        steps = checks.count(steps, "steps", 1, MOST_STEPS)
        before = len(self.schedule)
        own = type(self)._levels
        schedule = (
            own(steps) if own and own(before) == self.schedule else self.schedule.resized(steps)
        )
        values = {key: _resized(x, len(x) + steps - before) for key, x in self._per_step().items()}
        return self.replace(schedule=schedule, **values)

    def _per_step(self) -> dict[str, NDArray]:
        return self._arrays()

    def _arrays(self) -> dict[str, NDArray]:
        return {key: x for key, x in self._params.items() if isinstance(x, np.ndarray)}

    def run(
        self, problem: Problem, v: ArrayIn, *, rng: Seed = None, noise: ArrayIn | None = None
    ) -> NDArray:
        """Run the chain on the observation v, and return its output."""
        raise NotImplementedError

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
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sampler) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        numbers = {k: x for k, x in vars(self).items() if isinstance(x, float)}
        shown = (f"{k}={_shown(x)}" for k, x in (self._params | numbers).items())
        settings = ", ".join([*shown, f"steps={len(self.schedule)}"])
        return printable(f"{self.name}({settings})")


def with_defaults(options: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """`options` over `defaults`. As everywhere, `schedule=None` asks for the default."""
    return defaults | options | {"schedule": options.get("schedule") or defaults["schedule"]}


def _resized(values: NDArray, length: int) -> NDArray:
    """Interpolated along the first axis. Integers are not mixed: the nearest is taken."""
    places = np.linspace(0, len(values) - 1, length)
    if values.dtype.kind != "f":
        return values[places.round().astype(int)]
    return np.apply_along_axis(partial(np.interp, places, np.arange(len(values))), 0, values)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "per step"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
