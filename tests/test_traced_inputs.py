"""Traced functions as users write them: mistakes, steps that are not linear, budgets and tuning."""

import copy
import math
import pickle
import random
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from cases import close, fixed_case, same_law
from operators import task_case
from programs import on_matrices, pigdm

import spectral_diff as sd
from spectral_diff.backends.tapes import symbol

SHORT = sd.Schedule.linear().respace(12)
MINE = sd.Traced(pigdm, params={"weight": 0.8}, schedule=SHORT)
BLUR = fixed_case()
COLOUR = task_case("colourisation")


def of(step):
    """A sampler that applies `step(m, v, x)` to one denoised noise."""
    return sd.Traced(lambda m, v, sigmas: step(m, v, m.denoise(m.noise(), 1)))


NOT_LINEAR = [
    lambda m, v, x: x / np.linalg.norm(x),
    lambda m, v, x: np.clip(x, 0, 1),
    lambda m, v, x: x.clip(0, 1),
    lambda m, v, x: x * x,
    lambda m, v, x: x**2,
    lambda m, v, x: np.abs(x),
    lambda m, v, x: x if x.max() > 0 else -x,
    lambda m, v, x: np.where(x > 0, x, 0),
    lambda m, v, x: x * math.sqrt(np.vdot(x, x)),
    lambda m, v, x: x * np.arange(5.0),
    lambda m, v, x: 2 * x - 1,
    lambda m, v, x: x + np.random.default_rng(0).normal(size=x.shape),
    lambda m, v, x: x[::-1],
    lambda m, v, x: np.mean([x, x], axis=0),
    lambda m, v, x: np.float64(1) / (3 * x),
]


@pytest.mark.parametrize("step", NOT_LINEAR)
def test_a_step_that_is_not_linear_is_named_and_still_runs(step):
    line = step.__code__.co_firstlineno
    with pytest.raises(sd.NonlinearError, match=f"inputs.py, line {line}.*lambda m.*`run`.*audit"):
        of(step).law(BLUR.problem, BLUR.v)
    z = np.linspace(-1, 1, 20).reshape(4, 5)
    expected = step(None, None, BLUR.problem.prior.denoise(z, 1))
    close(of(step).run(BLUR.problem, BLUR.v, noise=[z]), expected)


def test_evaluations_are_counted_on_arrays_too():
    def clipped(m, v, sigmas, *, window):
        x = m.noise()
        for s in sigmas[:-1]:
            x = m.denoise(np.clip(m.denoise(x, s), 0, 1) * window, s)
        return x

    sampler = sd.Traced(clipped, params={"window": 1.0}, schedule=SHORT)
    assert (sampler.nfe, len(sampler.with_budget(9).schedule)) == (24, 4)
    sampler = sampler.replace(window=np.ones((4, 5)))
    assert len(sampler.with_budget(9, BLUR.problem).schedule) == 4
    with pytest.raises(ValueError, match="pass that to `with_budget`"):
        sampler.with_budget(9)


def test_a_refusal_that_the_function_catches_still_counts():
    def careful(m, v, x):
        try:
            return np.clip(x, 0, 1)
        except TypeError:
            return x

    with pytest.raises(sd.NonlinearError):
        of(careful).law(BLUR.problem, BLUR.v)


LINEAR = [
    lambda m, v, x: np.float32(0.5) * x + np.zeros(x.shape) - np.zeros_like(x),
    lambda m, v, x: np.subtract(x.copy(), np.negative(copy.deepcopy(x))) / np.array(4),
    lambda m, v, x: 0 - sum([x, m.mean, m.At(v)]) / np.int64(3),
    lambda m, v, x: m.denoise(np.zeros(x.shape), np.float32(0.5)) + m.denoise(x, 0),
    lambda m, v, x: m.At(m.solve(v, 1, 0)) / 9 + m.At(m.spectral(lambda g: 0.5, v)),
    lambda m, v, x: 0 * x,
    lambda m, v, x: np.zeros(x.shape),
    lambda m, v, x: m.mean.__iadd__(x) - m.mean,
    lambda m, v, x: x.__setitem__(..., m.At(v).astype(float) + np.zeros_like(x, dtype=float)) or x,
]


@pytest.mark.parametrize("step", LINEAR)
@pytest.mark.parametrize("case", [BLUR, COLOUR], ids=["blur", "colour"])
def test_numpys_spellings_of_linear_steps(step, case):
    zero = [np.zeros(case.problem.prior.shape)]
    close(of(step).law(case.problem, case.v).mean, of(step).run(case.problem, case.v, noise=zero))


MISTAKES = {
    r"shapes are \(5, 6, [13]\) and \(5, 6, [13]\).*line": lambda m, v, x: x + v,
    "shapes are.*m.At takes one back": lambda m, v, x: m.At(v) - (2 * m.A(x) - x),
    r"m.At takes an observation, of shape \(5, 6, 1\).*line": lambda m, v, x: m.At(x),
    "m.denoise takes an image": lambda m, v, x: m.denoise(v, 1),
    "must return an image.*NoneType": lambda m, v, x: None,
    r"must return an image.*shape \(5, 6, 1\)": lambda m, v, x: v,
    "level must be a finite number from 0 up, but is -1": lambda m, v, x: m.denoise(x, -1),
    "`like` must be an image": lambda m, v, x: x + m.noise(x.shape),
    "b must be above 0": lambda m, v, x: m.At(m.solve(v, 1, 0, level=1)),
    "is inf at g =": lambda m, v, x: m.At(m.spectral(lambda g: 1 / (0 * g), v)),
    "a real number for each g": lambda m, v, x: m.At(m.spectral(lambda g: 1j * g, v)),
}


@pytest.mark.parametrize(("message", "step"), MISTAKES.items(), ids=range(len(MISTAKES)))
@pytest.mark.parametrize("method", ["law", "run"])
def test_mistakes_are_explained(message, step, method):
    with pytest.raises(sd.RuleError, match=message):
        getattr(of(step), method)(COLOUR.problem, COLOUR.v)


def test_spectral_functions_that_would_give_a_wrong_law_are_refused():
    def changing(m, v, x):
        scale = [0.35]
        y = m.spectral(lambda g: g > scale[0], v)
        scale[0] = 0.5
        return m.At(y)

    with pytest.raises(sd.RuleError, match="changes after the call"):
        of(changing).law(BLUR.problem, BLUR.v)
    with pytest.raises(sd.RuleError, match="each g alone"):
        of(lambda m, v, x: m.spectral(lambda g: g > 1e-8 * g.max(), v)).law(BLUR.problem, BLUR.v)


def test_an_image_from_another_call_is_refused():
    kept = []
    sampler = of(lambda m, v, x: kept.append(x) or kept[0] + x)
    sampler.law(BLUR.problem, BLUR.v)
    with pytest.raises(sd.RuleError, match="earlier call"):
        sampler.law(BLUR.problem, BLUR.v)


def test_an_endless_function_is_refused(monkeypatch):
    def endless(m, v, x):
        while True:
            x = 0.5 * x

    monkeypatch.setattr(symbol, "MOST_OPERATIONS", 1000)
    with pytest.raises(sd.RuleError, match="over 1,000 operations"):
        of(endless).law(BLUR.problem, BLUR.v)


def test_other_bad_input():
    problem, v = BLUR.problem, BLUR.v
    with pytest.raises(TypeError, match=r"missing.*'weight'"):
        sd.Traced(pigdm)
    with pytest.raises(TypeError, match="Wrap it"):
        sd.compare(problem, pigdm)
    with pytest.raises(ValueError, match="called more often"):
        MINE.run(problem, v, noise=np.zeros((12, 4, 5)))
    with pytest.raises(ValueError, match=r"m.report"):
        sd.compare(problem, of(lambda m, v, x: x), curves=True)
    with pytest.raises(ValueError, match='only on device="cpu"'):
        MINE.law(problem, v, device="cuda")
    with pytest.raises(ValueError, match="guidance must be one of"):
        sd.zoo.Heun("pigdm")
    assert math.isnan(sd.causes(problem, of(lambda m, v, x: x))[0].start)


def test_params_arrive_as_given_and_v_is_not_changed():
    def stepwise(m, v, sigmas, *, weights, inner, kind):
        assert (type(inner), kind, type(sigmas[0]), sigmas[-1]) == (int, "plain", float, 0)
        v *= 2
        x = m.noise()
        for weight, s in zip(weights, sigmas, strict=False):
            x = m.denoise(x, s) + weight * m.At(v)
        return x

    params = {"weights": [0.0, 0.0, 0.3], "inner": 2, "kind": "plain"}
    sampler, v = sd.Traced(stepwise, params=params, schedule=SHORT.respace(3)), BLUR.v.copy()
    law = sampler.law(BLUR.problem, v)
    close(sampler.run(BLUR.problem, v, noise=[0 * v]), law.mean)
    close(v, BLUR.v)
    unguided = sampler.replace(weights=np.zeros(3)).law(BLUR.problem, v)
    close(law.mean - unguided.mean, 0.6 * BLUR.problem.adjoint(v))
    assert sampler.run(BLUR.problem, v.astype(np.float32)).dtype == np.float32


def test_values_per_step_follow_the_schedule_or_are_refused():
    ramp = np.linspace(0, 1, 12)
    params = {
        "steps": ramp,
        "levels": np.ones((13, 2)),
        "fixed": tuple(ramp),
        "other": {1: math.inf},
    }
    sampler = sd.Traced(lambda m, v, sigmas, **params: m.noise(), params=params, schedule=SHORT)
    shorter = sampler.with_steps(3)
    close(shorter.params["steps"], [0, 0.5, 1])
    assert shorter.params["levels"].shape == (4, 2)
    assert (shorter.params["fixed"], shorter.params["other"]) == (tuple(ramp), {1: math.inf})
    assert len({sampler, sampler.replace(), shorter}) == 2
    for unsure in (
        lambda: sampler.replace(schedule=SHORT.respace(3)),
        lambda: shorter.with_steps(6),
    ):
        with pytest.raises(ValueError, match="give it as a tuple"):
            unsure()


def test_a_function_that_draws_its_own_numbers_has_no_law():
    for draw in (random.random, np.random.rand):
        with pytest.raises(sd.RuleError, match="random numbers"):
            of(lambda m, v, x, draw=draw: draw() * x).law(BLUR.problem, BLUR.v)
    # A draw that changes nothing, as by another thread, is no fault.
    assert of(lambda m, v, x: (1 + 0 * random.random()) * x).law(BLUR.problem, BLUR.v).std.all()


def test_a_multistep_solver_with_its_whole_history():
    def averaged(m, v, sigmas):
        x, history = sigmas[0] * m.noise(), []
        for s, s_next in pairwise(sigmas):
            history.append(m.denoise(x, s) + m.At(v - m.A(x)) / (2 + s))
            target = sum(history) / len(history)
            x = target + s_next / s * (x - target)
        return x

    sampler = sd.Traced(averaged, schedule=sd.Schedule.karras(40, high=5))
    same_law(sampler.law(COLOUR.problem, COLOUR.v), on_matrices(sampler, COLOUR).law)


def dps(m, v, sigmas, *, weight):
    x = sigmas[0] * m.noise()
    for s, s_next in pairwise(sigmas):
        x0 = m.denoise(x, s)
        pull = weight * m.vjp(x, s, m.At(v - m.A(x0))) / m.sigma**2
        x = x + (s**2 - s_next**2) * ((x0 - x) / s**2 + pull)
        x = x + math.sqrt((s**2 - s_next**2) / (1 + s_next**2)) * m.noise()
    return x


def test_divergence_and_blowing_up_agree_with_the_rule(problem, v):
    exact = sd.tune_weight(sd.DPS(), problem, safe=False).alpha
    for weight in (sd.stability_limit(sd.DPS(), problem), exact, 3 * exact):
        own, rule = sd.compare(problem, [sd.Traced(dps, params={"weight": weight}), sd.DPS(weight)])
        assert (own.diverged, own.blows_up) == (rule.diverged, rule.blows_up)
    assert own.diverged
    for call in ("law", "run"):
        with pytest.raises(sd.DivergenceError):
            getattr(sd.Traced(dps, params={"weight": 3 * exact}), call)(problem, v)


def test_an_image_that_the_prior_rules_out_is_no_divergence(grass):
    prior = sd.Gaussian.from_texture(grass[:256, :256] - 0.5)
    problem, v = sd.Problem(prior, sd.psf.disc(2), 0.1), np.full((256, 256), 3.0)
    close(of(lambda m, v, x: m.At(v) + 1).run(problem, v), v + 1)


@pytest.mark.parametrize("case", [BLUR, task_case("super-resolution")], ids=["blur", "blocks"])
def test_tuning_finds_what_it_finds_for_the_rule(case):
    rule = sd.PiGDM(weight=0.8, schedule=SHORT)
    for tuner in (
        lambda x: sd.tune(x, case.problem, {"weight": (0.1, 2)}, safe=False),
        lambda x: sd.tune_schedule(x, case.problem, 3, safe=False),
    ):
        own, other = sd.compare(case.problem, [tuner(MINE), tuner(rule)])
        assert own.w2 == pytest.approx(other.w2, rel=0.01)  # the searches' own tolerance


def test_tuning_passes_over_values_outside_a_functions_domain():
    sampler = sd.Traced(sd.zoo.DDS().function, params={"gamma": 1, "eta": 0.5}, schedule=SHORT)
    assert abs(sd.tune(sampler, BLUR.problem, "eta").params["eta"]) <= 1


def test_ddims_eta_is_tuned(problem):
    sampler = sd.PiGDM(solver=sd.DDIM(0), schedule=SHORT)
    scan = sd.compare(problem, [sampler.replace(eta=x) for x in np.linspace(0, 1, 21)])
    (tuned,) = sd.compare(problem, sd.tune(sampler, problem, "eta", safe=False))
    assert tuned.w2 < 1.001 * min(row.w2 for row in scan)
    with pytest.raises(ValueError, match=r"solver=sd.DDIM"):
        sd.tune(sd.PiGDM(), problem, "eta")


def test_audits_and_sweeps_take_a_function_from_anywhere(problem, v):
    runs = [MINE.run(problem, v, rng=seed) for seed in range(6)]
    assert sd.audit(problem, v, runs, reference=MINE).passed
    local = sd.Traced(lambda m, v, sigmas: pigdm(m, v, sigmas, weight=0.8), schedule=SHORT)
    with ProcessPoolExecutor(1) as executor:
        (report,) = sd.sweep([problem], [local, sd.zoo.DDS()], executor)
    assert report[0].w2 == sd.compare(problem, MINE)[0].w2
    assert pickle.loads(pickle.dumps(MINE)) == MINE != MINE.replace(weight=0.7)


SHIPPED = [sd.DPS(), sd.CGDM(), sd.DiffPIR(), sd.DDRM(), sd.DDNM(), sd.DAPS(), sd.ReleasedDPS()]
SHIPPED += [getattr(sd.zoo, name)() for name in sd.zoo.__all__]


@pytest.mark.parametrize("sampler", [*SHIPPED, MINE], ids=lambda x: x.name)
def test_a_budget_is_filled_and_kept(sampler):
    for budget in (20, 100, 1200):
        fitted = sampler.with_budget(budget)
        assert fitted.nfe <= budget < sampler.with_steps(len(fitted.schedule) + 1).nfe
    assert sampler.with_steps(len(sampler.schedule)) == sampler


def test_budgets_keep_the_released_spacing():
    assert sd.DDRM().with_budget(100).schedule == sd.DDNM().schedule
    assert sd.PiGDM().with_budget(50) == sd.PiGDM(schedule=sd.Schedule.linear().respace(50))
    (row,) = sd.compare(BLUR.problem, sd.DAPS())
    assert (row.steps, row.nfe) == (200, 1000)
    assert min(sd.DDRM().with_budget(n).schedule.sigmas[-1] for n in (1, 334, 501)) > 150
    assert sd.zoo.Heun().replace(guidance="DPS") == sd.zoo.Heun("DPS")
    close(SHORT.resized(23).sigmas[::2], SHORT.sigmas)
    with pytest.raises(ValueError, match="cannot take a step"):
        sd.DAPS().with_budget(4)
