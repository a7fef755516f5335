"""PSFs, padding and priors as they come to `deblur`."""

import warnings

import numpy as np
import pytest
from cases import close
from photos import SPOT, photographed, rms
from scipy import ndimage

import spectral_diff as sd
from spectral_diff.restore.measured import prepare
from spectral_diff.restore.padding import padding


def test_no_ready_psf_draws_a_note():
    psfs = [sd.psf.motion(n, angle) for n in (3, 6.5, 17, 40, 61) for angle in (0, 2, 45, 90, 110)]
    psfs += [make(x) for make in (sd.psf.bicubic, sd.psf.disc) for x in (1, 2, 3, 5.5, 8, 16)]
    psfs += [sd.psf.gaussian(x) for x in (0.3, 1, 7)]
    for psf in psfs:
        used, notes = prepare(psf, (200, 200), None, True)
        close(used, psf)
        assert not notes


def test_a_widefield_psfs_cone_is_not_a_pedestal():
    z, y, x = np.ogrid[-24:24, -16:16, -16:16]
    width = 1 + np.abs(z) ** 1.5
    cone = 1e4 * np.exp(-(x**2 + y**2) / (2 * width**2))
    cone = cone / cone.sum(axis=(1, 2), keepdims=True) * 1e4
    used, notes = prepare(cone, cone.shape, None, True)
    close(used, cone / cone.sum())
    assert not notes
    used, (note,) = prepare(cone + 100, cone.shape, None, True)
    assert "pedestal of 100 " in note
    close(used, cone / cone.sum())


def test_a_small_psf_on_a_large_canvas_is_cropped(shot):
    image, clean = shot[1], sd.deblur(shot[1], SPOT)
    canvas = np.pad(SPOT, (122, 121))
    close(sd.deblur(image, canvas).mean, clean.mean, 1e-4)
    for psf in (np.fft.ifftshift(canvas), np.roll(canvas, 100, 0) + 1e-4):
        with pytest.warns(UserWarning, match="centre|pedestal"):
            close(sd.deblur(image, psf).mean, clean.mean, 1e-4)
    with pytest.raises(ValueError, match=r"larger than the image.*of its light"):
        sd.deblur(image, sd.psf.gaussian(40))


@pytest.mark.parametrize("larger", [1, 4, 9, 14])
def test_a_prior_a_little_larger_than_the_image(camera, larger):
    truth, image = photographed(camera[:110, :110], psf := sd.psf.motion(15, 40), 0.01)

    def error(side):
        prior = sd.Gaussian.matern((side, side), 20, 0.5, std=0.3, mean=0.5)
        return rms(sd.deblur(image, psf, prior=prior, sigma=0.01).mean - truth)

    assert error(len(image) + larger) < 1.1 * error(len(image) + 60)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("slope", [0.1, 0.6])
def test_the_wedges_of_a_deskew_are_missing(shot, slope, order):
    truth, image = shot
    lines = np.arange(len(image))[:, None]
    places = np.arange(image.shape[1]) - slope * lines
    places = np.minimum(places, places[:, ::-1][::-1])
    filled = np.clip(places + 1, 0, 1) if order else places > 0
    seen = filled == 1
    with pytest.warns(UserWarning, match="wedges"):
        result = sd.deblur(filled * image, SPOT)
    expected = sd.deblur(image, SPOT, mask=~seen)
    assert rms((result.mean - truth)[seen]) < 1.05 * rms((expected.mean - truth)[seen])


def test_rotated_and_sheared_stacks_have_padding_and_dark_scenes_have_none(camera):
    rng = np.random.default_rng(0)
    image = 0.2 + photographed(camera, SPOT, 0.01)[1]
    turned = ndimage.rotate(image, 20, order=1)
    assert padding(turned[None])[turned == 0].all()
    assert padding(turned[None])[turned > 0].mean() < 0.01
    stack = np.array([np.pad(image[:30, :50], ((0, 0), (z, 20 - z))) for z in range(20)])
    close(padding(stack[None]), stack == 0)

    block = np.pad(np.ones((40, 40)), 30)
    for psf in (SPOT, sd.psf.disc(2), sd.psf.motion(5, 30)):
        blurred = ndimage.convolve(block, psf)
        clipped = np.clip(photographed(camera, psf, 0.01)[1], 0.2, 0.7)
        for scene in (blurred, (255 * blurred).round(), rng.poisson(5 * blurred + 0.02), clipped):
            assert not padding(scene[None]).any()


@pytest.mark.parametrize("tint", [None, (1, 0.8, 0.5)])
@pytest.mark.parametrize("pad", [0, 1], ids=["odd", "even"])
def test_a_psf_for_correlation_is_turned(camera, tint, pad):
    psf = sd.psf.shake(15, 5)
    image = photographed(camera[..., None] * tint if tint else camera, psf, 0.01)[1]
    axis = -1 if image.ndim == 3 else None
    clean, wrong = sd.deblur(image, psf, axis), np.pad(psf[::-1, ::-1], (pad, 0))
    with pytest.warns(UserWarning, match="turned by 180°"):
        result = sd.deblur(image, wrong, axis)
    assert rms(result.mean - clean.mean) < 0.05 * clean.std.min()
    assert not clean.notes
    with warnings.catch_warnings(action="ignore"):
        close(sd.deblur(image, wrong, axis, turn=False).psf, wrong)


@pytest.mark.parametrize("shape", [(48, 48), (100, 90), (20, 40, 40), (3000,)])
def test_no_psf_is_turned_without_evidence(shape):
    rng = np.random.default_rng(0)
    for seed in range(5):
        psf = rng.dirichlet(np.ones(3 ** len(shape))).reshape([3] * len(shape))
        image = photographed(sd.Gaussian.power_law(shape, 3).sample(rng=seed), psf, 0.02)[1]
        close(sd.fit(image, psf, centre=False).psf, psf)
