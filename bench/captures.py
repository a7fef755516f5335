"""`deblur` on real camera shake: the captures of Levin, Weiss, Durand and Freeman (CVPR 2009).

They are not ours to ship. The variable CAPTURES names an .npz file of them, with 8-bit arrays
`sharp{i}` and `blurred{i}_{j}`, and each PSF, for convolution, as `psf{j}`.
"""

import os
import warnings
from functools import partial

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

import spectral_diff as sd
from bench.common import table
from bench.photos import INSIDE, PEERS, at_best, coverage, psnr


def aligned(sharp, estimate):
    """The sharp frame is another photograph, so it is moved onto the estimate."""
    window = np.outer(*map(np.hanning, sharp.shape))
    pair = [(x - x.mean()) * window for x in (estimate, sharp)]
    offset, *_ = phase_cross_correlation(*pair, upsample_factor=10, normalization=None)
    return ndimage.shift(sharp, offset, mode="nearest")


def score(sharp, estimate):
    estimate = estimate.reshape(sharp.shape)
    return psnr(estimate[INSIDE], aligned(sharp, estimate)[INSIDE])


def captures():
    arrays = np.load(os.environ["CAPTURES"])
    for name in (x for x in arrays if x.startswith("blurred")):
        i, j = name.removeprefix("blurred").split("_")
        yield arrays[f"sharp{i}"] / 255, arrays[name] / 255, arrays[f"psf{j}"]


def measure():
    warnings.simplefilter("ignore", UserWarning)
    rows = []
    for label, adaptive in (("`deblur`", True), ("`deblur(adaptive=False)`", False)):
        scores = []
        for sharp, image, psf in captures():
            result = sd.deblur(image, psf, adaptive=adaptive)
            truth = aligned(sharp, result.mean)
            scores.append([score(sharp, result.mean), *coverage(result, truth, INSIDE)])
        quality, *held = np.mean(scores, axis=0)
        rows.append([label, f"{quality:.1f} dB", *(f"{x:.1f}%" for x in held)])
    for peer in PEERS:
        best = [at_best(peer, v[..., None], k, partial(score, x)) for x, v, k in captures()]
        rows.append([peer[0].upper() + peer[1:], f"{np.mean(best):.1f} dB", "", ""])
    yield "captures", table(["Method", "PSNR", "In the 95% interval", "On edges"], rows)
