import json
from pathlib import Path

import numpy as np
import pytest
from cases import cases, close, explicit, fixed_case, full_rank_prior, layouts, same_law
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.model import halves
from spectral_diff.model.grid import Grid

GOLDEN = json.loads((Path(__file__).parent / "golden.json").read_text())


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["name"])
def test_golden_values(case):
    prior = sd.Gaussian.from_texture(
        case["texture"], case["channel_axis"], case["periodic_component"]
    )
    problem = sd.Problem(prior, case["psf"], case["sigma"])
    laws = {"posterior": problem.posterior(case["v"])}
    for sampler in (sd.DPS(case["alpha_dps"]), sd.PiGDM(), sd.CGDM()):
        laws[sampler.name] = sampler.law(problem, case["v"])
        close(sd.wasserstein(laws[sampler.name], laws["posterior"]), case[sampler.name]["w2"])
    for name, law in laws.items():
        close(
            [law.mean.flat[0], law.std.flat[0]], [case[name]["first_mean"], case[name]["first_std"]]
        )


@pytest.mark.parametrize("shape", [(70001,), (257, 300), (1, 90), (90, 1), (33, 41, 37)])
def test_transforms_span_many_tiles(shape):
    x, grid = np.random.default_rng(0).normal(size=shape), Grid(shape)
    coefficients = grid.forward(x)
    close(np.abs(halves.unfold(grid, coefficients[0]) - np.fft.fftn(x, norm="ortho")), 0 * x, 1e-12)
    close(grid.tiling().weights(slice(0, grid.size)) @ np.abs(coefficients[0]) ** 2, (x**2).sum())
    close(grid.inverse(coefficients), x, 1e-12)


@given(cases())
def test_prior_and_posterior_match_dense(case):
    same_law(case.problem.prior, dense.Gaussian(case.matrices.mean, case.matrices.covariance))
    same_law(case.problem.posterior(case.v), case.posterior())


@given(cases())
def test_blur_adjoint_and_denoiser_match_dense(case):
    p, x = case.matrices, case.v.ravel()
    close(case.problem.blur(case.v), p.operator @ x)
    close(case.problem.adjoint(case.v), p.operator.T @ x)
    noisy = dense.Problem(p.mean, p.covariance, np.eye(len(x)), 0.3)
    close(case.problem.prior.denoise(case.v, 0.3), dense.posterior(noisy, x).mean)


@given(cases())
def test_spectrum_and_transfer_round_trip(case):
    prior = case.problem.prior
    copy = sd.Gaussian(prior.spectrum, prior.mean, channel_axis=prior.channel_axis)
    problem = sd.Problem.from_transfer(copy, case.problem.transfer, case.problem.sigma)
    same_law(problem.posterior(case.v), case.posterior())
    close(sd.Problem(copy, problem.psf, 1).blur(case.v), case.problem.blur(case.v))


@given(layouts().flatmap(lambda layout: st.tuples(cases(layout), cases(layout))))
def test_wasserstein_between_unrelated_gaussians(pair):
    first, second = pair[0].problem.prior, pair[1].problem.posterior(pair[1].v)
    prior = dense.Gaussian(pair[0].matrices.mean, pair[0].matrices.covariance)
    close(sd.wasserstein(first, second), dense.wasserstein(prior, pair[1].posterior()))
    close(sd.wasserstein(second, first), sd.wasserstein(first, second))


@pytest.mark.parametrize(("spatial", "channels"), [((17, 5), 2), ((3,), 18)])
def test_many_rows_of_odd_length_and_many_channels_match_dense(spatial, channels):
    psf = np.ones((2,) * len(spatial)) / 4
    case = fixed_case(spatial=spatial, channels=channels, axis=-1, psf=psf)
    same_law(posterior := case.problem.posterior(case.v), case.posterior())
    other = full_rank_prior(case.rng, spatial, channels, -1, False)[0]
    for first in (posterior, full_rank_prior(case.rng, spatial, channels, -1, True)[0]):
        close(sd.wasserstein(first, other), dense.wasserstein(explicit(first), explicit(other)))


@given(cases())
def test_a_gaussian_is_at_distance_zero_from_itself_in_another_basis(case):
    prior = case.problem.prior
    copy = sd.Gaussian(prior.spectrum, prior.mean, channel_axis=prior.channel_axis)
    assert sd.wasserstein(prior, copy) < 1e-12


@pytest.mark.parametrize("sides", [(3, 3), (4, 2), (1, 6), (7, 5)])
def test_blur_is_scipys_wrapped_convolution(sides):
    rng = np.random.default_rng(0)
    x, psf = rng.random((19, 14)), rng.random(sides)
    problem = sd.Problem(sd.Gaussian(np.ones(x.shape)), psf, 1)
    close(problem.blur(x), ndimage.convolve(x, psf, mode="wrap"))


@given(cases())
def test_autocovariance_gives_the_same_prior(case):
    prior, grid = case.problem.prior, case.problem.prior.fourier.grid
    order = grid.channels_first(np.arange(case.v.size).reshape(case.shape))
    first = order.reshape(grid.channels, -1)[:, 0]
    lags = np.moveaxis(case.matrices.covariance[order][..., first], 0, -2)
    lags = lags[..., 0, 0] if prior.channel_axis is None else lags
    copy = sd.Gaussian.from_autocovariance(lags, prior.mean, channel_axis=prior.channel_axis)
    close(explicit(copy).covariance, case.matrices.covariance)


@pytest.mark.parametrize("shape", [(4, 4, 2), (5, 3, 3), (6, 2)])
def test_samples_have_the_right_moments(shape):
    rng, n = np.random.default_rng(0), 40_000
    prior = sd.Gaussian.from_examples(rng.random((2, *shape)), -1)
    samples, exact = prior.sample(n, rng=1).reshape(n, -1), explicit(prior)
    variance = np.diag(exact.covariance)
    errors = np.sqrt((np.outer(variance, variance) + exact.covariance**2) / n)
    # 5 standard errors: about a thousand comparisons, each wrong with a chance of 6e-7.
    assert (np.abs(samples.mean(axis=0) - exact.mean) < 5 * np.sqrt(variance / n)).all()
    assert (np.abs(np.cov(samples.T) - exact.covariance) < 5 * errors).all()


def test_examples_give_the_stationary_part_of_their_covariance():
    images = np.random.default_rng(0).random((5, 3, 4, 2))
    shifts = [np.roll(images, at, (1, 2)).reshape(5, -1) for at in np.ndindex(3, 4)]
    expected = dense.Gaussian(
        np.vstack(shifts).mean(axis=0), np.cov(np.vstack(shifts).T, bias=True)
    )
    same_law(sd.Gaussian.from_examples(iter(images), -1, periodic_component=False), expected)


def test_smoothing_blurs_the_spectrum_and_restores_unseen_crops_better(grass):
    raw, smooth = (sd.Gaussian.from_texture(grass[:128, :128], smoothing=s) for s in (0, 2))
    close(smooth.spectrum, ndimage.gaussian_filter(raw.spectrum, 2, mode="wrap", truncate=10))
    truth, errors = grass[300:428, 300:428], []
    for prior in (raw, smooth):
        problem = sd.Problem(prior, sd.psf.gaussian(1), 0.01)
        errors.append(np.mean((problem.posterior(problem.observe(truth, rng=0)).mean - truth) ** 2))
    assert errors[1] < 0.95 * errors[0]


def test_structural_zeros_are_exact(grass):
    stripes = np.broadcast_to(grass[0, :45] + 100, (35, 45))
    assert np.count_nonzero(sd.Gaussian.from_texture(stripes).spectrum) == 44
    problem = sd.Problem(sd.Gaussian(np.ones(15)), np.ones(5) / 5, 1)
    assert np.count_nonzero(problem.transfer == 0) == 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_round_off_is_never_support(dtype):
    tiled = np.tile(np.random.default_rng(0).random((15, 17), dtype), (17, 15))
    assert np.count_nonzero(sd.Gaussian.from_texture(tiled, None, False).spectrum) == 15 * 17 - 1
    assert not sd.Gaussian.from_texture(np.full((1021, 1031), 0.7, dtype)).spectrum.any()
    shifted = [np.roll(tiled, k) for k in range(5)]
    assert sd.Gaussian.from_examples(shifted).spectrum[0, 0] == 0


def test_parametric_priors():
    law = sd.Gaussian.power_law((32, 48), 3, std=0.2, mean=0.5)
    close([law.std.max(), law.mean.max(), law.spectrum[2, 0] / law.spectrum[4, 0]], [0.2, 0.5, 8])
    lags = np.arange(40) * np.sqrt(3) / 10
    measured = sd.Gaussian.matern((512,), 10, 1.5).covariance(np.eye(512)[0])[:40]
    close(measured, (1 + lags) * np.exp(-lags), 1e-3)  # the density is cut at half a cycle


@pytest.mark.parametrize(
    "psf",
    [sd.psf.gaussian(1.3), sd.psf.gaussian((2, 1, 1)), sd.psf.disc(2.7), sd.psf.disc(0.2),
     sd.psf.bicubic(4), sd.psf.bicubic(1), sd.psf.motion(9, 30), sd.psf.motion(4, 90),
     sd.psf.shake(15, 3)],
)  # fmt: skip
def test_ready_psfs_are_normalised_and_centred(psf):
    close(psf.sum(), 1)
    close(ndimage.center_of_mass(psf), np.array(psf.shape) // 2)


def test_ready_psfs_have_their_stated_sizes():
    def moment(psf, i, j):
        row, column = np.indices(psf.shape) - np.array(psf.shape)[:, None, None] // 2
        return (psf * row**i * column**j).sum()

    assert moment(sd.psf.gaussian(2), 2, 0) == pytest.approx(4, rel=2e-3)
    assert moment(sd.psf.disc(8), 2, 0) == pytest.approx(16, rel=1e-2)
    assert moment(sd.psf.motion(30, 45), 1, 1) == pytest.approx(-(30**2) / 24, rel=1e-2)
    close(sd.psf.bicubic(2, 1), np.array([-1, 0, 9, 16, 9, 0, -1]) / 32)
    assert max(sd.psf.shake(15, 3).shape) == 15
    assert np.array_equal(sd.psf.shake(15, 3), sd.psf.shake(15, 3))


def test_dense_takes_any_operator_and_refuses_large_sizes():
    rng = np.random.default_rng(0)
    factor, operator, v = rng.normal(size=(5, 5)) / 3, rng.normal(size=(3, 5)), rng.normal(size=3)
    problem = dense.Problem(np.ones(5), factor @ factor.T, operator, 0.5)
    precision = np.linalg.inv(problem.covariance) + operator.T @ operator / 0.25
    close(dense.posterior(problem, v).covariance, np.linalg.inv(precision))
    law = dense.law(dense.Sampler("CGDM"), problem, v)
    assert dense.wasserstein(law, dense.posterior(problem, v)) < 0.01
    with pytest.raises(MemoryError, match="GiB"):
        dense.convolution_matrix(np.ones((3, 3)), (1024, 1024))
