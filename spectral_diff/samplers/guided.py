"""Guidance by a Gaussian guess at v given y_t. DPS, ΠGDM and CGDM."""

import math
from functools import partial
from typing import Any, ClassVar

from numpy.typing import NDArray

from spectral_diff.backends.blocks.kernel import BlockKernel
from spectral_diff.backends.blocks.steps import Steps
from spectral_diff.backends.rules.guidance import Guidance, gain_rule, step_rule
from spectral_diff.backends.rules.program import compile_rule
from spectral_diff.backends.rules.rule import Function, Rule
from spectral_diff.engine.arrays import magnitude
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.affine import Affine
from spectral_diff.samplers.sampler import Params
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.samplers.solvers import DDIM, DDPM, Solver


class Guided(Affine):
    """A sampler that follows s_t(y) = ∇log p_t(y) − ½ w ∇‖v − A x̂₀(y)‖², in the norm of C_t⁻¹.

    Args:
        covariance: A plain function `covariance(lam, g, sigma2, t)` that returns C_t > 0 at one
            frequency. See `Affine` for `t` and for the keywords that are not listed here.
        weight: w: a number, or one per step with t = 1 first.
        solver: `DDPM()` by default, or `DDIM(eta)`. `replace` and `tune` reach its η as `eta`.
    """

    solver: Solver
    limits: ClassVar = {"weight": (0, math.inf)}
    _options = (*Affine._options, "solver")
    _lifts = (gain_rule, step_rule)
    _guided = True

    def __init__(
        self,
        covariance: Function,
        *,
        weight: ArrayIn = 1.0,
        solver: Solver | None = None,
        params: Params | None = None,
        start: Function | None = None,
        schedule: Schedule | None = None,
        name: str | None = None,
    ) -> None:
        if "weight" in (params or {}):
            raise ValueError("params cannot have an entry 'weight'. Pass it as `weight=`.")
        self._set(_rule=Rule(covariance, "covariance", ("C_t",), positive=True))
        self._setup(
            {"weight": weight, **(params or {})},
            solver=solver or DDPM(),
            start=start,
            schedule=schedule,
            name=name or covariance.__name__,
        )

    def _change(self, changes: dict[str, Any]) -> None:
        if "eta" in changes and "eta" not in self._params:
            changes = dict(changes)
            solver = changes.get("solver") or self.solver
            if not isinstance(solver, DDIM):
                raise TypeError(
                    f"eta is DDIM's, but the solver is {solver}. Pass solver=sd.DDIM()."
                )
            changes["solver"] = DDIM(changes.pop("eta"))
        super()._change(changes)

    def _set_option(self, key: str, value: Any) -> None:
        if key != "solver":
            return super()._set_option(key, value)
        self._set(solver=checks.instance(value, key, Solver))

    def tunable(self) -> dict[str, tuple[Any, tuple[float, float]]]:
        own = {"eta": (self.solver.eta, (0.0, 1.0))} if isinstance(self.solver, DDIM) else {}
        return own | super().tunable()

    def _columns(self) -> dict[str, NDArray]:
        return self.solver.columns(self.schedule)

    def _adds_noise(self) -> bool:
        noise = self._table[:-1, self._fields.index("solver_c")]  # no step amplifies the last one's
        return bool((noise > 1e-4).all())

    def _on_blocks(self, problem: Problem) -> BlockKernel:
        exact_start = self._starts_exactly(problem)
        sigma2 = (problem.sigma / problem.data_range) ** 2
        steps = Steps(compile_rule(self._rule, self._fields), self._table, sigma2)
        if not self._rule.built_in:
            steps.require_affine(magnitude(problem.prior.fourier.lam) / problem.data_range**2)
        return BlockKernel(steps, exact_start)

    @property
    def weight(self) -> Any:
        """The guidance weight: a number, or one per step."""
        return self.params["weight"]

    def score(self, problem: Problem, v: ArrayIn, y: ArrayIn, t: int) -> NDArray:
        """The guided score s_t at the image y, as a gradient in the image's units."""
        scaled = Scaled(problem)
        kernel = self.backend(problem)
        guidance = kernel if isinstance(kernel, BlockKernel) else Guidance(kernel)
        score = partial(guidance.score, self._row(t))
        modes = scaled.state(y)
        scaled.grid.tiling().fill(modes, score, scaled.batch, modes, scaled.analyse(v))
        return self._image(scaled.synthesise(modes, power=-1))


def dps(lam: float, g: float, sigma2: float, t: Any) -> float:
    return sigma2


def pigdm(lam: float, g: float, sigma2: float, t: Any) -> float:
    return t.u * g + sigma2


def cgdm(lam: float, g: float, sigma2: float, t: Any) -> float:
    lam_t = t.abar * lam + t.u
    return (t.u * g * lam + sigma2 * lam_t) / lam_t  # one quotient, which the step cancels


class DPS(Guided):
    """Diffusion posterior sampling as Pierret and Galerne idealise it: C_t = (σ²/α) I.

    `alpha` is its weight, and is 1 if neither is given. That diverges on most images:
    `tune_weight` finds the best one. The keywords are those of `Guided`.
    """

    aliases: ClassVar = {"alpha": "weight"}

    def __init__(self, alpha: ArrayIn | None = None, **options: Any) -> None:
        if alpha is not None and "weight" in options:
            raise TypeError("alpha is DPS's weight. Pass one of alpha and weight.")
        super().__init__(dps, name=options.pop("name", "DPS"), **options)
        if alpha is not None:
            self._change({"alpha": alpha})

    @property
    def alpha(self) -> Any:
        """α, which is `weight`."""
        return self.weight


class PiGDM(Guided):
    """ΠGDM: C_t = (1 − ᾱ_t) A Aᵀ + σ² I. The keywords are those of `Guided`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(pigdm, name=options.pop("name", "PiGDM"), **options)


class CGDM(Guided):
    """C_t = (1 − ᾱ_t) A Σ Σ_t⁻¹ Aᵀ + σ² I, which makes s_t the exact conditional score.

    The keywords are those of `Guided`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(cgdm, name=options.pop("name", "CGDM"), **options)
