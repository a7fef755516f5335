"""What a family of tests found, and the χ² tails that they share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Finding:
    """The most extreme result of some tests.

    Attributes:
        p_value: At least the chance that any of them would be so extreme by luck.
        text: What is wrong, if it was not luck.
        deviance: How much of the error it explains, to compare findings whose p-values underflow.
        structural: Whether it shows that the frequencies are not independent Gaussians.
    """

    p_value: float
    text: str
    deviance: float = 0.0
    structural: bool = False


def strongest(findings: Iterable[Finding]) -> list[Finding]:
    """The most extreme of them, if any, with Bonferroni's correction for their number."""
    listed = list(findings)
    if not listed:
        return []
    best = min(listed, key=lambda x: (x.p_value, -x.deviance))
    return [replace(best, p_value=len(listed) * best.p_value)]


def in_groups(
    sums: NDArray, count: int, where: Callable[[int], str], tested: float | None = None
) -> list[Finding]:
    """Test the mean and the variance of `count` samples in each of some groups of modes.

    Args:
        sums: For each group, its size and its sums of |mean error|²/λ and of variance/λ.
        count: The number of samples.
        where: Names the group at a position.
        tested: How many groups these were picked from, if not all are here.
    """
    used = np.flatnonzero(sums[0])
    if not len(used):
        return []
    sizes = sums[0, used]
    shifts = sums[1, used] / sizes
    ratios = sums[2, used] / sizes

    def most_extreme(ratio: NDArray, freedom: NDArray, text: Callable[[int], str]) -> Finding:
        p_values = two_sided(ratio, freedom)
        deviances = deviance(ratio, freedom)
        i = np.lexsort((-deviances, p_values))[0]
        p_value = p_values[i] * (tested or len(used))
        return Finding(p_value, f"{text(i)} {where(used[i])}", deviances[i])

    def variance(i: int) -> str:
        return f"variance {shown(ratios[i])} of the truth"

    def bias(i: int) -> str:
        return f"bias of {math.sqrt(max(shifts[i] - 1 / count, 0)):.2g} standard deviations"

    if count == 1:
        return [
            most_extreme(shifts, sizes, lambda i: f"squared error {shown(shifts[i])} of the truth")
        ]
    biased = most_extreme(np.maximum(count * shifts, 1), sizes, bias)
    return strongest([most_extreme(ratios, (count - 1) * sizes, variance), biased])


def two_sided(ratio: Any, freedom: Any) -> Any:
    """The p-value of χ² = ratio·freedom, for being too small or too large."""
    from scipy.special import chdtr, chdtrc

    return 2 * np.minimum(chdtr(freedom, ratio * freedom), chdtrc(freedom, ratio * freedom))


def upper_tail(score: Any, freedom: Any) -> Any:
    """The chance that a χ² variable lies `score` standard deviations above its mean."""
    from scipy.special import chdtrc

    return chdtrc(freedom, np.maximum(freedom + score * np.sqrt(2 * freedom), 0))


def deviance(ratio: Any, freedom: Any) -> Any:
    """Twice the log-likelihood ratio of a variance that is `ratio` times the expected one."""
    return freedom * (ratio - 1 - np.log(np.clip(ratio, 1e-30, 1e300)))


def shown(ratio: float) -> str:
    """A ratio, with a third digit if it is near 1."""
    return f"{ratio:.3g}" if abs(ratio - 1) < 0.1 else f"{round(ratio, 6):.2g}"
