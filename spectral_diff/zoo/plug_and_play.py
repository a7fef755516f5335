"""Samplers that take turns between a step on the data and one of the denoiser."""

import math
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from spectral_diff.backends.tapes.model import Image, Model
from spectral_diff.samplers.published import POSITIVE, leading
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.zoo.base import FROM_ZERO, Levels, Published, score


def _proximal(m: Model, x: Image, v: Image, rho: float) -> Image:
    """The u that minimises ‖v − A u‖² + rho ‖u − x‖²."""
    return x + m.At(m.solve(v - m.A(x), 1, rho))


def dds(m: Model, v: Image, sigmas: Levels, *, gamma: float, eta: float) -> Image:
    x = math.hypot(1, sigmas[0]) * m.noise()
    for s, s_next in pairwise(sigmas):
        m.report(x, s)
        x0 = m.denoise(x, s)
        eps = (x - x0) / s
        x0 = _proximal(m, x0, v, 1 / gamma)
        if s_next == sigmas[-2]:  # the released code adds no noise at the last level
            x = math.hypot(1, s_next) * x0
        else:
            x = x0 + s_next * (math.sqrt(1 - eta**2) * eps + eta * m.noise())
    return x


class DDS(Published):
    """The decomposed diffusion sampler: a proximal step on x̂₀, inside 50 steps of DDIM.

    From Chung, Lee and Ye (arXiv 2303.05754; HJ-harry/DDS, whose defaults are for MRI and CT).
    Idealised: the proximal step is exact, where the released code takes five of conjugate gradient.

    Args:
        gamma: The weight of the data, in γ ‖v − A x‖² + ‖x − x̂₀‖².
        eta: The share of fresh noise.
    """

    limits: ClassVar = {"gamma": POSITIVE, "eta": (0, 1)}
    _levels = leading

    def __init__(self, gamma: float = 1.0, eta: float = 0.85, **options: Any) -> None:
        self._make(dds, "DDS", 50, options, gamma=gamma, eta=eta)


def red_diff(m: Model, v: Image, sigmas: Levels, *, strength: float, rate: float) -> Image:
    mu = m.At(m.spectral(lambda g: np.where(g >= 0.03**2, 1 / g, 0), v))
    for s in sigmas[:-1]:
        estimate = mu
        x = mu + s * m.noise()
        m.report(x, s)
        misfit = mu.size / v.size * m.At(m.A(mu) - v)  # both terms of the loss are means
        mu = mu - rate * (misfit + strength * (mu - m.denoise(x, s)))
    return estimate


class REDdiff(Published):
    """RED-diff: 50 steps of descent on the data's misfit and on a denoiser's, from A⁺v.

    From Mardani, Song, Kautz and Vahdat (arXiv 2305.04391; NVlabs/RED-diff). Idealised: plain
    gradient steps stand for Adam's, so `rate` is ours; and A⁺ drops singular values below 0.03,
    where the released code drops them axis by axis.

    Args:
        strength: The weight λ of the denoiser's term.
        rate: The size of a step.
    """

    limits: ClassVar = {"strength": FROM_ZERO, "rate": POSITIVE}
    _levels = leading

    def __init__(self, strength: float = 0.25, rate: float = 1.0, **options: Any) -> None:
        self._make(red_diff, "RED-diff", 50, options, strength=strength, rate=rate)


def pnp_dm(
    m: Model, v: Image, sigmas: Levels, *, first: float, least: float, iterations: int
) -> Image:
    x = 0 * m.At(v)
    for k in range(iterations):
        rho = max(first * 0.9 ** (100 * k / iterations), least)
        # A draw from N(x, ρ²) given v: perturb both, and take the proximal step.
        x = _proximal(m, x + rho * m.noise(), v + m.sigma * m.noise(like=v), (m.sigma / rho) ** 2)
        m.report(x, rho)
        for s, s_next in pairwise(level for level in sigmas if level < rho):
            x = x + 2 * s * (s - s_next) * score(m, x, s)
            if s_next:
                x = x + math.sqrt(2 * s * (s - s_next)) * m.noise()
    return x


class PnPDM(Published):
    """PnP-DM: a Gibbs sampler, which draws given v, and then runs the reverse SDE from a level ρ.

    From Wu, Sun, Chen, Zhang, Yue and Bouman (arXiv 2405.18782; zihuiwu/PnP-DM-public, `edm_sde`).
    The schedule is the SDE's grid of 100 levels. `with_steps` and `with_budget` scale that and the
    iterations alike. Its `nfe` also depends on the levels and on ρ, so call `with_budget` again
    after tuning those. The output is the last iterate.

    Args:
        first: The first ρ. Over all the iterations it would fall by 0.9¹⁰⁰.
        least: The ρ at which it stays.
        iterations: Their number.
    """

    limits: ClassVar = {"first": POSITIVE, "least": POSITIVE}
    _counts = ("iterations",)
    _levels = partial(Schedule.karras, low=0.010486, high=80.0)

    def __init__(
        self, first: float = 10.0, least: float = 0.3, iterations: int = 100, **options: Any
    ) -> None:
        self._make(pnp_dm, "PnP-DM", 100, options, first=first, least=least, iterations=iterations)

    def with_steps(self, steps: int) -> Self:
        iterations = round(self.params["iterations"] * steps / len(self.schedule))
        return super().with_steps(steps).replace(iterations=max(iterations, 1))


def pnp_flow(m: Model, v: Image, sigmas: Levels, *, rate: float, alpha: float, draws: int) -> Image:
    x = 0 * m.At(v)
    for s in sigmas[:-1]:
        x = x - rate * (s / (1 + s)) ** alpha * m.At(m.A(x) - v)  # s/(1 + s) is the flow's 1 − t
        noisy = [x + s * m.noise() for _ in range(draws)]
        m.report(noisy[0], s)
        x = sum(m.denoise(u, s) for u in noisy) / draws
    return x


def _flow_levels(steps: int) -> Schedule:
    """(1 − t)/t at t = k/steps. A level of 10¹² stands for t = 0."""
    times = np.maximum(np.arange(steps) / steps, 1e-12)[::-1]
    return Schedule.from_sigmas((1 - times) / times)


class PnPFlow(Published):
    """PnP-Flow: at each of 100 times, a gradient step, fresh noise, and a flow's denoiser.

    From Martin, Gagneux, Hagemann and Steidl (arXiv 2410.02423; annegnx/PnP-Flow). The flow is the
    one that pairs images and noises independently, whose denoiser is E[x₀ | x].

    Args:
        rate: The size of the gradient step, times (1 − t)^alpha.
        alpha: That power. The released runs take 0.01 for deblurring, and 0.3 for super-resolution.
        draws: The noises over which the denoiser is averaged.
    """

    limits: ClassVar = {"rate": POSITIVE, "alpha": FROM_ZERO}
    _counts = ("draws",)
    _levels = _flow_levels

    def __init__(
        self, rate: float = 1.0, alpha: float = 1.0, draws: int = 5, **options: Any
    ) -> None:
        self._make(pnp_flow, "PnP-Flow", 100, options, rate=rate, alpha=alpha, draws=draws)
