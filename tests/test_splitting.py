"""The adaptive model's solver, error bars and draws, against dense matrices."""

import math
import operator

import numpy as np
from cases import close
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, ndimage, optimize

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.engine import fft, local
from spectral_diff.model.grid import Grid
from spectral_diff.restore.adaptive import contrast as contrasts
from spectral_diff.restore.adaptive.deviation import variances
from spectral_diff.restore.adaptive.field import Field
from spectral_diff.restore.adaptive.splitting import Data, Filters, Slack, Splitting, directions

SHAPES = st.sampled_from([(13,), (6, 5), (4, 7), (6, 6), (1, 9), (3, 4, 3)])
SEEDS = st.integers(0, 10**6)


def filters_for(shape, psf, lam, mixing):
    grid = Grid(shape)
    h = fft.multiplier(psf, shape).astype(np.complex64)
    whitening = (lam(grid.radius()) ** -0.5).astype(np.float32)
    return Filters(grid, h, whitening, directions(grid), mixing.astype(np.float32))


def random_model(shape, channels, rng):
    """A PSF, its filters, and a contrast that changes from pixel to pixel."""
    psf = rng.random(np.minimum(shape, 3))
    psf /= psf.sum()
    sizes = rng.uniform(0.3, 1, (channels, 1))
    mixing = np.ascontiguousarray(np.linalg.qr(rng.normal(size=(channels, channels))).Q)
    filters = filters_for(shape, psf, lambda f: sizes / (0.1 + f**2), mixing)
    contrast = contrasts.uniform(channels, len(filters.directions), shape)
    contrast[:, :2] = rng.uniform(0.2, 3, contrast[:, :2].shape)
    contrast[:, 2:] = rng.uniform(-0.15, 0.15, contrast[:, 2:].shape)
    return psf, filters, contrast


def precision(filters, contrast):
    """Lᵀ S⁻¹ L, for the channels."""
    grid = filters.grid
    basis = np.eye(grid.pixels).reshape(-1, *grid.spatial)
    along = filters.directions if len(grid.spatial) < 3 else [1]
    blocks = []
    for whitening, s in zip(filters.whitening, contrast, strict=True):
        parts = [
            [grid.filter(e, operator.imul, d * whitening).ravel() for e in basis] for d in along
        ]
        whiten = np.hstack(parts).T
        s = [np.diag(x.ravel().astype(float)) for x in s]
        spread = s[0] if len(s) == 1 else np.block([[s[0], s[2]], [s[2], s[1]]])
        blocks.append(whiten.T @ np.linalg.solve(spread, whiten))
    mixing = np.kron(filters.mixing, np.eye(grid.pixels))
    return mixing @ linalg.block_diag(*blocks) @ mixing.T


def blur(psf, weight):
    """A, with each row divided by its noise."""
    matrix = np.kron(np.eye(len(weight)), dense.convolution_matrix(psf, weight.shape[1:]))
    return np.sqrt(np.abs(weight)).reshape(-1, 1) * matrix


def exact(psf, filters, contrast, data):
    covariance = np.linalg.inv(precision(filters, contrast))
    problem = dense.Problem(np.zeros(len(covariance)), covariance, blur(psf, data.weight), 1.0)
    return dense.posterior(problem, (np.sqrt(data.weight) * data.target).ravel())


def solved(filters, contrast, data):
    first, *later = map(Slack._make, np.geomspace((2, 3, 9), (1, 1, 3), 150))
    state = Splitting(filters, data, contrast, first)
    for slack in later:
        state.fit_x()
        state.fit_copies(slack)
    state.fit_x(last=True)
    return state.blurred.ravel()


def random_data(shape, rng):
    weight = rng.uniform(0.5, 3, shape) * (rng.random(shape) < 0.8)
    return Data(rng.normal(0, 3, shape).astype(np.float32), weight.astype(np.float32))


@settings(max_examples=12)
@given(SHAPES, st.integers(1, 3), SEEDS)
def test_the_mean_matches_dense(shape, channels, seed):
    rng = np.random.default_rng(seed)
    psf, filters, contrast = random_model(shape, channels, rng)
    data = random_data((channels, *shape), rng)
    close(solved(filters, contrast, data), exact(psf, filters, contrast, data).mean, 1e-4)


@settings(max_examples=10)
@given(SHAPES, st.integers(1, 2), SEEDS)
def test_clipped_pixels_and_a_ground_bind_from_one_side(shape, channels, seed):
    """The truth at a clipped pixel is an unknown of its own, which is at least what was seen."""
    rng = np.random.default_rng(seed)
    psf, filters, contrast = random_model(shape, channels, rng)
    target, weight, _ = random_data((channels, *shape), rng)
    weight[rng.random(weight.shape) < 0.3] *= -1
    ground = rng.uniform(-2, 0, target.shape).astype(np.float32)

    roots = np.sqrt(np.abs(weight)).ravel()
    unseen = -np.diag(roots)[:, weight.ravel() < 0]
    prior = np.linalg.cholesky(precision(filters, contrast)).T
    matrix = np.block([[blur(psf, weight), unseen], [prior, 0 * unseen]])
    wanted = np.append(roots * target.ravel(), np.zeros(target.size))
    lowest = np.append(ground, np.zeros(unseen.shape[1]))
    expected = optimize.lsq_linear(matrix, wanted, (lowest, np.inf), "bvls").x[: target.size]
    close(solved(filters, contrast, Data(target, weight, ground)), expected, 1e-4)


def test_draws_have_the_dense_covariance():
    rng = np.random.default_rng(0)
    psf, filters, contrast = random_model((4, 3), 2, rng)
    data = random_data((2, 4, 3), rng)
    field = Field(filters, psf, (4, 3), contrast, data.weight / 30, 0)
    root = np.linalg.cholesky(exact(psf, filters, contrast, data._replace(weight=field.weight))[1])
    whitened = np.linalg.solve(root, np.transpose([field.error(rng).ravel() for _ in range(150)]))
    assert np.abs(whitened @ whitened.T / 150 - np.eye(24)).max() < 4 * math.sqrt(2 / 150)
    assert abs(whitened.var() - 1) < 3 * math.sqrt(2 / whitened.size)


def test_error_bars_follow_the_dense_ones_where_the_contrast_changes_slowly():
    psf = sd.psf.disc(1.5)
    filters = filters_for((24, 24), psf, lambda f: 1 / (0.003 + f[None] ** 2), np.eye(1))
    contrast = contrasts.uniform(1, 2, (24, 24))
    contrast[:, :2] = np.exp(np.cos(2 * np.pi * np.arange(24) / 24))
    weight = np.full((1, 24, 24), 2, np.float32)
    expected = np.diag(exact(psf, filters, contrast, Data(weight, weight)).covariance) ** 0.5
    found = variances(Field(filters, psf, (24, 24), contrast, weight, 0)).ravel() ** 0.5
    assert expected.max() > 1.8 * expected.min()
    np.testing.assert_allclose(found, expected, rtol=0.08)


@given(st.sampled_from([(3,), (50,), (2, 9), (17, 30), (5, 1, 12)]), st.integers(1, 3), SEEDS)
def test_the_window_is_binomial_and_wraps_around(shape, passes, seed):
    field = expected = np.random.default_rng(seed).random(shape, np.float32)
    taps = np.array([math.comb(8, k) for k in range(9)]) / 256
    for axis in list(range(len(shape))) * passes:
        expected = ndimage.convolve1d(expected, taps, axis, mode="wrap")
    close(local.smoothed(field, passes), expected, 1e-6)
