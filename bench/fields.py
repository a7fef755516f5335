"""Transforms, posterior means and prior samples, beside FFTW, scikit-image and field samplers."""

import gaussianfft
import gstools
import numpy as np
import pyfftw
from skimage.restoration import uft, wiener

import spectral_diff as sd
from bench.common import agree, race, table, texture, versus
from spectral_diff.engine import fft, fftw


def transform(image):
    plan = pyfftw.builders.rfft2(
        image.copy(), threads=sd.get_threads(), planner_effort="FFTW_MEASURE"
    )
    agree(fft.forward(image[None], float).reshape(-1, len(image)).T * len(image), plan(), 1e-12)
    times = race(lambda: fft.forward(image[None], float), plan.execute)
    pyfftw.forget_wisdom()
    return versus("One transform, 4096²", "a measured FFTW plan, in its own buffers", *times)


def posterior_mean(image):
    """A Wiener filter is the posterior mean for λ = σ²/(balance·|Laplacian|²)."""
    psf, laplacian = sd.psf.gaussian(2), np.zeros(image.shape)
    laplacian[:3, :3] = uft.laplacian(2, (3, 3))[1]
    prior = sd.Gaussian(0.01**2 / (0.1 * np.abs(np.fft.fft2(laplacian)) ** 2 + 1e-30))
    calls = (
        lambda: sd.Problem(prior, psf, 0.01).posterior(image).mean,
        lambda: wiener(image, psf, 0.1, clip=False),
    )
    agree(*(call() for call in calls), 1e-9)
    return versus(f"Posterior mean, {len(image)}²", "scikit-image's `wiener`", *race(*calls))


def prior_samples(side, length=10):
    """The covariance exp(−r/length), checked on each side's samples at three lags."""
    lag = np.fft.fftfreq(side, 1 / side)
    covariance = np.exp(-np.hypot(*np.ix_(lag, lag)) / length)
    prior, padded = sd.Gaussian.from_autocovariance(covariance), side + 8 * length
    wider = np.fft.fftfreq(n := fftw.fast_length(padded), 1 / n)
    larger = sd.Gaussian.from_autocovariance(np.exp(-np.hypot(*np.ix_(wider, wider)) / length))
    variogram = gaussianfft.variogram("exponential", 3 * length, 3 * length)
    field, axis = (
        gstools.SRF(gstools.Exponential(dim=2, len_scale=length)),
        np.arange(side, dtype=float),
    )
    calls = [
        prior.sample,
        lambda: larger.sample()[:side, :side],
        lambda: gaussianfft.simulate(variogram, side, 1.0, side, 1.0).reshape(side, side),
        lambda: field.structured([axis, axis], seed=1),
    ][: 4 if side <= 512 else 3]
    for x in (call() for call in calls):
        agree([np.mean(x[k:] * x[: side - k]) for k in (0, 5, 20)], covariance[0, [0, 5, 20]], 0.15)
    periodic, cropped, *theirs = race(*calls)
    for peer, time in zip(("gaussianfft", "GSTools"), theirs, strict=False):
        yield versus(f"Prior sample, {side}²", peer, periodic, time)
        yield versus(f"Prior sample, {side}², cropped from a wider one", peer, cropped, time)


def measure():
    image = texture((4096, 4096))
    rows = [transform(image), posterior_mean(image), posterior_mean(texture((512, 512)))]
    rows += [*prior_samples(512), *prior_samples(4096)]
    yield "fields", table(["Job", "Beside", "Ours", "Theirs", "Ratio"], rows)
