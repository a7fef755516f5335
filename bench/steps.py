"""One guidance step, Fourier against dense, by size."""

from functools import partial

import numpy as np

import spectral_diff as sd
from bench.common import agree, deblurring, duration, figure, race, table
from spectral_diff import dense


def matrices(problem):
    shape = problem.prior.shape
    covariance = dense.convolution_matrix(
        np.fft.fftshift(np.fft.ifft2(problem.prior.spectrum).real), shape
    )
    blur = dense.convolution_matrix(problem.psf, shape)
    return dense.Problem(problem.prior.mean.ravel(), covariance, blur, problem.sigma)


def measure():
    rows = []
    for side in (8, 16, 32, 48):
        problem, v = deblurring(side, psf=sd.psf.disc(2))
        explicit, (y, z) = matrices(problem), np.random.default_rng(0).normal(size=(2, side, side))
        for sampler in (sd.DPS(), sd.PiGDM(), sd.CGDM()):
            fourier = partial(sampler.step, problem, v, y, 500, noise=z)
            slow = partial(
                dense.step,
                dense.Sampler(sampler.name),
                explicit,
                v.ravel(),
                y.ravel(),
                500,
                z.ravel(),
            )
            agree(fourier().ravel(), slow(), 1e-9)
            ours, theirs = race(fourier, slow, rounds=20, budget=3)
            rows.append(
                [
                    f"{side}²",
                    sampler.name,
                    duration(ours),
                    duration(theirs),
                    f"{figure(theirs / ours)}×",
                ]
            )
    yield "steps", table(["Size", "Sampler", "Fourier", "Dense", "Ratio"], rows)
