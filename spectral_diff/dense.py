"""The reference: the same samplers on explicit matrices, for any Σ and A.

Images are flat vectors of d values. Nothing here uses an FFT or numba, or shares code with the
rest of the package, so that each can check the other. A step costs O(d³).

The model is that of Pierret and Galerne (arXiv 2507.07008).
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

__all__ = ["Affine", "Gaussian", "Problem", "Sampler", "convolution_matrix", "law", "laws",
           "posterior", "run", "score", "step", "wasserstein"]  # fmt: skip

_MATRICES = 16  # d×d arrays alive at once, LAPACK's included


class Gaussian(NamedTuple):
    """N(mean, covariance)."""

    mean: NDArray
    covariance: NDArray


@dataclass(frozen=True, eq=False)
class Problem:
    """x ~ N(mean, covariance), and v = operator @ x + sigma·n. The operator need not be square."""

    mean: NDArray
    covariance: NDArray
    operator: NDArray
    sigma: float

    def __post_init__(self) -> None:
        _require_room(max(np.size(self.mean), *np.shape(self.operator)))
        d = np.size(self.mean)
        m = len(self.operator)
        for name, shape in {"mean": (d,), "covariance": (d, d), "operator": (m, d)}.items():
            object.__setattr__(self, name, _checked(getattr(self, name), name, shape))
        if not 0 < self.sigma < np.inf:
            raise ValueError(f"sigma must be a finite number above 0, got {self.sigma}.")
        _factor(self.covariance)


@dataclass(frozen=True, eq=False)
class Sampler:
    """A guided chain. `eta` = None is DDPM; a number is DDIM. `betas` has β₁ first."""

    name: Literal["DPS", "PiGDM", "CGDM"]
    weight: Any = 1.0
    betas: NDArray = field(default_factory=lambda: np.linspace(1e-4, 0.02, 1000))
    eta: float | None = None
    final_noise: bool = True

    def __post_init__(self) -> None:
        if self.name not in ("DPS", "PiGDM", "CGDM"):
            raise ValueError(f"name must be DPS, PiGDM or CGDM, got {self.name!r}.")
        object.__setattr__(self, "betas", _checked(self.betas, "betas", (np.size(self.betas),)))
        _checked(self.weight, "weight", self.betas.shape if np.ndim(self.weight) else ())
        if self.eta is not None and not 0 <= self.eta <= 1:
            raise ValueError(f"eta must be from 0 to 1, or None for DDPM; got {self.eta}.")
        if not ((self.betas > 0) & (self.betas < 1)).all():
            raise ValueError("betas must lie strictly between 0 and 1.")

    @property
    def steps(self) -> int:
        """T."""
        return len(self.betas)

    def matrices(self, problem: Problem, v: Any, t: int) -> tuple[NDArray, NDArray, float]:
        """(B, b, c), where y_{t−1} = B y_t + b + c z."""
        M, m = _score(self, problem, v, t)
        beta = self.betas[t - 1]
        root = np.sqrt(1 - beta)
        identity = np.eye(len(m))
        if self.eta is None:
            c = np.sqrt(beta) if t > 1 or self.final_noise else 0.0
            return (identity + beta * M) / root, beta * m / root, c
        # DDIM: √ᾱ′ x̂₀ + √(u′ − c²) ε̂, with x̂₀ = (y + u s)/√ᾱ and ε̂ = −√u s.
        u = _level(self, t)[1]
        u_prev = _level(self, t - 1)[1]
        c = self.eta * np.sqrt(beta * u_prev / u)
        along = u / root - np.sqrt(u * max(u_prev - c**2, 0))
        return identity / root + along * M, along * m, c


@dataclass(frozen=True, eq=False)
class Affine:
    """Any chain whose steps are written on matrices.

    Args:
        matrices: A function of (problem, v, t) that returns (B, b, C), for the step
            y_{t−1} = B y_t + b + C z, with white noise z. C is a matrix or a number. B need not be
            square, so a multistep solver can stack its history in y, and drop it at the last step.
        steps: T. The steps are taken from t = T down to 1.
    """

    matrices: Callable[[Problem, NDArray, int], tuple[Any, Any, Any]]
    steps: int

    def __post_init__(self) -> None:
        if not callable(self.matrices):
            raise TypeError(f"matrices must be a function, got {self.matrices!r}.")
        if not isinstance(self.steps, int | np.integer) or self.steps < 1:
            raise ValueError(f"steps must be an integer from 1 up, got {self.steps!r}.")


def convolution_matrix(psf: Any, shape: tuple[int, ...]) -> NDArray:
    """Periodic convolution on arrays of `shape`, with the PSF's origin at n // 2."""
    psf = _checked(psf, "psf", np.shape(psf))
    size = int(np.prod(shape))
    _require_room(size)
    if psf.ndim != len(shape):
        raise ValueError(f"psf must have an axis for each of {shape}, got shape {psf.shape}.")
    matrix = np.zeros((size, size))
    index = np.arange(size).reshape(shape)
    for at in np.ndindex(psf.shape):
        source = np.roll(index, np.subtract(at, np.array(psf.shape) // 2), range(psf.ndim))
        matrix[index, source] += psf[at]
    return matrix


def posterior(problem: Problem, v: Any) -> Gaussian:
    """The law of x given v. With Σ = F Fᵀ, its covariance is F (I + Fᵀ Aᵀ A F/σ²)⁻¹ Fᵀ."""
    mu = problem.mean
    A = problem.operator
    F = _factor(problem.covariance)
    residual = _checked(v, "v", (len(A),)) - A @ mu
    seen = A @ F / problem.sigma
    precision = np.eye(len(mu)) + seen.T @ seen
    shift = F @ np.linalg.solve(precision, seen.T @ residual) / problem.sigma
    return Gaussian(mu + shift, F @ np.linalg.solve(precision, F.T))


def _level(sampler: Sampler, t: int) -> tuple[float, float]:
    """ᾱ_t and 1 − ᾱ_t."""
    log_abar = np.log1p(-sampler.betas[:t]).sum()
    return np.exp(log_abar), -np.expm1(log_abar)


def _score(sampler: Sampler, problem: Problem, v: Any, t: int) -> tuple[NDArray, NDArray]:
    """(M, m), where s_t(y) = M y + m."""
    _require_step(sampler, t)
    mu = problem.mean
    cov = problem.covariance
    A = problem.operator
    abar, u = _level(sampler, t)
    precision = np.linalg.inv(abar * cov + u * np.eye(len(mu)))
    jacobian = np.sqrt(abar) * cov @ precision  # x̂₀(y) = μ + jacobian (y − √ᾱ μ)
    seen = A @ jacobian
    C = problem.sigma**2 * np.eye(len(A))
    if sampler.name == "PiGDM":
        C += u * A @ A.T
    elif sampler.name == "CGDM":
        C += u / np.sqrt(abar) * seen @ A.T
    pull = np.broadcast_to(sampler.weight, sampler.betas.shape)[t - 1] * np.linalg.solve(C, seen).T
    M = -precision - pull @ seen
    return M, pull @ (_checked(v, "v", (len(A),)) - A @ mu) - np.sqrt(abar) * M @ mu


def _require_step(sampler: Sampler | Affine, t: int) -> None:
    if t < 1 or t > sampler.steps:
        raise ValueError(f"t must be from 1 to {sampler.steps}, got {t}.")


def _step(
    sampler: Sampler | Affine, problem: Problem, v: Any, t: int
) -> tuple[NDArray, NDArray, NDArray]:
    """A step's (B, b, C) as matrices. They may have overflowed."""
    _require_step(sampler, t)
    v = _checked(v, "v", (len(problem.operator),))
    returned = sampler.matrices(problem, v, t)
    parts = [np.asarray(x) for x in returned] if isinstance(returned, tuple | list) else []
    if len(parts) != 3 or any(x.dtype.kind not in "biuf" for x in parts):
        raise ValueError(f"At t = {t}, matrices must return (B, b, C), each of real numbers.")
    B, b, C = parts
    if C.ndim == 0:
        C = C * np.eye(b.size)
    if b.ndim != 1 or B.shape[:-1] != b.shape or C.shape[:-1] != b.shape:
        raise ValueError(
            f"At t = {t}, (B, b, C) must have the shapes (k, any), (k,) and (k, any); "
            f"got {B.shape}, {b.shape} and {C.shape}."
        )
    return B, b, C


def score(sampler: Sampler, problem: Problem, v: Any, y: Any, t: int) -> NDArray:
    """The guided score s_t(y)."""
    if not isinstance(sampler, Sampler):
        raise TypeError(f"Only a dense.Sampler has a score, got {type(sampler).__name__}.")
    M, m = _score(sampler, problem, v, t)
    return M @ _checked(y, "y", m.shape) + m


def step(
    sampler: Sampler | Affine, problem: Problem, v: Any, y: Any, t: int, noise: Any
) -> NDArray:
    """y_{t−1}, from y_t and the step's noise."""
    B, b, C = _step(sampler, problem, v, t)
    return B @ _checked(y, "y", B.shape[1:]) + b + C @ _checked(noise, "noise", C.shape[1:])


def run(sampler: Sampler | Affine, problem: Problem, v: Any, noise: Any) -> NDArray:
    """y₀, where noise[0] is y_T and noise[i] is the z of the i-th step taken."""
    if len(noise) != sampler.steps + 1:
        raise ValueError(f"noise must hold {sampler.steps + 1} vectors, got {len(noise)}.")
    y, *later = noise
    for t, z in zip(range(sampler.steps, 0, -1), later, strict=True):
        y = step(sampler, problem, v, y, t, z)
    return y


def laws(
    sampler: Sampler | Affine, problem: Problem, v: Any, start: Gaussian | None = None
) -> Iterator[Gaussian]:
    """The laws of y_T, …, y₀. The start is N(0, I) by default."""
    size = len(problem.mean)
    mean, covariance = start or Gaussian(np.zeros(size), np.eye(size))
    yield Gaussian(mean, covariance)
    for t in range(sampler.steps, 0, -1):
        B, b, C = _step(sampler, problem, v, t)
        if B.shape[1] != len(mean):
            raise ValueError(f"At t = {t}, y has {len(mean)} values, but B has shape {B.shape}.")
        mean = B @ mean + b
        covariance = B @ covariance @ B.T + C @ C.T
        yield Gaussian(mean, covariance)


def law(
    sampler: Sampler | Affine, problem: Problem, v: Any, start: Gaussian | None = None
) -> Gaussian:
    """The law of y₀. It is returned even if the chain diverges."""
    return deque(laws(sampler, problem, v, start), maxlen=1)[0]


def wasserstein(first: Gaussian, second: Gaussian) -> float:
    """W₂. With Σ = F Fᵀ, the spread is ‖F₁ − F₂ Q‖, where Q is the polar factor of F₂ᵀ F₁."""
    d = np.size(first[0])
    _require_room(d)
    means = [_checked(x[0], "mean", (d,)) for x in (first, second)]
    one, other = (_factor(_checked(x[1], "covariance", (d, d))) for x in (first, second))
    left, _, right = np.linalg.svd(other.T @ one)
    spread = np.linalg.norm(one - other @ left @ right)
    return float(np.hypot(np.linalg.norm(means[0] - means[1]), spread))


def _factor(covariance: NDArray) -> NDArray:
    """F with F Fᵀ = covariance. Eigenvalues below 1e-13 of the largest are round-off."""
    values, vectors = np.linalg.eigh((covariance + covariance.T) / 2)
    if max(-values[0], np.abs(covariance - covariance.T).max()) > 1e-6 * np.abs(values).max():
        raise ValueError("covariance must be symmetric, with no negative eigenvalue.")
    return vectors * np.sqrt(np.where(values > 1e-13 * values[-1], values, 0))


def _checked(value: Any, name: str, shape: tuple[int, ...]) -> NDArray:
    array = np.asarray(value)
    usable = array.dtype.kind in "biuf" and not np.ma.is_masked(value) and array.size > 0
    if array.shape != shape or not usable or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must hold finite real numbers in shape {shape}, got {array.dtype} in "
            f"{array.shape}. Flatten images with .ravel()."
        )
    return array.astype(float)


def _require_room(size: int) -> None:
    need = _MATRICES * 8 * int(size) ** 2
    have = psutil.virtual_memory().available
    if need > have:
        raise MemoryError(
            f"Dense matrices on {size} values need about {need / 2**30:,.1f} GiB, and "
            f"{have / 2**30:,.1f} GiB are free. Use a smaller image, or the Fourier path."
        )
