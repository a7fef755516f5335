"""Problems with general operators, and samplers on them, against the dense reference."""

import itertools
from unittest import mock

import numpy as np
import pytest
from cases import (
    assume_stable,
    close,
    dense_curve,
    explicit,
    full_rank_prior,
    noised,
    same_law,
    samplers,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from operators import TASKS, blur, case_of, composed, decimate, mask, operator_cases, task_case

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.backends.blocks import chain

SHORT = sd.Schedule.linear().respace(12)


@given(operator_cases())
def test_operators_and_posteriors_are_those_of_matrices(case):
    problem, A = case.problem, case.matrices.operator
    x = case.rng.normal(size=problem.prior.shape)
    assert problem.blur(x).shape == case.v.shape
    close(problem.blur(x), A @ x.ravel())
    close(problem.operator(x, problem.prior.channel_axis), A @ x.ravel())
    close(problem.adjoint(case.v), A.T @ case.v.ravel())
    same_law(problem.posterior(case.v), case.posterior())


@given(operator_cases(), samplers())
def test_laws_and_distances_are_those_of_matrices(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    law = sampler.law(case.problem, case.v)
    expected = dense.law(twin, case.matrices, case.v.ravel())
    same_law(law, expected)
    w2 = dense.wasserstein(expected, case.posterior())
    close(sd.wasserstein(law, case.problem.posterior(case.v)), w2)
    close(sd.compare(case.problem, sampler, case.v)[0].w2, w2)


@given(operator_cases(), samplers())
def test_runs_steps_and_scores_are_those_of_matrices(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    problem, matrices, v = case.problem, case.matrices, case.v
    noise = case.rng.normal(size=(twin.steps + 1, *problem.prior.shape))
    flat = noise.reshape(len(noise), -1)
    close(sampler.run(problem, v, noise=noise), dense.run(twin, matrices, v.ravel(), flat))
    t = int(case.rng.integers(1, twin.steps + 1))
    stepped = sampler.step(problem, v, noise[0], t, noise=noise[1])
    close(stepped, dense.step(twin, matrices, v.ravel(), flat[0], t, flat[1]))
    close(
        sampler.score(problem, v, noise[0], t), dense.score(twin, matrices, v.ravel(), flat[0], t)
    )


@pytest.mark.parametrize("full_rank", [False, True])
@pytest.mark.parametrize("task", TASKS)
def test_each_task_has_the_laws_of_matrices(task, full_rank):
    case = task_case(task, full_rank=full_rank)
    for kind, weight in ((sd.DPS, 1e-3), (sd.PiGDM, 0.7), (sd.CGDM, 1)):
        sampler = kind(weight=weight, schedule=SHORT)
        twin = dense.Sampler(sampler.name, weight, SHORT.betas)
        expected = dense.law(twin, case.matrices, case.v.ravel())
        same_law(sampler.solve(case.problem).law(case.v), expected)


@given(operator_cases(), samplers())
@settings(max_examples=25)
def test_the_engine_for_large_blocks_is_that_of_matrices(case, pair):
    sampler, twin = pair
    noise = case.rng.normal(size=(twin.steps + 1, *case.problem.prior.shape))
    v = case.v.ravel()
    with mock.patch.multiple(chain, _SMALL=0, _LARGEST_IN_CACHE=0):
        assume_stable(sampler, case)
        same_law(sampler.law(case.problem, case.v), dense.law(twin, case.matrices, v))
        path = sampler.run(case.problem, case.v, noise=noise)
    close(path, dense.run(twin, case.matrices, v, noise.reshape(len(noise), -1)))


@given(operator_cases(), samplers(), st.booleans())
@settings(max_examples=25)
def test_curves_are_those_of_matrices(case, pair, exact):
    sampler, twin = pair
    start = noised(case.posterior(), sampler.schedule.abar[-1]) if exact else None
    sampler = sampler.replace(start=sd.exact_start if exact else None)
    (row,) = sd.compare(case.problem, sampler, case.v, curves=True)
    assume(not row.diverged)
    close(row.curve, dense_curve(case, twin, case.v.ravel(), start))


def test_a_users_rule_that_is_affine_in_g_is_a_matrix():
    def halfway(lam, g, sigma2, t):
        return t.share * g * lam / (1 + lam) + 2 * sigma2

    case = task_case("colour super-resolution", full_rank=True)
    p, y = case.matrices, case.rng.normal(size=case.problem.prior.shape)
    abar, identity = SHORT.abar[4], np.eye(y.size)
    precision = np.linalg.inv(abar * p.covariance + (1 - abar) * identity)
    seen = p.operator @ (abar**0.5 * p.covariance @ precision)
    D = 0.3 * p.covariance @ np.linalg.inv(identity + p.covariance)
    C = p.operator @ D @ p.operator.T + 2 * p.sigma**2 * np.eye(len(seen))
    centred = y.ravel() - abar**0.5 * p.mean
    misfit = case.v.ravel() - p.operator @ p.mean - seen @ centred
    sampler = sd.Guided(halfway, params={"share": 0.3}, schedule=SHORT)
    expected = seen.T @ np.linalg.solve(C, misfit) - precision @ centred
    close(sampler.score(case.problem, case.v, y, 5), expected)


def has_the_moments(samples, expected):
    """Each entry within 5.5 standard errors, which a million entries would pass 96 times in 100."""
    gaps = np.reshape(samples, (len(samples), -1)) - expected.mean
    variances = np.diag(expected.covariance) + 1e-14
    errors = np.sqrt((np.outer(variances, variances) + expected.covariance**2) / len(gaps))
    assert (np.abs(gaps.mean(axis=0)) < 5.5 * np.sqrt(variances / len(gaps))).all()
    assert (np.abs(gaps.T @ gaps / len(gaps) - expected.covariance) < 5.5 * errors).all()


@pytest.mark.parametrize("task", TASKS)
def test_samples_have_the_laws_moments(task):
    """These images are so small that many of their blocks are self-conjugate."""
    case = task_case(task)
    has_the_moments(case.problem.posterior(case.v).sample(40_000, rng=0), case.posterior())


@pytest.mark.parametrize(("size", "factor"), [(8, 2), (9, 3), (6, 6)])
def test_drawn_runs_and_steps_have_the_laws_moments(size, factor):
    rng, shape = np.random.default_rng(0), (1, size)
    twin = composed([blur(shape, [np.array([0.7, 0.3])]), decimate(shape, (factor,))])
    case = case_of(rng, full_rank_prior(rng, shape[1:], 1, None, True), shape, None, twin, 0.3)
    schedule = sd.Schedule([0.2, 0.4])
    sampler, dense_twin = sd.CGDM(schedule=schedule), dense.Sampler("CGDM", betas=schedule.betas)
    runs = [sampler.run(case.problem, case.v, rng=rng) for _ in range(600)]
    has_the_moments(runs, dense.law(dense_twin, case.matrices, case.v))
    steps = [sampler.step(case.problem, case.v, np.zeros(size), 2, rng=rng) for _ in range(600)]
    _, b, c = dense_twin.matrices(case.matrices, case.v, 2)
    has_the_moments(steps, dense.Gaussian(b, c**2 * np.eye(size)))


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_distances_across_cells_are_those_of_matrices(axis):
    rng, shape = np.random.default_rng(0), (1 if axis is None else 2, 6, 6)
    twins = [decimate(shape, (2, 1)), decimate(shape, (3, 2)), mask(shape, np.eye(6)[None] > 0)]
    gaussians = []
    for twin in twins:
        built = full_rank_prior(rng, shape[1:], shape[0], axis, True)
        case = case_of(rng, built, shape, axis, twin, 0.1)
        gaussians.append((case.problem.posterior(case.v), case.posterior()))
    gaussians.append((case.problem.prior, explicit(case.problem.prior)))
    for (one, one_twin), (other, other_twin) in itertools.permutations(gaussians, 2):
        close(sd.wasserstein(one, other), dense.wasserstein(one_twin, other_twin))


@pytest.mark.parametrize("task", TASKS)
def test_close_laws_draw_close_samples_from_one_seed(task):
    case = task_case(task)
    law, posterior = sd.CGDM().law(case.problem, case.v), case.problem.posterior(case.v)
    gap = np.linalg.norm(law.sample(50, rng=0) - posterior.sample(50, rng=0)) / 50**0.5
    assert gap < 0.3 * np.linalg.norm(posterior.std)  # unrelated draws are 1.4 of that apart


def test_denoising_by_a_law_is_that_of_matrices():
    case = task_case("Bayer")
    mean, covariance = case.posterior()
    x = case.rng.normal(size=case.problem.prior.shape)
    shrunk = np.linalg.solve(covariance + 0.04 * np.eye(x.size), x.ravel() - mean)
    close(case.problem.posterior(case.v).denoise(x, 0.2), mean + covariance @ shrunk)


def test_a_lone_blur_is_a_plain_problem(problem, v):
    for operator in (sd.ops.Blur(problem.psf), sd.ops.Blur([problem.psf], channel_axis=0)):
        same = sd.Problem.from_operator(problem.prior, operator, problem.sigma)
        assert type(same) is sd.Problem
        assert sd.compare(same, sd.DDRM(), v) == sd.compare(problem, sd.DDRM(), v)
    twice = sd.Problem.from_operator(problem.prior, problem.operator @ problem.operator, 0.1)
    close(twice.transfer, problem.transfer**2)


@pytest.mark.parametrize("task", ["box", "light mask", "Bayer", "inpainting"])
def test_the_least_noise_keeps_its_digits(task):
    """A texture has λ = 0 in places, so CGDM's D + σ² spans ten decades."""
    case = task_case(task, sigma=3e-6)
    v = case.problem.observe(case.problem.prior.sample(rng=0), rng=1)
    law = sd.CGDM(schedule=SHORT).law(case.problem, v)
    same_law(law, dense.law(dense.Sampler("CGDM", betas=SHORT.betas), case.matrices, v.ravel()))

    p = case.matrices  # `dense.posterior` solves with I + Fᵀ Aᵀ A F/σ², which loses 10 digits here
    evidence = p.operator @ p.covariance @ p.operator.T + p.sigma**2 * np.eye(v.size)
    weights = np.linalg.solve(evidence, v.ravel() - p.operator @ p.mean)
    close(case.problem.posterior(v).mean, p.mean + p.covariance @ p.operator.T @ weights)
