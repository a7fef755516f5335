"""Photos that are blurred and then cropped."""

import math
from pathlib import Path

import numpy as np
from scipy import signal

import spectral_diff as sd

DATA = Path(__file__).parent / "data"
SPOT = sd.psf.gaussian(1.5)


def photographed(scene, psf, sigma, seed=0):
    """The truth and its image, cropped after the blur, so that nothing wraps around."""
    axes = tuple(range(psf.ndim))
    kernel = psf.reshape(psf.shape + (1,) * (scene.ndim - psf.ndim))
    image = signal.fftconvolve(scene, kernel, "valid", axes)
    truth = scene[tuple(slice((k - 1) // 2, n - k // 2) for k, n in zip(psf.shape, scene.shape))]  # noqa: B905
    return truth, image + sigma * np.random.default_rng(seed).normal(size=image.shape)


def rms(x):
    return math.sqrt(np.mean(x**2))
