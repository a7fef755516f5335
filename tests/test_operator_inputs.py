"""General operators as users bring them: arrays, mistakes, units, threads and Ctrl-C."""

import pickle
import signal
import tracemalloc
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import close, same_law
from operators import BAYER, task_case

import spectral_diff as sd
from spectral_diff.backends.blocks.steps import Steps
from spectral_diff.ops import Blur, Decimate, Mask, Mix

SHORT = sd.Schedule.linear().respace(10)
GREY = sd.Gaussian.matern((12, 16), 2, std=0.2, mean=0.5)
COLOUR = sd.Gaussian.from_texture(np.random.default_rng(0).random((12, 16, 3)), -1)
TILE = np.array([[True, False], [True, True]])


def problem_of(operator, prior=GREY):
    return sd.Problem.from_operator(prior, operator, 0.05)


def test_hidden_values_are_ignored_whatever_they_hold():
    problem = problem_of(Mask(TILE))
    seen = np.tile(TILE, (6, 8))
    v = problem.observe(GREY.sample(rng=0), rng=1)
    assert np.array_equal(v != 0, seen)
    expected = problem.posterior(v).mean
    for other in (np.where(seen, v, np.nan), np.where(seen, v, 9), np.ma.array(v, mask=~seen)):
        assert np.array_equal(problem.posterior(other).mean, expected)
        assert np.array_equal(problem.adjoint(other), v)
    with pytest.raises(ValueError, match="144 values of v are NaN"):
        problem.posterior(np.where(seen, np.nan, v))


def test_masks_in_other_forms_are_the_same_operator():
    x = COLOUR.sample(rng=0)
    for tile in (
        255 * TILE.astype(np.uint8),
        TILE.tolist(),
        np.tile(TILE, (6, 8)),
        TILE[..., None],
        TILE[None, ..., None],
    ):
        problem = problem_of(Mask(tile), COLOUR)
        assert problem.cell == (2, 2)
        assert np.array_equal(problem.blur(x), x * np.tile(TILE, (6, 8))[..., None])
    as_the_image = Mask(np.moveaxis(BAYER, 0, -1))
    assert np.array_equal(as_the_image(x, -1), Mask(BAYER, channel_axis=0)(x, -1))


def test_observations_in_other_forms_give_the_same_law():
    problem = problem_of(Mix([0.3, 0.6, 0.1]), COLOUR)
    v = problem.observe(COLOUR.sample(rng=0), rng=1)
    assert v.shape == (12, 16, 1)
    sampler = sd.CGDM(schedule=SHORT)
    law = sampler.law(problem, v)
    for other in (v[..., 0], v[None], np.asfortranarray(v), v.tolist()):
        close(sampler.law(problem, other).mean, law.mean, 1e-14)
    single = sampler.law(problem, v.astype(np.float32))
    assert {x.dtype for x in (single.mean, single.std, single.sample())} == {np.dtype(np.float32)}
    close(single.mean, law.mean, 1e-6)  # float32


def test_units_and_ranges_move_the_results():
    case = task_case("colour super-resolution")
    problem, v = case.problem, case.v
    moved, w = sd.convert(problem, v, source=(0, 1), target=(-1, 1))
    close(moved.posterior(w).mean, 2 * problem.posterior(v).mean - 1)
    bytes_, b = sd.convert(problem, v, source=(0, 1), target=(0, 255), data_range=255)
    sampler = sd.CGDM(schedule=SHORT)
    close(sampler.law(bytes_, b).mean, 255 * sampler.law(problem, v).mean)
    close(sampler.law(bytes_, b).std, 255 * sampler.law(problem, v).std)
    close(sampler.run(bytes_, b, rng=0), 255 * sampler.run(problem, v, rng=0))


SR = problem_of(Decimate(4))
LOW = np.zeros((3, 4))
LARGE = sd.Gaussian.matern((1024, 1024), 2)


def kinked(lam, g, sigma2, t):
    return min(t.u * g, 0.1) + sigma2


def by_lam(lam, g, sigma2, t):
    return t.u * lam + sigma2


def from_v(lam, g, sigma2, t):
    return 0, 1, 0, 1


MISTAKES = {
    "an image of 10×15 or 15×20": lambda: problem_of(Decimate(5)),
    "every 16×16 pixels": lambda: problem_of(Blur(np.ones((3, 3))) @ Decimate(16)),
    "name it with `channel_axis`": lambda: Decimate(2)(COLOUR.mean),
    "in order and no longer": lambda: problem_of(Mask(np.eye(16, 12))),
    "use Problem.from_operator": lambda: sd.Problem(GREY, Mask(TILE), 1),
    "pass channel_axis=0": lambda: Blur([np.ones((3, 3)), np.ones((5, 5))]),
    "pass sigma=2e-06": lambda: sd.Problem.from_operator(GREY, Mask(TILE), 1e-8),
    "every 6×6 pixels.*12×12 or 12×18": lambda: problem_of(Mask(np.eye(3)) @ Decimate(2)),
    r"must have shape \(3, 4\).*shape of x": lambda: SR.posterior(np.zeros((12, 16))),
    r"must have shape \(3, 4\).*got \(4, 3\)": lambda: sd.CGDM().law(SR, LOW.T),
    "lower resolution.*Decimate": lambda: sd.Problem(GREY, [[1]], 1).posterior(LOW),
    "without −f": lambda: sd.Problem.from_transfer(GREY, np.arange(192).reshape(12, 16) < 20, 1),
    "1,048,576 values.*GiB": lambda: problem_of(Mask(np.eye(1024)), LARGE),
    "not stationary.*maps=True": lambda: SR.posterior(LOW).spectrum,
    "cannot be a prior": lambda: sd.Problem(SR.posterior(LOW), [[1]], 1),
    "no single PSF": lambda: SR.psf,
    "from_v is a scalar rule.*sd.Traced": lambda: sd.compare(SR, sd.Affine(from_v)),
    "`from_v`.*own start": lambda: sd.DDRM(start=from_v).run(SR, LOW),
    "`kinked` is not of the form": lambda: sd.Guided(kinked).law(SR, LOW),
    "`by_lam` is not of the form": lambda: sd.Guided(by_lam).law(SR, LOW),
    "`from_v`.*exact_start": lambda: sd.PiGDM(start=from_v).law(SR, LOW),
    "Call `step`": lambda: sd.PiGDM().snapshots(SR, LOW, [0]),
    "DPS diverges": lambda: sd.DPS(30).law(problem_of(Mask(TILE)), GREY.mean),
    "the same values": lambda: sd.compare(SR, sd.CGDM(), truth=problem_of(Decimate(2))),
    "must come from sd.ops": lambda: problem_of(np.ones((3, 3))),
    "call A": lambda: Decimate(2) @ GREY.mean,
    "factor must be an integer": lambda: Decimate(1.5),
    "has 3 factors": lambda: problem_of(Decimate((2, 2, 2))),
    "Compare it with a threshold": lambda: Mask([0, 0.5, 1]),
    "nothing is seen": lambda: Mask([False]),
    "hides every value": lambda: problem_of(Mask(TILE) @ Mask(~TILE)),
    "name its own `channel_axis`": lambda: problem_of(Mask(BAYER)),
    "needs an image with a `channel_axis`": lambda: problem_of(Mix([1, 1, 1])),
    "has 2 PSFs": lambda: problem_of(Blur(np.ones((2, 3, 3)), 0), COLOUR),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises((ValueError, TypeError, MemoryError, sd.DivergenceError), match=message):
        MISTAKES[message]()


def test_a_law_that_ties_only_channels_is_stationary():
    case = task_case("colourisation", full_rank=True)
    posterior = case.problem.posterior(case.v)
    same_law(sd.Gaussian(posterior.spectrum, posterior.mean, channel_axis=-1), case.posterior())
    assert not hasattr(SR.posterior(LOW), "spectrum")


def test_results_do_not_depend_on_threads_and_pickle(grass, threads):
    problem = problem_of(Decimate(2), sd.Gaussian.from_texture(grass[:64, :64]))
    v, sampler = grass[:32, :32], sd.CGDM(schedule=SHORT)

    def results(problem, solution, posterior):
        draws = (
            solution.law(v).sample(rng=0),
            posterior.sample(rng=0),
            sampler.run(problem, v, rng=0),
        )
        return np.array([*draws, posterior.std])

    threads(1)
    made = problem, sampler.solve(problem), problem.posterior(v)
    expected = results(*made)
    threads(3)
    assert np.array_equal(results(problem, sampler.solve(problem), problem.posterior(v)), expected)
    assert np.array_equal(results(*pickle.loads(pickle.dumps(made))), expected)


@pytest.mark.parametrize("side", [4, 12])
def test_ctrl_c_stops_either_engine(side, threads):
    threads(2)
    problem = problem_of(Mask(np.eye(side)), sd.Gaussian.matern((48, 48), 2, std=0.1))
    taken = []
    slopes = Steps.slopes

    def noted(steps, lam, rows, *others):
        taken.append(len(steps.table[rows]))
        if len(taken) == 5:
            signal.raise_signal(signal.SIGINT)
        return slopes(steps, lam, rows, *others)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with mock.patch.object(Steps, "slopes", noted), pytest.raises(KeyboardInterrupt):
        sd.CGDM(schedule=sd.Schedule.linear(10**6, 1e-6, 1e-5)).law(problem, np.zeros((48, 48)))
    signal.signal(signal.SIGINT, previous)
    assert sum(taken) < 10**6  # of that many for each of several parts


def test_memory_does_not_grow_with_the_steps():
    problem = problem_of(Decimate(4), sd.Gaussian.matern((128, 128), 2, std=0.1))
    peaks = []
    for steps in (10, 500, 5000):
        sampler = sd.CGDM(schedule=sd.Schedule.linear(steps))
        tracemalloc.start()
        sampler.law(problem, np.zeros((32, 32)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2**21  # a value for each mode and step would be 300 MB


@pytest.mark.parametrize("task", ["colour super-resolution", "colourisation", "Bayer", "box"])
def test_the_gallery_shows_the_observation_at_the_images_size(task):
    plt.switch_backend("agg")
    case = task_case(task)
    laws = {"CGDM": sd.CGDM(schedule=SHORT).law(case.problem, case.v)}
    figure = sd.plot.gallery(case.problem.posterior(case.v), laws, observation=case.v)
    (shown,) = (x.images[0].get_array() for x in figure.axes if x.get_title() == "observation")
    assert shown.shape[:2] == case.problem.prior.grid.spatial
    plt.close(figure)
