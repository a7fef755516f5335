"""Functions on images, and the same functions run on dense matrices."""

import math
from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

from spectral_diff import dense


class Matrices:
    """A model whose images are matrices: a mean, and then its loadings on `width` noises."""

    def __init__(self, case, width):
        p = case.matrices
        self.cov, self.H, self.sigma = p.covariance, p.operator, p.sigma
        self.width, self.drawn, self.calls, self.states = width, 0, 0, []
        self.mean = self.constant(p.mean)
        v = case.v.ravel()
        if hasattr(case.problem, "pipeline"):  # hidden values of v count as zero
            v = case.problem.observation(case.v).ravel()
        self.v = self.constant(v)

    def constant(self, values):
        return np.column_stack([values, np.zeros((len(values), self.width))])

    def jacobian(self, s):
        return self.cov @ np.linalg.inv(self.cov + s**2 * np.eye(len(self.cov)))

    def denoise(self, x, s):
        self.calls += 1
        return self.mean + self.jacobian(s) @ (x - self.mean)

    def vjp(self, x, s, u):
        return self.jacobian(s).T @ u

    def A(self, x):
        return self.H @ x

    def At(self, y):
        return self.H.T @ y

    def solve(self, y, a, b, level=None):
        D = np.eye(len(self.cov)) if level is None else level**2 * self.jacobian(level)
        return np.linalg.solve(a * self.H @ D @ self.H.T + b * np.eye(len(y)), y)

    def spectral(self, f, y):
        left, singular, _ = np.linalg.svd(self.H)
        g = np.pad(np.where(singular > 1e-12, singular, 0) ** 2, (0, len(left) - len(singular)))
        with np.errstate(divide="ignore"):
            return (left * f(g)) @ left.T @ y

    def noise(self, like=None):
        size = len(self.cov if like is None else like)
        self.drawn += size
        return np.eye(size, 1 + self.width, 1 + self.drawn - size)

    def report(self, x, s):
        self.states.append((law_of(x / math.sqrt(1 + s**2)), 1 / (1 + s**2)))


def law_of(x):
    return dense.Gaussian(x[:, 0], x[:, 1:] @ x[:, 1:].T)


def on_matrices(sampler, case):
    """The model after a call, with its `law`. A first call counts the noises."""
    sigmas = [*sampler.schedule.sigmas[::-1], sampler.schedule.final]
    width = 0
    for _ in range(2):
        m = Matrices(case, width)
        m.output = sampler.function(m, m.v.copy(), sigmas, **sampler.params)
        m.law = law_of(m.output)
        width = m.drawn
    return m


def pigdm(m, v, sigmas, *, weight):
    """ΠGDM under DDPM, in the variables of its paper."""
    y = m.noise()
    for s, s_next in pairwise(sigmas):
        abar = 1 / (1 + s**2)
        alpha = abar * (1 + s_next**2)
        x = y / math.sqrt(abar)
        m.report(x, s)
        x0 = m.denoise(x, s)
        e = m.solve(v - m.A(x0), s**2 * abar, m.sigma**2)
        score = ((x0 - x) / s**2 + weight * m.vjp(x, s, m.At(e))) / math.sqrt(abar)
        y = (y + (1 - alpha) * score) / math.sqrt(alpha) + math.sqrt(1 - alpha) * m.noise()
    return y


OPERATIONS = ["sum", "sum", "in_place", "denoise", "vjp", "A", "At", "solve", "level", "spectral"]
OPERATIONS += ["noise", "mix", "report"]
instructions = st.tuples(
    st.sampled_from(OPERATIONS), st.integers(0, 99), st.integers(0, 99), st.floats(0.1, 1.5)
)
programs = st.lists(instructions, min_size=3, max_size=30)


def interpret(program, same_shape):
    """The function that a list of instructions stands for. It returns a sum of all its images."""

    def function(m, v, sigmas):
        images, observations = [m.noise()], [v]
        for operation, i, j, c in program:
            x, other = images[~i % len(images)], images[j % len(images)]
            y = observations[~i % len(observations)]
            either = images if i % 3 else observations
            match operation:
                case "sum":
                    either.append(c * either[-1] - either[j % len(either)] / 2)
                case "in_place":
                    either.append(either[-1])
                    either[-1] *= -c / 2
                    either[-1] += either[j % len(either)]
                case "denoise":
                    images.append(m.denoise(x, c))
                case "vjp":
                    images.append(m.vjp(other, c, x))
                case "A":
                    observations.append(m.A(x))
                case "At":
                    images.append(m.At(y))
                case "solve":
                    observations.append(c * m.solve(y, j / 50, c))
                case "level":
                    observations.append(c * m.solve(y, j / 50, c, level=1 / c))
                case "spectral":
                    observations.append(m.spectral(lambda g: np.cos(c * g), y))  # noqa: B023
                case "noise":
                    either.append(c * m.noise(like=either[0]))
                case "mix" if same_shape:
                    either.append(c * x - y if j % 2 else (images if i % 2 else observations)[-1])
                case "report":
                    m.report(x, c)
        m.report(images[-1], 0.5)
        return (sum(images) + m.At(sum(observations))) / len(program)

    return function
