import math
import pickle
from functools import partial

import imageio.v3 as iio
import numpy as np
import pytest
from cases import cases, close, flat_order
from hypothesis import assume, given
from hypothesis import strategies as st
from photos import DATA, SPOT, photographed, rms

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.restore.unseen import iteration

stationary = partial(sd.deblur, adaptive=False)
both_models = pytest.mark.parametrize("deblur", [sd.deblur, stationary], ids=["adaptive", "plain"])


@given(cases(), st.booleans())
def test_the_mean_matches_dense(case, with_holes):
    prior, grid, p = case.problem.prior, case.problem.prior.fourier.grid, case.matrices
    psf = case.problem.psf[tuple(slice((n + 1) // 2) for n in grid.spatial)]
    sides = list(zip(psf.shape, grid.spatial, strict=True))
    assume(psf.sum() > 0.1 and all(max(2 * k - 1, 2) <= n for k, n in sides))
    crop = (
        slice(None),
        *(slice(case.rng.integers(k, n - max(k - 1, 1) + 1)) for k, n in sides),
    )
    index = grid.channels_first(np.arange(case.v.size).reshape(case.shape))[crop]
    holes = with_holes & (case.rng.random(index.shape[1:]) < 0.3)
    assume(not holes.all())
    seen, v = index[:, ~holes].ravel(), case.v.ravel()
    order = flat_order(grid.spatial, grid.channels, grid.channel_axis).ravel()
    blur = np.kron(np.eye(grid.channels), dense.convolution_matrix(psf / psf.sum(), grid.spatial))
    matrices = dense.Problem(p.mean, p.covariance, blur[order][:, order][seen], p.sigma)
    expected = dense.posterior(matrices, v[seen])
    image, options = v[grid.as_given(index)], {"pedestal": 0, "centre": False, "mask": holes}
    result = sd.deblur(image, psf, prior.channel_axis, prior=prior, sigma=p.sigma, **options)
    # The solve stops at about 1e-4 posterior standard deviations.
    close(result.mean, expected.mean[grid.as_given(index)], 1e-4)


def test_std_and_samples_match_dense():
    prior, psf = sd.Gaussian.matern((18, 17), 4, std=0.3, mean=0.5), sd.psf.motion(4, 20)
    covariance = np.array([prior.covariance(e.reshape(18, 17)).ravel() for e in np.eye(306)])
    index, image = (
        np.arange(306).reshape(18, 17)[:12, :10],
        np.random.default_rng(0).random((12, 10)),
    )
    image[4:8, 3:7] = np.nan
    seen = ~np.isnan(image)
    matrices = dense.Problem(
        prior.mean.ravel(), covariance, dense.convolution_matrix(psf, (18, 17))[index[seen]], 0.02
    )
    exact = dense.posterior(matrices, image[seen])
    std, result = (
        np.sqrt(np.diag(exact.covariance))[index],
        sd.deblur(image, psf, prior=prior, sigma=0.02),
    )
    assert std.max() > 1.5 * std.min()
    # 512 draws give a deviation a relative error of at most 1/32; 4 of those.
    np.testing.assert_allclose(result.std, std, rtol=4 / 32)
    samples = result.sample(600, rng=0).reshape(600, -1) - exact.mean[index].ravel()
    whitened = np.linalg.solve(
        np.linalg.cholesky(exact.covariance[np.ix_(index.ravel(), index.ravel())]), samples.T
    )
    assert np.abs(whitened @ whitened.T / 600 - np.eye(120)).max() < 5 * math.sqrt(2 / 600)


def test_periodic_data_take_the_closed_form(problem, v):
    result = sd.deblur(v, problem.psf, prior=problem.prior, sigma=problem.sigma, periodic=True)
    close(result.mean, problem.posterior(v).mean)
    close(result.std, problem.posterior(v).std)


@pytest.mark.parametrize("sigma", [0.01, 0.04])
@pytest.mark.parametrize("name", ["camera.png", "chelsea.png"])
@pytest.mark.slow
def test_photos_come_back_with_honest_error_bars(name, sigma):
    truth, image = photographed(iio.imread(DATA / name) / 255, psf := sd.psf.shake(11, 2), sigma)
    result = stationary(image, psf, -1 if image.ndim == 3 else None)
    assert result.sigma == pytest.approx(sigma, rel=0.05)
    assert rms(result.mean - truth) < 0.8 * rms(image - truth)
    assert 0.92 < np.mean(np.abs(result.mean - truth) < 1.96 * result.std) < 0.98
    assert (result.std[0, 0] > result.std[60, 60]).all()
    assert not result.notes


@both_models
def test_a_simulated_volume_is_covered(deblur):
    scene = sd.Gaussian.matern((48, 80, 80), (2, 5, 5), 1, std=3, mean=10).sample(rng=0)
    truth, image = photographed(scene[:40, :64, :64], psf := sd.psf.gaussian((1.5, 1.2, 1.2)), 0.3)
    result = deblur(image, psf)
    assert result.sigma == pytest.approx(0.3, rel=0.05)
    assert 0.92 < np.mean(np.abs(result.mean - truth) < 1.96 * result.std) < 0.98
    assert 0.2 < result.unconstrained < 1


def test_the_fit_is_a_problem_and_either_part_can_be_given(shot):
    image, whole = shot[1], stationary(shot[1], SPOT)
    problem = sd.fit(image, SPOT)
    assert problem.sigma == whole.sigma
    assert sd.wasserstein(problem.prior, whole.prior) == 0
    assert not sd.compare(problem, sd.CGDM(), image)[0].diverged
    for options in ({"prior": problem.prior}, {"sigma": problem.sigma}):
        assert rms(stationary(image, SPOT, **options).mean - whole.mean) < 0.05 * whole.std.min()
    assert stationary(image, SPOT, sigma=0.02).sigma == 0.02
    close(pickle.loads(pickle.dumps(whole)).sample(rng=0), whole.sample(rng=0))


@pytest.mark.parametrize(("scale", "offset"), [(65535, 0), (1e-9, 0), (100, 1e6)])
@both_models
def test_units_are_kept(deblur, shot, scale, offset):
    plain, scaled = deblur(shot[1], SPOT), deblur(scale * shot[1] + offset, SPOT)
    close((scaled.mean - offset) / scale, plain.mean, 1e-4)


@both_models
def test_the_result_does_not_follow_the_callers_array(deblur, shot):
    image, expected = shot[1].copy(), deblur(shot[1], SPOT)
    result = deblur(image, SPOT)
    np.testing.assert_array_equal(image, shot[1])
    image[:] = 0
    for _ in range(2):  # the second sample reuses the first one's factors
        close(result.sample(rng=0), expected.sample(rng=0))
    close(result.std, expected.std)


def test_a_large_images_error_bars_are_those_of_a_small_one_near_its_ends():
    """Past 640 pixels, they come from a shorter image whose middle is stretched."""

    def std(rows):
        prior = sd.Gaussian.matern((rows + 30, 110), 4, std=0.3)
        return sd.deblur(np.zeros((rows, 81)), SPOT, prior=prior, sigma=0.01).std

    small, large = std(170), std(900)
    expected = np.insert(small, [85] * 730, small[85], axis=0)
    # 24 draws or more put an error of 15% on the growth at a corner, which is under half of std.
    np.testing.assert_allclose(large, expected, rtol=0.2)
    assert large[0, 40] > 1.1 * large[450, 40]


@both_models
def test_missing_pixels(deblur, shot):
    truth, image = shot
    holes = np.random.default_rng(0).random(image.shape) < 0.3
    holes[50:70, 60:80] = True
    result = deblur(np.where(holes, np.nan, image), SPOT)
    for same in (
        deblur(np.ma.array(image, mask=holes), SPOT),
        deblur(image, SPOT, mask=holes),
    ):
        close(same.mean, result.mean)
    assert result.sigma == pytest.approx(0.01, rel=0.05)
    assert result.std[60, 70] > 2 * np.median(result.std)
    assert 0.92 < np.mean(np.abs(result.mean - truth) < 1.96 * result.std) < 0.98


def test_psfs_as_measured(shot):
    clean, wide = sd.deblur(shot[1], SPOT), np.pad(SPOT, 6)
    counts = np.random.default_rng(0).normal(100 + 2e5 * wide, 2).round().astype(np.uint16)
    silent = [1e3 * SPOT, (1e6 * SPOT).round().astype(int), np.pad(SPOT, (1, 0))]
    noted = [
        (counts, "pedestal"),
        (wide + 0.001, "pedestal"),
        ((wide + 0.001) / (wide + 0.001).sum(), "pedestal"),
        (np.roll(wide, (4, -3), (0, 1)), "centre"),
        (np.roll(wide, 1, 0), "centre"),
        (np.roll(counts, 5, 0), "centre|pedestal"),
        (np.fft.ifftshift(wide), "index 0"),
    ]
    results = [sd.deblur(shot[1], psf) for psf in silent]
    for psf, message in noted:
        with pytest.warns(UserWarning, match=message):
            results.append(sd.deblur(shot[1], psf))
    for result in results:
        assert rms(result.mean - clean.mean) < 0.05 * clean.std.min()


@pytest.mark.parametrize(
    "psf",
    [
        np.ones((7, 7)),
        np.ones((1, 9)),
        np.eye(9),
        np.outer([1, 2, 1], [1, 2, 1]),
        sd.psf.disc(5),
        sd.psf.bicubic(4),
        sd.psf.motion(12),
        sd.psf.motion(12, 45),
        sd.psf.shake(15, 4),
        np.ones((2, 2)),
    ],
)
def test_clean_psfs_are_left_alone(shot, psf):
    close(sd.fit(shot[1], psf).psf, psf / psf.sum())


def test_an_ambiguous_psf_is_refused(shot):
    cropped = 1000 * sd.psf.gaussian(3)[9:-9, 9:-9]
    with pytest.raises(ValueError, match="pedestal"):
        sd.deblur(shot[1], cropped)
    close(sd.fit(shot[1], cropped, pedestal=0).psf, cropped / cropped.sum())


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.8, 0.6), (1, 0, 0)])
@both_models
def test_a_tinted_grey_image_is_restored_as_the_grey_one(deblur, shot, tint):
    expected = deblur(shot[1], SPOT).mean[..., None] * tint
    close(deblur(shot[1][..., None] * tint, SPOT, -1).mean, expected, 1e-3)


@pytest.mark.parametrize("sigma", [0, 0.003, 0.03])
@pytest.mark.parametrize(("frequency", "width"), [(0.125, 1.2), (0.17, 1.2), (0.25, 0.8)])
@both_models
def test_a_grating_is_not_taken_for_noise(deblur, frequency, width, sigma):
    scene = np.tile(np.sin(2 * np.pi * frequency * np.arange(210)), (210, 1))
    truth, image = photographed(scene, psf := sd.psf.gaussian(width), sigma)
    result = deblur(image, psf)
    assert result.sigma < 2.1 * sigma + 0.01
    assert rms(result.mean - truth) < 0.5 * rms(image - truth)


def test_the_fitted_spectrum_is_symmetric():
    scene = sd.Gaussian.matern((200, 200), (1, 30)).sample(rng=0)
    spectrum = sd.fit(photographed(scene, SPOT, 0.01)[1], SPOT).prior.spectrum
    np.testing.assert_allclose(spectrum[1:, 0], spectrum[:0:-1, 0], rtol=1e-13)


@pytest.mark.parametrize("unit", [1e-24, 1e21])
@both_models
def test_float32_in_extreme_units(deblur, shot, unit):
    plain, image = deblur(shot[1], SPOT), (unit * shot[1]).astype(np.float32)
    result = deblur(image, SPOT)
    close(result.mean / unit, plain.mean, 1e-4)
    close(result.std / unit, plain.std, 1e-4)
    close(result.unconstrained, plain.unconstrained, 1e-3)
    for build in (lambda: sd.fit(image, SPOT), lambda: sd.Gaussian.from_texture(image)):
        with pytest.raises(ValueError, match="float32 cannot hold"):
            build()


@both_models
def test_a_wide_psf(deblur, camera):
    truth, image = photographed(camera, psf := sd.psf.gaussian(10), 0.005)
    assert rms(deblur(image, psf).mean - truth) < 0.9 * rms(image - truth)


@both_models
def test_jpeg_noise_is_not_taken_for_signal(deblur, camera):
    truth, image = photographed(255 * camera, psf := sd.psf.gaussian(2), 1)
    saved = iio.imwrite(
        "<bytes>", image.round().clip(0, 255).astype(np.uint8), extension=".jpg", quality=75
    )
    with pytest.warns(UserWarning, match="JPEG"):
        result = deblur(image := iio.imread(saved), psf)
    assert rms(result.mean - truth) < rms(image - truth)


@both_models
def test_a_psf_that_the_image_never_saw_is_reported(deblur, camera):
    with pytest.warns(UserWarning, match="too wide"):
        assert deblur(camera, sd.psf.gaussian(2)).mean.std() < 1.5 * camera.std()
    with pytest.warns(UserWarning, match="too wide|does not match"):
        deblur(camera, sd.psf.motion(15))


def test_a_result_that_swings_far_out_of_range_is_reported(shot):
    given = {"prior": sd.fit(shot[1], SPOT).prior, "sigma": 1e-4}  # a hundredth of the true noise
    with pytest.warns(UserWarning, match="swings far outside"):
        assert np.ptp(sd.deblur(shot[1], SPOT, **given).mean) > 1.5 * np.ptp(shot[1])
    assert sd.deblur(shot[1], SPOT).notes == ()


@pytest.mark.parametrize("spacing", [(1, 3), (2.5, 1, 1), (0.4, 1, 1)])
def test_spacing_makes_the_spectrum_round_in_space(spacing):
    shape = (240, 240) if len(spacing) == 2 else (60, 60, 60)
    scene = sd.Gaussian.matern(shape, 3 / np.array(spacing), 0.5)
    psf = sd.psf.gaussian(0.6, len(shape))
    image = sd.Problem(scene, psf, 0.02).observe(scene.sample(rng=0), rng=1)

    def misfit(given):
        fitted = sd.fit(image, psf, spacing=given, periodic=True).prior
        return rms(np.log(fitted.spectrum / scene.spectrum))

    assert misfit(spacing) < 0.7 * misfit(1)
    assert misfit(10 * np.array(spacing)) == pytest.approx(misfit(spacing), rel=0.02)
    if len(shape) == 3:  # where it is fitted by default
        assert misfit(None) < 0.7 * misfit(1)


@pytest.mark.parametrize("dtype", [float, np.uint16])
@both_models
def test_blank_bars_are_missing(deblur, shot, dtype):
    truth, image = 1e4 * shot[0], (1e4 * shot[1]).clip(0).astype(dtype)
    with pytest.warns(UserWarning, match="bars"):
        result = deblur(np.pad(image, ((20, 9), (0, 0))), SPOT)
    assert rms(result.mean[20:-9] - truth) < 1.02 * rms(deblur(image, SPOT).mean - truth)


def test_shot_noise_is_reported(camera):
    image = np.random.default_rng(0).poisson(200 * photographed(camera, SPOT, 0)[1])
    with pytest.warns(UserWarning, match="grows with brightness"):
        stationary(image, SPOT)


@pytest.mark.parametrize("shape", [(40, 50), (1, 64), (300,)])
@both_models
def test_a_constant_image_stays_constant(deblur, shape):
    close(deblur(np.full(shape, 7), np.ones((1, 3)[-len(shape) :])).mean, np.full(shape, 7))


@both_models
def test_a_constant_image_gets_no_note(deblur):
    assert deblur(np.full((256, 256), 0.3), sd.psf.gaussian(1)).notes == ()


def test_failing_to_converge_is_an_error(shot, monkeypatch):
    monkeypatch.setattr(iteration, "MOST_ITERATIONS", 2)
    with pytest.raises(sd.ConvergenceError):
        stationary(shot[1], SPOT)
