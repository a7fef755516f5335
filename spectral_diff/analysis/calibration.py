"""Whether a sampler's spread is honest about its error."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import blocks, each
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Part
from spectral_diff.model.modes import Modes, Response
from spectral_diff.model.problem import Problem

_Z95 = 1.959963984540054


class Calibration:
    """Gathers, block by block, the law's variance and the law of its mean minus the truth."""

    def __init__(self, problem: Problem, v: NDArray | None) -> None:
        form = problem.prior.fourier
        shift = np.empty(form.mu.shape if v is None else v.shape, complex)
        self.error = Fourier(form.grid, form.basis, np.empty(form.lam.shape), shift)
        self.law = Fourier(form.grid, form.basis, np.empty(form.lam.shape), shift)
        self.peak = problem.data_range

    def add(
        self, part: Part, modes: Modes, output: Response, v: NDArray | None, bias2: NDArray
    ) -> NDArray:
        """Record a block, and return its share of KL and of the squared error of the mean."""
        posterior = modes.posterior()
        gap, truth = output.minus(posterior), posterior.variance
        self.law.lam[part] = output.variance
        self.error.lam[part] = truth + modes.scatter(gap) if v is None else truth
        self.error.mu[part] = modes.offset(gap) if v is None else gap.mean(modes.h, modes.mu, v)
        ratio = truth / output.variance
        kl = np.fmin((ratio - 1 - np.log(ratio) + bias2 / output.variance) / 2, np.inf)
        return np.array([modes.total(kl)[0], modes.total(bias2 + truth).sum()])

    def figures(self, kl: float, squared_error: float) -> dict[str, float]:
        with np.errstate(all="ignore"):
            variance = self.law.variance()
            mse = np.float64(squared_error) / math.prod(self.law.grid.shape)
            psnr = 10 * np.log10(self.peak**2 / np.array([mse + variance.mean(), mse]))
            coverage = self._coverage(np.sqrt(variance))
        sample, mean = np.fmax(psnr, -np.inf).tolist()
        return {"kl": float(kl), "psnr": sample, "psnr_mean": mean, "coverage": coverage}

    def _coverage(self, std: NDArray) -> float:
        """The mean over pixels of the chance that |law's mean − truth| ≤ 1.96 std."""
        from scipy.special import ndtr

        grid = self.law.grid
        spread = np.maximum(np.sqrt(self.error.variance()), 1e-300)
        shifts = grid.channels_first(self.error.mean())
        if self.error.mu.shape[1] == 1:
            shifts = np.array([plane.flat[0] for plane in shifts])
        shifts = shifts.reshape(grid.channels, -1)

        def work(part: Part) -> float:
            reach, scale = _Z95 * std[part[0]], spread[part[0]]
            inside = ndtr((reach - shifts[part]) / scale) - ndtr((-reach - shifts[part]) / scale)
            return inside.sum()

        parts = [(c, block) for c in range(grid.channels) for block in blocks(shifts.shape[1])]
        return float(np.fmax(sum(each(work, parts)) / shifts.size, 0))  # NaN comes from overflow
