"""`deblur`'s default model, on scenes that one spectrum and one noise level do not describe."""

import pickle
import warnings

import imageio.v3 as iio
import numpy as np
import pytest
from cases import close
from photos import DATA, SPOT, photographed, rms
from scipy import ndimage

import spectral_diff as sd

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # a good run has no note
SHAKE = sd.psf.shake(11, 2)


@pytest.fixture(scope="module")
def cat():
    return iio.imread(DATA / "chelsea.png") / 255


def plain(*arguments):
    with warnings.catch_warnings(action="ignore"):
        return sd.deblur(*arguments, adaptive=False)


def gain(estimate, rival, truth):
    """In dB."""
    return 20 * np.log10(rms(rival - truth) / rms(estimate - truth))


def held(result, truth):
    return np.abs(result.mean - truth) < 1.96 * result.std


def test_photos_beat_the_stationary_model_and_their_edges_are_covered(camera, cat):
    scores = []
    for scene, axis in ((camera, None), (cat, -1)):
        for psf, sigma in ((SPOT, 0.01), (SHAKE, 0.04)):
            truth, image = photographed(scene, psf, sigma)
            result = sd.deblur(image, psf, axis)
            better = gain(result.mean, plain(image, psf, axis).mean, truth)
            slope = ndimage.gaussian_gradient_magnitude(truth, 1, axes=(0, 1))
            inside = held(result, truth)
            edges = inside[slope > np.quantile(slope, 0.9)]
            scores.append([better, inside.mean(), edges.mean()])
            assert result.sigma == pytest.approx(sigma, rel=0.05)
    better, everywhere, on_edges = np.mean(scores, axis=0)
    assert better > 0.8
    assert 0.92 < everywhere < 0.98
    assert on_edges > 0.88


@pytest.mark.parametrize(
    ("psf", "sigma"),
    [(sd.psf.motion(15, 30), 0), (SPOT, 0), (SHAKE, 1e-4), (sd.psf.motion(60, 30), 0.02)],
    ids=["motion", "spot", "shake", "long"],
)
def test_clean_images_and_long_blurs_are_solved_as_well(camera, psf, sigma):
    truth, image = photographed(camera, psf, sigma)
    result = sd.deblur(image, psf)
    assert gain(result.mean, image, truth) > 0.7 * gain(plain(image, psf).mean, image, truth)


def test_samples_spread_as_the_error_bars_say(shot):
    result = sd.deblur(shot[1][:64, :64], SPOT)
    draws = result.sample(12, rng=0)
    assert rms((draws - result.mean) / result.std) == pytest.approx(1, abs=0.15)
    close(pickle.loads(pickle.dumps(result)).sample(rng=0), draws[0])
    assert result.prior.shape == (64, 64)


def test_a_stain_is_not_painted_into_another_channel(camera, cat):
    scene = np.array([camera[:120, :150], ndimage.gaussian_filter(cat[:120, :150, 0], 2)])
    image = np.array([photographed(x, SPOT, 0.01, seed)[1] for seed, x in enumerate(scene)])
    close(sd.deblur(image, SPOT, 0).mean, [sd.deblur(x, SPOT).mean for x in image], 1e-5)


@pytest.mark.parametrize("noise", [1e-4, 3e-3])
def test_a_faint_channel_is_no_worse_than_alone(cat, noise):
    truth, image = photographed(cat * [1, 1, 0.01], SPOT, np.array([0.01, 0.01, noise]))
    result = sd.deblur(image, SPOT, -1)
    alone = sd.deblur(image[..., 2], SPOT)
    assert gain(result.mean[..., 2], alone.mean, truth[..., 2]) >= 0
    assert held(result, truth)[..., 2].mean() > 0.8
    assert [x.sigma for x in result.noise] == pytest.approx([0.01, 0.01, noise], rel=0.05)


def test_a_photo_gains_from_its_colours(cat):
    truth, image = photographed(cat, SHAKE, 0.04)
    alone = np.dstack([sd.deblur(image[..., c], SHAKE).mean for c in range(3)])
    assert gain(sd.deblur(image, SHAKE, -1).mean, alone, truth) > 0.5


def test_each_channel_may_have_its_own_psf_and_sigma(cat):
    psfs = [sd.psf.gaussian(1), sd.psf.gaussian(2)]
    sigmas = [0.003, 0.02]
    planes = [photographed(cat[..., c], psfs[c], sigmas[c])[1][:90, :90] for c in range(2)]
    image = np.dstack(planes)
    result = sd.deblur(image, psfs, -1, sigma=sigmas)
    alone = sd.deblur(planes[1], psfs[1], sigma=0.02)
    assert rms((result.mean[..., 1] - alone.mean) / alone.std) < 0.05
    close(result.psf[1], psfs[1])
    stacked = np.moveaxis(result.psf, 0, -1)
    close(sd.deblur(image, stacked, -1, sigma=sigmas).mean, result.mean, 1e-3)
    with pytest.raises(ValueError, match="one PSF and one sigma"):
        sd.deblur(image, psfs, -1, adaptive=False)
    with pytest.raises(ValueError, match="each of the 2 channels"):
        sd.deblur(image, psfs * 2, -1)


def test_a_bright_point_does_no_harm_far_away(camera):
    scene = camera.copy()
    scene[60, 70] = 40
    truth, image = photographed(camera, SHAKE, 0.01)
    lit_truth, lit = photographed(scene, SHAKE, 0.01)
    far = ndimage.distance_transform_edt(truth == lit_truth) > 30
    with_it, without = (sd.deblur(x, SHAKE).mean[far] for x in (lit, image))
    assert gain(with_it, without, truth[far]) > -0.3


def test_clipped_lamps_are_found(camera):
    scene = 0.6 * camera
    for row, column in np.random.default_rng(1).integers(30, 220, (6, 2)):
        scene[row : row + 3, column : column + 3] = 20
    truth, image = photographed(scene, SHAKE, 0.01)
    image = np.minimum(image, 1)
    with pytest.warns(UserWarning, match="clipped"):
        result = sd.deblur(image, SHAKE)
    assert gain(result.mean.clip(0, 1), image, truth.clip(0, 1)) > 1


def test_stars_sharpen_and_keep_their_flux_on_a_quiet_sky():
    rng = np.random.default_rng(0)
    scene = np.full((200, 200), 100.0)
    fluxes = np.geomspace(1e3, 2e5, 25)
    scene[20::36, 20::36] += rng.permutation(fluxes).reshape(5, 5)
    truth, image = photographed(scene, SPOT, 0)
    image = rng.poisson(image)
    mean = sd.deblur(image, SPOT).mean
    sky = ndimage.distance_transform_edt(truth == 100) > 8
    assert mean[sky].std() < 2 * image[sky].std()
    stars = truth > 100
    assert (mean[stars] - 100 > 1.3 * (image[stars] - 100)).all()
    measured = 121 * ndimage.uniform_filter(mean - 100, 11)
    bright = truth > 5000
    np.testing.assert_allclose(measured[bright], truth[bright] - 100, rtol=0.05)


def test_a_lone_star():
    scene = np.zeros((140, 140))
    scene[70, 60] = 1e5
    truth, image = photographed(scene, SPOT, 0)
    assert sd.deblur(image, SPOT, resize=False).mean.max() > 2.5 * image.max()
    mean = sd.deblur(np.random.default_rng(0).poisson(image + 100), SPOT).mean - 100
    assert mean.max() > 2.5 * image.max()
    assert mean[ndimage.maximum_filter(truth > 0, 11)].sum() == pytest.approx(1e5, rel=0.05)


def test_dark_lines_survive_beside_bright_ones():
    places = np.arange(2000)
    lines = (300, 3000), (700, 500), (500, -800), (1200, -800)
    scene = sum(height * np.exp(-(((places - at) / 4) ** 2)) for at, height in lines)
    truth, image = photographed(scene, psf := sd.psf.gaussian(3, 1), 1)
    assert sd.deblur(image, psf).mean.min() == pytest.approx(truth.min(), rel=0.05)


def test_hot_and_dead_pixels_are_missing(shot):
    image = shot[1].copy()
    image[[20, 90], [30, 100]] = 15, -1
    with pytest.warns(UserWarning, match="hot or dead.*2 in all"):
        result = sd.deblur(image, SPOT)
    close(result.mean, sd.deblur(shot[1], SPOT, mask=image != shot[1]).mean)


@pytest.mark.parametrize("pattern", ["rows", "scattered", "box"])
def test_masks_leave_no_pattern(camera, pattern):
    truth, image = photographed(camera[:130, 60:190], SHAKE, 0.002)
    rows, columns = np.indices(image.shape)
    holes = {
        "rows": rows % 2 == 0,
        "scattered": np.random.default_rng(0).random(image.shape) < 0.5,
        "box": (abs(rows - 60) < 20) & (abs(columns - 70) < 20),
    }[pattern]
    with warnings.catch_warnings(action="ignore"):
        rival = sd.deblur(image, SHAKE, mask=holes, adaptive=False)
    assert gain(sd.deblur(image, SHAKE, mask=holes).mean, rival.mean, truth) > -1


@pytest.mark.parametrize("dtype", [bool, np.float16])
def test_types_that_filters_do_not_take(shot, dtype):
    image = (shot[1][:64, :64] > 0.5 if dtype is bool else shot[1][:64, :64]).astype(dtype)
    with warnings.catch_warnings(action="ignore"):
        close(sd.deblur(image, SPOT).mean, sd.deblur(image.astype(np.float32), SPOT).mean, 1e-4)


def test_photon_noise_is_fitted_and_covered_in_dark_and_bright_parts(camera):
    rng = np.random.default_rng(0)
    truth, image = photographed(1000 * camera, SPOT, 0)
    image = 2 * rng.poisson(image / 2) + rng.normal(0, 12, image.shape)
    result = sd.deblur(image, SPOT)
    (noise,) = result.noise
    assert noise.gain == pytest.approx(2, rel=0.1)
    assert noise.read == pytest.approx(12, rel=0.2)
    dark, bright = np.quantile(truth, [0.25, 0.75])
    assert held(result, truth)[truth < dark].mean() > 0.9
    assert held(result, truth)[truth > bright].mean() > 0.9


def test_a_hollow_bead_under_a_widefield_psf_as_large_as_the_stack():
    f = np.fft.fftfreq(48)
    squares = f[:, None] ** 2 + f**2
    depths = 2 * np.arange(-16, 16)[:, None, None]
    pupil = (squares < 0.04) * np.exp(2j * np.pi * depths * np.abs(0.26**2 - squares) ** 0.5)
    psf = np.abs(np.fft.fftshift(np.fft.ifft2(pupil), (1, 2))) ** 2
    z, y, x = np.ogrid[-31:32, -47:48, -47:48]
    radius = np.sqrt((1.5 * z) ** 2 + y**2 + x**2)
    truth, image = photographed(2e4 * np.exp(-((radius - 6) ** 2)) + 100, psf / psf.sum(), 2)
    result = sd.deblur(image, psf)
    assert result.sigma == pytest.approx(2, rel=0.25)
    assert image[16, 24, 24] > 0.5 * image[16, 24, 30]
    assert result.mean[16, 24, 24] < 0.2 * result.mean[16, 24, 30]
    assert gain(result.mean, image, truth) > 5


@pytest.mark.parametrize("factor", [0.8, 1.2])
@pytest.mark.parametrize(("make", "size"), [(sd.psf.motion, 15), (sd.psf.disc, 5)])
def test_the_size_of_a_motion_or_a_disc_is_fitted(camera, make, size, factor):
    truth, image = photographed(camera, make(size), 0.005)
    with pytest.warns(UserWarning, match="resized"):
        result = sd.deblur(image, make(size * factor))
    assert gain(result.mean, image, truth) > 4


def test_a_gaussian_that_is_too_wide_is_narrowed(camera):
    truth, image = photographed(camera, sd.psf.gaussian(2), 0.005)
    with pytest.warns(UserWarning, match="too wide"):
        result = sd.deblur(image, wide := sd.psf.gaussian(2.5))
    assert gain(result.mean, image, truth) > 2
    close(sd.deblur(image, wide, resize=False).psf, wide)


def test_a_measured_psfs_error_is_allowed_for(camera):
    rough = SHAKE * np.random.default_rng(0).lognormal(0, 0.3, SHAKE.shape)
    truth, image = photographed(camera, rough / rough.sum(), 0.002)
    result = sd.deblur(image, SHAKE)
    assert gain(result.mean, plain(image, SHAKE).mean, truth) > 1.5
    assert held(result, truth).mean() > 0.85


def test_a_small_jpeg(camera):
    truth, image = photographed(255 * camera[60:172, 60:172], psf := sd.psf.gaussian(2), 1)
    saved = iio.imwrite("<bytes>", image.round().astype(np.uint8), extension=".jpg", quality=70)
    image = iio.imread(saved)
    with pytest.warns(UserWarning, match="JPEG"):
        assert gain(sd.deblur(image, psf).mean, image, truth) > 0


def test_a_dimmed_grating_is_inside_its_error_bars(camera):
    rows, columns = np.indices((200, 200))
    scene = camera[:200, :200] + 0.3 * np.sin(2 * np.pi * (0.1 * rows + 0.134 * columns))
    truth, image = photographed(scene, psf := sd.psf.gaussian(2), 0.01)
    result = sd.deblur(image, psf)
    assert gain(result.mean, image, truth) > 10
    assert held(result, truth).mean() > 0.92


@pytest.mark.parametrize("shape", [(5, 40), (64, 1), (16, 16), (1500,), (1, 30, 30), (4, 20, 20)])
def test_thin_and_tiny_images(shape):
    psf = np.ones(np.minimum(shape, 3))
    sides = np.add(shape, psf.shape) - 1
    scene = sd.Gaussian.matern(np.maximum(sides, 64), 5, 0.5).sample(rng=0)
    truth, image = photographed(scene[tuple(map(slice, sides))], psf / psf.sum(), 0.03)
    result = sd.deblur(image, psf)
    assert gain(result.mean, image, truth) > 2
    assert held(result, truth).mean() > 0.75  # of few pixels, whose errors go together
