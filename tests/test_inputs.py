"""Arrays as users bring them, through every public entry."""

import contextlib
import io
import pickle
import tempfile

import numpy as np
import pytest
import scipy.fft
from cases import close

import spectral_diff as sd

SHAPE, SHORT = (8, 6), sd.Schedule.linear().respace(5)
CLEAN = np.random.default_rng(0).integers(1, 5, SHAPE).astype(float)
EVEN = np.fft.ifftshift(np.outer([1, 1, 2, 3, 4, 3, 2, 1], [1, 1, 2, 4, 2, 1])).astype(float)
PRIOR = sd.Gaussian.from_texture(CLEAN / 4)
PROBLEM, SAMPLER = sd.Problem(PRIOR, sd.psf.disc(1), 0.3), sd.CGDM(schedule=SHORT)
NOISE, LAGS = np.array([np.roll(CLEAN, i) for i in range(6)]), np.eye(1, 48).reshape(SHAPE) * 4 + 1

ENTRIES = {  # by the argument that errors must name: its clean value, and a call
    "spectrum": (EVEN, lambda x: sd.Gaussian(x).sample(rng=0)),
    "mean": (CLEAN, lambda x: sd.Gaussian(EVEN, x).mean),
    "image": (CLEAN, lambda x: sd.Gaussian.from_texture(x).spectrum),
    "image, smoothed": (CLEAN, lambda x: sd.Gaussian.from_texture(x, smoothing=1).spectrum),
    "images": (NOISE, lambda x: sd.Gaussian.from_examples(x).spectrum),
    "autocovariance": (LAGS, lambda x: sd.Gaussian.from_autocovariance(x).spectrum),
    "x, covariance": (CLEAN, PRIOR.covariance),
    "x, denoise": (CLEAN, lambda x: PRIOR.denoise(x, 0.1)),
    "x, blur": (CLEAN, PROBLEM.blur),
    "x, observe": (CLEAN, lambda x: PROBLEM.observe(x, rng=0)),
    "psf": (CLEAN, lambda x: sd.Problem(PRIOR, x, 1).blur(CLEAN)),
    "psf, deblur": (CLEAN[:3, :3], lambda x: sd.deblur(CLEAN, x, centre=False).mean),
    "transfer": (EVEN, lambda x: sd.Problem.from_transfer(PRIOR, x, 1).blur(CLEAN)),
    "v, posterior": (CLEAN, lambda x: PROBLEM.posterior(x).mean),
    "v, law": (CLEAN, lambda x: SAMPLER.law(PROBLEM, x).mean),
    "v, run": (CLEAN, lambda x: SAMPLER.run(PROBLEM, x, rng=0)),
    "v, snapshots": (CLEAN, lambda x: SAMPLER.snapshots(PROBLEM, x, [2], rng=0)),
    "v, compare": (CLEAN, lambda x: sd.compare(PROBLEM, SAMPLER, x)[0].w2),
    "v, causes": (CLEAN, lambda x: sd.causes(PROBLEM, SAMPLER, x)[0].start),
    "v, convert": (CLEAN, lambda x: sd.convert(PROBLEM, x, source=(0, 1), target=(-1, 1))[1]),
    "v, audit": (CLEAN, lambda x: sd.audit(PROBLEM, x, NOISE).w2),
    "samples": (NOISE, lambda x: sd.audit(PROBLEM, CLEAN, x).w2),
    "noise": (NOISE, lambda x: SAMPLER.run(PROBLEM, CLEAN, noise=x)),
    "y, step": (CLEAN, lambda x: SAMPLER.step(PROBLEM, CLEAN, x, 2, rng=0)),
    "y, score": (CLEAN, lambda x: SAMPLER.score(PROBLEM, CLEAN, x, 2)),
    "weight": (CLEAN[0, :5], lambda x: SAMPLER.replace(weight=x).weight),
    "sigmas": (np.arange(1.0, 5), lambda x: sd.Schedule.from_sigmas(x).betas),
    "image, deblur": (CLEAN, lambda x: sd.deblur(x, [[1, 2, 1]]).mean),
}


def mapped(x):
    with tempfile.TemporaryFile() as file:
        x.tofile(file)
        return np.memmap(file, x.dtype, "r", shape=x.shape)


FORMS = [
    *(lambda x, t=t: x.astype(t) for t in ("u1", "i8", "f2", ">f8", ">u2", "g")),
    lambda x: np.broadcast_to(x, x.shape),
    np.asfortranarray,
    mapped,
    np.ndarray.tolist,
    np.ma.array,
    lambda x: np.repeat(x[..., ::-1], 2, -1)[..., ::-2],
]


@pytest.mark.parametrize("entry", ENTRIES)
def test_any_form_gives_the_clean_result_and_is_left_alone(entry):
    clean, call = ENTRIES[entry]
    expected = call(clean)
    for form in FORMS:
        given = form(clean)
        close(call(given), expected, 1e-12)
        np.testing.assert_array_equal(given, clean)


@pytest.mark.parametrize("entry", ENTRIES)
def test_bad_values_are_refused_by_name(entry):
    clean, call = ENTRIES[entry]
    last = np.arange(clean.size).reshape(clean.shape) == clean.size - 1
    bad = [np.where(last, np.inf, clean), clean + 1j, clean[:0], clean.astype(str)]
    if entry != "image, deblur":
        bad += [np.where(last, np.nan, clean), np.ma.array(clean, mask=last)]
    for value in bad:
        with pytest.raises((ValueError, TypeError), match=rf"\b{entry.split(',')[0]}|mask|symm"):
            call(value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sd.Gaussian(-EVEN), "spectrum has a negative"),
        (lambda: sd.Gaussian([1e12, 1, -0.9, 1]), "spectrum has a negative"),
        (lambda: sd.Gaussian([1e8, 50, 1, 1]), "spectrum is not symmetric"),
        (lambda: sd.Gaussian(CLEAN), "spectrum is not symmetric"),
        (lambda: sd.Gaussian(np.ones((4, 3)), channel_axis=-1), r"\(\*spatial, C, C\)"),
        (lambda: sd.Gaussian(np.tile([[1, 2], [2, 1]], (4, 1, 1)), channel_axis=0), "negative"),
        (lambda: sd.Gaussian(np.tile([[1, 0], [1, 1]], (4, 1, 1)), channel_axis=0), "symmetric"),
        (lambda: sd.Gaussian.from_autocovariance(np.fft.fftshift(LAGS)), "index 0"),
        (lambda: sd.Gaussian(EVEN, mean=np.ones(6)), "mean"),
        (lambda: sd.Gaussian.from_texture(np.ones((2, 2, 2, 2))), "channel_axis"),
        (lambda: sd.Problem(PRIOR, [[1]], 0), "sigma must be .* above 0"),
        (lambda: sd.Problem(PRIOR, [[1]], np.nan), "sigma"),
        (lambda: sd.Problem(PRIOR, [[0]], 1), "psf is zero"),
        (lambda: sd.Problem(PRIOR, np.ones((9, 1)), 1), "larger than the image"),
        (
            lambda: sd.Problem(sd.Gaussian.from_texture(np.ones((8, 8, 3))), [[1]], 1),
            "channel_axis",
        ),
        (lambda: sd.deblur(np.ones((8, 8, 3)), [[1]]), "channel_axis"),
        (lambda: sd.Problem(sd.Gaussian.from_texture(NOISE, 0), NOISE, 1), "PSF per channel"),
        (lambda: sd.Problem.from_transfer(PRIOR, CLEAN, 1), "transfer is not symmetric"),
        (lambda: PROBLEM.posterior(CLEAN.T), "v must have the prior's shape"),
        (lambda: sd.wasserstein(PRIOR, sd.Gaussian([1])), "one shape"),
        (lambda: sd.Schedule([1, 0.5]), "betas"),
        (lambda: sd.Schedule([0, 0.5]), "betas"),
        (lambda: sd.Schedule.linear(10**9), "steps"),
        (lambda: sd.DDIM(1.5), "eta"),
        (lambda: sd.DPS(-1), "alpha"),
        (lambda: SAMPLER.step(PROBLEM, CLEAN, CLEAN, 0), "t must be from 1 to 5"),
        (lambda: SAMPLER.run(PROBLEM, CLEAN, noise=NOISE[1:]), "noise must have shape"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_channels_go_anywhere():
    texture, results = np.random.default_rng(0).random((3, 9, 8)), []
    for axis in (0, 1, -1):
        image = np.moveaxis(texture, 0, axis)
        problem = sd.Problem(sd.Gaussian.from_texture(image, axis), [[0.7, 0.3]], 0.1)
        outputs = SAMPLER.run(problem, image, rng=0), sd.deblur(image, [[0.7, 0.3]], axis).mean
        results.append([np.moveaxis(x, axis, 0) for x in outputs])
    close(results[1:], [results[0]] * 2)


@pytest.mark.parametrize("axis", [None, -1])
def test_float32_gives_float32(axis):
    results = []
    for dtype in (np.float32, np.float64):
        x = np.random.default_rng(0).random((9, 8, 3)).astype(dtype)
        prior = sd.Gaussian.from_texture(x, axis)
        problem = sd.Problem(prior, sd.psf.disc(1, 3 if axis is None else 2), 0.1)
        law, restored = SAMPLER.law(problem, x), sd.deblur(x, problem.psf, axis)
        results.append(
            [
                prior.sample(rng=0),
                prior.mean,
                prior.denoise(x, 0.1),
                problem.observe(x, rng=0),
                law.mean,
                law.std,
                law.sample(rng=0),
                problem.posterior(x).mean,
                SAMPLER.run(problem, x, rng=0),
                SAMPLER.step(problem, x, x, 1, rng=0),
                SAMPLER.score(problem, x, x, 5),
                SAMPLER.snapshots(problem, x, [1], rng=0)[0],
                restored.mean,
                restored.std,
            ]
        )
        assert {result.dtype for result in results[-1]} == {np.dtype(dtype)}
    close(*results, 1e-4)  # float32's 1e-7, through a fit that stops at 1e-5 of its cost


def test_results_do_not_follow_the_callers_arrays():
    spectrum, mean, psf = EVEN.copy(), CLEAN.copy(), np.ones((2, 2))
    problem = sd.Problem(sd.Gaussian(spectrum, mean), psf, 1)
    spectrum[:], mean[:], psf[:] = 0, 0, 0
    close([problem.prior.spectrum, problem.prior.mean], [EVEN, CLEAN])
    assert problem.psf.all()
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(problem.prior)).mean[0] = 1


@pytest.mark.parametrize("shape", [(7,), (4, 5), (2, 3, 4), (3, 600)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_entry_of_a_spectrum_or_transfer_is_checked(shape, dtype):
    prior = sd.Gaussian(np.ones(shape))
    for at in list(np.ndindex(shape))[:: 1 + shape[-1] // 20]:
        paired = any(2 * i % n for i, n in zip(at, shape, strict=True))
        faults = [(np.nan, "finite"), (np.inf, "finite"), *[(3, "differs by up to 2\\.")] * paired]
        for value, message in faults:
            values = np.ones(shape, dtype)
            values[at] = value
            with pytest.raises(ValueError, match=f"spectrum .*{message}"):
                sd.Gaussian(values)
            waves = np.ones(shape, np.result_type(dtype, 1j))
            waves.imag[at] = value - 1
            with pytest.raises(ValueError, match=f"transfer .*{message}"):
                sd.Problem.from_transfer(prior, waves, 1)


def test_a_spectrum_from_a_float32_transform_counts_as_symmetric():
    image = np.random.default_rng(0).normal(size=(30, 21))
    single = scipy.fft.fftn(image.astype(np.complex64)).astype(complex)
    exact = np.abs(np.fft.fftn(image)) ** 2
    close(sd.Gaussian(np.abs(single) ** 2).spectrum, exact, 1e-6)  # ten times float32's round-off


def test_dense_objects_are_told_from_their_namesakes():
    matrices = sd.dense.Problem(np.zeros(2), np.eye(2), np.eye(2), 0.1)
    calls = [
        lambda: sd.compare(matrices, SAMPLER),
        lambda: sd.compare(PROBLEM, sd.dense.Sampler("DPS")),
        lambda: sd.wasserstein(PRIOR, sd.dense.posterior(matrices, [0, 0])),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=r"spectral_diff\.(\w+), got spectral_diff\.dense\.\1"):
            call()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_results_print_in_any_encoding(encoding):
    sampler = SAMPLER.replace(name="ΠGDM 北")
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    found = sd.audit(PROBLEM, CLEAN, NOISE, tolerance=0.1)
    with contextlib.redirect_stdout(stream):
        print(sd.study(PROBLEM, sampler), sampler, found, found.summary, found.assumption, sep="\n")
    stream.seek(0)
    heading, rule, row = stream.read().splitlines()[:3]
    assert heading.split()[1] == "W2"
    assert row.startswith(r"PiGDM \u5317")
    assert len(heading) == len(rule) == len(row)
