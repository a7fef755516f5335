"""The dense reference on steps of any kind, and our rules against the same steps on matrices."""

import math

import numpy as np
import pytest
from cases import assume_stable, cases, close, fixed_case, same_law, schedules
from hypothesis import given

import spectral_diff as sd
from spectral_diff import dense


def renoise(lam, g, sigma2, t):
    lam_t = t.abar * lam + t.u
    variance = lam * t.u / lam_t
    b = math.sqrt(t.abar_prev) * variance / (variance * g + sigma2)
    a = (math.sqrt(t.abar_prev) - b * g) * math.sqrt(t.abar) * lam / lam_t
    return a, b, math.sqrt(t.u_prev * (1 + g) / 2)


def renoise_on_matrices(schedule):
    """The mean of x given y_t and v, plus noise whose covariance depends on the blur."""
    levels = np.append(1, schedule.abar)

    def matrices(problem, v, t):
        mu, A = problem.mean, problem.operator
        abar, before = levels[t], levels[t - 1]
        identity = np.eye(len(mu))
        shrink = problem.covariance @ np.linalg.inv(
            abar * problem.covariance + (1 - abar) * identity
        )
        covariance = (1 - abar) * shrink
        gain = covariance @ A.T @ np.linalg.inv(A @ covariance @ A.T + problem.sigma**2 * identity)
        kept = identity - gain @ A
        shift = kept @ (mu - abar * shrink @ mu) + gain @ v
        noise = math.sqrt((1 - before) / 2) * np.hstack([identity, A.T])
        return math.sqrt(before * abar) * kept @ shrink, math.sqrt(before) * shift, noise

    return dense.Affine(matrices, len(schedule))


@given(cases(), schedules())
def test_a_step_rule_matches_its_matrices(case, schedule):
    sampler = sd.Affine(renoise, schedule=schedule)
    assume_stable(sampler, case)
    expected = dense.law(renoise_on_matrices(schedule), case.matrices, case.v.ravel())
    same_law(sampler.law(case.problem, case.v), expected)


def test_a_multistep_chain_stacks_its_history():
    """y₁ = 2 y₂ + z, and then y₀ = y₁ − y₂ + v."""
    problem = dense.Problem([0.0], [[1.0]], [[1.0]], 1.0)

    def matrices(problem, v, t):
        if t == 2:
            return [[2], [1]], [0, 0], [[1], [0]]
        return [[1, -1]], v, 0

    chain = dense.Affine(matrices, 2)
    close(dense.law(chain, problem, [5.0]).mean, 5)
    close(dense.law(chain, problem, [5.0]).covariance, 2)
    close(dense.run(chain, problem, [5.0], [[0.25], [0.5], [9.0]]), 5.75)


@pytest.mark.parametrize(
    "wrong",
    [
        (np.eye(3), np.zeros(20), 1),
        (np.eye(3), np.zeros(3), 1),
        (np.eye(20), np.zeros((4, 5)), 1),
        (np.eye(20), np.zeros(20), np.ones(20)),
        (np.eye(20), np.zeros(20), None),
        (1j * np.eye(20), np.zeros(20), 1),
        (np.eye(20), np.zeros(20)),
    ],
)
def test_matrices_that_do_not_fit_are_refused(wrong):
    case = fixed_case()
    with pytest.raises(ValueError, match="At t = 3, "):
        dense.law(dense.Affine(lambda *_: wrong, 3), case.matrices, case.v.ravel())


@pytest.mark.parametrize("steps", [0, -3, 2.0])
def test_a_chain_needs_a_whole_number_of_steps(steps):
    with pytest.raises(ValueError, match="steps must be"):
        dense.Affine(lambda *_: None, steps)
