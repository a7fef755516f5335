"""The time and memory of `deblur`, beside scikit-image's solvers at their defaults."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
from scipy.signal import fftconvolve
from skimage.restoration import richardson_lucy, unsupervised_wiener

import spectral_diff as sd
from bench.common import duration, figure, race, seconds, table, versus
from bench.photos import PSFS, photo, photographed


def picture(shape, psf):
    scene = np.pad(photo("camera"), [(0, n) for n in shape], "symmetric")
    return photographed(scene, psf, 0.01)[1][: shape[0], : shape[1], 0].copy()


def volume(shape, psf):
    """Bright blobs on a dim ground."""
    field = sd.Gaussian.matern(tuple(np.add(shape, psf.shape) - 1), 5).sample(rng=0)
    image = fftconvolve(np.maximum(field - 1.5, 0) + 0.1, psf, "valid")
    return image + np.random.default_rng(1).normal(0, 0.005, shape)


def cases():
    for name, psf in PSFS.items():
        yield f"512², {name}", picture((512, 512), psf), psf
    yield "4096², shake 21", picture((4096, 4096), PSFS["shake 21"]), PSFS["shake 21"]
    spot = sd.psf.gaussian((2, 1.5, 1.5))
    yield "64×256×256, Gaussian", volume((64, 256, 256), spot), spot


def timed(image, *calls):
    """A large image gets one turn each. The small ones before it have warmed everything up."""
    return race(*calls) if image.size < 10**6 else list(map(seconds, calls))


def images_held(call, image):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / image.nbytes


def measure():
    warnings.simplefilter("ignore", UserWarning)
    adaptive = []
    stationary = []
    sd.deblur(volume((20, 40, 40), cube := np.ones((3, 3, 3)) / 27), cube)
    for name, image, psf in cases():
        holes = np.random.default_rng(2).random(image.shape) < 0.2
        holes[..., 100:160, 100:200] = True
        whole = partial(sd.deblur, image, psf)
        holed = partial(whole, mask=holes)
        *ours, theirs = timed(image, whole, holed, partial(richardson_lucy, image, psf))
        times = [f"{duration(x)} ({figure(theirs / x)}×)" for x in ours]
        adaptive.append([name, duration(theirs), *times, images_held(holed, image)])
        if image.ndim == 2:
            pair = partial(whole, adaptive=False), partial(unsupervised_wiener, image, psf, rng=0)
            stationary.append(versus(name, "`unsupervised_wiener`", *timed(image, *pair)))
    headings = ["Image", "Richardson–Lucy", "`deblur`", "With holes", "Peak memory, in images"]
    yield "restoration-time", table(headings, adaptive)
    yield "stationary-time", table(["Image", "Beside", "Ours", "Theirs", "Ratio"], stationary)
