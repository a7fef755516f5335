"""Samplers that take Langevin steps at each level."""

import math
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from spectral_diff.backends.tapes.model import Image, Model
from spectral_diff.samplers.published import POSITIVE
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.zoo.base import FROM_ZERO, Levels, Published, score


def _geometric(low: float, high: float, steps: int) -> Schedule:
    return Schedule.from_sigmas(np.geomspace(high, low, steps)[::-1])


def score_ald(
    m: Model, v: Image, sigmas: Levels, *, rate: float, weight: float, inner: int
) -> Image:
    x = m.noise() / math.sqrt(12)
    for s in sigmas[:-1]:
        m.report(x, s)
        for _ in range(inner):
            gradient = score(m, x, s) + weight * m.At(v - m.A(x)) / (s**2 + m.sigma**2)
            x = x + rate * s**2 * gradient + math.sqrt(2 * rate) * s * m.noise()
    return x


class ScoreALD(Published):
    """Score-ALD: annealed Langevin dynamics, on 2311 levels from 348 to 0.01.

    From Jalal and others (arXiv 2108.01368). Its MRI code scales the data's gradient to the score's
    norm, which is not linear. Ours is the form in the same author's ajiljalal/code-cs-fairness,
    with its step size for compressed sensing. A normal start stands for its uniform one.

    Args:
        rate: The size of a step, over s².
        weight: The weight of the data's gradient.
        inner: The steps at each level.
    """

    limits: ClassVar = {"rate": POSITIVE, "weight": FROM_ZERO}
    _counts = ("inner",)
    _levels = partial(_geometric, 0.01, 348.0)

    def __init__(
        self, rate: float = 0.09, weight: float = 1.0, inner: int = 3, **options: Any
    ) -> None:
        self._make(score_ald, "Score-ALD", 2311, options, rate=rate, weight=weight, inner=inner)


def predictor_corrector(m: Model, v: Image, sigmas: Levels, *, snr: float, weight: float) -> Image:
    def projected(x: Image, s: float) -> Image:
        return x + weight * m.At(v + m.A(s * m.noise() - x))

    x = sigmas[0] * m.noise()
    for s, s_next in pairwise(sigmas):
        m.report(x, s)
        for drift, spread in ((2 * (snr * s) ** 2, 2 * snr * s), _predictor(s, s_next)):
            x = projected(x, s)
            x = x + drift * score(m, x, s) + spread * m.noise()
    x = m.denoise(x, sigmas[-2])
    return x + m.At(v - m.A(x))


def _predictor(s: float, s_next: float) -> tuple[float, float]:
    return s**2 - s_next**2, math.sqrt(s**2 - s_next**2)


class PredictorCorrector(Published):
    """A Langevin corrector and a reverse-diffusion predictor, each after a projection on v.

    From Song, Shen, Xing and Ermon (arXiv 2111.08005; yang-song/score_inverse_problems), on 1000
    levels from 128 to 0.01. It takes v to have no noise, and Aᵀ to invert A, as they do in MRI.
    Idealised: the corrector is the `ald` one, whose step is 2 (snr·s)² and not a ratio of norms.

    Args:
        snr: The corrector's ratio of signal to noise.
        weight: The share of each projection but the last.
    """

    limits: ClassVar = {"snr": (0, 1), "weight": FROM_ZERO}
    _levels = partial(_geometric, 0.01, 128.0)

    def __init__(self, snr: float = 0.517, weight: float = 1.0, **options: Any) -> None:
        self._make(
            predictor_corrector, "Predictor–corrector", 1000, options, snr=snr, weight=weight
        )
