"""DPS as its released code runs it, without clipping or learned variances."""

import math
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes.frame import Frame
from spectral_diff.engine.arrays import power
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import place, weighted_sum
from spectral_diff.model.units import Scaled
from spectral_diff.samplers.linear import no_law
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.samplers.stepped import Stepped


class ReleasedDPS(Stepped):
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
        self._setup({"zeta": zeta}, schedule=schedule, name=name)

    def backend(self, problem: Problem, device: str = "cpu") -> dict[int, Frame]:
        return Frame.of_parts(Scaled(problem))

    def _advance(
        self, frames: dict[int, Frame], scaled: Scaled, noise: Any, y: NDArray, v: NDArray
    ) -> None:
        if noise.first == 0:
            y[...] = noise.modes[0]
            return
        tiling = scaled.grid.tiling()
        descent = np.empty_like(y)
        for row, z in enumerate(noise.modes, noise.first - 1):
            t = dict(zip(self._fields, self._table[row].tolist(), strict=True))
            step = partial(_unguided_step, frames, t)
            norm = math.sqrt(tiling.sum(step, place, tiling.weights, y, v, z, descent))
            if norm:
                tiling.map(partial(_move, t["zeta"] / norm), y, descent)

    def law(self, *arguments: Any, **options: Any) -> NoReturn:
        """Raise a `NonlinearError`, which says why there is none."""
        raise no_law(self)

    solve = law


def _unguided_step(
    frames: dict[int, Frame],
    t: dict[str, float],
    part: slice,
    weights: NDArray,
    y: NDArray,
    v: NDArray,
    z: NDArray,
    descent: NDArray,
) -> float:
    """Step y, put −½ ∇‖v − A x̂₀‖² into `descent`, and return the part's share of that square."""
    m = frames[part.start]
    root = math.sqrt(t["abar"])
    level = math.sqrt(t["u"] / t["abar"])
    x = m.image(y) / root
    x0 = m.denoise(x, level)
    misfit = m.observation(v) - m.A(x0)
    descent[...] = m.vjp(x, level, m.At(misfit / root)).reshape(y.shape)

    # DDPM's mean, as a mixture of y and x̂₀.
    y *= root / math.sqrt(t["abar_prev"]) * t["u_prev"] / t["u"]
    y += math.sqrt(t["abar_prev"]) * t["beta"] / t["u"] * x0.reshape(y.shape)
    if t["step"] > 1:
        y += math.sqrt(t["beta"]) * z
    return weighted_sum(power(misfit).reshape(v.shape), weights)


def _move(size: float, y: NDArray, descent: NDArray) -> None:
    y += size * descent
