import re
import tracemalloc

import numpy as np
import pytest
from cases import cases, close, explicit, fixed_case
from hypothesis import given, settings
from scipy import stats

import spectral_diff as sd
from spectral_diff import dense
from spectral_diff.analysis.audit.moments import Moments
from spectral_diff.analysis.audit.pixels import Pixels

CORRELATED = np.array([[1, 0.9, 0.8], [0.9, 1, 0.9], [0.8, 0.9, 1]])


def tinted(shape, colours):
    spectrum = sd.Gaussian.matern(shape, 3, std=0.15).spectrum
    return sd.Gaussian(spectrum[..., None, None] * colours, 0.5, channel_axis=0)


def setting(kind, grass):
    if kind == "grey":
        prior = sd.Gaussian.from_texture(grass[:24, :21])
    elif kind == "colour":
        prior = sd.Gaussian.from_texture(np.dstack([grass[i : i + 12, :16] for i in range(3)]), -1)
    elif kind == "rgb":
        prior = tinted((12, 13), CORRELATED)
    else:  # most of its spectrum is below float32's round-off
        prior = sd.Gaussian.matern((32, 32), 20, 4, std=0.2, mean=0.5)
    problem = sd.Problem(prior, sd.psf.motion(4, 30), 0.05)
    return problem, problem.observe(prior.sample(rng=0), rng=1)


@pytest.mark.parametrize(
    ("kind", "count", "single"),
    [
        ("grey", 1, False),
        ("grey", 2, True),
        ("colour", 1, True),
        ("colour", 7, False),
        ("rgb", 4, True),
        ("smooth", 30, True),
    ],
)
@pytest.mark.slow
def test_exact_samples_fail_at_the_stated_rate(grass, kind, count, single):
    problem, v = setting(kind, grass)
    posterior = problem.posterior(v.astype(np.float32) if single else v)
    values = [
        sd.audit(problem, v, posterior.sample(count, rng=seed)).p_value for seed in range(1000)
    ]
    assert stats.binomtest(sum(p < 0.01 for p in values), 1000, 0.01).pvalue > 1e-3
    assert stats.kstest(values, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("kind", ["colour", "smooth"])
def test_float32_samples_pass_whatever_type_they_arrive_in(grass, kind):
    problem, v = setting(kind, grass)
    samples = problem.posterior(v).sample(8, rng=0)
    rescaled = ((2 * samples - 1).astype(np.float32).astype(float) + 1) / 2
    assert sd.audit(problem, v, rescaled).passed


def test_eight_samples_catch_common_faults(problem, v):
    posterior = problem.posterior(v)
    samples = posterior.sample(8, rng=0)

    def mistaken(psf, factor):
        return sd.Problem(problem.prior, psf, factor * problem.sigma).posterior(v).sample(8, rng=0)

    faults = {
        "variance 0.94.* of the truth": posterior.mean + 0.97 * (samples - posterior.mean),
        "bias of": np.roll(samples, 1, axis=2),
        "bias": mistaken(problem.psf[::-1, ::-1], 1),
        r"variance 1\.": mistaken(problem.psf, 2),
        r"variance 0\.": mistaken(problem.psf, 0.5),
        "variance 0 of the truth at all frequencies": samples[[0] * 8],
        "variance 0.9": samples[[0, 0, 1, 2, 3, 4, 5, 6]],
        "off the prior's support": samples + 1e-3,
    }  # fmt: skip
    assert sd.assert_samples(problem, v, samples).passed
    for message, faulty in faults.items():
        with pytest.raises(AssertionError, match=f"^fail: .*{message}"):
            sd.assert_samples(problem, v, faulty)


def test_the_summary_names_the_band(problem, v):
    posterior = problem.posterior(v)
    high = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2)) >= 0.25
    damped = sd.Gaussian(posterior.spectrum * np.where(high, 0.6, 1), posterior.mean)
    result = sd.audit(problem, v, damped.sample(16, rng=0))
    assert result.summary == "variance 0.6 of the truth above 0.25 cycles per pixel"


ROWS, COLUMNS = np.indices((64, 64))
FY, FX = np.meshgrid(*[np.fft.fftfreq(64)] * 2, indexing="ij")
SIGNS = np.sign(np.fft.fft2(np.random.default_rng(0).normal(size=(64, 64))).real)
ONE_WAVE = (np.abs(FY) == 8 / 64) & (FX == 2 * FY)


def filtered(gain):
    return lambda x: np.fft.ifft2(np.fft.fft2(x) * gain).real


def scaled(variances):
    return lambda x: x * np.sqrt(variances)


def of_fixed_amplitude(x):
    waves = np.fft.fft2(x)
    return np.fft.ifft2(waves / np.abs(waves) * np.sqrt(np.mean(np.abs(waves) ** 2, 0))).real


def turning(x):
    one, other = (filtered(np.sqrt(1 + k * np.sign(FX * FY)))(x) for k in (0.3, -0.3))
    share = np.cos(np.pi * COLUMNS / 64) ** 2
    return share * one + (1 - share) * other


def mingling(x):
    correlation = 0.3 * np.sin(np.pi * COLUMNS / 32)
    green = correlation * x[:, 0] + np.sqrt(1 - correlation**2) * x[:, 1]
    return np.stack([x[:, 0], green, x[:, 2]], 1)


def per_channel(*variances):
    return scaled(np.reshape(variances, (3, 1, 1)))


# Each keeps the total variance of every band, or nearly: the prior's colours, a change to the
# samples' deviations, what the summary must say, and whether W₂'s estimate is then a lower bound.
FAULTS = {
    "channel": (np.eye(3), per_channel(1.9, 1, 0.1), "0.1 of the truth in channel 2", False),
    "slight channel": (np.eye(3), per_channel(1.05, 1, 0.95), "in channel [02]", False),
    "correlated channel": (CORRELATED, per_channel(1.9, 1, 0.1), "in channel 2", True),
    "shared noise": (np.eye(3), lambda x: x[:, [0, 0, 2]], "channel 0 minus channel 1", True),
    "shifted shared noise": (
        np.eye(3), lambda x: np.stack([x[:, 0], np.roll(x[:, 0], 9, -1), x[:, 2]], 1),
        "colours that move together", True,
    ),
    "orientation": (
        None, filtered(np.sqrt(1 + np.sign(np.abs(FX) - np.abs(FY)))), r"along \(1, 0\)", False,
    ),
    "lost wave": (None, filtered(~ONE_WAVE), r"variance 0 .* frequency \(0.125, 0.25\)", False),
    "loud wave": (None, filtered(1 + ONE_WAVE), r"frequency \(0.125, 0.25\)", False),
    "scattered": (None, filtered(np.sqrt(1 + 0.08 * SIGNS)), "at some frequencies", False),
    "drift": (None, scaled(1 + 0.1 * np.sin(np.pi * COLUMNS / 32)), "every 64 pixels", True),
    "checkerboard": (None, scaled(1 + 0.1 * (-1) ** (ROWS + COLUMNS)), "every 1.41 pixels", True),
    "border": (None, scaled(np.where(COLUMNS == 63, 0.5, 1)), r"\[0:64, 63:64\]", True),
    "patch": (None, scaled(1 + (ROWS // 4 == 8) * (COLUMNS // 4 == 5)), r"\[32:36, 20:24\]", True),
    "pixels": (None, scaled(1 + 0.15 * SIGNS), "from pixel to pixel", True),
    "seams": (
        None, lambda x: np.where(COLUMNS < 32, x, np.roll(x, 20, -2)), "neighbours along", True,
    ),
    "orientation by place": (None, turning, r"neighbours along \(1, -?1\)", True),
    "colours by place": (np.eye(3), mingling, "of channel 0 minus channel 1", True),
    "biased patch": (
        None, lambda x: x + 0.7 * x.std() * (ROWS // 4 == 8) * (COLUMNS // 4 == 5),
        r"mean .* \[32:36, 20:24\]", False,
    ),
    "real waves": (None, lambda x: np.fft.ifft2(2**0.5 * np.fft.fft2(x).real).real, "phases", True),
    "fixed amplitude": (None, of_fixed_amplitude, "not Gaussian", True),
    "repeat": (None, lambda x: x[[0, 0, *range(2, 64)]], "samples that repeat", True),
    "two strengths": (None, scaled(np.repeat([[[0.7]], [[1.3]]], 32, 0)), "together|unequal", True),
}  # fmt: skip


@pytest.mark.parametrize("fault", FAULTS)
def test_errors_that_cancel_in_a_band_are_found_and_named(fault):
    colours, change, message, lower_bound = FAULTS[fault]
    grey = sd.Gaussian.matern((64, 64), 3, std=0.15, mean=0.5)
    prior = grey if colours is None else tinted((64, 64), colours)
    problem = sd.Problem(prior, sd.psf.gaussian(1.5), 0.04)
    v = problem.observe(prior.sample(rng=0), rng=1)
    posterior = problem.posterior(v)
    samples = posterior.mean + change(posterior.sample(64, rng=2) - posterior.mean)
    result = sd.audit(problem, v, samples)
    assert result.verdict == "fail"
    assert re.search(message, result.summary), result.summary
    assert result.lower_bound == lower_bound
    if lower_bound:  # each of these is far nearer the truth than an unrelated draw is
        tolerance = np.linalg.norm(posterior.std)
        assert not sd.audit(problem, v, samples, tolerance=tolerance).passed
        assert sd.audit(problem, v, samples, tolerance=2 * tolerance).passed


def test_more_samples_find_fainter_ties_between_frequencies(grass):
    problem, v = setting("grey", grass)
    posterior, rng = problem.posterior(v), np.random.default_rng(0)
    tangle = np.triu(rng.normal(size=(v.size, v.size)), 1) * 0.08 / v.size**0.5
    white = rng.normal(size=(8000, v.size)) @ (np.eye(v.size) + tangle + tangle.T)
    waves = np.fft.fft2(white.reshape(-1, *v.shape)) * np.sqrt(posterior.spectrum)
    samples = posterior.mean + np.fft.ifft2(waves).real
    assert not sd.audit(problem, v, samples[:64]).lower_bound
    assert "frequencies that move together" in sd.audit(problem, v, samples).findings


def test_the_samples_needed_are_not_far_more_than_do(grass):
    problem, v = setting("grey", grass)
    samples = problem.posterior(v).sample(64, rng=0)
    assert sd.audit(problem, v, samples, tolerance=0.35).passed
    assert 4 < sd.audit(problem, v, samples[:4], tolerance=0.35).samples_needed < 1000


@pytest.mark.parametrize("size", [1e80, 1e160])
def test_enormous_samples_fail_with_an_ordered_interval(grass, size):
    problem, v = setting("rgb", grass)
    result = sd.audit(problem, v, size * problem.posterior(v).sample(70, rng=0), tolerance=1)
    assert result.verdict == "fail"
    assert 1 < result.w2_interval[0] <= result.w2_interval[1]


@pytest.mark.parametrize("unit", [1e-30, 1e40])
def test_the_verdict_does_not_depend_on_the_units(grass, unit):
    results = []
    for scale in (1, unit):
        prior = sd.Gaussian.from_texture(scale * grass[:24, :21])
        problem = sd.Problem(prior, sd.psf.disc(1), 0.05 * scale, data_range=scale)
        v = scale * grass[24:48, :21]
        samples = problem.posterior(v).sample(16, rng=0)
        found = sd.audit(problem, v, samples, tolerance=0.1 * scale)
        results.append([found.p_value, found.w2_interval[1] / scale, found.samples_needed])
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_a_tolerance_does_not_pass_on_a_lower_bound(grass):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:32, :32]), sd.psf.gaussian(1.5), 0.04)
    v = problem.observe(problem.prior.sample(rng=0), rng=1)
    posterior = problem.posterior(v)
    gain = np.tile(2**0.5 * np.sin(np.pi * np.arange(32) / 32), (32, 1))
    truth = explicit(posterior)
    uneven = dense.Gaussian(truth.mean, np.outer(gain, gain) * truth.covariance)
    exact = dense.wasserstein(uneven, truth)
    samples = posterior.mean + gain * (posterior.sample(1024, rng=0) - posterior.mean)
    results = [sd.audit(problem, v, samples, tolerance=x) for x in (0.3, 0.99 * exact)]
    assert [x.verdict for x in results] == ["fail", "inconclusive"]
    assert results[1].samples_needed is None
    assert results[1].w2_interval[0] < exact < results[1].w2_interval[1]
    assert results[1].w2 == pytest.approx(exact, rel=0.02)


@settings(max_examples=40)
@given(cases())
def test_any_layout_passes_and_its_moments_match_dense(case):
    posterior = case.problem.posterior(case.v)
    samples = posterior.sample(6, rng=case.rng)
    assert sd.audit(case.problem, case.v, samples).p_value > 1e-4
    moments, grid = (
        Moments(samples, posterior.fourier, Pixels(posterior.fourier)),
        posterior.fourier.grid,
    )
    flat = samples.reshape(6, -1)
    gap = (flat.mean(0) - case.posterior().mean).reshape(case.shape)
    shifts = [moments.pixels.squared_mean(c, 6) for c in range(grid.channels)]
    close(shifts, grid.channels_first(gap**2))
    planes = [*grid.channels_first(samples).swapaxes(0, 1), grid.channels_first(samples).sum(1)]
    for i, (plane, other, lag) in enumerate(moments.pixels.views):
        moved = (
            0 if other is None else np.roll(planes[other], np.negative(lag), range(-len(lag), 0))
        )
        close(moments.pixels.variance(i, 6), np.var(planes[plane] - moved, axis=0, ddof=1))
    # tr(Σ S Σ S) of the samples' covariance S, averaged over shifts, sees every cross term.
    whole = slice(0, grid.size)
    lam = posterior.fourier.lam[moments.active]
    found = np.einsum("ijf,if,jf->f", np.abs(moments.matrices(whole)[1]) ** 2, lam, lam)
    index = grid.channels_first(np.arange(case.v.size).reshape(case.shape))
    axes = tuple(range(1, index.ndim))
    moves = [grid.as_given(np.roll(index, at, axes)).ravel() for at in np.ndindex(grid.spatial)]
    stationary = np.mean([np.atleast_2d(np.cov(flat[:, move].T)) for move in moves], axis=0)
    product = case.posterior().covariance @ stationary
    assert found @ grid.tiling().weights(whole) == pytest.approx(
        np.trace(product @ product), rel=1e-6
    )


@pytest.mark.parametrize("count", [2, 4])
def test_the_interval_holds_when_one_frequency_has_most_of_the_error(grass, count):
    problem, v = setting("grey", grass)
    law = sd.DPS(0.9995 * sd.stability(sd.DPS(), problem).cliff_weight).law(problem, v)
    exact = sd.wasserstein(law, problem.posterior(v))
    results = [sd.audit(problem, v, law.sample(count, rng=seed)) for seed in range(400)]
    misses = sum(not low <= exact <= high for low, high in (x.w2_interval for x in results))
    assert stats.binomtest(misses, 400, 0.01, "greater").pvalue > 1e-3


@pytest.mark.parametrize("kind", ["grey", "rgb"])
def test_the_observation_may_be_a_batch_of_one(grass, kind):
    problem, v = setting(kind, grass)
    samples = problem.posterior(v).sample(4, rng=0)
    batch = v.reshape(1, -1, *v.shape[-2:])
    assert sd.audit(problem, batch, samples) == sd.audit(problem, v, samples)
    close(sd.CGDM().law(problem, batch).mean, sd.CGDM().law(problem, v).mean)
    with pytest.raises(ValueError, match="Pass one image"):
        sd.audit(problem, np.concatenate([batch, batch]), samples)


def test_a_sampler_is_judged_by_its_law_or_by_a_tolerance(problem, v):
    assert not sd.audit(problem, v, sd.CGDM().law(problem, v).sample(2, rng=0))
    law = sd.PiGDM().law(problem, v)
    samples, exact = law.sample(64, rng=0), sd.wasserstein(law, problem.posterior(v))
    assert sd.audit(problem, v, samples).w2 == pytest.approx(exact, rel=0.15)
    assert sd.audit(problem, v, samples, reference=sd.PiGDM()).passed
    assert not sd.audit(problem, v, samples, reference=sd.CGDM()).passed
    verdicts = [sd.audit(problem, v, samples, tolerance=x * exact).verdict for x in (0.5, 2)]
    assert verdicts == ["fail", "pass"]
    unsure = sd.audit(problem, v, samples[:2], tolerance=1.1 * exact)
    assert unsure.verdict == "inconclusive"
    assert f"about {unsure.samples_needed} samples are needed" in unsure.summary
    for _ in range(2):  # the figure from two samples is itself rough, so it is asked for again
        more = law.sample(unsure.samples_needed or unsure.count, rng=1)
        unsure = sd.audit(problem, v, more, tolerance=1.1 * exact)
    assert unsure.passed
    assert sd.audit(problem, v, samples[0], tolerance=1).verdict == "inconclusive"


@pytest.mark.parametrize("count", [2, 16])
@pytest.mark.slow
def test_the_estimate_is_unbiased_and_its_interval_holds(grass, count):
    problem, v = setting("colour", grass)
    law = sd.DDRM().law(problem, v)
    exact = sd.wasserstein(law, problem.posterior(v))
    results = [sd.audit(problem, v, law.sample(count, rng=seed)) for seed in range(400)]
    misses = sum(not low <= exact <= high for low, high in (x.w2_interval for x in results))
    assert stats.binomtest(misses, 400, 0.01, "greater").pvalue > 1e-3
    if count > 2:  # with two samples, some estimates of W₂² are cut at zero
        assert stats.ttest_1samp([x.w2**2 for x in results], exact**2).pvalue > 1e-3


def test_streams_give_the_same_in_bounded_memory(problem, v):
    posterior = problem.posterior(v)
    samples = posterior.sample(70, rng=0)

    def reusing_a_buffer():
        buffer = np.empty(v.shape)
        for sample in samples:
            buffer[:] = sample
            yield buffer

    expected = sd.audit(problem, v, samples).w2_interval
    for stream in (
        reusing_a_buffer(),
        list(samples),
        samples.tolist(),
        samples[:, None],
        iter(np.split(samples, 7)),
    ):
        close(sd.audit(problem, v, stream).w2_interval, expected)
    peaks = []
    for count in (200, 2000):
        tracemalloc.start()
        sd.audit(problem, v, (samples[i % 70] for i in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


def test_converting_units_moves_the_posterior():
    case = fixed_case(channels=3, axis=-1, psf=np.array([[0.5, 0.3]]))
    prior = sd.Gaussian.from_examples(case.rng.random((4, *case.shape)), -1)
    for problem in (case.problem, case.problem.like(prior, 0.1, None)):
        moved, v = sd.convert(problem, case.v, source=(0, 1), target=(-1, 1))
        close(moved.sigma, 0.2)
        close(moved.posterior(v).sample(rng=0), 2 * problem.posterior(case.v).sample(rng=0) - 1)
        close(sd.convert(moved, v, source=(-1, 1), target=(0, 1))[1], case.v)
