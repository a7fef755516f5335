import io
import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import accumulate
from multiprocessing import get_context

import numpy as np
import pytest
from cases import (
    assume_stable,
    cases,
    close,
    dense_curve,
    dense_kl,
    fixed_case,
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
from spectral_diff.engine import progress

SHORT = sd.Schedule.linear().respace(50)


@given(cases(), samplers())
def test_curves_and_kinds_match_dense(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    (row,), v = sd.compare(case.problem, sampler, case.v, curves=True, maps=True), case.v.ravel()
    close(row.curve, dense_curve(case, twin, v))
    close(row.curve_support, dense_curve(case, twin, v, basis=support_of(case)))
    gap = dense.law(twin, case.matrices, v).mean - case.posterior().mean
    close([row.bias, row.bias_support], [np.linalg.norm(x) for x in (gap, gap @ support_of(case))])
    whole = [np.hypot(row.bias, row.spread), np.hypot(row.w2_support, row.w2_off)]
    close([*whole, row.w2_per_pixel * v.size**0.5, np.linalg.norm(row.maps.w2)], [row.w2] * 4)
    planes = case.problem.prior.fourier.grid.channels_first(gap.reshape(case.shape))
    waves = np.fft.fftn(planes, axes=range(1, planes.ndim), norm="ortho")
    close(row.maps.bias, np.linalg.norm(waves, axis=0))


@settings(max_examples=25)
@given(cases(), samplers())
def test_the_average_is_over_all_observations(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    assume(case.v.size <= 16)
    curves = np.array([dense_curve(case, twin, v) for v in observations(case)])
    close(
        sd.compare(case.problem, sampler, curves=True)[0].curve, np.sqrt((curves**2).mean(axis=0))
    )


@given(cases(), samplers())
def test_exact_start_and_causes_match_dense(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    v, truth = case.v.ravel(), case.posterior()
    start = noised(truth, np.prod(1 - twin.betas))
    yardstick = dense.Sampler("CGDM", 1, twin.betas, twin.eta, twin.final_noise)
    law, started = (dense.law(twin, case.matrices, v, x) for x in (None, start))
    best = dense.law(yardstick, case.matrices, v, start)
    (row,) = table = sd.causes(case.problem, sampler, case.v)
    pairs = (law, truth), (law, started), (started, best), (best, truth)
    close([row.w2, row.start, row.guidance, row.step_size], [dense.wasserstein(*x) for x in pairs])
    assert "do not add up" in str(table)
    (row,) = sd.compare(case.problem, sampler.replace(start=sd.exact_start), case.v, curves=True)
    close(row.curve, dense_curve(case, twin, v, start))


@given(cases(), samplers())
def test_calibration_matches_dense(case, pair):
    sampler, twin = pair
    assume_stable(sampler, case)
    assume(twin.eta is None and twin.final_noise)  # otherwise the law can be singular
    law, truth = dense.law(twin, case.matrices, case.v.ravel()), case.posterior()
    (row,) = sd.compare(case.problem, sampler, case.v, calibration=True)
    close(row.kl, dense_kl(*(project(x, support_of(case)) for x in (truth, law))))
    shift, wide, true = law.mean - truth.mean, np.diag(law.covariance), np.diag(truth.covariance)
    close(row.psnr, -10 * np.log10(np.mean(shift**2 + wide + true)))
    close(row.psnr_mean, -10 * np.log10(np.mean(shift**2 + true)))
    error, reach = stats.norm(shift, np.sqrt(true)), stats.norm.ppf(0.975) * np.sqrt(wide)
    close(row.coverage, np.mean(error.cdf(reach) - error.cdf(-reach)))


@pytest.mark.parametrize("sampler", [sd.CGDM(), sd.DPS(1e-3), sd.DDRM()], ids=repr)
def test_coverage_is_the_mean_over_many_pixels(problem, v, sampler):
    law, truth = sampler.law(problem, v), problem.posterior(v)
    error, reach = stats.norm(law.mean - truth.mean, truth.std), stats.norm.ppf(0.975) * law.std
    (row,) = sd.compare(problem, sampler, v, calibration=True)
    close(row.coverage, np.mean(error.cdf(reach) - error.cdf(-reach)))


def test_averaged_coverage_is_what_experiments_find(problem):
    sampler, rng, hits = sd.DDRM(), np.random.default_rng(0), []
    solution = sampler.solve(problem)
    for truth in problem.prior.sample(40, rng=rng):
        law = solution.law(problem.observe(truth, rng=rng))
        hits.append(np.mean(np.abs(law.mean - truth) <= 1.96 * law.std))
    expected = sd.compare(problem, sampler, calibration=True)[0].coverage
    assert abs(np.mean(hits) - expected) < 4 * stats.sem(hits)


def test_the_radial_profile_is_the_rms_of_the_map(problem):
    maps = sd.compare(problem, sd.PiGDM(), maps=True)[0].maps
    ring = np.rint(128 * np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2)))
    close(maps.radial_bias, [np.sqrt(np.mean(maps.bias[ring == k] ** 2)) for k in np.unique(ring)])


@given(cases(), samplers())
def test_the_safe_weight_keeps_every_step_above_minus_one(case, pair):
    sampler, twin = pair
    assume(np.max(sampler.weight) > 1e-6)
    found = sd.stability(sampler, case.problem)
    assume(found.safe_weight < 1e6)
    assert found.safe_weight == sd.stability_limit(sampler, case.problem)
    weight = sampler.weight / found.weight * found.safe_weight
    twin = dense.Sampler(twin.name, weight, twin.betas, twin.eta, twin.final_noise)
    slopes = [
        twin.matrices(case.matrices, case.v.ravel(), t + 1)[0] for t in range(len(twin.betas))
    ]
    least = [np.linalg.eigvalsh(slope)[0] for slope in slopes]
    close([min(least), least[found.step - 1]], [-1, -1])
    grid = case.problem.prior.fourier.grid
    phase = np.tensordot(found.frequency, np.indices(grid.spatial), 1)
    waves = [
        grid.as_given(np.multiply.outer(e, np.exp(2j * np.pi * phase)))
        for e in np.eye(grid.channels)
    ]
    waves = np.reshape(waves, (grid.channels, -1)) / grid.pixels**0.5
    close(np.linalg.eigvalsh(waves.conj() @ slopes[found.step - 1] @ waves.T)[0], -1)


@pytest.mark.parametrize("sampler", [sd.DPS(0.1), sd.PiGDM(schedule=SHORT), sd.CGDM()], ids=repr)
def test_the_cliff_is_where_the_chain_diverges(problem, sampler):
    found = sd.stability(sampler, problem)
    near = [sampler.replace(weight=found.cliff_weight * x) for x in (1 - 1e-5, 1 + 1e-5)]
    assert [row.diverged for row in sd.compare(problem, near)] == [False, True]
    assert found.safe_weight < found.cliff_weight
    close(found.cliff_share * found.cliff_weight, sampler.weight)


@pytest.mark.parametrize("solver", [sd.DDIM(0), sd.DDPM()], ids=repr)
@pytest.mark.parametrize("kind", [sd.DPS, sd.PiGDM])
def test_no_weight_under_the_cliff_diverges(grass, kind, solver):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:32, :32]), sd.psf.gaussian(1.5), 0.04)
    sampler = kind(solver=solver)
    cliff = sd.stability(sampler, problem).cliff_weight
    shares = [*np.linspace(0.9, 1 - 2e-6, 400), 1 + 1e-9]
    report = sd.compare(problem, [sampler.replace(weight=cliff * x) for x in shares])
    assert [row.diverged for row in report] == [False] * 400 + [True]


def test_a_noiseless_chain_is_accurate_up_to_its_cliff():
    problem = sd.Problem(sd.Gaussian([4.0]), [1.0], 0.04)
    sampler = sd.DPS(solver=sd.DDIM(0))
    cliff = sd.stability(sampler, problem).cliff_weight
    # The mean is smooth in the weight, so all that one bit of it can change is round-off.
    weights = 0.9999 * cliff * (1 + 2.0**-50 * np.arange(8))
    means = [sampler.replace(weight=x).law(problem, [1.0]).mean[0] for x in weights]
    assert np.ptp(means) < 1e-6
    beyond = sampler.replace(weight=1.02 * cliff)
    snapshots = [partial(beyond.snapshots, times=x) for x in ([500], range(0, 1000, 5))]
    for call in (beyond.law, *snapshots):
        with pytest.raises(sd.DivergenceError):
            call(problem, [1.0])


@given(cases(), samplers(), st.floats(0.5, 20), st.booleans())
def test_blowing_up_matches_dense(case, pair, factor, curves):
    sampler, twin = pair
    assume(np.max(sampler.weight) > 1e-6)
    limit = sd.stability_limit(sampler, case.problem)
    assume(limit < 1e6)
    weight = sampler.weight * (factor * limit / np.max(sampler.weight))
    twin = dense.Sampler(twin.name, weight, twin.betas, twin.eta, twin.final_noise)
    steps = range(len(twin.betas), 0, -1)
    slopes = [twin.matrices(case.matrices, case.v.ravel(), t)[0] for t in steps]
    values, vectors = np.linalg.eigh(case.matrices.covariance)
    allowed = vectors / (10 * np.sqrt(1 + values))
    surges = [
        np.linalg.norm(product, 2)
        for first in range(len(slopes))
        for product in accumulate(slopes[first:], lambda x, slope: slope @ x, initial=allowed)
    ]
    (row,) = sd.compare(case.problem, sampler.replace(weight=weight), curves=curves)
    assert row.blows_up == (max(surges) > 1)


def test_psnr_follows_the_range_of_values_and_not_the_chains_units(problem, v):
    centred, w = sd.convert(problem, v, source=(0, 1), target=(-1, 1))
    assert (centred.data_range, centred.peak) == (1, 2)
    truth, law = centred.posterior(w), sd.DDRM().law(centred, w)
    squared_error = np.mean((law.mean - truth.mean) ** 2 + truth.std**2) / 4  # in [0, 1]
    for given_as in (centred, sd.Problem(centred.prior, problem.psf, centred.sigma, peak=2)):
        (row,) = sd.compare(given_as, sd.DDRM(), w, calibration=True)
        close(row.psnr_mean, -10 * np.log10(squared_error))


def test_stability_names_the_frequency_that_sets_it():
    spectrum = np.full((8, 10), 1e-3)
    spectrum[1, 3] = spectrum[-1, -3] = 50
    found = sd.stability(sd.DPS(), sd.Problem(sd.Gaussian(spectrum), [[1]], 0.05))
    assert found.frequency == found.cliff_frequency == (1 / 8, 3 / 10)


@pytest.mark.parametrize("averaged", [False, True])
def test_a_chain_that_overflows_covers_nothing(averaged):
    image = 255 * np.random.default_rng(0).random((17, 12, 3))
    problem = sd.Problem(sd.Gaussian.from_texture(image, -1), sd.psf.disc(1), 10, data_range=255)
    (row,) = sd.compare(problem, sd.DPS(1e4), None if averaged else image, calibration=True)
    assert (row.w2, row.coverage) == (math.inf, 0)


def test_a_chain_that_diverges_unguided_has_its_cliff_at_zero(problem):
    sampler = sd.DPS(start=lambda *_: (0, 0, 0, 100), solver=sd.DDIM(0), schedule=SHORT)
    found = sd.stability(sampler, problem)
    assert (found.cliff_weight, found.cliff_share) == (0, math.inf)


def test_nothing_diverges_without_a_prior_to_guide():
    problem = sd.Problem(sd.Gaussian(np.zeros(6)), [1.0], 0.1)
    assert sd.stability(sd.DPS(), problem).cliff_weight == math.inf


def test_tables_keep_names_as_text_and_lead_with_the_support_in_colour():
    case, name = fixed_case(channels=3, axis=-1), "[bold]<b>x"
    result = sd.study(case.problem, [sd.CGDM(name=name), sd.DDRM()], case.v)
    assert str(result).count(name) == 3
    assert "<b>" not in result._repr_html_()
    text = str(result.report)
    assert text.index("W₂ on support") < text.index("W₂ total")
    assert "data range 1" in text
    record = result.report.records()[1]
    assert record["w2"] == result.report["DDRM"].w2
    assert {type(x) for x in record.values()} <= {str, int, float, bool}


@pytest.fixture(params=["serial", "processes", "dask"])
def executor(request):
    if request.param == "serial":
        yield None
    elif request.param == "processes":
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            yield pool
    else:
        from distributed import Client, LocalCluster

        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
            yield client.get_executor()


@pytest.mark.slow
def test_a_sweep_keeps_its_order_and_names_a_failure(executor, problem, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", screen := Terminal())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    monkeypatch.setenv("TERM", "xterm")
    problems = [sd.Problem(problem.prior, problem.psf, sigma) for sigma in (0.3, 0.02, 0.1)]
    unscaled = sd.Problem(sd.Gaussian(np.ones(4), mean=200), [1], 1)
    listed = [sd.CGDM(schedule=SHORT), sd.Guided(lambda lam, g, s2, t: 2 * t.u * g + s2)]
    with pytest.warns(UserWarning, match="Case 1 failed.*data_range"):
        first, failure, *others = sd.sweep([problems[0], unscaled, *problems[1:]], listed, executor)
    assert "Sweep" in screen.getvalue()
    assert [first, *others] == [sd.compare(x, listed) for x in problems]
    assert failure.case == 1
    assert list(sd.sweep({"b": problem, "a": problem}, listed[0], executor)) == ["b", "a"]
