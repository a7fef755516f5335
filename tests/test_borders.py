"""The two solves for unseen pixels, against dense matrices and, on large fields, each other."""

from dataclasses import replace

import numpy as np
import pytest
from cases import close
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.model.grid import Grid
from spectral_diff.restore.scene import _field_size
from spectral_diff.restore.unseen import iteration
from spectral_diff.restore.unseen.border import BorderSolver
from spectral_diff.restore.unseen.field import corner
from spectral_diff.restore.unseen.gaps import GapSolver


def filled(kind, problem, shape, v, tolerance):
    prior = problem.prior.fourier
    q = 1 / problem.batch(slice(0, prior.grid.size)).evidence
    if kind == "border":
        solver = BorderSolver(q, prior.grid.spatial, shape)
    else:
        solver = GapSolver(replace(prior, lam=q), corner(shape), None)
    modes = prior.analyse(v)
    solver.fill(modes, tolerance)
    return prior.synthesise(modes)


def on_field(spectrum, psf, sigma):
    prior = sd.Gaussian(spectrum[..., None, None], channel_axis=0)
    return sd.Problem(prior, psf, sigma)


@st.composite
def crops(draw):
    """A field and an image, with a border beyond the last axis and beyond some other."""
    ndim = draw(st.integers(2, 3))
    size = [draw(st.integers(2, 12 - 2 * ndim)) for _ in range(ndim)]
    whole = draw(st.sampled_from([None, 0, 1])) if ndim == 3 else None
    return size, tuple(n if i == whole else draw(st.integers(1, n - 1)) for i, n in enumerate(size))


@pytest.mark.parametrize("kind", ["border", "gaps"])
@given(crops(), st.integers(0, 99))
def test_a_filled_border_is_the_conditional_mean(kind, crop, seed):
    (size, shape), rng = crop, np.random.default_rng(seed)
    root, psf, v = rng.normal(size=size), rng.random([2] * len(size)), rng.normal(size=(1, *size))
    problem = on_field(np.abs(np.fft.fftn(root)) ** 2, psf, 0.3)
    factor = dense.convolution_matrix(psf, size) @ dense.convolution_matrix(root, size)
    covariance = factor @ factor.T + 0.09 * np.eye(v.size)
    seen = np.arange(v.size).reshape(v.shape)[corner(shape)].ravel()
    expected = covariance[:, seen] @ np.linalg.solve(covariance[seen][:, seen], v.ravel()[seen])
    close(filled(kind, problem, shape, v, 1e-11), expected)


@pytest.mark.parametrize("sigma", [0.02, 1e-5])
@pytest.mark.parametrize(
    ("size", "shape"),
    [((420, 1155), (400, 1130)), ((225, 330), (201, 300)), ((44, 75, 60), (33, 64, 49))],
)
def test_the_solves_agree_over_many_tiles(size, shape, sigma, monkeypatch):
    skewed = np.random.default_rng(0).dirichlet(np.ones(2 ** len(size))).reshape([2] * len(size))
    psf = signal.convolve(sd.psf.gaussian(1.5, len(size)), skewed)
    problem = on_field(sd.Gaussian.power_law(size, 3, std=0.2).spectrum, psf, sigma)
    v = problem.observe(problem.prior.sample(rng=0), rng=1)
    expected = filled("gaps", problem, shape, v, 1e-4)
    # Round-off where the strips cross must not hold the solve back at the smaller σ.
    monkeypatch.setattr(iteration, "MOST_ITERATIONS", 60)
    found = filled("border", problem, shape, v, 1e-4)
    close(found[corner(shape)], v[corner(shape)], 1e-13)
    close(found, expected, 1e-4 * 0.2)  # no pixel's deviation exceeds the prior's


@pytest.mark.parametrize("sigma", [1.05e-6, 1e-5, 3e-5])
def test_a_wide_border_converges_when_there_is_almost_no_noise(sigma, monkeypatch):
    monkeypatch.setattr(iteration, "MOST_ITERATIONS", 400)
    prior, psf = sd.Gaussian.matern((420, 430), 8, 30, mean=0.5), sd.psf.gaussian(3)
    truth = prior.sample(rng=0)
    v = sd.Problem(prior, psf, sigma).observe(truth, rng=1)
    result = sd.deblur(v[:300, :303], psf, prior=prior, sigma=sigma)
    assert np.abs(result.mean - truth[:300, :303]).max() < 0.01


def test_a_long_strips_border_stays_narrow():
    rows, columns = _field_size((100_000, 40), [29, 29], plain=True)
    assert BorderSolver.suits(Grid((rows, columns)), (100_000, 40), 1.0)
    assert rows >= 100_029
