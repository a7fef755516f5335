"""Photos under a simulated blur, scores of their restorations, and peers that restore them."""

import deepinv
import matplotlib.cbook
import matplotlib.image
import numpy as np
import torch
from scipy.ndimage import gaussian_gradient_magnitude
from scipy.optimize import minimize_scalar
from scipy.signal import fftconvolve
from skimage import data
from skimage.restoration import richardson_lucy, wiener
from sklearn.datasets import load_sample_image

import spectral_diff as sd

PSFS = {
    "Gaussian 2": sd.psf.gaussian(2),
    "motion 15": sd.psf.motion(15, 30),
    "shake 21": sd.psf.shake(21, 0),
}
PAD = 32
INSIDE = (slice(20, -20),) * 2


def photo(name):
    if name.endswith(".jpg"):
        return load_sample_image(name) / 255
    if name == "grace_hopper":
        return matplotlib.image.imread(matplotlib.cbook.get_sample_data(f"{name}.jpg")) / 255
    image = getattr(data, name)()
    return (image[0] if name == "stereo_motorcycle" else image) / 255


def photographed(scene, psf, sigma):
    """The truth and its image, cropped after the blur. Channels are last, even in grey."""
    scene = np.atleast_3d(scene)
    image = fftconvolve(scene, psf[..., None], "valid", (0, 1))
    crop = tuple(slice(k // 2, n - k // 2) for k, n in zip(psf.shape, scene.shape, strict=False))
    return scene[crop], image + np.random.default_rng(0).normal(0, sigma, image.shape)


def psnr(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def coverage(result, truth, crop=(...,)):
    """The percentage of values in the 95% interval: of all, and of the steepest tenth."""
    held = (np.abs(result.mean - truth) <= 1.96 * result.std)[crop]
    slope = gaussian_gradient_magnitude(truth, 1, axes=(0, 1))[crop]
    return 100 * held.mean(), 100 * held[slope > np.quantile(slope, 0.9)].mean()


def by_wiener(image, psf, weight):
    return np.dstack([wiener(x, psf, weight, clip=False) for x in np.moveaxis(image, -1, 0)])


def by_richardson_lucy(image, psf, iterations):
    planes = np.moveaxis(image.clip(0), -1, 0)
    return np.dstack([richardson_lucy(x, psf, round(iterations), clip=False) for x in planes])


def by_total_variation(image, psf, weight):
    v = torch.tensor(image).float().permute(2, 0, 1)[None]
    physics = deepinv.physics.BlurFFT(v.shape[1:], torch.tensor(psf).float()[None, None])
    prior = deepinv.optim.TVPrior(n_it_max=15)
    solver = deepinv.optim.ADMM(deepinv.optim.L2(), prior, weight, 0.04 / weight, max_iter=100)
    return solver(v, physics)[0].permute(1, 2, 0).numpy()


PEERS = {  # with the range of each one's setting
    "Wiener": (by_wiener, 1e-4, 100),
    "Richardson–Lucy": (by_richardson_lucy, 1, 200),
    "total variation": (by_total_variation, 1e-4, 0.05),
}


def at_best(peer, image, psf, score):
    """A peer's highest `score` over its setting. The image is padded as Liu and Jia do it."""
    restore, *bounds = PEERS[peer]
    padded = deepinv.physics.functional.liu_jia_pad(
        torch.tensor(image).permute(2, 0, 1)[None], padding=(PAD, PAD)
    )
    padded = padded[0].permute(1, 2, 0).numpy()
    return -minimize_scalar(
        lambda x: -score(restore(padded, psf, np.exp(x))[PAD:-PAD, PAD:-PAD]),
        bounds=np.log(bounds),
        options={"xatol": 0.2},
    ).fun
