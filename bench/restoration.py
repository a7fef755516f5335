"""`deblur` on photos that are blurred and then cropped: beside its stationary model, and peers."""

import itertools
import warnings

import numpy as np

import spectral_diff as sd
from bench.common import table
from bench.photos import INSIDE, PEERS, PSFS, at_best, coverage, photo, photographed, psnr

TUNED_ON = [
    *("camera", "coins", "moon", "brick", "cell", "coffee", "astronaut", "rocket"),
    *("immunohistochemistry", "hubble_deep_field"),
]
HELD_OUT = ["gravel", "stereo_motorcycle", "grace_hopper", "china.jpg", "flower.jpg"]
SIGMAS = 0.01, 0.04
SIDE = 256  # of the middle of a photo, which the peers are given


def beside_stationary(name, psf, sigma):
    truth, image = photographed(photo(name), PSFS[psf], sigma)
    result = sd.deblur(image, PSFS[psf], -1)
    stationary = sd.deblur(image, PSFS[psf], -1, adaptive=False)
    gain = psnr(result.mean, truth) - psnr(stationary.mean, truth)
    noted = any("centre" not in note for note in result.notes)
    return gain, *coverage(result, truth), coverage(stationary, truth)[1], noted


def beside_peers(name, psf, sigma):
    scene = photo(name)
    middle = tuple(slice((n - SIDE) // 2, (n + SIDE) // 2) for n in scene.shape[:2])
    truth, image = photographed(scene[middle], PSFS[psf], sigma)

    def score(estimate):
        return psnr(estimate[INSIDE], truth[INSIDE])

    ours = score(sd.deblur(image, PSFS[psf], -1).mean)
    return [ours - score(image), *(ours - at_best(x, image, PSFS[psf], score) for x in PEERS)]


def groups(keys):
    """Each row's label, and which of the cases (photo, PSF, σ) it holds."""
    yield "All", [True] * len(keys)
    for kind, ndim in (("Grey", 2), ("Colour", 3)):
        yield kind, [photo(name).ndim == ndim for name, *_ in keys]
    for psf in PSFS:
        yield psf, [psf in key for key in keys]
    for sigma in SIGMAS:
        yield f"σ = {sigma}", [sigma in key for key in keys]


def gains(values):
    return f"{values.mean():+.2f} dB ({values.min():+.1f} to {values.max():+.1f})"


def shares(values):
    return f"{values.mean():.1f}% ({values.min():.0f}–{values.max():.0f})"


def measure():
    warnings.simplefilter("ignore", UserWarning)
    keys = list(itertools.product(TUNED_ON + HELD_OUT, PSFS, SIGMAS))
    results = np.array(list(itertools.starmap(beside_stationary, keys)))
    rows = []
    for label, chosen in [*groups(keys), ("Held out", [key[0] in HELD_OUT for key in keys])]:
        gain, *held, noted = results[chosen].T
        rows.append([label, gains(gain), *map(shares, held), f"{noted.sum():.0f} of {len(noted)}"])
    headings = ["Cases", "Over `adaptive=False`", "In the 95% interval", "On edges"]
    yield "restoration", table([*headings, "On edges, `adaptive=False`", "With a note"], rows)

    keys = list(itertools.product(HELD_OUT, PSFS, SIGMAS))
    results = np.array(list(itertools.starmap(beside_peers, keys)))
    rows = [[label, *map(gains, results[chosen].T)] for label, chosen in groups(keys)]
    headings = [f"Over {x}" for x in ("the input", *PEERS)]
    yield "restoration-peers", table(["Cases", *headings], rows)
