"""Reports, limits, tuning and audits under general operators."""

import numpy as np
import pytest
from cases import close, dense_curve, dense_kl, explicit, noised, observations, project, support_of
from operators import TASKS, task_case
from scipy.special import ndtr

import spectral_diff as sd
from spectral_diff import dense

SHORT = sd.Schedule.linear().respace(8)
TWIN = dense.Sampler("PiGDM", 0.5, SHORT.betas)
SAMPLER = sd.PiGDM(weight=0.5, schedule=SHORT)


@pytest.mark.parametrize("task", TASKS)
def test_curves_maps_and_calibration_are_those_of_matrices(task):
    case = task_case(task)
    (row,) = sd.compare(case.problem, SAMPLER, case.v, curves=True, maps=True, calibration=True)
    v, support = case.v.ravel(), support_of(case)
    close(row.curve, dense_curve(case, TWIN, v))
    close(row.curve_support, dense_curve(case, TWIN, v, basis=support))
    close(row.w2_support, row.curve_support[0])

    law, posterior = dense.law(TWIN, case.matrices, v), case.posterior()
    close(row.kl, dense_kl(project(posterior, support), project(law, support)))
    gap = law.mean - posterior.mean
    reach, spread = (
        1.959963984540054 * np.diag(law.covariance) ** 0.5,
        posterior.covariance.diagonal() ** 0.5,
    )
    close(row.coverage, np.mean(ndtr((reach - gap) / spread) - ndtr((-reach - gap) / spread)), 1e-8)
    close(row.psnr_mean, -10 * np.log10(np.mean(gap**2 + spread**2)))

    grid = case.problem.prior.grid
    planes = grid.channels_first(gap.reshape(grid.shape))
    close(row.maps.bias, np.linalg.norm(np.fft.fft2(planes, norm="ortho"), axis=0))
    close(np.linalg.norm(row.maps.w2), row.w2)


@pytest.mark.parametrize("task", TASKS)
def test_another_truth_is_that_of_matrices(task):
    case = task_case(task)
    truth = task_case(task, seed=1, full_rank=True, sigma=0.2)
    (row,) = sd.compare(case.problem, SAMPLER, case.v, truth=truth.problem, curves=True)
    close(row.curve, dense_curve(case, TWIN, case.v.ravel(), truth=truth))

    (averaged,) = sd.compare(case.problem, SAMPLER, truth=truth.problem)
    solution = SAMPLER.solve(case.problem)
    gaps = [
        solution.law(v.reshape(case.v.shape)).mean.ravel() - dense.posterior(truth.matrices, v).mean
        for v in observations(truth)
    ]
    close(averaged.bias**2, np.mean(np.square(gaps).sum(axis=1)))
    close(averaged.spread, row.spread)


def test_a_blur_is_judged_against_a_psf_per_channel():
    truth = task_case("PSF per channel")
    psf = np.full((3, 3), 1 / 9)
    problem = sd.Problem(truth.problem.prior, psf, 0.1)
    (row,) = sd.compare(problem, SAMPLER, truth.v, truth=truth.problem)
    law = explicit(SAMPLER.law(problem, truth.v))
    close(row.w2, dense.wasserstein(law, truth.posterior()))
    tuned = sd.tune_weight(SAMPLER, problem, truth=[problem, truth.problem])
    assert tuned.weight != SAMPLER.weight


@pytest.mark.parametrize("task", ["super-resolution", "Bayer", "box"])
def test_causes_are_those_of_matrices(task):
    case = task_case(task)
    (row,) = sd.causes(case.problem, SAMPLER, case.v)
    v, posterior = case.v.ravel(), case.posterior()
    start = noised(posterior, SHORT.abar[-1])
    started = dense.law(TWIN, case.matrices, v, start)
    best = dense.law(dense.Sampler("CGDM", 1, SHORT.betas), case.matrices, v, start)
    close(row.start, dense.wasserstein(dense.law(TWIN, case.matrices, v), started))
    close(row.guidance, dense.wasserstein(started, best))
    close(row.step_size, dense.wasserstein(best, posterior))


def least_eigenvalue(case, name, weight):
    twin = dense.Sampler(name, weight, SHORT.betas)
    steps = (twin.matrices(case.matrices, case.v.ravel(), t)[0] for t in range(1, len(SHORT) + 1))
    return min(np.linalg.eigvalsh(a)[0] for a in steps)


@pytest.mark.parametrize("kind", [sd.DPS, sd.PiGDM, sd.CGDM])
@pytest.mark.parametrize("task", TASKS)
def test_the_safe_weight_and_the_cliff(task, kind):
    case, sampler = task_case(task), kind(schedule=SHORT)
    limits = sd.stability(sampler, case.problem)
    close(sd.stability_limit(sampler, case.problem), limits.safe_weight)
    close(least_eigenvalue(case, sampler.name, limits.safe_weight), -1)
    around = [sampler.replace(weight=x * limits.cliff_weight) for x in (0.997, 1.003)]
    assert [row.diverged for row in sd.compare(case.problem, around)] == [False, True]


@pytest.mark.parametrize("operator", [sd.ops.Decimate(4), sd.ops.Mask(np.eye(3))], ids=repr)
def test_tuned_weights_are_safe_and_near_the_best(grass, operator):
    prior = sd.Gaussian.from_texture(grass[:96, :96])
    problem = sd.Problem.from_operator(prior, operator @ sd.ops.Blur(sd.psf.gaussian(1)), 0.04)
    schedule = sd.Schedule.linear().respace(30)
    for sampler in (sd.DPS(schedule=schedule), sd.PiGDM(schedule=schedule)):
        limit = sd.stability_limit(sampler, problem)
        tuned = sd.tune_weight(sampler, problem)
        assert tuned.weight <= limit
        rivals = [min(x * tuned.weight, limit) for x in (0.3, 0.8, 1.25, 3)]
        own, *others = sd.compare(problem, [tuned, *(tuned.replace(weight=x) for x in rivals)])
        assert own.w2 <= 1.01 * min(x.w2 for x in others)  # the search saw only some blocks


def test_the_other_tuners_and_sweeps_work():
    problem = task_case("super-resolution").problem
    dps = sd.DPS(schedule=sd.Schedule.linear().respace(20))
    constant = sd.tune_weight(dps, problem)
    tuned = [
        sd.tune_weight(dps, problem, per_step=True),
        sd.tune(dps, problem, "alpha", safe=False),
    ]
    even = sd.CGDM(schedule=sd.Schedule.linear().respace(6))
    samplers = [constant, *tuned, even, sd.tune_schedule(sd.CGDM(), problem, 6)]
    (report,) = sd.sweep([problem], samplers)
    assert report == sd.compare(problem, samplers)
    w2 = [row.w2 for row in report]
    assert max(w2[1:3]) <= w2[0] * (1 + 1e-4)
    assert w2[4] < w2[3]


@pytest.mark.parametrize("task", TASKS)
def test_audits_pass_exact_samples_and_fail_others(task):
    case = task_case(task)
    problem, v = case.problem, case.v
    posterior, law = problem.posterior(v), SAMPLER.law(problem, v)
    assert sd.audit(problem, v, posterior.sample(200, rng=0)).passed
    runs = [SAMPLER.run(problem, v, rng=seed) for seed in range(60)]
    assert sd.audit(problem, v, runs, reference=SAMPLER).passed

    result = sd.audit(problem, v, law.sample(200, rng=0))
    low, high = result.w2_interval
    assert result.verdict == "fail"
    assert low <= sd.wasserstein(law, posterior) <= high


def test_an_audit_sees_a_stationary_law_with_the_right_spectrum(grass):
    """Rolling each sample's noise keeps the variance at every frequency, but not at each pixel."""
    prior = sd.Gaussian.from_texture(grass[:32, :32])
    problem = sd.Problem.from_operator(prior, sd.ops.Decimate(2), 0.04)
    v = problem.observe(prior.sample(rng=0), rng=1)
    posterior = problem.posterior(v)
    gaps = posterior.sample(32, rng=2) - posterior.mean
    rolled = [np.roll(x, divmod(i % 4, 2), (0, 1)) for i, x in enumerate(gaps)]
    assert sd.audit(problem, v, posterior.mean + rolled).verdict == "fail"
