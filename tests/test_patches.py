"""Interpolation on patches, against dense matrices and against the recursion itself."""

import math
from contextlib import contextmanager
from math import sqrt
from unittest import mock

import numpy as np
import pytest
from cases import assume_stable, cases, close, dense_curve, same_law, samplers
from hypothesis import assume, given, settings
from test_extremes import check

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.backends.rules.patches import quadrature, survey
from spectral_diff.backends.rules.program import Program
from spectral_diff.backends.rules.recursion import Recursion
from spectral_diff.model.grid import Grid
from spectral_diff.model.trial import Trials
from spectral_diff.model.units import Scaled

LONG = sd.Schedule.linear(10_000, 1e-5, 2e-3)
SHORT = sd.Schedule.linear().respace(200)


def never():
    return mock.patch.object(Recursion, "repays_survey", return_value=False)


@contextmanager
def always(patches=40):
    """Try about this many patches, on a problem of any size, for however few modes they hold."""
    with (
        mock.patch.object(Recursion, "repays_survey", return_value=True),
        mock.patch.object(Grid, "sample", lambda grid, _: np.arange(grid.size)),
        mock.patch.multiple(survey, _WORTH=0.5, _FEWEST_TRIED=patches),
        mock.patch.object(quadrature, "_MOST_NODES", math.inf),
    ):
        yield


def covered(sampler, problem):
    """The share of the first channel's modes that are on patches."""
    scaled = Scaled(problem)
    atlas = sampler.backend(problem).surveyed(scaled).atlas
    batch = scaled.batch(slice(0, scaled.grid.size))
    return 1 - len(atlas.sort(batch.lam[0], batch.g).outside) / len(batch.g) if atlas else 0.0


def signal(lam, g, sigma, mean=0.0):
    """A problem on a signal whose half spectrum has these λ and g."""
    lam, g = np.broadcast_arrays(lam, g)
    lam, g = (np.append(x, x[:0:-1]) for x in (lam, g))
    return sd.Problem.from_transfer(sd.Gaussian(lam, mean), np.sqrt(g), sigma, data_range=1)


def decades(low, high, count, seed):
    return 10 ** np.random.default_rng(seed).uniform(low, high, count)


def same_at_each_frequency(sampler, problem):
    """W₂ at each frequency is that of the recursion, to the accuracy that the docs state."""
    v = problem.observe(problem.prior.sample(rng=0), rng=1)
    floor = 1e-13 * (1 + np.sqrt(problem.prior.spectrum))
    for observation in (v, None):
        (found,) = sd.compare(problem, sampler, observation, maps=True)
        with never():
            (expected,) = sd.compare(problem, sampler, observation, maps=True)
        assert (found.diverged, found.blows_up) == (expected.diverged, expected.blows_up)
        finite = np.isfinite(expected.maps.w2)
        np.testing.assert_array_equal(np.isfinite(found.maps.w2), finite)
        gap = np.abs(found.maps.w2[finite] - expected.maps.w2[finite])
        assert (gap <= 1e-8 * expected.maps.w2[finite] + floor[finite]).all()


@pytest.fixture(scope="module")
def large(grass):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:500, :470]), sd.psf.disc(2), 0.03)
    return problem, problem.observe(problem.prior.sample(rng=0), rng=1)


@settings(max_examples=30)
@given(cases(), samplers())
def test_laws_and_curves_match_dense(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    with always():
        assume(covered(sampler, case.problem))
        same_law(sampler.law(case.problem, case.v), dense.law(twin, case.matrices, case.v.ravel()))
        (row,) = sd.compare(case.problem, sampler, case.v, curves=True)
    close(row.curve, dense_curve(case, twin, case.v.ravel()))


@pytest.mark.parametrize("kind", [sd.DPS, sd.PiGDM, sd.CGDM])
def test_single_frequencies_match_sixty_digits(kind):
    points = [(1e-30, 1, 1e-8), (1e-6, 1e-6, 1e4), (1e-3, 0.3, 0.05), (30, 1e-6, 1)]
    with always():
        for lam, h, sigma in points:
            assert covered(kind(), sd.Problem(sd.Gaussian([lam]), [h], sigma, data_range=1))
            assert check(kind, lam, h, sigma, sd.Schedule.linear())


@pytest.mark.parametrize("sigma", [1e-8, 0.05, 1e4])
@pytest.mark.parametrize(
    "sampler",
    [
        sd.DPS(0.1),
        sd.PiGDM(),
        sd.CGDM(),
        sd.CGDM(solver=sd.DDIM(0), schedule=SHORT),
        sd.PiGDM(solver=sd.DDIM(1), schedule=SHORT, start=sd.exact_start),
        sd.DiffPIR(),
        sd.DAPS(),
    ],
    ids=repr,
)
def test_forty_decades_and_exact_zeros(sampler, sigma):
    lam = decades(-30, 12, 4000, 0)
    g = decades(-12, 0, 4000, 1)
    lam[::7] = 0
    g[1::5] = 0
    problem = signal(lam, g, sigma)
    with always(200):
        assert covered(sampler, problem) > 0.15
        same_at_each_frequency(sampler, problem)


@pytest.mark.parametrize("share", [0.5, 0.999, 1.001, 3])
def test_near_the_cliff(share):
    problem = signal(decades(-2, 0.5, 6000, 0), decades(-1, 0, 6000, 1), 0.04, mean=0.5)
    sampler = sd.DPS(share * sd.stability(sd.DPS(), problem).cliff_weight)
    with always():
        assert 0.2 < covered(sampler, problem) < 1
        same_at_each_frequency(sampler, problem)


@pytest.mark.parametrize("kind", [sd.DDRM, sd.DDNM])
@pytest.mark.parametrize("cutoff", [0, 0.03])
def test_a_rule_that_branches_at_each_step_takes_the_recursion(kind, cutoff, large):
    sampler = kind(cutoff=cutoff, schedule=sd.Schedule.linear())
    assert not covered(sampler, large[0])


@pytest.mark.parametrize("scale", [1e-3, 1, 30])
def test_round_off_in_many_steps_does_not_fail_the_check(scale):
    problem = signal(scale * decades(-1, 0, 2000, 0), decades(-2, 0, 2000, 1), 0.1)
    with always():
        assert covered(sd.CGDM(schedule=LONG), problem) > 0.99
        same_at_each_frequency(sd.CGDM(schedule=LONG), problem)


def pseudo_inverse(lam, g, sigma2, t):
    return 0.0, 0.0, (1 / g if g > 1e-16 else 0.0), 1.0


@pytest.mark.parametrize(("start", "mean"), [(pseudo_inverse, 0), (None, 1e12)])
def test_a_huge_start_does_not_magnify_a_patchs_error(start, mean):
    means = mean * np.random.default_rng(0).normal(size=7999)
    problem = signal(decades(-6, 0, 4000, 0), decades(-16, 0, 4000, 1), 0.04, means)
    sampler = sd.CGDM(start=start, schedule=sd.Schedule.cosine())
    with always():
        assert covered(sampler, problem) > 0.9
        same_at_each_frequency(sampler, problem)


def gaussian_spike(lam, g, sigma2, t):
    return (t.u * g + sigma2) * (1 + math.exp(-(((lam - 0.01) * 1e9) ** 2)))


def rational_spike(lam, g, sigma2, t):
    return (t.u * g + sigma2) * (1 + 1e-30 / ((lam - 0.01) ** 2 + 1e-30))


def spike_at_one_step(lam, g, sigma2, t):
    return t.u * g + sigma2 + (1.0 if t.step == 7 and lam == 0.01 else 0.0)


def bump_near_zero(lam, g, sigma2, t):
    return sigma2 + g * 1e-20 / (g + 1e-20) ** 2


def spike_in_a_try(lam, g, sigma2, t):
    try:
        extra = 1.0 if lam == 0.01 else 0.0
    except Exception:
        extra = 0.0
    return t.u * g + sigma2 + extra


def spike_for_floats(lam, g, sigma2, t):
    return t.u * g + sigma2 + (1.0 if isinstance(lam, float) and lam == 0.01 else 0.0)


SPIKES = [gaussian_spike, rational_spike, spike_at_one_step, spike_in_a_try, spike_for_floats]


@pytest.mark.parametrize("rule", [*SPIKES, bump_near_zero])
def test_no_spike_is_missed(rule):
    lam = decades(-2.2, -1.9, 3000, 0)
    g = decades(-2, 0, 3000, 1)
    lam[5] = 0.01
    lam[6], g[6] = 0.011, 1e-20
    problem = signal(lam, g, 0.05)
    sampler = sd.Guided(rule, schedule=SHORT)
    with never():
        expected = gains(sampler, problem)
    with always():
        np.testing.assert_allclose(gains(sampler, problem), expected, rtol=1e-10)
        with mock.patch.object(Program, "is_tame", return_value=True):
            unproved = gains(sampler, problem)
    if rule is not bump_near_zero:  # which is tame, and has a patch of its own
        assert abs(unproved[5] / expected[5] - 1) > 1e-6  # the nodes alone would miss it


def gains(sampler, problem):
    scaled = Scaled(problem)
    backend = sampler.backend(problem).surveyed(scaled)
    return backend.solve(scaled.batch(slice(0, scaled.grid.size))).law.gain[0]


def renoise(lam, g, sigma2, t):
    lam_t = t.abar * lam + t.u
    variance = lam * t.u / lam_t
    b = math.sqrt(t.abar_prev) * variance / (variance * g + sigma2)
    return (sqrt(t.abar_prev) - b * g) * sqrt(t.abar) * lam / lam_t, b, math.sqrt(t.u_prev)


def rooted(lam, g, sigma2, t):
    return min(t.u, 0.5) * np.sqrt(g) * math.sqrt(g * lam / (1 + lam)) + sigma2 * (1 + g) ** 1.5


def as_in_the_paper(lam, g, sigma2, t):
    return (1 - t.abar) * g * lam / (t.abar * lam + 1 - t.abar) + sigma2


@pytest.mark.parametrize(
    "sampler", [sd.Affine(renoise), sd.Guided(rooted), sd.Guided(as_in_the_paper)], ids=repr
)
def test_a_tame_rule_gets_patches(sampler, large):
    assert covered(sampler, large[0]) > 0.8
    same_at_each_frequency(sampler, large[0])


@pytest.mark.parametrize(
    "rule",
    [
        lambda lam, g, s, t: abs(g - 0.5) + s,
        lambda lam, g, s, t: max(g, 0.5) + s,
        lambda lam, g, s, t: np.minimum(g, 0.5) + s,
        lambda lam, g, s, t: s + (1 if lam else 2),
        lambda lam, g, s, t: s + (g - 0.5) ** 2,
        lambda lam, g, s, t: s + (g + -0.5) * (g + -0.5),
        lambda lam, g, s, t: s + 1 / (g + 1 - 1.5) ** 2,
        lambda lam, g, s, t: s + g // 0.1,
        lambda lam, g, s, t: s + 2**g,
        lambda lam, g, s, t: s + g**lam,
        lambda lam, g, s, t: s + g**40 / (1 + g**80),
        lambda lam, g, s, t: s + np.tanh(g),
    ],
)
def test_other_rules_do_not(rule, large):
    assert not covered(sd.Guided(rule), large[0])


def numbers(problem, v):
    """What each caller of the patches finds."""
    dps = sd.DPS(0.03)
    truth = problem.like(problem.prior, 0.05, None)
    law = dps.solve(problem).law(v)
    found = [law.mean, law.spectrum, sd.CGDM().law(problem, v).mean]
    for options in ({"v": v}, {}, {"truth": truth}):
        for row in sd.compare(problem, [dps, sd.CGDM()], curves=True, calibration=True, **options):
            found += [row.w2, row.kl, row.coverage, row.curve, row.curve_support]
    (causes,) = sd.causes(problem, dps, v)
    limits = sd.stability(dps, problem)
    found += [causes.start, causes.guidance, causes.step_size]
    found += [limits.safe_weight, limits.cliff_weight, limits.frequency, limits.step]
    return [*found, sd.tune_weight(dps, problem).weight]


def test_every_caller_matches_the_recursion_and_any_number_of_threads(large, threads):
    problem, v = large
    assert min(covered(x, problem) for x in (sd.DPS(0.03), sd.CGDM())) > 0.9
    with never():
        expected = numbers(problem, v)
    threads(1)
    alone = numbers(problem, v)
    threads(3)
    for found, same, direct in zip(numbers(problem, v), alone, expected, strict=True):
        np.testing.assert_array_equal(found, same)
        close(found, direct, 1e-10)


def test_snapshots_match_the_recursion_and_any_number_of_threads(large, threads):
    problem, v = large
    sampler = sd.PiGDM(solver=sd.DDIM(0.5))
    times = [0, 1, 400, 1000]
    surveyed = sampler.backend(problem).surveyed(Scaled(problem), [0, 600, 999, 1000])
    assert surveyed.atlas
    threads(1)
    alone = sampler.snapshots(problem, v, times, rng=0)
    threads(3)
    np.testing.assert_array_equal(sampler.snapshots(problem, v, times, rng=0), alone)
    same_parts = surveyed.tiling(problem.prior.fourier.grid)  # the noise goes by the parts
    with never(), mock.patch.object(Recursion, "tiling", return_value=same_parts):
        close(alone, sampler.snapshots(problem, v, times, rng=0), 1e-11)


def test_curves_in_colour_come_from_the_nodes(grass):
    image = np.dstack([grass[:256, :256], grass[256:, :256], grass[:256, 256:]])
    problem = sd.Problem(sd.Gaussian.from_texture(image, -1), sd.psf.gaussian(1), 0.05)
    trials = Trials(problem, None)
    assert sd.PiGDM().backend(problem).surveyed(trials.believed).whole_curve(trials) is not None
    (found,) = sd.compare(problem, sd.PiGDM(), curves=True)
    with never():
        (expected,) = sd.compare(problem, sd.PiGDM(), curves=True)
    np.testing.assert_allclose(found.curve, expected.curve, rtol=1e-10)
    np.testing.assert_allclose(found.curve_support, expected.curve_support, rtol=1e-10)


def test_a_curve_that_is_rough_on_the_way_is_tracked_at_every_mode(large):
    def forgets(lam, g, sigma2, t):
        wave = lam * lam * lam * lam * 1e8
        a = 0.0 if t.step == 1 else 1 - 0.03 * wave / (1 + wave) * (t.step > 500)
        return a, 0.0, 0.1

    problem = large[0]
    trials = Trials(problem, None)
    surveyed = sd.Affine(forgets).backend(problem).surveyed(trials.believed)
    assert surveyed.atlas
    assert surveyed.whole_curve(trials) is None
