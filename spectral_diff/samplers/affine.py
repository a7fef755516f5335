"""The second level: a chain that is affine, and so has an exact Gaussian law."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.program import Function, Rule
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed, Streams, normal
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes, Response
from spectral_diff.model.problem import Problem
from spectral_diff.samplers.chain import Chain
from spectral_diff.samplers.sampler import Params, Sampler
from spectral_diff.samplers.schedule import Schedule


def exact_start(lam: float, g: float, sigma2: float, t: Any) -> tuple[float, float, float, float]:
    """A start rule that draws y_T from the true p_T(· | v). Pass it as `start=`."""
    evidence = g * lam + sigma2
    root = math.sqrt(t.abar)
    spread = math.sqrt(t.abar * lam * sigma2 / evidence + t.u)
    return root * sigma2 / evidence, 0.0, root * lam / evidence, spread


@dataclass(frozen=True, eq=False)
class Solution:
    """A sampler's recursion on one problem, after which any observation costs only FFTs."""

    problem: Problem
    _response: Response  # of (C, F) arrays

    def law(self, v: ArrayIn) -> Gaussian:
        """The exact law of the chain's output, for the observation v."""
        form = self.problem.prior.fourier
        h = self.problem.h
        mean = self.problem.analyse(v)

        def work(part: Part) -> None:
            response = self._response.at(part)
            response.mean(h[part[1]], form.mu[part], mean[part], out=mean[part])

        each(work, form.grid.parts())
        variance = self._response.variance.astype(mean.real.dtype, copy=False)
        return Gaussian.of(Fourier(form.grid, form.basis, variance, mean))


class Affine(Sampler):
    """A sampler made from a step rule, which acts on each frequency as

        ỹ_{t−1} = a ỹ_t + b r + c z,   with ỹ_t = y_t − √ᾱ_t μ and r = h̄ (v − h μ).

    Args:
        step: A plain function `step(lam, g, sigma2, t)` that returns (a, b, c). `t` has `abar`,
            `abar_prev`, `u` = 1 − ᾱ, `u_prev`, `beta`, `step` (from T down to 1) and `params`.
        params: Named numbers, or arrays with one value per step, t = 1 first.
        start: A function of the same arguments that returns (m, d, e, s), for
            y_T = m μ + d v + e Aᵀv + s z. The default is white noise, (0, 0, 0, 1).
        schedule: The noise levels; `Schedule.linear()` by default.
        name: Its label in reports; the function's name by default.
    """

    def __init__(
        self,
        step: Function,
        *,
        params: Params | None = None,
        start: Function | None = None,
        schedule: Schedule | None = None,
        name: str | None = None,
    ) -> None:
        rule = Rule(step, "step", ("a", "b", "c"))
        self._setup(rule, params or {}, start=start, schedule=schedule, name=name or step.__name__)

    def solve(self, problem: Problem, *, device: str = "cpu") -> Solution:
        """Run the recursion once, for the laws of many observations.

        Raises:
            DivergenceError: If the chain blows up.
        """
        chain = self.chain(problem, device)
        form = problem.prior.fourier
        require_memory(4 * form.lam.nbytes, f"The law of shape {form.grid.shape}")
        direct = None if chain.start_rule is None else np.zeros(form.lam.shape, form.dtype)
        gain, variance = (np.empty(form.lam.shape, form.dtype) for _ in range(2))
        whole = Response(np.empty(form.mu.shape, form.dtype), direct, gain, variance)

        def work(part: Part) -> None:
            output = self._output(chain, chain.condensed(problem, part))
            for target, values in zip(whole, output, strict=True):
                if target is not None and values is not None:
                    target[part] = values

        each(work, chain.parts(problem), self.name)
        return Solution(problem, whole)

    def law(self, problem: Problem, v: ArrayIn, *, device: str = "cpu") -> Gaussian:
        """The exact law of the chain's output. `solve` keeps the recursion; this keeps nothing.

        Raises:
            DivergenceError: If the chain blows up.
        """
        v = checks.instance(problem, "problem", Problem).prior.fourier.grid.check(v, "v", copies=4)
        return self.solve(problem, device=device).law(v)

    def run(
        self, problem: Problem, v: ArrayIn, *, rng: Seed = None, noise: ArrayIn | None = None
    ) -> NDArray:
        if noise is not None:
            self.solve(problem)  # most chains that diverge stay finite
            return super().run(problem, v, rng=rng, noise=noise)
        chain = self.chain(problem)
        form = problem.prior.fourier
        streams = Streams(rng)
        result = problem.analyse(v)
        table = chain.table

        # Frequencies don't interact, so each block takes all its steps while it is in cache.
        def work(part: Part) -> None:
            modes = problem.modes(part)
            generator = streams(part[0], part[1].start)
            self._output(chain, modes)
            y = _draw(modes, chain.start(modes), result[part], generator)
            for rows in chunks(len(table), 2 * CHUNK // len(y)):
                z = normal(generator, (rows.stop - rows.start, len(y)), complex)
                chain.advance(modes, table[rows], y, result[part], z, 1 / np.sqrt(modes.weight))
            result[part] = y

        each(work, form.grid.parts(min(max(2**20 // len(table), 8), 8192)), self.name)
        return form.synthesise(result)

    def snapshots(
        self, problem: Problem, v: ArrayIn, times: Sequence[int], *, rng: Seed = None
    ) -> NDArray:
        """y_t of one trajectory at each of `times` (0 to T), stacked in the order given.

        It jumps from each time to the next with the exact joint law, and takes no step between.
        """
        chain = self.chain(problem)
        form = problem.prior.fourier
        streams = Streams(rng)
        v = problem.analyse(v)
        steps = len(chain.table)
        given = checks.numbers(times, "times").reshape(-1)
        taken = np.array([steps - checks.count(t, "Each of times", 0, steps) for t in given])
        require_memory(2 * len(taken) * v.nbytes, f"{len(taken)} snapshots of {form.grid.shape}")
        out = np.empty((len(taken), *v.shape), v.dtype)

        def work(part: Part) -> None:
            modes = problem.modes(part)
            generator = streams(part[0], part[1].start)
            law = chain.start(modes)
            y = out[taken == 0, *part] = _draw(modes, law, v[part], generator)
            watched = chain.feels_round_off(modes)
            jump: Any = None
            for first, last in itertools.pairwise(sorted({0, steps, *taken})):
                rows = slice(first, last)
                jump = chain.continued(jump, chain.jump(modes, rows, watched=watched))
                law = chain.carry(modes, law, jump, rows)
                from_zero = chain.carry(modes, Response.zero(modes), jump, rows)
                y = jump[0] * y + _draw(modes, from_zero, v[part], generator)
                out[taken == last, *part] = y
            self._require_stable(chain, modes, law, jump)

        each(work, chain.parts(problem), self.name)
        return self._image(form.synthesise(out))

    def _output(self, chain: Chain, modes: Modes) -> Response:
        jump = chain.judged_jump(modes)
        return self._require_stable(chain, modes, chain.output(modes, jump), jump)

    def _require_stable(
        self, chain: Chain, modes: Modes, output: Response, jump: NDArray
    ) -> Response:
        if chain.diverged(modes, output, jump):
            raise self.divergence()
        return output


def no_law(sampler: Sampler) -> TypeError:
    return TypeError(
        f"{sampler.name} is not affine: its step couples the frequencies, so its output has no "
        "Gaussian law. Draw from it with `run`, and estimate its error with `sd.audit`."
    )


def require_affine(sampler: Any) -> Affine:
    """`sampler`, which must have an exact law."""
    if not isinstance(checks.instance(sampler, "sampler", Sampler), Affine):
        raise no_law(sampler)
    return sampler


def _draw(modes: Modes, law: Response, v: NDArray, generator: np.random.Generator) -> NDArray:
    noise = normal(generator, v.shape, complex) * np.sqrt(law.variance / modes.weight)
    return law.mean(modes.h, modes.mu, v) + noise
