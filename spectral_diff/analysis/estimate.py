"""W₂ estimated from samples, without the bias of plugging in their mean and variance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel

_Z99 = 2.5758293035489


@dataclass(frozen=True)
class Estimate:
    """An unbiased estimate of W₂², and its variance in two parts, which fall as 1/n and 1/n²."""

    count: int
    square: float = math.nan
    slow: float = math.inf
    fast: float = math.inf

    @classmethod
    def of(cls, n: int, real: NDArray, complex_: NDArray) -> "Estimate":
        """From `mode_sums` of the modes that hold one real number, and of those that hold two.

        A mode adds |b|² + (√V − √target)². Its sample deviation s has E s = c√V and a χ law with
        k degrees of freedom, which gives an unbiased estimate of each power of V.
        """
        if n < 2:
            return cls(n)
        square = whole = fast = 0.0
        for parts, sums in ((1, real), (2, complex_)):
            shift, s2, mixed, target, shift_s2, s4, mixed_s2, target_s2, target2 = sums
            k, a = (n - 1) * parts, 1 - 1 / n
            c, v2 = _chi_mean(k), s4 / (1 + 2 / k)
            square += shift + a * s2 - 2 * mixed / c + target
            # The variance is linear in V², V^1.5 √target, V·target and |b|² V. Each conjugate
            # copy moves with its twin, hence the factor `parts`.
            factors = 2 / n**2 + 2 * parts * a**2 / k, -4 * parts * a / k, 4 * parts * (c**-2 - 1)
            whole += np.dot(factors, [v2, mixed_s2 / (c * (1 + 1 / k)), target_s2])
            whole += 4 / n * (shift_s2 - v2 / n)
            fast += sum(factors) * target2  # what exact samples give
        return cls(n, float(square), max(float(whole - fast), 0.0), float(fast))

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
        # While the interval straddles the tolerance, a wide gap to it is not to be believed.
        gap = min(max(abs(self.square / tolerance**2 - 1), 0.02), 0.5)
        room = gap * tolerance**2 / (2 * _Z99)
        factor = (self.slow + math.sqrt(self.slow**2 + 4 * self.fast * room**2)) / (2 * room**2)
        return max(math.ceil(self.count * factor), self.count + 1)


@kernel
def mode_sums(shift: NDArray, s2: NDArray, target: NDArray, weight: NDArray) -> NDArray:
    """What `Estimate.of` needs from modes' |mean error|², sample variance and true variance."""
    a = b = c = d = e = f = g = h = k = 0.0
    for i in range(len(shift)):
        w, x, s, t = weight[i], shift[i], s2[i], target[i]
        mixed = math.sqrt(s * t)
        a, b, c, d = a + w * x, b + w * s, c + w * mixed, d + w * t
        e, f, g, h = e + w * s * x, f + w * s * s, g + w * s * mixed, h + w * s * t
        k += w * t * t
    return np.array((a, b, c, d, e, f, g, h, k))


def _chi_mean(k: int) -> float:
    """E √(χ²_k / k)."""
    from scipy.special import poch

    return math.sqrt(2 / k) * poch(k / 2, 0.5)
