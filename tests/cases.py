"""Small problems, each built twice: for the Fourier path, and on matrices with no FFT."""

import math
from dataclasses import dataclass

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import spectral_diff as sd
from spectral_diff import dense


@dataclass
class Case:
    problem: sd.Problem
    matrices: dense.Problem
    v: np.ndarray
    rng: np.random.Generator

    @property
    def shape(self):
        return self.v.shape

    def posterior(self):
        return dense.posterior(self.matrices, self.v.ravel())


def close(actual, expected, tolerance=1e-9):
    """Agreement relative to the largest value, or to 1: round-off is not relative per entry."""
    expected = np.ravel(expected)
    atol = tolerance * max(1, np.abs(expected).max())
    np.testing.assert_allclose(np.ravel(actual), expected, rtol=0, atol=atol)


def explicit(gaussian):
    columns = [gaussian.covariance(e.reshape(gaussian.shape)) for e in np.eye(gaussian.mean.size)]
    return dense.Gaussian(gaussian.mean.ravel(), np.reshape(columns, (len(columns), -1)).T)


def same_law(gaussian, expected):
    close(gaussian.mean, expected.mean)
    close(explicit(gaussian).covariance, expected.covariance)
    close(gaussian.std**2, np.diag(expected.covariance))


def flat_order(spatial, channels, axis):
    """The indices that turn a channels-first vector into the user's layout."""
    index = np.arange(channels * math.prod(spatial)).reshape(channels, *spatial)
    return index[0] if axis is None else np.moveaxis(index, 0, axis)


def periodic_component(u):
    """Moisan's definition, solved on matrices."""
    index, periodic, inner = np.arange(u.size).reshape(u.shape), *np.zeros((2, u.size, u.size))
    for at in np.ndindex(u.shape):
        for axis in range(u.ndim):
            for move in (-1, 1):
                there = np.add(at, move * np.eye(u.ndim, dtype=int)[axis])
                inside = 0 <= there[axis] < u.shape[axis]
                for matrix in (periodic, inner) if inside else (periodic,):
                    matrix[index[at], index[tuple(there % u.shape)]] += 1
                    matrix[index[at], index[at]] -= 1
    return (np.linalg.pinv(periodic, 1e-10) @ inner @ u.ravel()).reshape(u.shape) + u.mean()


def circulant(values):
    return dense.convolution_matrix(np.fft.fftshift(values), values.shape)


def texture_prior(rng, spatial, channels, axis, periodic, stripes):
    u = rng.random((channels, *spatial))
    if stripes:  # most of the spectrum is then exactly zero
        u = np.broadcast_to(u[..., :1], u.shape)
    order = flat_order(spatial, channels, axis)
    prior = sd.Gaussian.from_texture(u.ravel()[order], axis, periodic)
    planes = [periodic_component(x) if periodic else x for x in u]
    factor = np.vstack([circulant(x - x.mean()) / math.sqrt(x.size) for x in planes])
    return prior, np.repeat([x.mean() for x in u], u[0].size), factor


def full_rank_prior(rng, spatial, channels, axis, image_mean):
    filters = rng.normal(size=(channels, channels, *spatial)) / (3 * math.prod(spatial) ** 0.5)
    waves = np.moveaxis(np.fft.fftn(filters, axes=range(2, filters.ndim)), (0, 1), (-2, -1))
    spectrum = waves @ waves.conj().swapaxes(-1, -2)
    order = flat_order(spatial, channels, axis)
    levels = rng.normal(size=channels)
    mean = rng.normal(size=order.size) if image_mean else np.repeat(levels, math.prod(spatial))
    spectrum = spectrum[..., 0, 0].real if axis is None else spectrum
    prior = sd.Gaussian(spectrum, mean[order] if image_mean else levels, channel_axis=axis)
    return prior, mean, np.block([[circulant(x) for x in row] for row in filters])


@st.composite
def layouts(draw):
    ndim = draw(st.integers(1, 3))
    spatial = tuple(draw(st.integers(1, (11, 5, 3)[ndim - 1])) for _ in range(ndim))
    axis = draw(st.sampled_from([None, None, -1, 0, 1]))
    return spatial, 1 if axis is None else draw(st.integers(1, 3)), axis


@st.composite
def cases(draw, layout=None):
    spatial, channels, axis = layout or draw(layouts())
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    if draw(st.booleans()):
        assume(math.prod(spatial) > 1)
        stripes = draw(st.booleans()) and math.prod(spatial[:-1]) > 1
        built = texture_prior(rng, spatial, channels, axis, draw(st.booleans()), stripes)
    else:
        built = full_rank_prior(rng, spatial, channels, axis, draw(st.booleans()))
    prior, mean, factor = built
    sides = [draw(st.integers(1, n)) for n in spatial]
    psf = np.ones(sides) if draw(st.booleans()) else rng.random(sides) - 0.2  # a box has zeros
    psf /= np.abs(psf).sum()
    sigma, order = draw(st.floats(0.05, 1)), flat_order(spatial, channels, axis).ravel()
    blur = np.kron(np.eye(channels), dense.convolution_matrix(psf, spatial))[order][:, order]
    matrices = dense.Problem(mean[order], factor[order] @ factor[order].T, blur, sigma)
    return Case(sd.Problem(prior, psf, sigma), matrices, rng.normal(0.5, 0.5, prior.shape), rng)


@st.composite
def schedules(draw):
    kind = draw(st.sampled_from([sd.Schedule.linear, sd.Schedule.scaled_linear]))
    steps = draw(st.integers(1, 12))
    if draw(st.booleans()):
        return sd.Schedule(np.random.default_rng(steps).uniform(1e-4, 0.3, steps))
    return kind(200).respace(steps, draw(st.sampled_from(["linspace", "leading", "trailing"])))


@st.composite
def samplers(draw):
    """A guided sampler and its dense twin."""
    kind, schedule = draw(st.sampled_from([sd.DPS, sd.PiGDM, sd.CGDM])), draw(schedules())
    eta, final = draw(st.none() | st.floats(0, 1)), draw(st.booleans())
    weight = draw(st.floats(0, 0.05 if kind is sd.DPS else 1.2))
    if draw(st.booleans()):
        weight = weight * np.linspace(1, 0.3, len(schedule))
    solver = sd.DDPM(final) if eta is None else sd.DDIM(eta)
    sampler = kind(weight=weight, schedule=schedule, solver=solver)
    return sampler, dense.Sampler(sampler.name, weight, schedule.betas, eta, final)


def assume_stable(sampler, case):
    assume(not sd.compare(case.problem, sampler)[0].diverged)


def observations(case):
    """Equally weighted observations with the true mean and covariance: exact for quadratics."""
    p = case.matrices
    cov = p.operator @ p.covariance @ p.operator.T + p.sigma**2 * np.eye(len(p.operator))
    spokes = np.linalg.cholesky(cov).T * math.sqrt(len(cov))
    return p.operator @ p.mean + np.vstack([spokes, -spokes])


def fixed_case(seed=0, spatial=(4, 5), channels=1, axis=None, psf=None, sigma=0.1):
    rng = np.random.default_rng(seed)
    prior, mean, factor = texture_prior(rng, spatial, channels, axis, False, False)
    psf = rng.dirichlet(np.ones(6)).reshape(2, 3) if psf is None else psf
    order = flat_order(spatial, channels, axis).ravel()
    blur = np.kron(np.eye(channels), dense.convolution_matrix(psf, spatial))[order][:, order]
    matrices = dense.Problem(mean[order], factor[order] @ factor[order].T, blur, sigma)
    return Case(sd.Problem(prior, psf, sigma), matrices, rng.random(prior.shape), rng)


def noised(law, abar):
    identity = np.eye(len(law.mean))
    return dense.Gaussian(math.sqrt(abar) * law.mean, abar * law.covariance + (1 - abar) * identity)


def support_of(case):
    values, vectors = np.linalg.eigh(case.matrices.covariance)
    return vectors[:, values > 1e-13 * values[-1]]


def project(law, basis):
    return dense.Gaussian(basis.T @ law.mean, basis.T @ law.covariance @ basis)


def dense_curve(case, twin, v, start=None, basis=None, truth=None):
    """W₂ at each t to the noised posterior of `truth`, or of the case itself."""
    posterior = dense.posterior((truth or case).matrices, v)
    levels = np.append(1, np.cumprod(1 - twin.betas))
    laws = list(dense.laws(twin, case.matrices, v, start))[::-1]
    pairs = [(law, noised(posterior, abar)) for law, abar in zip(laws, levels, strict=True)]
    if basis is not None:
        pairs = [[project(law, basis) for law in pair] for pair in pairs]
    return np.array([dense.wasserstein(*pair) for pair in pairs])


def dense_kl(first, second):
    ratio = np.linalg.solve(second.covariance, first.covariance)
    gap = first.mean - second.mean
    surprise = np.trace(ratio) + gap @ np.linalg.solve(second.covariance, gap)
    return (surprise - len(gap) - np.linalg.slogdet(ratio)[1]) / 2
