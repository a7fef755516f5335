"""W₂ estimated from samples, without the bias of plugging in their mean and variance."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.moments import Moments, Seen
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.jit import kernel

Z99 = 2.5758293035489
FEWEST = 4  # samples with which the estimate's assumption can be tested
_TAIL = 0.005


@dataclass(frozen=True)
class Coupling:
    """An estimate of what ties between modes add to W₂², and the variance of that estimate."""

    square: float = 0.0
    variance: float = 0.0

    def __add__(self, other: Coupling) -> Coupling:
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
    def of(cls, moments: Moments) -> Estimate:
        count = moments.count
        if count < 2:
            return cls(count)
        tiling = moments.tiling
        by_part = tiling.map(partial(_part_terms, count), moments.at, tiling.real)
        terms = _Terms(*np.concatenate(by_part).T)  # each holds a value per part and kind of mode

        fast = float(terms.variance_if_exact.sum())
        slow = max(float(terms.variance.sum()) - fast, 0.0)
        # Drawn apart, a sample and the truth differ by E|x − μ|² + tr Σ. The first term is least
        # certain if one mode holds all of it.
        apart = terms.error.sum() / _chi_square_floor(count) + terms.true_variance.sum()
        luck = Z99**2 * magnitude(moments.law.lam) / count
        if count < FEWEST:  # too few to tell a bias from the luck of a mode with a wide spread
            luck = max(luck, float(terms.largest_error.max()))
        return cls(
            count=count,
            square=float(terms.square.sum()),
            slow=slow,
            fast=fast,
            outlier=float(terms.outlier.max()),
            luck=luck,
            ceiling=math.sqrt(apart),
        )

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
        limit = np.float64(tolerance) ** 2
        gap = np.clip(abs(self.square / limit - 1), 0.02, 0.5) * limit
        deviation = gap / (2 * Z99)  # that the estimate must come down to
        fast = self.fast + coupling.variance + np.square(self.luck / Z99)
        # The factor on the count that solves slow/factor + fast/factor² = deviation².
        root = np.hypot(self.slow, 2 * np.sqrt(fast) * deviation)
        factor = (self.slow + root) / (2 * deviation**2)
        needed = math.ceil(np.fmin(self.count * factor, 1e18))
        return max(needed, 2 * self.count, FEWEST)


class _Terms(NamedTuple):
    """What some modes add to an estimate. The last two are maxima, and the others are sums.

    Attributes:
        square: W₂².
        variance: The variance of that.
        variance_if_exact: What that variance would be for exact samples.
        error: The samples' mean of |x − μ|².
        true_variance: tr Σ.
        outlier: How far a mode's W₂² rises, if its deviation or its bias is at its upper limit.
        largest_error: A mode's squared error.
    """

    square: NDArray
    variance: NDArray
    variance_if_exact: NDArray
    error: NDArray
    true_variance: NDArray
    outlier: NDArray
    largest_error: NDArray


def _part_terms(count: int, seen: Seen, real: NDArray) -> NDArray:
    real_modes, complex_modes = seen.split(real)
    return np.array([_terms(real_modes, count, 1), _terms(complex_modes, count, 2)])


def _terms(seen: Seen, count: int, numbers: int) -> _Terms:
    """For modes that each hold so many real `numbers`.

    A mode with the bias b and the variance V adds |b|² + (√V − √λ)². Its sample deviation s has a χ
    law, with E s = chi·√V. That gives an unbiased estimate of each power of V.
    """
    freedom = (count - 1) * numbers
    chi = chi_mean(freedom)
    biased = 1 - 1 / count  # turns the unbiased variance into the mean square about the mean
    inflation = _chi_square_floor(freedom) ** -0.5
    wander = Z99 * inflation / math.sqrt(count * numbers)
    sums = _Sums(*_mode_sums(seen, inflation, wander))

    error = sums.shift + biased * sums.s2
    square = error - 2 * sums.cross / chi + sums.lam

    # The variance is linear in V², V^1.5 √λ, V λ and |b|² V. Each conjugate copy moves with its
    # twin, hence the factor `numbers`.
    of_v2 = 2 / count**2 + 2 * numbers * biased**2 / freedom
    of_v_cross = -4 * numbers * biased / freedom
    of_v_lam = 4 * numbers * (chi**-2 - 1)
    v2 = sums.s2_s2 / (1 + 2 / freedom)
    v_cross = sums.s2_cross / (chi * (1 + 1 / freedom))
    v_bias2 = sums.s2_shift - v2 / count
    variance = of_v2 * v2 + of_v_cross * v_cross + of_v_lam * sums.s2_lam + 4 / count * v_bias2
    return _Terms(
        square=square,
        variance=variance,
        variance_if_exact=(of_v2 + of_v_cross + of_v_lam) * sums.lam_lam,
        error=error,
        true_variance=sums.lam,
        outlier=numbers * sums.outlier,
        largest_error=numbers * sums.largest_error,
    )


class _Sums(NamedTuple):
    """Weighted sums over modes, and then two maxima. Two names joined stand for their product.

    `shift` is |mean error|², `s2` is the sample variance, and `cross` is s √λ.
    """

    shift: NDArray
    s2: NDArray
    cross: NDArray
    lam: NDArray
    s2_shift: NDArray
    s2_s2: NDArray
    s2_cross: NDArray
    s2_lam: NDArray
    lam_lam: NDArray
    outlier: NDArray
    largest_error: NDArray


@kernel
def _mode_sums(seen: Seen, inflation: float, wander: float) -> NDArray:
    """The fields of `_Sums`, in their order.

    An outlier's deviation is `inflation` times larger, or its bias is `wander` deviations larger.
    """
    sums = np.zeros(9)
    outlier = largest_error = 0.0
    for c, i in np.ndindex(seen.lam.shape):
        shift = seen.shift[c, i]
        s2 = seen.variance[c, i]
        lam = seen.lam[c, i]
        cross = math.sqrt(s2 * lam)
        terms = shift, s2, cross, lam, s2 * shift, s2 * s2, s2 * cross, s2 * lam, lam * lam
        for k in range(len(terms)):
            sums[k] += seen.weight[i] * terms[k]
        if seen.weight[i] > 0:
            if_wider = (inflation**2 - 1) * s2 - 2 * (inflation - 1) * cross
            if_further = wander * (2 * math.sqrt(shift * s2) + wander * s2)
            outlier = max(outlier, if_wider, if_further)
            largest_error = max(largest_error, shift + s2)
    return np.append(sums, (outlier, largest_error))


def chi_mean(k: int) -> float:
    """E √(χ²_k / k)."""
    from scipy.special import poch

    return math.sqrt(2 / k) * poch(k / 2, 0.5)


def _chi_square_floor(k: int) -> float:
    """The value under which χ²_k / k lies only at the lower end of a 99% interval."""
    from scipy.special import chdtri

    return chdtri(k, 1 - _TAIL) / k
