"""W₂ estimated from samples, without the bias of plugging in their mean and variance."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.moments import Moments
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import each
from spectral_diff.model.grid import Part

Z99 = 2.5758293035489
FEWEST = 4  # samples with which the estimate's assumption can be tested
_TAIL = 0.005


@dataclass(frozen=True)
class Coupling:
    """An estimate of what ties between modes add to W₂², and the variance of that estimate."""

    square: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Coupling") -> "Coupling":
        return Coupling(self.square + other.square, self.variance + other.variance)


@dataclass(frozen=True)
class Estimate:
    """W₂² for Gaussian samples with independent modes. For others it is a lower bound.

    Attributes:
        count: The number of samples.
        square: The unbiased estimate.
        slow: The part of its variance that falls as 1/count.
        fast: The part that falls as 1/count².
        outlier: The most that any one mode could add, if its samples happened to flatter it.
        luck: The most that the strongest mode's samples could add to `square` by chance alone.
        ceiling: An upper limit on W₂ that holds however the modes are tied.
    """

    count: int
    square: float = math.nan
    slow: float = math.inf
    fast: float = math.inf
    outlier: float = math.inf
    luck: float = math.inf
    ceiling: float = math.inf

    @classmethod
    def of(cls, moments: Moments) -> "Estimate":
        law = moments.law
        count = moments.count
        if count < 2:
            return cls(count)

        def work(part: Part) -> NDArray:
            shift, s2 = moments.at(part)
            lam = law.lam[part]
            weight = law.grid.weights(part[1])
            real = law.grid.real_in(part[1])
            single = _terms(shift[real], s2[real], lam[real], weight[real], count, 1)
            weight[real] = 0
            return np.array([single, _terms(shift, s2, lam, weight, count, 2)])

        terms = np.concatenate(each(work, law.grid.parts()))
        square, variance, fast, error, truth = terms[:, :-2].sum(axis=0).tolist()
        # Drawn apart, a sample and the truth differ by E|x − μ|² + tr Σ. The first term is least
        # certain if one mode holds all of it.
        ceiling = math.sqrt(error / _chi_square_floor(count) + truth)
        outlier, largest = terms[:, -2:].max(axis=0).tolist()
        luck = Z99**2 * magnitude(law.lam) / count
        if count < FEWEST:  # too few to tell a bias from the luck of a mode with a wide spread
            luck = max(luck, largest)
        return cls(count, square, max(variance - fast, 0.0), fast, outlier, luck, ceiling)

    @property
    def low(self) -> float:
        """The lower end of a 99% interval for W₂."""
        if self.count < 2:
            return 0.0
        reach = math.hypot(Z99 * math.sqrt(self.slow + self.fast), self.luck)
        return math.sqrt(max(self.square - reach, 0)) if math.isfinite(reach) else math.inf

    def high(self, coupling: Coupling) -> float:
        """The upper end, for samples in which no test found ties between modes."""
        if self.count < FEWEST:
            return self.ceiling
        noise = Z99 * math.sqrt(self.slow + self.fast + coupling.variance)
        square = max(self.square, 0) + max(coupling.square, 0) + math.hypot(noise, self.outlier)
        return float(np.fmin(math.sqrt(square), self.ceiling))

    def needed(self, tolerance: float, coupling: Coupling) -> int:
        """About how many samples would tell W₂ from `tolerance`, if the estimate stood."""
        if self.count < 2:
            return FEWEST
        # While the interval straddles the tolerance, a wide gap to it is not to be believed.
        square = np.float64(tolerance) ** 2
        room = np.clip(abs(self.square / square - 1), 0.02, 0.5) * square / (2 * Z99)
        fast = self.fast + coupling.variance + np.square(self.luck / Z99)
        factor = (self.slow + np.hypot(self.slow, 2 * np.sqrt(fast) * room)) / (2 * room**2)
        return max(math.ceil(np.fmin(self.count * factor, 1e18)), 2 * self.count, FEWEST)


def _terms(
    shift: NDArray, s2: NDArray, target: NDArray, weight: NDArray, n: int, parts: int
) -> NDArray:
    """What `Estimate.of` needs from the modes that each hold `parts` real numbers.

    Five sums: W₂², its variance, that variance for exact samples, the mean of |x − μ|², and tr Σ.
    Then the two maxima of `_mode_sums`.

    A mode adds |b|² + (√V − √target)². Its sample deviation s has E s = c√V and a χ law with k
    degrees of freedom, which gives an unbiased estimate of each power of V.
    """
    k = (n - 1) * parts
    c = chi_mean(k)
    a = 1 - 1 / n
    inflation = _chi_square_floor(k) ** -0.5
    wander = Z99 * inflation / math.sqrt(n * parts)
    sums, maxima = _mode_sums(shift, s2, target, weight, inflation, wander)
    shifts, variances, mixed, targets, shift_s2, s4, mixed_s2, target_s2, target2 = sums
    error = shifts + a * variances
    square = error - 2 * mixed / c + targets
    # The variance is linear in V², V^1.5 √target, V·target and |b|² V. Each conjugate copy moves
    # with its twin, hence the factor `parts`.
    v2 = s4 / (1 + 2 / k)
    factors = 2 / n**2 + 2 * parts * a**2 / k, -4 * parts * a / k, 4 * parts * (c**-2 - 1)
    variance = np.dot(factors, [v2, mixed_s2 / (c * (1 + 1 / k)), target_s2])
    variance += 4 / n * (shift_s2 - v2 / n)
    return np.array([square, variance, sum(factors) * target2, error, targets, *parts * maxima])


@kernel
def _mode_sums(
    shift: NDArray, s2: NDArray, target: NDArray, weight: NDArray, inflation: float, wander: float
) -> tuple[NDArray, NDArray]:
    """Weighted sums of products of modes' |mean error|², sample variance and true variance.

    Then two maxima: how far a mode's W₂² rises if its deviation is `inflation` times larger or its
    bias `wander` deviations larger, and a mode's squared error.
    """
    shifts = variances = mixed = targets = 0.0
    shift_s2 = s4 = mixed_s2 = target_s2 = target2 = 0.0
    outlier = largest = 0.0
    for i in range(len(shift)):
        w = weight[i]
        variance = s2[i]
        truth = np.float64(target[i])
        both = math.sqrt(variance * truth)
        shifts += w * shift[i]
        variances += w * variance
        mixed += w * both
        targets += w * truth
        shift_s2 += w * variance * shift[i]
        s4 += w * variance * variance
        mixed_s2 += w * variance * both
        target_s2 += w * variance * truth
        target2 += w * truth * truth
        wider = (inflation**2 - 1) * variance - 2 * (inflation - 1) * both
        further = wander * (2 * math.sqrt(shift[i] * variance) + wander * variance)
        if w > 0:
            outlier = max(outlier, wider, further)
            largest = max(largest, shift[i] + variance)
    sums = shifts, variances, mixed, targets, shift_s2, s4, mixed_s2, target_s2, target2
    return np.array(sums), np.array((outlier, largest))


def chi_mean(k: int) -> float:
    """E √(χ²_k / k)."""
    from scipy.special import poch

    return math.sqrt(2 / k) * poch(k / 2, 0.5)


def _chi_square_floor(k: int) -> float:
    """The value under which χ²_k / k lies only at the lower end of a 99% interval."""
    from scipy.special import chdtri

    return chdtri(k, 1 - _TAIL) / k
