"""Whether a sampler's spread is honest about its error."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes, Response
from spectral_diff.model.problem import Problem

_Z95 = 1.959963984540054
_FAR = 8.5  # deviations past which a normal has no mass, and bins in one deviation
_BINS = 256


class Calibration:
    """Gathers, block by block, the law's variance and the law of its mean minus the truth."""

    def __init__(self, problem: Problem, v: NDArray | None) -> None:
        self.form = problem.prior.fourier
        self.peak = problem.peak
        self.shift = np.empty(self.form.mu.shape if v is None else v.shape, complex)

    def add(
        self, part: Part, modes: Modes, output: Response, v: NDArray | None, bias2: NDArray
    ) -> dict[str, Any]:
        """Record a block's shift, and return its share of the sums that `figures` takes."""
        posterior = modes.posterior()
        gap = output.minus(posterior)
        truth = posterior.variance
        self.shift[part] = modes.offset(gap) if v is None else gap.mean(modes.h, modes.mu, v)
        error = truth + modes.scatter(gap) if v is None else truth
        sums = {
            "variances": self.form.per_pixel(part, np.array([output.variance, error])),
            "squared_error": ((bias2 + truth) * modes.weight).sum(),
        }
        if not modes.lam.any():
            return sums | {"kl": 0.0}
        ratio = truth / output.variance
        kl = np.fmin((ratio - 1 - np.log(ratio) + bias2 / output.variance) / 2, np.inf)
        return sums | {"kl": modes.total(kl)[0]}

    def figures(self, sums: dict[str, Any]) -> dict[str, float]:
        with np.errstate(all="ignore"):
            mse = np.float64(sums["squared_error"]) / math.prod(self.form.grid.shape)
            psnr = 10 * np.log10(self.peak**2 / np.array([mse + sums["variances"][0].mean(), mse]))
            finite = np.isfinite([mse, *sums["variances"].flat]).all()
            coverage = self._coverage(*np.sqrt(sums["variances"])) if finite else 0.0
        sample, mean = np.fmax(psnr, -np.inf).tolist()
        return {"kl": float(sums["kl"]), "psnr": sample, "psnr_mean": mean, "coverage": coverage}

    def _coverage(self, std: NDArray, spread: NDArray) -> float:
        """The mean over pixels of the chance that |law's mean − truth| ≤ 1.96 std."""
        from scipy.special import ndtr

        grid = self.form.grid
        if self.shift.size == grid.channels:
            shifts = replace(self.form, mu=self.shift).level()
        else:
            shifts = grid.channels_first(self.form.synthesise(self.shift))
        rows: NDArray = shifts.reshape(grid.channels, -1)

        # Two values with a bin's mean and variance stand for its pixels, to better than 1e-9.
        def covered(row: NDArray, reach: float, scale: float) -> float:
            parts = chunks(len(row), 16 * CHUNK)
            sums = np.sum(each(lambda x: _binned(row[x], reach, scale), parts), axis=0)
            bins = np.flatnonzero(sums[:, 0])
            count, first, second = sums[bins].T
            half = np.sqrt(np.maximum(second / count - (first / count) ** 2, 0))
            beyond = (bins + first / count + [half, -half]) / _BINS - _FAR
            chance = ndtr(-beyond) - ndtr(-beyond - 2 * reach / scale)
            return (count * chance).sum(where=beyond < _FAR) / 2

        return float(sum(map(covered, rows, _Z95 * std, np.maximum(spread, 1e-300))) / rows.size)


@kernel
def _binned(shifts: NDArray, reach: float, scale: float) -> NDArray:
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
