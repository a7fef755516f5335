"""Traced functions, against the same functions on dense matrices."""

from functools import partial

import numpy as np
import pytest
from cases import cases, close, fixed_case, noised, observations, project, same_law, support_of
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from operators import TASKS, operator_cases, task_case
from programs import interpret, on_matrices, pigdm, programs

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.backends.tapes import laws, small

SHORT = sd.Schedule.linear().respace(12)
MINE = sd.Traced(pigdm, params={"weight": 0.8}, schedule=SHORT)
EVERY_CASE = {"blur": fixed_case, "colour blur": partial(fixed_case, channels=3, axis=-1)}
EVERY_CASE |= {name: partial(task_case, name) for name in TASKS}
every_case = pytest.mark.parametrize("make", EVERY_CASE.values(), ids=EVERY_CASE)


def dense_curve(m, case, basis=None):
    posterior = dense.posterior(case.matrices, m.v[:, 0])
    pairs = [(m.law, posterior), *((x, noised(posterior, abar)) for x, abar in m.states[::-1])]
    if basis is not None:
        pairs = [[project(law, basis) for law in pair] for pair in pairs]
    return [dense.wasserstein(*pair) for pair in pairs]


@settings(max_examples=50)
@given(cases() | operator_cases(), programs, st.booleans())
def test_random_linear_programs(case, program, on_blas):
    problem, v = case.problem, case.v
    sampler = sd.Traced(interpret(program, v.shape == problem.prior.shape))
    m = on_matrices(sampler, case)
    assume(np.abs(m.output).max() < 3)
    with pytest.MonkeyPatch.context() as patch:
        if on_blas:
            patch.setattr(laws, "_SMALL", 0)
            patch.setattr(laws, "_LARGEST_IN_CACHE", 0)
        (row,) = sd.compare(problem, sampler, v, curves=True)
        assume(not row.diverged)
        same_law(sampler.law(problem, v), m.law)
        same_law(sampler.solve(problem).law(v), m.law)
    close(row.curve, dense_curve(m, case), 2e-7)  # the root of round-off, in singular covariances
    close(row.curve_support, dense_curve(m, case, support_of(case)), 2e-7)
    assert row.nfe == m.calls

    likes = [v if x == "noise" and not i % 3 else problem.prior.mean for x, i, *_ in program]
    likes = [x for x, (name, *_) in zip(likes, program, strict=True) if name == "noise"]
    noise = [case.rng.normal(size=x.shape) for x in (problem.prior.mean, *likes)]
    expected = m.output @ np.concatenate([[1], *map(np.ravel, noise)])
    close(sampler.run(problem, v, noise=noise), expected)


@every_case
def test_traced_pigdm_is_pigdm(make):
    case = make()
    problem, v = case.problem, case.v
    ours = sd.PiGDM(weight=0.8, schedule=SHORT, name="pigdm")
    assert sd.wasserstein(MINE.law(problem, v), ours.law(problem, v)) < 1e-9
    noise = case.rng.normal(size=(13, *problem.prior.shape))
    close(MINE.run(problem, v, noise=noise), ours.run(problem, v, noise=noise))
    for observed in (v, None):
        one, other = sd.compare(problem, [MINE, ours], observed, curves=True, maps=True)
        close(one.curve, other.curve)
        close(one.curve_support, other.curve_support)
        close(one.maps.w2, other.maps.w2)
    one, other = sd.causes(problem, [MINE, ours], v)
    close([one.start, one.guidance], [other.start, other.guidance])


@pytest.mark.parametrize("name", ["blur", "colour blur", "super-resolution", "colourisation"])
def test_against_another_truth_in_other_units(name):
    case, true = EVERY_CASE[name](), EVERY_CASE[name](seed=1, sigma=0.2)
    problem = case.problem.like(case.problem.prior, 0.1, 2.0)
    ours = sd.PiGDM(weight=0.8, schedule=SHORT, name="pigdm")
    report = sd.compare(problem, [MINE, ours], truth=true.problem, calibration=True, curves=True)
    one, other = report.records()
    for key, value in one.items():
        assert other[key] == (pytest.approx(value, 1e-8, 1e-9) if type(value) is float else value)
    close(report[0].curve, report[1].curve)
    noise = case.rng.normal(size=(13, *problem.prior.shape))
    close(MINE.run(problem, case.v, noise=noise), ours.run(problem, case.v, noise=noise))


def test_errors_average_over_observations_when_v_is_taken_for_an_image():
    def from_v(m, v, sigmas):
        x = v + 0.3 * m.noise()
        return m.denoise(x + m.A(x) - m.At(m.At(v)), 0.3)

    case, sampler = fixed_case(spatial=(3, 4)), sd.Traced(from_v)
    each = [sd.compare(case.problem, sampler, v.reshape(3, 4))[0].w2 for v in observations(case)]
    close(sd.compare(case.problem, sampler)[0].w2, np.sqrt(np.mean(np.square(each))))


ZOO = [getattr(sd.zoo, name)().with_steps(6) for name in sd.zoo.__all__]
ZOO += [sd.zoo.Heun("PiGDM").with_steps(6), sd.zoo.DPMSolver2M("DPS", 1e-3).with_steps(6)]


@pytest.mark.parametrize("sampler", ZOO, ids=lambda x: x.name)
@pytest.mark.parametrize("name", ["blur", "super-resolution", "inpainting", "colourisation"])
def test_the_zoo_on_matrices(sampler, name):
    case = EVERY_CASE[name]()
    m = on_matrices(sampler, case)
    (row,) = sd.compare(case.problem, sampler, case.v, curves=True)
    close(row.curve, dense_curve(m, case), 2e-7)
    assert row.nfe == sampler.nfe == m.calls


@pytest.mark.parametrize("kind", [sd.zoo.Heun, sd.zoo.DPMSolver2M])
def test_the_flow_solvers_are_of_second_order(kind):
    problem = fixed_case().problem
    schedules = (sd.Schedule.karras(n, 1e-4, 1e5) for n in (200, 400))
    coarse, fine = sd.compare(problem, [kind(schedule=x) for x in schedules])
    assert 3.5 < coarse.w2_support / fine.w2_support < 4.5


def test_the_zoo_makes_its_released_number_of_evaluations():
    counts = {name: getattr(sd.zoo, name)().nfe for name in sd.zoo.__all__}
    released = {"DDS": 50, "REDdiff": 50, "PnPDM": 3032, "PnPFlow": 500, "ScoreALD": 6933}
    assert counts == released | {"PredictorCorrector": 2001, "Heun": 99, "DPMSolver2M": 50}


def test_long_tapes_on_many_parts(grass, monkeypatch):
    """Spectral values, and the steps themselves, reach the kernel a stretch at a time."""

    def filtered(m, v, sigmas):
        class Spectral:
            def __getattr__(self, name):
                return getattr(m, name)

            def solve(self, y, a, b):
                return m.spectral(lambda g: 1 / (a * g + b), y)

        return pigdm(Spectral(), v, sigmas, weight=1)

    monkeypatch.setattr(small, "_WORK", 1 << 18)
    schedule = sd.Schedule.linear().respace(60)
    prior = sd.Gaussian.from_texture(grass[:140, :150])
    for operator in (sd.ops.Blur(sd.psf.motion(7, 30)), sd.ops.Decimate(2)):
        problem = sd.Problem.from_operator(prior, operator, 0.1)
        v = problem.observe(prior.sample(rng=0), rng=1)
        expected = sd.PiGDM(schedule=schedule).law(problem, v)
        assert (
            sd.wasserstein(sd.Traced(filtered, schedule=schedule).law(problem, v), expected) < 1e-8
        )


@pytest.mark.parametrize("name", ["blur", "super-resolution"])
def test_snapshots_are_the_states_of_one_run(name):
    case = EVERY_CASE[name]()
    frames = MINE.snapshots(case.problem, case.v, [0, 12, 11], rng=0)
    ours = sd.PiGDM(weight=0.8, schedule=SHORT)
    mean = ours.step(case.problem, case.v, frames[1], 12, noise=0 * frames[1])
    z = (frames[2] - mean) / np.sqrt(SHORT.betas[-1])
    assert 0.6 < z.std() < 1.4  # four standard errors, for 20 values
    close(frames[0], MINE.run(case.problem, case.v, rng=0))
    close(frames[1:], MINE.snapshots(case.problem, case.v, [12, 11], rng=0))
