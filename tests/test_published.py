"""Each published sampler against its update, written in pixel space on matrices.

A random vector is held as a matrix: its mean, then its loadings on all the noise drawn so far.
"""

import pickle
from functools import partial, reduce
from itertools import pairwise

import numpy as np
import pytest
from cases import (
    assume_stable,
    cases,
    close,
    fixed_case,
    flat_order,
    full_rank_prior,
    observations,
    same_law,
    schedules,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from operators import blur, case_of, composed, mask, operator_cases, task_case

import spectral_diff as sd
from spectral_diff import dense

LEVELS = sd.Schedule.linear().sigmas


class Pixels:
    def __init__(self, case):
        p = case.matrices
        self.mu, self.cov, self.A, self.sigma = p.mean, p.covariance, p.operator, p.sigma
        self.v, self.eye = case.problem.observation(case.v).ravel(), np.eye(len(self.mu))
        self.psf, self.grid = getattr(case.problem, "psf", None), case.problem.prior.fourier.grid
        self.zero = np.zeros((len(self.mu), 1))
        same_shape = case.v.shape == self.grid.shape
        self.v_as_image = self.v if same_shape else np.linalg.pinv(self.A, 1e-12) @ self.v
        self.leaves_out = self.psf is None and np.count_nonzero(self.v) < len(self.mu)

    def plus(self, x, vector):
        return np.column_stack([x[:, 0] + vector, x[:, 1:]])

    def noisy(self, x, factor):
        loadings = np.column_stack(
            [x[:, 1:], factor * self.eye if np.ndim(factor) == 0 else factor]
        )
        return np.column_stack([x[:, 0], np.linalg.qr(loadings.T, mode="r").T])

    def denoised(self, x, level):
        """E[x₀ | x₀ + level·n = x]."""
        gain = self.cov @ np.linalg.inv(self.cov + level**2 * self.eye)
        return self.plus(gain @ self.plus(x, -self.mu), self.mu)

    def law(self, x):
        return dense.Gaussian(x[:, 0], x[:, 1:] @ x[:, 1:].T)


def abar(level):
    return 1 / (1 + level**2)


def diffpir(p, levels, strength, zeta):
    near = abar(LEVELS[np.argmin(np.abs(LEVELS - p.sigma))])
    b = np.sqrt(abar(levels[0]) / near)
    x = p.noisy(
        p.plus(p.zero, b * p.v_as_image), np.sqrt(max(1 - abar(levels[0]) - b**2 * (1 - near), 0))
    )
    for t, s in pairwise(levels):
        rho = strength * p.sigma**2 / t**2
        guess = p.denoised(x / np.sqrt(abar(t)), t)
        x0 = np.linalg.solve(p.A.T @ p.A + rho * p.eye, p.plus(rho * guess, p.A.T @ p.v))
        eps = (x - np.sqrt(abar(t)) * x0) / np.sqrt(1 - abar(t))
        kept = np.sqrt(abar(s)) * x0 + np.sqrt((1 - abar(s)) * (1 - zeta)) * eps
        x = p.noisy(kept, np.sqrt((1 - abar(s)) * zeta))
    return p.law(x)


def singular_system(p, cutoff):
    """(U, s, Vᵀ, whether s is kept). A blur that is a product over axes is cut axis by axis."""
    psf, spatial = p.psf, p.grid.spatial
    if psf is None:  # with a singular value for each direction of x
        padded = np.vstack([p.A, 0 * p.eye])
        left, singular, right = np.linalg.svd(padded, full_matrices=False)
        kept = singular > max(cutoff * singular[0], 1e-12)
        return left[: len(p.A)], singular * (singular > 1e-12), right, kept
    peak = np.unravel_index(np.argmax(np.abs(psf)), psf.shape)
    lines = [psf[*peak[:i], :, *peak[i + 1 :]] for i in range(psf.ndim)]
    left, singular, right = np.linalg.svd(p.A)
    kept = singular >= cutoff * singular[0]
    if np.allclose(reduce(np.multiply.outer, lines), psf * psf[peak] ** (psf.ndim - 1), 0, 1e-14):
        factors = [dense.convolution_matrix(x, (n,)) for x, n in zip(lines, spatial, strict=True)]
        factors[0] = factors[0] / psf[peak] ** (psf.ndim - 1)
        parts = [np.linalg.svd(x) for x in (np.eye(p.grid.channels), *factors)]
        left, singular, right = (reduce(np.kron, x) for x in zip(*parts, strict=True))
        kept = reduce(np.kron, [x >= cutoff * x[0] for _, x, _ in parts])
        order = flat_order(spatial, p.grid.channels, p.grid.channel_axis).ravel()
        left, right = left[order], right[:, order]
    return left, singular * (singular > 1e-12), right, kept & (singular > 1e-12)


def ddrm(p, levels, eta, eta_b, cutoff=0.03, ddnm=False):
    left, singular, right, kept = singular_system(p, cutoff)
    used = singular * kept
    safe = np.where(singular > 0, singular, 1)
    # Where s is cut, v is taken less its mean. Where it is zero, U is arbitrary, so v is not used.
    seen = left.T @ p.v - (singular - used) * (right @ p.mu)
    seen *= kept if ddnm else singular > 0
    if ddnm:
        x = p.noisy(p.zero, 1 / np.sqrt(abar(levels[0])))
    else:
        follows = used * levels[0] > p.sigma
        spread = np.sqrt(levels[0] ** 2 - (follows * p.sigma / safe) ** 2)
        x = p.noisy(p.plus(p.zero, right.T @ (follows * seen / safe)), right.T * spread)
    for t, s in pairwise(levels):
        x0 = right @ p.denoised(x, t)
        residual = p.plus(-used[:, None] * x0, seen)
        gain = np.where(used * s >= p.sigma, eta_b / safe, np.sqrt(1 - eta**2) * s / p.sigma)
        follows = (singular if ddnm else used) * s >= p.sigma
        spread = np.where(follows, np.sqrt(s**2 - (follows * eta_b * p.sigma / safe) ** 2), eta * s)
        reused = p.leaves_out * (singular == 0) * np.sqrt(1 - eta**2) * s / t
        moved = gain[:, None] * residual + reused[:, None] * (right @ x - x0)
        x = p.noisy(right.T @ (x0 + moved), right.T * spread)
    return p.law(x)


def daps(p, levels, tau, rate, count):
    x = p.noisy(p.zero, levels[0])
    for i, (t, s) in enumerate(pairwise(levels)):
        inner = np.linspace(t ** (1 / 7), 0.01 ** (1 / 7), 6) ** 7
        for high, low in pairwise(inner):
            guess = p.denoised(x, high)
            x = guess + low / high * (x - guess)
        delta, u, fresh = rate * (1 - 0.99 * i / len(levels)), x, 0 * p.eye
        slope = p.eye - delta * (2 * p.A.T @ p.A / tau**2 + p.eye / t**2)
        for _ in range(count):
            x = x + delta * (2 * p.A.T @ p.plus(-p.A @ x, p.v) / tau**2 + (u - x) / t**2)
            fresh = slope @ fresh @ slope.T + 2 * delta * p.eye
        values, vectors = np.linalg.eigh(fresh + s**2 * p.eye)
        x = p.noisy(x, vectors * np.sqrt(values))
    return p.law(x)


def falling(schedule):
    return np.append(schedule.sigmas[::-1], 0)


PSFS = {
    "asymmetric": None,
    "with zeros": np.ones((2, 1)) / 2,
    "cut along one axis": np.outer([0.51, 0.49], [0.27, 0.46, 0.27]),
    "cut as a whole": np.array([[0.13, 0.25, 0.13], [0.14, 0.22, 0.13]]),
}


@pytest.mark.parametrize("psf", PSFS.values(), ids=PSFS)
def test_the_defaults(psf):
    case = fixed_case(psf=psf, channels=2, axis=-1)
    p = Pixels(case)
    quadratic = [max(999 - int(1000 * (i / 99) ** 0.5), 0) for i in range(100)]
    karras = [
        (100 ** (1 / 7) + i / 200 * (0.1 ** (1 / 7) - 100 ** (1 / 7))) ** 7 for i in range(200)
    ]
    expected = {
        sd.DiffPIR(): diffpir(p, LEVELS[quadratic], 1.75, 0.3),
        sd.DDRM(): ddrm(p, [*LEVELS[950::-50], 0], 0.85, 1),
        sd.DDNM(): ddrm(p, [*LEVELS[990::-10], 0], 0.85, 1, ddnm=True),
        sd.DAPS(): daps(p, [*karras, 0], 0.01, 1e-4, 100),
    }
    for sampler, law in expected.items():
        same_law(sampler.law(case.problem, case.v), law)
        (row,) = sd.compare(case.problem, sampler, case.v, curves=True)
        close([row.w2, row.curve[0]], [dense.wasserstein(law, case.posterior())] * 2)


@settings(max_examples=25)
@given(cases(), schedules(), st.floats(0, 1), st.floats(0.1, 1), st.integers(0, 37))
def test_any_settings(case, schedule, x, y, count):
    p, levels = Pixels(case), falling(schedule)
    expected = {
        sd.DiffPIR(4 * y, x, schedule=schedule): diffpir(p, levels, 4 * y, x),
        sd.DDRM(x, y, schedule=schedule): ddrm(p, levels, x, y),
        sd.DDRM(x, cutoff=y / 3.1, schedule=schedule): ddrm(p, levels, x, 1, y / 3.1),
        sd.DDNM(x, cutoff=y / 3.1, schedule=schedule): ddrm(p, levels, x, 1, y / 3.1, ddnm=True),
        sd.DAPS(y, 5e-5, count, schedule=schedule): daps(p, levels, y, 5e-5, count),
    }
    for sampler, law in expected.items():
        assume_stable(sampler, case)
        same_law(sampler.law(case.problem, case.v), law)


@settings(max_examples=20)
@given(operator_cases(), schedules(), st.floats(0, 1), st.floats(0.1, 1), st.integers(0, 37))
def test_any_operator(case, schedule, x, y, count):
    p, levels = Pixels(case), falling(schedule)
    expected = {
        sd.DiffPIR(4 * y, x, schedule=schedule): diffpir(p, levels, 4 * y, x),
        sd.DDRM(x, y, cutoff=0, schedule=schedule): ddrm(p, levels, x, y, 0),
        sd.DDNM(x, cutoff=0, schedule=schedule): ddrm(p, levels, x, 1, 0, ddnm=True),
        sd.DAPS(y, 5e-5, count, schedule=schedule): daps(p, levels, y, 5e-5, count),
    }
    for sampler, law in expected.items():
        assume_stable(sampler, case)
        same_law(sampler.law(case.problem, case.v), law)


@pytest.mark.parametrize("kind", [sd.DiffPIR, sd.DDRM, sd.DDNM, sd.DAPS])
@pytest.mark.parametrize("start", [{}, {"start": sd.exact_start}], ids=["own", "exact"])
def test_a_blur_on_blocks_is_the_blur(kind, start):
    psf = PSFS["cut along one axis"]
    case = fixed_case(psf=psf, channels=2, axis=-1)
    twice = sd.ops.Blur([psf, psf], channel_axis=0)
    problems = case.problem, sd.Problem.from_operator(case.problem.prior, twice, 0.1)
    sampler = kind(**start).with_steps(8)
    one, other = (sd.compare(x, sampler, case.v, curves=True)[0] for x in problems)
    close(one.curve, other.curve)
    noise = case.rng.normal(size=(9, *case.shape))
    close(*(sampler.run(x, case.v, noise=noise) for x in problems))


@pytest.mark.parametrize("kind", [sd.DiffPIR, sd.DDRM, sd.DDNM, sd.DAPS])
@pytest.mark.parametrize("task", ["colour super-resolution", "inpainting", "box"])
def test_runs_and_steps_on_other_operators(kind, task):
    case = task_case(task)
    problem, v, sampler = case.problem, case.v, kind().with_steps(4)
    law = sampler.law(problem, v)
    noise = np.zeros((5, *law.shape))
    close(sampler.run(problem, v, noise=noise), law.mean)
    noise[4] = case.rng.normal(size=law.shape)
    longer = sampler.run(problem, v, noise=noise) - law.mean
    steps = [sampler.step(problem, v, noise[0], 1, noise=z) for z in noise[3:]]
    close(steps[1] - steps[0], longer)
    runs = [sampler.run(problem, v, rng=seed) for seed in range(12)]
    assert sd.audit(problem, v, runs, reference=sampler).passed


def test_a_blur_on_blocks_is_cut_axis_by_axis(grass):
    prior, spot = sd.Gaussian.from_texture(grass[:32, :32]), sd.ops.Blur(sd.psf.gaussian(1.5))
    problems = (sd.Problem.from_operator(prior, x, 0.02) for x in (spot, sd.ops.Decimate(1) @ spot))
    close(*(sd.compare(x, sd.DDNM())[0].w2 for x in problems))


def test_the_cut_on_a_mask_after_a_blur():
    rng = np.random.default_rng(0)
    shape = 1, 6, 8
    smooth = blur(shape, [PSFS["cut as a whole"]])
    twin = composed([smooth, mask(shape, np.array([[[True, True], [True, False]]]))])
    case = case_of(rng, full_rank_prior(rng, shape[1:], 1, None, True), shape, None, twin, 0.1)
    levels = [*LEVELS[950::-50], 0]
    same_law(
        sd.DDRM(cutoff=0.2).law(case.problem, case.v), ddrm(Pixels(case), levels, 0.85, 1, 0.2)
    )


@pytest.mark.parametrize("kind", [sd.DDRM, sd.DDNM])
def test_every_path_takes_the_cut(grass, kind):
    problem = sd.Problem(sd.Gaussian.from_texture(grass[:300, :280]), sd.psf.gaussian(1.5), 0.02)
    v, sampler = problem.observe(problem.prior.sample(rng=0), rng=1), kind()
    law = pickle.loads(pickle.dumps(sampler)).law(problem, v)
    silence = np.broadcast_to(0.0, (len(sampler.schedule) + 1, *v.shape))
    close(sampler.run(problem, v, noise=silence), law.mean)
    runs = [sampler.run(problem, v, rng=0), *sampler.snapshots(problem, v, [0], rng=1)]
    assert sd.audit(problem, v, runs, reference=sampler).passed
    assert sd.wasserstein(law, sampler.replace(cutoff=0).law(problem, v)) > 0.01
    scan = sd.compare(problem, [sampler.replace(eta=x) for x in np.linspace(0, 1, 21)])
    tuned = sd.tune(sampler, problem, "eta")
    assert sd.compare(problem, tuned)[0].w2 < 1.001 * min(row.w2 for row in scan)


def test_another_start_sees_the_true_blur():
    case = fixed_case(psf=PSFS["cut along one axis"])
    (row,) = sd.compare(case.problem, sd.DDRM(start=sd.exact_start), case.v, curves=True)
    close(row.curve[-1], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_last_level_of_pure_noise_is_the_limit(grass, dtype):
    prior = sd.Gaussian.from_texture(grass[:16, :16].astype(dtype))
    problem, v = sd.Problem(prior, np.ones((2, 2)) / 4, 0.05), grass[:16, :16].astype(dtype)
    betas = sd.Schedule.linear().respace(30).betas[:-1]
    pure, nearly = (sd.Schedule([*betas, last]) for last in (1, 1 - 1e-14))
    assert (pure.abar[-1], pure.betas[-1], pure.respace(5).abar[-1]) == (0, 1, 0)
    for kind in (sd.PiGDM, sd.CGDM, partial(sd.CGDM, solver=sd.DDIM(0)), sd.DiffPIR, sd.DDRM):
        laws = [kind(schedule=x).law(problem, v) for x in (pure, nearly)]
        assert sd.wasserstein(*laws) < 1e-5  # √α is 1e-7, and so is float32's round-off
    sampler = sd.DPS(schedule=pure)
    tuned = [sd.tune_weight(sampler, problem, per_step) for per_step in (False, True)]
    tuned.append(sd.tune_schedule(sd.CGDM(schedule=pure), problem, 30))
    errors = [row.w2 for row in sd.compare(problem, tuned)]
    assert errors == sorted(errors, reverse=True)


def test_a_start_from_the_observation_averages_right():
    case = fixed_case(spatial=(3, 4))
    sampler = sd.DiffPIR(schedule=sd.Schedule(np.full(4, 0.05)))
    each = [
        sd.compare(case.problem, sampler, v.reshape(3, 4), curves=True)[0].curve
        for v in observations(case)
    ]
    close(
        sd.compare(case.problem, sampler, curves=True)[0].curve,
        np.sqrt(np.mean(np.square(each), 0)),
    )


@given(cases() | operator_cases(), schedules())
def test_released_dps_matches_its_update(case, schedule):
    p, betas, levels = Pixels(case), schedule.betas, schedule.abar
    noise = case.rng.normal(size=(len(betas) + 1, *case.problem.prior.shape))
    y = noise[0].ravel()
    for t, z in zip(range(len(betas) - 1, -1, -1), noise[1:], strict=True):
        precision = np.linalg.inv(levels[t] * p.cov + (1 - levels[t]) * p.eye)
        jacobian, centred = np.sqrt(levels[t]) * p.cov @ precision, y - np.sqrt(levels[t]) * p.mu
        e = p.v - p.A @ (p.mu + jacobian @ centred)
        y = (y - betas[t] * precision @ centred) / np.sqrt(1 - betas[t])
        y += (t > 0) * np.sqrt(
            betas[t]
        ) * z.ravel() + 0.3 * jacobian.T @ p.A.T @ e / np.linalg.norm(e)
    close(sd.ReleasedDPS(schedule=schedule).run(case.problem, case.v, noise=noise), y)


def test_released_dps_says_why_it_has_no_law(problem, v):
    sampler = sd.ReleasedDPS()
    for call in (lambda: sampler.law(problem, v), lambda: sd.compare(problem, [sampler])):
        with pytest.raises(TypeError, match="no Gaussian law"):
            call()
