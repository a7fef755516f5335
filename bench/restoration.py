"""`deblur` on real photos that are blurred and then cropped, beside three Wiener filters."""

import itertools
import warnings

import deepinv
import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.signal import fftconvolve
from skimage import data
from skimage.restoration import unsupervised_wiener, wiener

import spectral_diff as sd
from bench.common import race, table, versus

TUNED_ON = [
    "camera",
    "coins",
    "moon",
    "brick",
    "coffee",
    "astronaut",
    "rocket",
    "immunohistochemistry",
]
HELD_OUT = ["cell", "gravel", "hubble_deep_field", "stereo_motorcycle"]
PSFS = {
    "Gaussian 2": sd.psf.gaussian(2),
    "motion 15": sd.psf.motion(15, 30),
    "shake 21": sd.psf.shake(21, 0),
}
PAD = 64


def photo(name):
    image = getattr(data, name)()
    return (image[0] if name == "stereo_motorcycle" else image) / 255


def photographed(scene, psf, sigma):
    """Channels last, even in grey."""
    image = fftconvolve(np.atleast_3d(scene), psf[..., None], "valid", (0, 1))
    rows, columns = (
        slice(k // 2, n - k // 2) for k, n in zip(psf.shape, scene.shape, strict=False)
    )
    return np.atleast_3d(scene)[rows, columns], image + np.random.default_rng(0).normal(
        0, sigma, image.shape
    )


def psnr(estimate, truth):
    return -10 * np.log10(np.mean((estimate - truth) ** 2))


def by_channel(function, image):
    return np.dstack([function(plane) for plane in np.moveaxis(image, -1, 0)])


def oracle(restore, truth):
    """The best PSNR over the regulariser's weight, which the truth picks."""
    return -minimize_scalar(
        lambda x: -psnr(restore(10**x)[PAD:-PAD, PAD:-PAD], truth),
        bounds=(-4, 2),
        options={"xatol": 0.02},
    ).fun


def one_case(name, psf, sigma):
    truth, image = photographed(photo(name), psf, sigma)
    result = sd.deblur(image, psf, -1)
    unsupervised = by_channel(lambda x: unsupervised_wiener(x, psf, clip=False, rng=0)[0], image)
    mirrored = np.pad(image, [(PAD, PAD), (PAD, PAD), (0, 0)], "symmetric")
    smooth = deepinv.physics.functional.liu_jia_pad(
        torch.tensor(image).float().permute(2, 0, 1)[None], padding=(PAD, PAD)
    )
    physics = deepinv.physics.BlurFFT(smooth.shape[1:], torch.tensor(psf).float()[None, None])
    peers = [
        psnr(unsupervised, truth),
        oracle(lambda x: by_channel(lambda y: wiener(y, psf, x, clip=False), mirrored), truth),
        oracle(
            lambda x: (
                deepinv.models.WienerDeconvolution(x)(smooth, physics)[0].permute(1, 2, 0).numpy()
            ),
            truth,
        ),
    ]
    inside = np.mean(np.abs(result.mean - truth) <= 1.96 * result.std)
    return [
        *(psnr(result.mean, truth) - np.array(peers)),
        100 * inside,
        100 * (result.sigma / sigma - 1),
    ]


def measure():
    warnings.filterwarnings("ignore", "The PSF's centre")
    keys = list(itertools.product(TUNED_ON + HELD_OUT, PSFS, (0.01, 0.04)))
    results = np.array([one_case(name, PSFS[psf], sigma) for name, psf, sigma in keys])
    groups = {"All": lambda *_: True, "Held-out photos": lambda name, *_: name in HELD_OUT}
    groups |= {
        kind: lambda name, *_, n=n: photo(name).ndim == n
        for kind, n in (("Grey", 2), ("Colour", 3))
    }
    groups |= {psf: lambda *key, psf=psf: psf in key for psf in PSFS}
    groups |= {f"σ = {sigma}": lambda *key, sigma=sigma: sigma in key for sigma in (0.01, 0.04)}
    rows = []
    for label, belongs in groups.items():
        *gains, inside, error = results[[belongs(*key) for key in keys]].T
        spread = f"{inside.mean():.1f}% ({inside.min():.1f}–{inside.max():.1f})"
        rows.append(
            [label, *(f"{x.mean():+.2f} dB" for x in gains), spread, f"{np.abs(error).max():.1f}%"]
        )
    peers = ["Over `unsupervised_wiener`", "Over mirrored `wiener`", "Over deepinv's Wiener"]
    yield "restoration", table(["Cases", *peers, "In the 95% interval", "Worst error in σ"], rows)

    rows = []
    for side, (name, psf) in itertools.product((512, 4096), PSFS.items()):
        scene = np.pad(data.camera() / 255, (0, side), "symmetric")
        image = photographed(scene, psf, 0.01)[1][:side, :side, 0].copy()
        times = race(
            lambda x=image, k=psf: sd.deblur(x, k),
            lambda x=image, k=psf: unsupervised_wiener(x, k, rng=0),
        )
        rows.append(versus(f"Fit and mean, {side}², {name}", "`unsupervised_wiener`", *times))
    yield "restoration-time", table(["Job", "Beside", "Ours", "Theirs", "Ratio"], rows)
