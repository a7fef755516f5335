"""Samplers that are ordinary functions on images."""

import copy
import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Sequence
from functools import cache, partial
from numbers import Real
from typing import Any, Self

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.interface import DivergenceError, NonlinearError
from spectral_diff.backends.tapes.arrays import ArrayModel, Listener
from spectral_diff.backends.tapes.kernel import TapeKernel, no_states
from spectral_diff.backends.tapes.model import Image, Model, OverBudget
from spectral_diff.backends.tapes.tracer import Tracer, trace
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.linear import Linear
from spectral_diff.samplers.noises import on_demand
from spectral_diff.samplers.sampler import Params
from spectral_diff.samplers.schedule import Schedule

_FAR = 100  # in mean square
_FEWEST_TO_RESIZE = 8  # steps, below which an array may have their number by chance


class Traced(Linear):
    """A sampler that is a plain function on images, written as it stands in a paper.

    Its law comes from calling the function once on symbols, and recording what it does to them. So
    the function must be linear: it may add images, scale them by numbers and pass them to `m`.
    `run` calls it on NumPy arrays, where anything goes. Both work on every operator.

    Args:
        function: `function(m, v, sigmas, **params)` returns an image. `m` is a `Model`, v is the
            observation, and `sigmas` is a list of the schedule's levels ς: the noisiest first,
            and then the final one, usually 0.
        params: Its keywords. A list of numbers arrives as an array, and all else as given. So
            values per step are in the order of `sigmas`. An array with a row for each step, or for
            each of `sigmas`, follows `with_steps` and `with_budget`; a tuple never changes.
        schedule: The noise levels; `Schedule.linear()` by default.
        name: Its label in reports; the function's name by default.
    """

    function: Callable[..., Image]

    def __init__(
        self,
        function: Callable[..., Image],
        *,
        params: Params | None = None,
        schedule: Schedule | None = None,
        name: str | None = None,
    ) -> None:
        params = params or {}
        need = "function must be callable as function(m, v, sigmas, **params)"
        try:
            inspect.signature(function, annotation_format=Format.STRING).bind(*range(3), **params)
        except TypeError as error:
            raise TypeError(f"{need}, with params {list(params)}: {error}.") from None
        self._set(function=function)
        self._setup(params, schedule=schedule, name=name or getattr(function, "__name__", "Traced"))

    def _checked(self, key: str, name: str, value: Any) -> Any:
        """Numbers and arrays are copied, and lists of numbers become arrays."""
        listed = isinstance(value, list) and value and np.asarray(value).dtype.kind in "biuf"
        if not (listed or isinstance(value, Real) or hasattr(value, "__array__")):
            return value
        values = checks.numbers(value, name)
        if np.isnan(values).any():
            raise ValueError(f"{name} holds NaN. Pass numbers.")
        return values.copy() if values.ndim else values.item()

    def _per_step(self) -> dict[str, NDArray]:
        steps = len(self.schedule)
        return {key: x for key, x in self._arrays().items() if len(x) in (steps, steps + 1)}

    def replace(self, **changes: Any) -> Self:
        other = super().replace(**changes)
        stale = self._per_step().keys() - changes.keys()
        if stale and len(other.schedule) != len(self.schedule):
            raise self._not_resized(stale.pop())
        return other

    def with_steps(self, steps: int) -> Self:
        if len(self.schedule) < _FEWEST_TO_RESIZE and steps != len(self.schedule):
            for key in self._per_step():
                raise self._not_resized(key)
        return super().with_steps(steps)

    def _not_resized(self, key: str) -> ValueError:
        return ValueError(
            f"{key} has as many values as the schedule has steps or levels. If it has one for "
            "each, pass new ones to `replace` with the schedule. If not, give it as a tuple."
        )

    def tunable(self) -> dict[str, tuple[Any, tuple[float, float]]]:
        settings = super().tunable().items()
        return {key: x for key, x in settings if type(x[0]) in (int, float, np.ndarray)}

    def divergence(self) -> DivergenceError:
        return DivergenceError(
            f"{self.name} diverges on this problem, or ends far too noisy. Weaken its guidance "
            "(`sd.tune` finds a value for any parameter), take more steps, or check the Problem's "
            "data_range. `sd.compare` reports the error of a diverged chain."
        )

    def _call(self, m: Model, v: Image) -> Image:
        sigmas = [*self.schedule.sigmas[::-1].tolist(), self.schedule.final]
        return self.function(m, v, sigmas, **self.params)

    def backend(self, problem: Problem, device: str = "cpu") -> TapeKernel:
        if device != "cpu":
            raise ValueError(f'A traced function runs only on device="cpu", got {device!r}.')
        tape = trace(self._call, Scaled(problem))
        return TapeKernel(tape, problem, float(self.schedule.sigmas[-1]))

    def _evaluations(self, most: float, problem: Problem | None) -> float:
        try:
            return self._count(Scaled(problem or _small_blur()), most)
        except OverBudget:
            return math.inf
        except Exception as error:
            if problem is None:
                error.add_note(
                    "The function was called on an 8×8 blur, to count its evaluations. If it needs "
                    "your own problem, pass that to `with_budget`."
                )
            raise

    def _count(self, scaled: Scaled, most: float) -> int:
        try:
            return Tracer(scaled, most).trace(self._call).evaluations
        except NonlinearError:
            problem = scaled.problem
            v = problem.observe(problem.prior.sample(rng=0), rng=1)
            model = ArrayModel(scaled, on_demand(0, None), most_calls=most)
            model.run(self._call, v / scaled.unit)
            return model.evaluations

    def run(
        self, problem: Problem, v: ArrayIn, *, rng: Seed = None, noise: ArrayIn | None = None
    ) -> NDArray:
        """Call the function on arrays, and return its image. It need not be linear.

        Args:
            problem: What is being solved.
            v: The observation.
            rng: A seed for the chain's noise.
            noise: Or the noise itself: a standard normal array for each call of `m.noise`, in turn.

        Raises:
            DivergenceError: If the output's root mean square is over ten times that of white noise,
                the prior and v together.
        """
        return self._run(problem, v, rng, noise, lambda x, level2: None)

    def _run(
        self, problem: Problem, v: ArrayIn, rng: Seed, noise: ArrayIn | None, listener: Listener
    ) -> NDArray:
        scaled = Scaled(problem)
        v = problem.observation(v)
        model = ArrayModel(scaled, on_demand(rng, noise), listener)
        given = np.divide(v, scaled.unit, dtype=float)
        energy = problem.prior.fourier.energy / scaled.unit**2
        limit = _FAR * (1 + energy / math.prod(problem.prior.shape) + np.mean(given**2))
        image = model.run(self._call, given)
        with np.errstate(over="ignore"):
            if not np.mean(image**2) <= limit:
                raise self.divergence()
        return np.multiply(image, scaled.unit, dtype=checks.precision(v))

    def snapshots(
        self, problem: Problem, v: ArrayIn, times: Sequence[int], *, rng: Seed = None
    ) -> NDArray:
        """States of one `run`, stacked in the order of `times`.

        Of the T states that the function reports, the first has the time T and the last has 1. The
        output has 0. As for other samplers, a state x at the level ς is given as x/√(1 + ς²).
        """
        scaled = Scaled(problem)
        seed = np.random.default_rng(rng)
        count = self._count_states(scaled, v, copy.deepcopy(seed))
        given = checks.numbers(times, "times").reshape(-1)
        taken = np.array([count - checks.count(t, "Each of times", 0, count) for t in given])
        shape = problem.prior.shape
        require_memory(8 * len(taken) * math.prod(shape), f"{len(taken)} snapshots of {shape}")
        frames = np.empty((len(taken), *shape))
        numbers = iter(range(count))

        def keep(x: NDArray, level2: float) -> None:
            frames[taken == next(numbers)] = x * (scaled.unit / math.sqrt(1 + level2))

        frames[taken == count] = output = self._run(problem, v, seed, None, keep)
        return frames.astype(output.dtype, copy=False)

    def _count_states(self, scaled: Scaled, v: ArrayIn, seed: Seed) -> int:
        try:
            states: list = self.backend(scaled.problem).tape.states
        except NonlinearError:
            states = []
            self._run(scaled.problem, v, seed, None, lambda x, level2: states.append(level2))
        if not states:
            raise no_states("A snapshot")
        return len(states)

    def _identity(self) -> tuple:
        arrays = {key: (x.shape, x.tobytes()) for key, x in self._arrays().items()}
        return type(self), self.function, self.name, self.schedule, self._params | arrays

    def __hash__(self) -> int:
        return hash((self.name, *(x for x in self._params.values() if isinstance(x, float))))

    def __copy__(self) -> Traced:
        return _restored(type(self), vars(self))

    def __reduce__(self) -> tuple:
        """Functions from a notebook or a prompt travel by value."""
        return partial(_unpickled, type(self)), (cloudpickle.dumps(vars(self)),)


@cache
def _small_blur() -> Problem:
    return Problem(Gaussian.matern((8, 8), length=2, std=0.3), np.ones((2, 2)) / 4, sigma=0.05)


def _restored(kind: type[Traced], attributes: dict[str, Any]) -> Traced:
    sampler = kind.__new__(kind)
    sampler._set(**attributes)
    return sampler


def _unpickled(kind: type[Traced], attributes: bytes) -> Traced:
    return _restored(kind, cloudpickle.loads(attributes))
