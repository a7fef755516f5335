"""Problems with general operators, and samplers on them, against the dense reference."""

import pytest
from cases import assume_stable, close, same_law, samplers
from hypothesis import given
from operators import TASKS, operator_cases, task_case

import spectral_diff as sd
from spectral_diff import dense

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
