"""Whether a sampler's spread is honest about its error."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import by_slab
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, Sums
from spectral_diff.model.support import support
from spectral_diff.model.tiling import cut, weighted_sum
from spectral_diff.model.trial import Errors, Law, Trial, Trials

_Z95 = 1.959963984540054
_FAR = 8.5  # deviations past which a normal has no mass
_BINS = 256  # in one deviation


class Calibration:
    """Gathers, part by part, the law's variance and the law of its error: its mean minus x."""

    def __init__(self, trials: Trials) -> None:
        self._truth = trials.truth
        self._peak = trials.believed.problem.peak
        self._shift = np.empty((self._truth.grid.channels, self._truth.grid.size), complex)

    def add(self, trial: Trial, law: Law, posterior: Law, errors: Errors) -> Sums:
        """Record a part's mean error, and return its share of the sums that `figures` takes."""
        truth = trial.truth
        self._shift[:, truth.frequencies] = errors.shift
        error = posterior
        if trial.v is None:
            error = posterior.widened(law.minus(posterior), truth.evidence)

        true_law = truth.posterior()
        inside = support(truth.lam)
        least_surprise = inside.sum(axis=0) + true_law.log_volume(inside)
        kl = (law.surprise(error, errors.shift, inside) - least_surprise) / 2
        basis = cut(self._truth.basis, truth.frequencies)
        return Sums(
            kl=weighted_sum(np.fmin(kl, np.inf), truth.weight),
            squared_error=weighted_sum(errors.bias2 + true_law.variance, truth.weight),
            law_variance=law.by_channel(basis, truth.weight),
            error_variance=error.by_channel(basis, truth.weight),
        )

    @np.errstate(all="ignore")
    def figures(self, sums: Sums) -> dict[str, float]:
        grid = self._truth.grid
        law_variance = sums["law_variance"] / grid.pixels
        error_variance = sums["error_variance"] / grid.pixels
        squared_error = sums["squared_error"] / math.prod(grid.shape)
        finite = np.isfinite([squared_error, *law_variance, *error_variance]).all()
        return {
            "kl": float(sums["kl"]),
            "psnr": self._psnr(squared_error + law_variance.mean()),
            "psnr_mean": self._psnr(squared_error),
            "coverage": self._coverage(law_variance, error_variance) if finite else 0.0,
        }

    def _psnr(self, squared_error: float) -> float:
        psnr = 20 * np.log10(self._peak / self._truth.length(squared_error))
        return float(np.fmax(psnr, -np.inf))

    def _coverage(self, law_variance: NDArray, error_variance: NDArray) -> float:
        """The mean over pixels of the chance that the error is within 1.96 of the law's std."""
        grid = self._truth.grid
        shifts = self._truth.modes.planes(self._truth.synthesise(self._shift))
        rows = shifts.reshape(grid.channels, -1)
        reaches = _Z95 * self._truth.length(law_variance)
        deviations = np.maximum(self._truth.length(error_variance), 1e-300)
        return float(sum(map(_covered, rows, reaches, deviations, strict=True)) / rows.size)


def _covered(shifts: NDArray, reach: float, deviation: float) -> float:
    """The sum over pixels of P(|shift + deviation·z| ≤ reach), for a standard normal z.

    Two values with a bin's mean and variance stand for its pixels, to better than 1e-9.
    """
    from scipy.special import ndtr

    sums = np.sum(by_slab(partial(_binned, reach, deviation), shifts, size=16 * CHUNK), axis=0)
    bins = np.flatnonzero(sums[:, 0])
    count, first, second = sums[bins].T
    mean = first / count
    spread = np.sqrt(np.maximum(second / count - mean**2, 0))
    beyond = (bins + mean + [spread, -spread]) / _BINS - _FAR
    chance = ndtr(-beyond) - ndtr(-beyond - 2 * reach / deviation)
    return (count * chance).sum(where=beyond < _FAR) / 2


@kernel
def _binned(reach: float, scale: float, shifts: NDArray) -> NDArray:
    """Bins of (|shift| − reach)/scale, each with its sums of 1, x and x², for x within the bin."""
    sums = np.zeros((int(2 * _FAR * _BINS) + 1, 3))
    for i in range(len(shifts)):
        beyond = (abs(shifts[i]) - reach) * (1 / scale)
        place = _BINS * (_FAR + (max(beyond, -_FAR) if beyond < _FAR else _FAR))
        k = np.uint32(place)
        sums[k, 0] += 1
        sums[k, 1] += place - k
        sums[k, 2] += (place - k) ** 2
    return sums
