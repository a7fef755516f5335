"""DPS as its released code runs it, without clipping or learned variances."""

import math
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.guidance import Denoised, unguided_step
from spectral_diff.backends.rules.kernel import ScalarKernel
from spectral_diff.backends.rules.rule import Rule
from spectral_diff.engine.arrays import power
from spectral_diff.model.batch import Batch
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.tiling import weighted_sum
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.affine import no_law
from spectral_diff.samplers.noises import ImageNoise
from spectral_diff.samplers.sampler import Sampler
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.samplers.solvers import DDPM


class ReleasedDPS(Sampler):
    """DPS as released (DPS2022/diffusion-posterior-sampling): a DDPM step − ζ ∇‖v − A x̂₀‖.

    The norm is not squared, so the step is divided by it. That couples all frequencies: the chain
    can be run, but has no Gaussian law. Its guidance moves y by a bounded amount, so a large `zeta`
    gives a poor image and not a `DivergenceError`.
    """

    limits: ClassVar = {"zeta": (0, math.inf)}
    _couples_frequencies = True

    def __init__(
        self, zeta: ArrayIn = 0.3, *, schedule: Schedule | None = None, name: str = "Released DPS"
    ) -> None:
        rule = Rule(unguided_step, "step", ("a", "b", "c"))
        self._setup(rule, {"zeta": zeta}, schedule=schedule, name=name)

    def _columns(self) -> dict[str, NDArray]:
        return DDPM(final_noise=False).columns(self.schedule)

    def _advance(
        self, kernel: ScalarKernel, scaled: Scaled, noise: Any, y: NDArray, v: NDArray
    ) -> None:
        if noise.first == 0:
            return super()._advance(kernel, scaled, noise, y, v)
        tiling = noise.tiling
        descent = np.empty_like(y)
        for number, z in enumerate(noise.modes, noise.first):
            t = kernel.level(number - 1)
            norm = math.sqrt(tiling.sum(partial(_descent, t), scaled.batch, y, v, descent))
            super()._advance(kernel, scaled, ImageNoise(tiling, number, z[None]), y, v)
            if norm:
                tiling.map(partial(_move, t.zeta / norm), y, descent)

    def law(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raise a TypeError that says why there is none."""
        raise no_law(self)

    solve = law


def _descent(t: Any, batch: Batch, y: NDArray, v: NDArray, out: NDArray) -> float:
    """Put −½ ∇‖v − A x̂₀(y)‖² into `out`, and return these modes' share of that squared norm."""
    denoised = Denoised.of(batch, t, y, v)
    out[...] = denoised.jacobian * batch.h.conj() * denoised.misfit
    return weighted_sum(power(denoised.misfit), batch.weight)


def _move(size: float, y: NDArray, descent: NDArray) -> None:
    y += size * descent
