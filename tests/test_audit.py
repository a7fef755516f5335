import tracemalloc

import numpy as np
import pytest
from cases import close, fixed_case
from scipy import stats

import spectral_diff as sd


def setting(kind, grass):
    if kind == "grey":
        prior = sd.Gaussian.from_texture(grass[:24, :21])
    elif kind == "colour":
        prior = sd.Gaussian.from_texture(np.dstack([grass[i : i + 12, :16] for i in range(3)]), -1)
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
        ("smooth", 30, True),
    ],
)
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
