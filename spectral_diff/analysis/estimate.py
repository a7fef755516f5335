"""W₂ estimated from samples, without the bias of plugging in their mean and variance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.moments import Moments

_Z99 = 2.5758293035489


@dataclass(frozen=True)
class Estimate:
    """An unbiased estimate of W₂², and its variance in two parts, which fall as 1/n and 1/n²."""

    count: int
    square: float = math.nan
    slow: float = math.inf
    fast: float = math.inf

    @classmethod
    def of(cls, moments: Moments, target: NDArray, weight: NDArray, parts: NDArray) -> "Estimate":
        """For modes with variance `target`, each made of 1 or 2 real `parts`.

        A mode adds |b|² + (√V − √target)². Its sample deviation s has E s = c√V and a χ law with
        k degrees of freedom, which gives an unbiased estimate of each power of V.
        """
        n, s2 = moments.count, moments.variance
        if n < 2:
            return cls(n)
        k, s, root = (n - 1) * parts, np.sqrt(s2), np.sqrt(target)
        c = np.where(parts == 1, _chi_mean(n - 1), _chi_mean(2 * n - 2))
        terms = moments.shift - s2 / n + s2 - 2 * root * s / c + target

        def variance(v1: NDArray, v15: NDArray, v2: NDArray, bias_v: NDArray | float) -> float:
            """Of the sum, from V, V^1.5, V² and |b|²V. Conjugate copies move together."""
            a, b = 1 - 1 / n, 2 * root / c
            of_mean = 2 / parts * v2 / n**2 + 4 / parts * bias_v / n
            of_spread = 2 * a**2 * v2 / k + b**2 * v1 * (1 - c**2) - 2 * a * b * c * v15 / k
            return float((weight * parts * (of_mean + of_spread)).sum())

        v2 = s2**2 / (1 + 2 / k)
        fast = variance(target, target * root, target**2, 0.0)  # that of exact samples
        whole = variance(s2, s2 * s / (c * (1 + 1 / k)), v2, moments.shift * s2 - v2 / n)
        return cls(n, float((weight * terms).sum()), max(whole - fast, 0.0), fast)

    @property
    def w2(self) -> float:
        return math.sqrt(max(self.square, 0.0))

    @property
    def interval(self) -> tuple[float, float]:
        """A 99% interval for W₂."""
        reach = _Z99 * math.sqrt(self.slow + self.fast)
        if not math.isfinite(reach):
            return (0.0, math.inf) if self.count < 2 else (math.inf, math.inf)
        return math.sqrt(max(self.square - reach, 0)), math.sqrt(max(self.square, 0) + reach)

    def needed(self, tolerance: float) -> int:
        """About how many samples would tell W₂ from `tolerance`, if the estimate stood."""
        if self.count < 2:
            return 2
        room = max(abs(max(self.square, 0) - tolerance**2), 1e-3 * tolerance**2) / (2 * _Z99)
        factor = (self.slow + math.sqrt(self.slow**2 + 4 * self.fast * room**2)) / (2 * room**2)
        return max(math.ceil(self.count * factor), self.count + 1)


def _chi_mean(k: int) -> float:
    """E √(χ²_k / k)."""
    from scipy.special import poch

    return math.sqrt(2 / k) * poch(k / 2, 0.5)
