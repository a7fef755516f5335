"""Samplers that are told one problem, and judged against another."""

import math
from dataclasses import replace

import numpy as np
import pytest
from cases import (
    assume_stable,
    cases,
    close,
    dense_curve,
    dense_kl,
    fixed_case,
    layouts,
    noised,
    observations,
    project,
    samplers,
    support_of,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

import spectral_diff as sd
from spectral_diff import dense

SHORT = sd.Schedule.linear().respace(20)
EVERYTHING = {"curves": True, "maps": True, "calibration": True}


@st.composite
def mismatches(draw, largest=math.inf):
    """A case and its truth. Their priors are unrelated, or else share their eigenvectors."""
    colour = st.tuples(st.sampled_from([(4,), (5,), (2, 3)]), st.integers(2, 4), st.just(-1))
    spatial, channels, _ = layout = draw(layouts() | colour)
    assume(channels * math.prod(spatial) <= largest)
    case = draw(cases(layout))
    truth = draw(cases(layout))
    if draw(st.integers(0, 3)):
        return case, truth
    moved = sd.convert(case.problem, case.v, source=(0, 1), target=(0.3, 1.5))[0].prior
    mean = 0.3 + 1.2 * case.matrices.mean
    matrices = replace(truth.matrices, mean=mean, covariance=1.2**2 * case.matrices.covariance)
    problem = sd.Problem(moved, truth.problem.psf, truth.problem.sigma)
    return case, replace(truth, problem=problem, matrices=matrices)


def rms(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


@given(mismatches(), samplers(), st.booleans())
def test_one_observation_matches_dense(pair, twins, exact_start):
    (case, truth), (sampler, twin) = pair, twins
    v = case.v.ravel()
    start = None
    if exact_start:
        sampler = sampler.replace(start=sd.exact_start)
        start = noised(case.posterior(), np.prod(1 - twin.betas))
    assume_stable(sampler, case)
    (row,) = sd.compare(case.problem, sampler, case.v, truth=truth.problem, curves=True, maps=True)
    inside = support_of(truth)
    close(row.curve, dense_curve(case, twin, v, start, truth=truth))
    close(row.curve_support, dense_curve(case, twin, v, start, inside, truth))

    gap = dense.law(twin, case.matrices, v, start).mean - dense.posterior(truth.matrices, v).mean
    close([row.bias, row.bias_support], [np.linalg.norm(gap), np.linalg.norm(gap @ inside)])
    planes = case.problem.prior.fourier.grid.channels_first(gap.reshape(case.shape))
    waves = np.fft.fftn(planes, axes=range(1, planes.ndim), norm="ortho")
    close(row.maps.bias, np.linalg.norm(waves, axis=0))
    close([np.linalg.norm(row.maps.w2), np.hypot(row.w2_support, row.w2_off)], [row.w2] * 2)


@settings(max_examples=30)
@given(mismatches(largest=18), samplers())
def test_the_average_is_over_the_truths_observations(pair, twins):
    (case, truth), (sampler, twin) = pair, twins
    assume_stable(sampler, case)
    (row,) = sd.compare(case.problem, sampler, truth=truth.problem, curves=True)
    for curve, basis in ((row.curve, None), (row.curve_support, support_of(truth))):
        each = [dense_curve(case, twin, v, None, basis, truth) for v in observations(truth)]
        close(curve, rms(each))


@settings(max_examples=40)
@given(mismatches(largest=24), samplers(), st.booleans())
def test_calibration_matches_dense(pair, twins, averaged):
    (case, truth), (sampler, twin) = pair, twins
    assume_stable(sampler, case)
    assume(twin.eta is None and twin.final_noise)  # otherwise the law can be singular
    given_v = None if averaged else case.v
    (row,) = sd.compare(case.problem, sampler, given_v, truth=truth.problem, calibration=True)

    seen = observations(truth) if averaged else [case.v.ravel()]
    laws = [dense.law(twin, case.matrices, v) for v in seen]
    posteriors = [dense.posterior(truth.matrices, v) for v in seen]
    inside = support_of(truth)
    pairs = list(zip(posteriors, laws, strict=True))
    close(row.kl, np.mean([dense_kl(project(p, inside), project(q, inside)) for p, q in pairs]))

    shifts = np.array([law.mean - posterior.mean for posterior, law in pairs])
    variance = np.diag(laws[0].covariance)
    true_variance = np.diag(posteriors[0].covariance)
    close(row.psnr, -10 * np.log10(np.mean(shifts**2 + variance + true_variance)))
    close(row.psnr_mean, -10 * np.log10(np.mean(shifts**2 + true_variance)))
    error = stats.norm(shifts.mean(axis=0), np.sqrt(true_variance + shifts.var(axis=0)))
    reach = stats.norm.ppf(0.975) * np.sqrt(variance)
    close(row.coverage, np.mean(error.cdf(reach) - error.cdf(-reach)))


@settings(max_examples=30)
@given(mismatches(largest=18), samplers(), st.booleans(), st.booleans())
def test_causes_match_dense(pair, twins, averaged, support):
    (case, truth), (sampler, twin) = pair, twins
    assume_stable(sampler, case)
    yardstick = dense.Sampler("CGDM", 1, twin.betas, twin.eta, twin.final_noise)
    basis = support_of(truth) if support else np.eye(case.v.size)

    def distances(v):
        believed = dense.posterior(case.matrices, v)
        true = dense.posterior(truth.matrices, v)
        start = noised(believed, np.prod(1 - twin.betas))
        law, started = (dense.law(twin, case.matrices, v, x) for x in (None, start))
        best = dense.law(yardstick, case.matrices, v, start)
        pairs = (law, true), (law, started), (started, best), (best, believed), (believed, true)
        return [dense.wasserstein(project(a, basis), project(b, basis)) for a, b in pairs]

    given_v = None if averaged else case.v
    (row,) = sd.causes(case.problem, sampler, given_v, truth=truth.problem, support=support)
    expected = rms([distances(v) for v in (observations(truth) if averaged else [case.v.ravel()])])
    close([row.w2, row.start, row.guidance, row.step_size, row.model], expected)


@pytest.mark.parametrize("kind", [sd.DiffPIR, sd.DDRM, sd.DDNM, sd.DAPS])
def test_published_samplers_keep_their_own_blur(kind):
    case, truth = (fixed_case(seed, (3, 4), 2, -1, sigma=0.1 + seed / 10) for seed in (0, 1))
    sampler = kind(schedule=SHORT)
    laws = [sampler.law(case.problem, v.reshape(case.shape)) for v in observations(truth)]
    posteriors = [truth.problem.posterior(v.reshape(case.shape)) for v in observations(truth)]
    (row,) = sd.compare(case.problem, sampler, truth=truth.problem)
    close(row.w2, rms(list(map(sd.wasserstein, laws, posteriors, strict=True))))


def colour_problem(grass, corner, psf, sigma, scale=1, **options):
    planes = [grass[corner + 7 * c :, corner:][:120, :150] for c in range(3)]
    prior = sd.Gaussian.from_texture(scale * np.stack(planes, axis=-1), -1, **options)
    return sd.Problem(prior, psf, scale * sigma, scale)


@pytest.mark.parametrize("smoothing", [None, 0, 2], ids=["own prior", "rank one", "full rank"])
def test_a_spectrum_of_many_parts(grass, smoothing):
    """Here the null eigenvectors of the believed prior fill whole parts."""
    believed = colour_problem(grass, 0, sd.psf.gaussian(1), 0.05)
    truth = sd.Problem(believed.prior, sd.psf.shake(5, 0), 0.03)
    if smoothing is not None:
        truth = colour_problem(grass, 200, truth.psf, 0.03, smoothing=smoothing)
    sampler = sd.PiGDM(schedule=SHORT)
    v = truth.observe(truth.prior.sample(rng=0), rng=1)
    (row,) = sd.compare(believed, sampler, v, truth=truth, **EVERYTHING)
    law = sampler.law(believed, v)
    posterior = truth.posterior(v)
    close([row.w2, np.linalg.norm(row.maps.w2)], [sd.wasserstein(law, posterior)] * 2)
    error = stats.norm(law.mean - posterior.mean, posterior.std)
    reach = stats.norm.ppf(0.975) * law.std
    close(row.coverage, np.mean(error.cdf(reach) - error.cdf(-reach)))

    t = 8  # the chain's state there is the output of its first steps
    early = sampler.replace(schedule=sd.Schedule.from_sigmas(SHORT.sigmas[t:], SHORT.sigmas[t - 1]))
    abar = SHORT.abar[t - 1]
    spectrum = abar * posterior.spectrum + (1 - abar) * np.eye(3)
    target = sd.Gaussian(spectrum, math.sqrt(abar) * posterior.mean, channel_axis=-1)
    close(row.curve[t], sd.wasserstein(early.law(believed, v), target))


@pytest.mark.parametrize("start", [None, sd.exact_start])
def test_a_problem_is_its_own_truth(grass, start):
    """From the exact start, the curve begins at zero, where sums of traces keep no digit."""
    problem = colour_problem(grass, 0, sd.psf.disc(2), 0.05)
    in_another_basis = sd.Gaussian(problem.prior.spectrum, problem.prior.mean, channel_axis=-1)
    sampler = sd.PiGDM(schedule=sd.Schedule.linear().respace(200), start=start)
    (alone,) = sd.compare(problem, sampler, **EVERYTHING)
    for truth in (problem, sd.Problem(in_another_basis, problem.psf, problem.sigma)):
        (row,) = sd.compare(problem, sampler, truth=truth, **EVERYTHING)
        for name in ("curve", "curve_support"):
            np.testing.assert_allclose(getattr(row, name), getattr(alone, name), 1e-9, 1e-9)
        for name in ("kl", "psnr", "coverage"):
            close(getattr(row, name), getattr(alone, name))


def test_float32_priors_give_the_same_curves(grass):
    curves = []
    for image in (grass.astype(np.float32), grass.astype(np.float32).astype(float)):
        believed = colour_problem(image, 0, sd.psf.disc(2), 0.05)
        truth = colour_problem(image, 99, sd.psf.disc(2), 0.05)
        curves.append(sd.compare(believed, sd.CGDM(schedule=SHORT), truth=truth, curves=True)[0])
    np.testing.assert_allclose(curves[0].curve, curves[1].curve, 1e-5)  # a hundred round-offs


def test_the_believed_problem_sets_the_units(grass):
    rows = []
    for scale in (1, 255):
        believed = colour_problem(grass, 0, sd.psf.disc(2), 0.05, scale)
        prior = colour_problem(grass, 99, [[1]], 1, scale).prior
        truth = sd.Problem(prior, sd.psf.disc(3), 0.02 * scale)  # it needs no data_range
        v = truth.observe(prior.sample(rng=0), rng=1)
        rows += sd.compare(believed, sd.CGDM(schedule=SHORT), v, truth=truth, **EVERYTHING)
    small, large = rows
    close(large.curve / 255, small.curve)
    close(large.maps.w2 / 255, small.maps.w2)
    close([large.kl, large.psnr, large.coverage], [small.kl, small.psnr, small.coverage])


@pytest.mark.parametrize("channels", [3, 17])
def test_an_overflow_is_infinite_in_any_basis(channels):
    case, truth = (fixed_case(seed, (2, 3), channels, -1) for seed in (0, 1))
    wild = sd.DPS(1e30, schedule=SHORT)
    (row,) = sd.compare(case.problem, wild, truth=truth.problem, **EVERYTHING)
    assert (row.w2, row.kl, row.psnr, row.coverage) == (math.inf, math.inf, -math.inf, 0)
    assert row.diverged
    assert not np.isnan([row.curve, row.curve_support]).any()


def test_a_study_names_the_truth_and_what_it_costs(problem):
    truth = sd.Problem(problem.prior, problem.psf, 0.08)
    study = sd.study(problem, sd.CGDM(), truth=truth)
    assert study.report[0].w2 == sd.compare(problem, sd.CGDM(), truth=truth, curves=True)[0].w2
    assert study.causes[0].model == pytest.approx(
        study.causes[0].w2, rel=0.02
    )  # CGDM is near exact
    assert "against another truth, with σ = 0.08" in str(study)
    assert "model" in str(study.causes)
    assert study.report.records()[0]["true_sigma"] == 0.08
    assert "model" not in sd.causes(problem, sd.CGDM()).records()[0]


def test_a_wrong_mean_colour_is_not_hidden_off_the_support(grass):
    believed = colour_problem(grass, 0, sd.psf.disc(2), 0.05)
    truth = colour_problem(grass + 0.1, 0, sd.psf.disc(2), 0.05)
    v = truth.observe(truth.prior.sample(rng=0), rng=1)
    study = sd.study(believed, sd.CGDM(schedule=SHORT), v, truth=truth)
    close(study.causes[0].model, sd.wasserstein(believed.posterior(v), truth.posterior(v)))
    assert "support" not in str(study)


def test_sweeps_match_problems_with_truths(problem):
    sampler = sd.CGDM(schedule=SHORT)
    low, high = (sd.Problem(problem.prior, problem.psf, sigma) for sigma in (0.01, 0.1))

    def report(believed, truth):
        return sd.compare(believed, sampler, truth=truth)

    assert sd.sweep([low, high], sampler, truth=problem)[1] == report(high, problem)
    assert sd.sweep(problem, sampler, truth={"a": low, "b": high})["b"] == report(problem, high)
    assert sd.sweep([low, high], sampler, truth=iter([high, low]))[0] == report(low, high)
    crossed = sd.sweep({1: low, 2: high}, sampler, truth={2: problem, 1: high})
    assert crossed == {1: report(low, high), 2: report(high, problem)}
    with pytest.raises(ValueError, match="a list of 1 for a list of 2"):
        sd.sweep([low, high], sampler, truth=[problem])


def test_a_truth_of_the_wrong_kind_is_refused(problem, v):
    smaller = sd.Problem(sd.Gaussian.matern((8, 8), 1), [[1]], 0.1)
    calls = [
        lambda truth: sd.compare(problem, sd.CGDM(), truth=truth),
        lambda truth: sd.study(problem, sd.CGDM(), truth=truth),
        lambda truth: sd.sweep(problem, sd.CGDM(), truth=truth),
        lambda truth: sd.tune_weight(sd.DPS(), problem, truth=truth),
    ]
    for call in calls:
        for image_or_prior in (v, problem.prior):
            with pytest.raises(TypeError, match="truth must be of type Problem"):
                call(image_or_prior)
    for call in (*calls[:2], calls[3]):
        with pytest.raises(ValueError, match=r"problem's shape, \(128, 128\)"):
            call(smaller)
    with pytest.raises(ValueError, match="truth is empty"):
        calls[3]([])


def error(problem, sampler, truths):
    return rms([sd.compare(problem, sampler, truth=truth)[0].w2 for truth in truths])


def test_a_tuned_weight_is_within_one_percent_of_a_fine_scan(grass, problem):
    other_prior = sd.Gaussian.from_texture(grass[200:328, 200:328])
    truths = [
        sd.Problem(problem.prior, problem.psf, 4 * problem.sigma),
        sd.Problem(other_prior, sd.psf.shake(9, 1), problem.sigma),
    ]
    colour = colour_problem(grass, 0, sd.psf.gaussian(1), 0.02, smoothing=2)
    colour_truth = colour_problem(grass, 200, sd.psf.gaussian(1.5), 0.1)
    sampler = sd.PiGDM(schedule=SHORT)
    jobs = [(problem, truths[:1]), (problem, truths), (colour, [colour_truth])]
    for believed, against in jobs:
        weights = np.geomspace(0.01, sd.stability_limit(sampler, believed), 40)
        scan = min(error(believed, sampler.replace(weight=x), against) for x in weights)
        tuned = sd.tune_weight(sampler, believed, truth=against)
        assert error(believed, tuned, against) < 1.01 * scan
        assert error(believed, sd.tune_weight(sampler, believed), against) > 1.05 * scan


def test_every_tuner_gains_from_knowing_the_truth(problem):
    truths = [sd.Problem(problem.prior, problem.psf, sigma) for sigma in (0.1, 0.2)]
    tuners = [
        lambda **truth: sd.tune(sd.DiffPIR(schedule=SHORT), problem, "strength", **truth),
        lambda **truth: sd.tune_weight(sd.CGDM(schedule=SHORT), problem, per_step=True, **truth),
        lambda **truth: sd.tune_schedule(sd.PiGDM(), problem, 10, **truth),
    ]
    for tuner in tuners:
        assert error(problem, tuner(truth=truths), truths) < 0.95 * error(problem, tuner(), truths)


def test_weights_per_step_are_no_worse_than_a_constant(grass):
    """The model's own error dwarfs the sampler's here, so a descent soon stops."""
    believed = colour_problem(grass, 0, sd.psf.gaussian(1.5), 0.02)
    truth = colour_problem(1 - grass / 2, 200, sd.psf.gaussian(1.8), 0.04)
    sampler = sd.PiGDM(weight=0.1, schedule=sd.Schedule.linear().respace(50))
    tuned = [sd.tune_weight(sampler, believed, x, truth=truth) for x in (False, True)]
    constant, varying = sd.compare(believed, tuned, truth=truth)
    assert varying.w2 <= constant.w2
