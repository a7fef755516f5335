import math
import sys

import numpy as np
import pytest
from cases import cases, close, samplers
from hypothesis import given, settings
from hypothesis import strategies as st

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.analysis.tuning import search
from spectral_diff.analysis.tuning.sketch import binned, leading
from spectral_diff.model.units import Scaled

SHORT = sd.Schedule.linear().respace(100)


def w2(problem, sampler):
    (row,) = sd.compare(problem, sampler)
    return np.inf if row.diverged else row.w2


@pytest.mark.parametrize("sigma", [1e-4, 0.01, 0.3])
@pytest.mark.parametrize("sampler", [sd.DPS(), sd.PiGDM(schedule=SHORT)], ids=repr)
def test_a_constant_weight_is_within_one_percent_of_a_fine_scan(problem, sampler, sigma):
    problem = sd.Problem(problem.prior, problem.psf, sigma)
    cliff = sd.stability(sampler, problem).cliff_weight
    shares = np.append(np.geomspace(1e-3, 0.9, 100), np.linspace(0.9, 1, 50))
    for safe, top in ((False, cliff), (True, sd.stability_limit(sampler, problem))):
        scan = min(w2(problem, sampler.replace(weight=top * x)) for x in shares)
        tuned = sd.tune_weight(sampler, problem, safe=safe)
        assert type(tuned) is type(sampler)
        assert tuned.weight <= top
        assert w2(problem, tuned) < 1.01 * scan


def dps_step(lam, g, sigma2, t):
    """DPS as a step rule, in which the tuners cannot see a guidance weight."""
    lam_t, root = t.abar * lam + t.u, math.sqrt(1 - t.beta)
    jacobian = math.sqrt(t.abar) * lam / lam_t
    b = t.alpha * t.beta / root * jacobian / sigma2
    return (1 - t.beta / lam_t) / root - b * jacobian * g, b, math.sqrt(t.beta)


def loop_error(sampler, problem):
    """How far a loop on float32 images ends from the exact path with the same noise."""
    steps, rng = len(sampler.schedule), np.random.default_rng(0)
    v = problem.observe(problem.prior.sample(rng=rng), rng=rng).astype(np.float32)
    noise = rng.standard_normal((steps + 1, *v.shape), np.float32)
    y = noise[0]
    try:
        for t in range(steps, 0, -1):
            y = sampler.step(problem, v, y, t, noise=noise[steps + 1 - t])
    except sd.DivergenceError:
        return math.inf
    exact = sampler.replace(start=None).run(problem, v.astype(float), noise=noise.astype(float))
    return np.abs(y - exact).max()


@pytest.fixture(scope="module")
def sparse():
    periodogram = np.abs(np.fft.fft2(np.random.default_rng(0).normal(size=(64, 64)))) ** 2 / 4096
    prior = sd.Gaussian(np.where(periodogram > 4, 3 * periodogram, 0), 0.5)
    return sd.Problem(prior, sd.psf.gaussian(1), 0.04)


@pytest.mark.parametrize(
    "tuner",
    [
        lambda x, safe: sd.tune_weight(sd.DPS(), x, **safe),
        lambda x, safe: sd.tune_weight(sd.DPS(), x, per_step=True, **safe),
        lambda x, safe: sd.tune(sd.DPS(), x, "alpha", **safe),
        lambda x, safe: sd.tune_schedule(sd.DPS(0.1), x, 100, **safe),
        lambda x, safe: sd.tune(sd.Affine(dps_step, params={"alpha": 1}), x, "alpha", **safe),
        lambda x, safe: sd.tune(sd.DAPS(), x, ["tau", "rate"], **safe),
    ],
    ids=["weight", "per step", "named", "schedule", "step rule", "DAPS"],
)
def test_a_tuned_setting_survives_a_float32_loop(sparse, tuner):
    tuned, exact = tuner(sparse, {}), tuner(sparse, {"safe": False})
    assert loop_error(tuned, sparse) < 1e-3  # float32's 1e-7, a thousand times, on values near 10
    assert not loop_error(exact, sparse) < 1
    report = sd.compare(sparse, [tuned, exact])
    assert [(row.blows_up, row.diverged) for row in report] == [(False, False), (True, False)]
    assert str(report).count("(blows up)") == 1
    if isinstance(tuned, sd.Guided):
        assert np.max(tuned.weight) <= sd.stability_limit(tuned, sparse)


@settings(max_examples=25)
@given(cases(), samplers(), st.booleans())
def test_a_tuned_weight_keeps_every_dense_step_above_minus_one(case, pair, per_step):
    sampler, twin = pair
    weight = sd.tune_weight(sampler, case.problem, per_step).weight
    twin = dense.Sampler(twin.name, weight, twin.betas, twin.eta, twin.final_noise)
    for t in range(1, len(twin.betas) + 1):
        slope = twin.matrices(case.matrices, case.v.ravel(), t)[0]
        assert np.linalg.eigvalsh(slope)[0] > -1 - 1e-9


def test_an_unsafe_start_is_not_kept_for_its_lower_error(sparse):
    exact = sd.tune_weight(sd.DPS(), sparse, safe=False)
    limit = sd.stability_limit(exact, sparse)
    assert sd.tune_weight(exact, sparse).weight == pytest.approx(limit, rel=1e-6)
    with pytest.raises(sd.DivergenceError, match=r"amplify errors.*safe=False"):
        sd.tune(exact, sparse, {"alpha": (1.5 * limit, 2 * limit)})


def test_a_hazard_that_the_sketch_misses_is_found_on_the_whole_spectrum(problem):
    """The first round's weight is unsafe at one middling frequency, so it takes a second."""
    spike = problem.prior.spectrum[9, 14]

    def rule(lam, g, sigma2, t):
        return sigma2 * (1e-5 if lam == spike else 1.0)

    sampler = sd.Guided(rule, schedule=SHORT)
    limit = sd.stability_limit(sampler, problem)
    assert limit < sd.tune_weight(sd.DPS(schedule=SHORT), problem).weight / 10
    assert sd.tune_weight(sampler, problem).weight == pytest.approx(limit, rel=1e-6)


def test_safety_costs_a_schedule_nothing_if_its_optimum_is_safe():
    problem = sd.Problem(sd.Gaussian.power_law((128, 128), std=0.3), sd.psf.disc(2), 0.02)
    safe, exact = (sd.tune_schedule(sd.PiGDM(), problem, 20, safe=x) for x in (True, False))
    assert safe == exact


def test_weights_per_step_beat_a_constant_that_the_cliff_holds_back(grass, problem):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:256, :256]), problem.psf, problem.sigma)
    constant, varying = (sd.tune_weight(sd.DPS(), problem, per_step) for per_step in (False, True))
    assert w2(problem, varying) < w2(problem, constant) / 1.5
    assert w2(problem, sd.tune_weight(varying, problem)) <= w2(problem, varying)


@pytest.mark.slow
def test_restarts_help_weights_per_step_under_weak_noise(grass, monkeypatch):
    prior = sd.Gaussian.from_texture(grass)
    psfs = sd.psf.gaussian(1.5), sd.psf.motion(9, 30), sd.psf.bicubic(4)
    problems = [sd.Problem(prior, psf, 0.01) for psf in psfs]

    def errors():
        return np.array([w2(x, sd.tune_weight(sd.DPS(), x, True, safe=False)) for x in problems])

    restarted = errors()
    monkeypatch.setattr(sys.modules[sd.tune_weight.__module__], "_RESTARTS", 0)
    assert np.prod(restarted / errors()) < 1


def test_a_tuned_schedule_beats_even_spacing(problem):
    tuned = sd.tune_schedule(sd.CGDM(), problem, steps=50)
    assert w2(problem, tuned) < w2(problem, sd.CGDM(schedule=sd.Schedule.linear().respace(50))) / 5
    exported = sd.CGDM(schedule=sd.Schedule.from_sigmas(tuned.schedule.sigmas))
    assert w2(problem, exported) == pytest.approx(w2(problem, tuned), rel=1e-9)


@pytest.mark.parametrize("steps", [1, 2, 3, 20])
@pytest.mark.parametrize("sampler", [sd.PiGDM(), sd.DiffPIR()], ids=repr)
def test_a_tuned_schedule_keeps_its_budget_and_range(problem, sampler, steps):
    tuned = sd.tune_schedule(sampler, problem, steps, sigma_range=(0.02, 50))
    assert len(tuned.schedule) == steps
    assert 0.0199 < tuned.schedule.sigmas[0] <= tuned.schedule.sigmas[-1] < 50.1


def test_a_schedule_far_from_the_usual_levels_is_not_made_worse():
    prior = sd.Gaussian.matern((16, 16), 3, std=2e4)
    problem = sd.Problem(prior, sd.psf.gaussian(1), 2e4, data_range=1)
    start = sd.CGDM(schedule=sd.Schedule.from_sigmas(np.geomspace(1, 1e7, 100)))
    assert w2(problem, sd.tune_schedule(start, problem, 100)) <= w2(problem, start)


@pytest.mark.parametrize("other", [0.5, 0.99, 1.01])
def test_the_start_wins_exactly_if_it_is_better(problem, other):
    start, found = sd.CGDM(schedule=SHORT), sd.CGDM(weight=other, schedule=SHORT)
    for pair in ((start, found), (found, start)):
        chosen = search.best(
            pair[0], [problem] * 2, None, lambda _, pair=pair: pair[1], True, "cpu"
        )
        assert chosen is min(pair, key=lambda x: w2(problem, x))


def test_the_sketch_stands_for_the_spectrum(problem):
    batch = binned(Scaled(problem), leading(Scaled(problem)))
    assert batch.weight.sum() == 128**2
    close(batch.lam @ batch.weight, problem.prior.spectrum.sum())
    close(batch.g @ batch.weight, np.sum(np.abs(problem.transfer) ** 2))
    assert len(batch.g) < 1000


def test_tuning_an_own_rule_finds_the_exact_score(problem):
    def rule(lam, g, sigma2, t):
        return t.scale * t.u * g * lam / (t.abar * lam + t.u) + t.noise * sigma2

    sampler = sd.Guided(rule, params={"scale": 20, "noise": 0.1})
    tuned = sd.tune(sampler, problem, over=["scale", "noise"])
    assert w2(problem, tuned) < 1.01 * w2(problem, sd.CGDM())
    assert 2 <= sd.tune(sampler, problem, over={"scale": (2, 3)}).params["scale"] <= 3


@pytest.mark.parametrize("sampler", [sd.DiffPIR(), sd.DDRM(), sd.DAPS()], ids=repr)
def test_published_samplers_improve(problem, sampler):
    assert w2(problem, sd.tune(sampler, problem, list(sampler.params)[:2])) < w2(problem, sampler)


def test_one_setting_serves_several_problems(problem):
    stiff = sd.Problem(sd.Gaussian.power_law((64, 64), std=0.3), sd.psf.disc(2), 0.01)
    assert w2(stiff, sd.tune_weight(sd.DPS(), problem)) == np.inf
    for tuned in (
        sd.tune(sd.DPS(), [problem, stiff], "alpha"),
        sd.tune_weight(sd.DPS(), [problem, stiff], True),
    ):
        assert max(w2(problem, tuned), w2(stiff, tuned)) < np.inf


def test_tuning_says_what_it_cannot_do(problem):
    with pytest.raises(ValueError, match="strength, zeta"):
        sd.tune(sd.DiffPIR(), problem, over="rho")
    with pytest.raises(sd.DivergenceError, match="No setting"):
        sd.tune(sd.DPS(100), problem, over={"alpha": (50, 200)})
