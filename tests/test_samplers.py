import numpy as np
import pytest
from cases import assume_stable, cases, close, fixed_case, same_law, samplers
from hypothesis import given
from hypothesis import strategies as st

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.backends.rules import loops, program

SHORT = sd.Schedule.linear().respace(50)


@given(cases(), samplers())
def test_law_and_distance_match_dense(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    law, expected = (
        sampler.law(case.problem, case.v),
        dense.law(twin, case.matrices, case.v.ravel()),
    )
    same_law(law, expected)
    distance = dense.wasserstein(expected, case.posterior())
    close(sd.wasserstein(law, case.problem.posterior(case.v)), distance)
    close(sd.compare(case.problem, sampler, case.v)[0].w2, distance)


@given(cases(), samplers())
def test_path_from_the_same_noise_matches_dense(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    noise = case.rng.normal(size=(len(twin.betas) + 1, *case.shape))
    expected = dense.run(twin, case.matrices, case.v.ravel(), noise.reshape(len(noise), -1))
    close(sampler.run(case.problem, case.v, noise=noise), expected)


@given(cases(), samplers(), st.data())
def test_score_and_step_match_dense(case, pair, data):
    sampler, twin = pair
    t, (y, z) = data.draw(st.integers(1, len(twin.betas))), case.rng.normal(size=(2, *case.shape))
    given = twin, case.matrices, case.v.ravel(), y.ravel(), t
    close(sampler.score(case.problem, case.v, y, t), dense.score(*given))
    close(sampler.step(case.problem, case.v, y, t, noise=z), dense.step(*given, z.ravel()))


def test_a_solution_serves_many_observations(problem, v):
    solution = sd.PiGDM().solve(problem)
    for observed in (v, v[::-1]):
        assert sd.wasserstein(solution.law(observed), sd.PiGDM().law(problem, observed)) == 0


def assert_moments(draws, mean, covariance):
    """Within 5 standard errors, each of which fails by chance with probability 6e-7."""
    n, variance = len(draws), np.diag(covariance)
    assert (np.abs(draws.mean(axis=0) - mean) < 5 * np.sqrt(variance / n)).all()
    errors = np.sqrt((np.outer(variance, variance) + covariance**2) / n)
    assert (np.abs(np.cov(draws.T) - covariance) < 5 * errors).all()


@pytest.mark.parametrize(("channels", "axis"), [(1, None), (2, -1)])
def test_a_seeded_step_adds_white_noise(channels, axis):
    case, rng = fixed_case(spatial=(3, 4), channels=channels, axis=axis), np.random.default_rng(0)
    sampler, given = sd.PiGDM(schedule=SHORT), (case.problem, case.v, case.v, 20)
    steps = np.array([sampler.step(*given, rng=rng).ravel() for _ in range(1500)])
    mean = sampler.step(*given, noise=0 * case.v).ravel()
    assert_moments(steps, mean, SHORT.betas[19] * np.eye(len(mean)))


@pytest.mark.parametrize(("channels", "axis"), [(1, None), (2, -1)])
def test_seeded_runs_and_snapshots_follow_the_chain(channels, axis):
    case = fixed_case(spatial=(3, 4), channels=channels, axis=axis)
    schedule = sd.Schedule(np.linspace(0.01, 0.2, 6))
    sampler, twin = sd.PiGDM(schedule=schedule), dense.Sampler("PiGDM", 1, schedule.betas)
    rng, size, flat = np.random.default_rng(0), case.v.size, case.v.ravel()
    laws = list(dense.laws(twin, case.matrices, flat))[::-1]
    runs = np.array([sampler.run(case.problem, case.v, rng=rng).ravel() for _ in range(2500)])
    assert_moments(runs, *laws[0])

    def from_two(y):
        for t in (2, 1):
            y = dense.step(twin, case.matrices, flat, y, t, np.zeros(size))
        return y

    slope = np.array([from_two(e) - from_two(0 * e) for e in np.eye(size)]).T
    cross = slope @ laws[2].covariance
    joint = np.block([[laws[0].covariance, cross], [cross.T, laws[2].covariance]])
    pairs = [sampler.snapshots(case.problem, case.v, [0, 2], rng=rng).ravel() for _ in range(2500)]
    assert_moments(np.array(pairs), np.append(laws[0].mean, laws[2].mean), joint)


def test_cgdm_converges(problem):
    schedules = [sd.Schedule.linear().respace(n) for n in (10, 30, 100, 300, 1000)]
    errors = [row.w2 for row in sd.compare(problem, [sd.CGDM(schedule=s) for s in schedules])]
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < errors[0] / 30


def test_schedules():
    linear = sd.Schedule.linear()
    close(linear.abar, np.cumprod(1 - np.linspace(1e-4, 0.02, 1000)), 1e-13)
    close(linear.respace(4).abar, linear.abar[[0, 333, 666, 999]], 1e-13)
    close(linear.respace(4, "leading").abar, linear.abar[[0, 250, 500, 750]], 1e-13)
    close(linear.respace(4, "trailing").abar, linear.abar[[249, 499, 749, 999]], 1e-13)
    close(sd.Schedule.from_sigmas(linear.sigmas).betas, linear.betas, 1e-13)
    close(np.diff(np.sqrt(sd.Schedule.scaled_linear(9).betas), 2), np.zeros(7))
    level = np.cos(np.pi * (np.array([0, 0.5]) + 0.008) / 2.016) ** 2
    close(
        [sd.Schedule.cosine().abar[499], sd.Schedule.cosine().betas[-1]],
        [level[1] / level[0], 0.999],
    )


def test_a_diverged_chain_gives_no_image(problem, v):
    cliff = sd.stability(sd.DPS(), problem).cliff_weight
    barely, wildly = sd.DPS(1.01 * cliff), sd.DPS(100 * cliff)
    calls = [
        lambda s: s.law(problem, v),
        lambda s: s.run(problem, v, rng=0),
        lambda s: s.run(problem, v, noise=np.broadcast_to(0.0, (1001, *v.shape))),
        lambda s: s.snapshots(problem, v, [500], rng=0),
    ]
    for sampler in (barely, wildly):
        for call in calls:
            with pytest.raises(sd.DivergenceError, match="tune_weight"):
                call(sampler)
    report = sd.compare(problem, [barely, wildly], v, curves=True, maps=True, calibration=True)
    assert [row.diverged for row in report] == [True, True]
    assert report[0].w2 < np.inf == report[1].w2
    assert str(report).count("diverged") == 2


def test_data_range_sets_the_chains_units(grass, problem, v):
    prior = sd.Gaussian.from_texture(255 * grass[:128, :128])
    with pytest.raises(ValueError, match="data_range"):
        sd.CGDM().law(sd.Problem(prior, problem.psf, 10), 255 * v)
    scaled = sd.Problem(prior, problem.psf, 10, data_range=255)
    guided, y = sd.PiGDM(schedule=SHORT), v[::-1]
    close(guided.score(scaled, 255 * v, 255 * y, 7) * 255, guided.score(problem, v, y, 7))
    close(
        guided.snapshots(scaled, 255 * v, [9], rng=0) / 255,
        guided.snapshots(problem, v, [9], rng=0),
    )
    for sampler in (guided, sd.DDRM(), sd.ReleasedDPS(schedule=SHORT)):
        close(sampler.run(scaled, 255 * v, rng=0) / 255, sampler.run(problem, v, rng=0))
    for sampler in (guided, sd.DiffPIR()):
        small, large = (
            sd.compare(p, sampler, curves=True, calibration=True)[0] for p in (problem, scaled)
        )
        close(large.curve / 255, small.curve)
        close([large.kl, large.psnr, large.coverage], [small.kl, small.psnr, small.coverage])


def test_samplers_are_immutable_values():
    assert sd.DPS(0.1) == sd.DPS(weight=0.1) == sd.DPS(2).replace(alpha=0.1) != sd.DPS(0.2)
    assert len({sd.CGDM(), sd.CGDM(), sd.PiGDM(), sd.CGDM(solver=sd.DDIM(1))}) == 3
    with pytest.raises(AttributeError, match="immutable"):
        sd.CGDM().schedule = SHORT


@pytest.mark.parametrize("sampler", [sd.DPS(0.1), sd.PiGDM(), sd.CGDM()], ids=repr)
def test_the_recursion_is_vectorised(sampler, problem, monkeypatch):
    monkeypatch.setattr(program, "_programs", {})
    # The assembly of code that came from the disk cache can't be read.
    monkeypatch.setattr("numba.core.dispatcher.Dispatcher.enable_caching", lambda self: None)
    sampler.solve(problem)
    (assembly,) = sampler.backend(problem).step.loop(loops.recursion).inspect_asm().values()
    assert "divpd" in assembly or "fdiv\tv" in assembly or "fdiv.2d" in assembly  # x86, Arm
