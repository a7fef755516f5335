"""The Wasserstein distance between two Gaussians."""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jacobi import orthogonalise
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.model import checks
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Part


def wasserstein(first: Gaussian, second: Gaussian) -> float:
    """W₂ between two Gaussians of one shape, in their units: not squared, not per pixel."""
    a = checks.instance(first, "first", Gaussian).fourier
    b = checks.instance(second, "second", Gaussian).fourier
    if a.grid != b.grid:
        raise ValueError(
            f"first and second must have one shape and channel_axis, got {first} and {second}. "
            "Build both on the same layout."
        )
    if a.basis is b.basis or np.array_equal(a.basis, b.basis):
        bias = _bias(a, a.mu, b.mu)
        spread = _spread(a, b)
    else:
        means = (bases.rotated(x.basis, x.mu, back=True) for x in (a, b))
        bias = _bias(a, *means)
        spread = _bures(a, b)
    return math.sqrt(bias + spread)


@kernel
def _squared_gap(longer: NDArray, shorter: NDArray, weight: NDArray) -> float:
    """Σ weight·|longer − shorter|² in float64, with zeros for what `shorter` lacks."""
    total = 0.0
    for i in range(len(longer)):
        gap = np.complex128(longer[i]) - (shorter[i] if i < len(shorter) else 0)
        total += weight[i] * (gap.real**2 + gap.imag**2)
    return total


def _bias(form: Fourier, one: NDArray, other: NDArray) -> float:
    longer, shorter = (one, other) if one.size >= other.size else (other, one)

    def work(part: Part) -> float:
        return _squared_gap(longer[part], shorter[part], form.grid.weights(part[1]))

    return sum(each(work, [part for part in form.grid.parts() if part[1].start < longer.shape[1]]))


def _spread(a: Fourier, b: Fourier) -> float:
    def work(part: Part) -> float:
        roots = (np.sqrt(x.lam[part], dtype=float) for x in (a, b))
        return _squared_gap(*roots, a.grid.weights(part[1]))

    return sum(each(work, a.grid.parts()))


def _bures(a: Fourier, b: Fourier) -> float:
    """With Σ = F Fᴴ and F₂ᴴ F₁ = U S Vᴴ, the sum of ‖F₁ V − F₂ U‖² + ‖F₂ − F₂ U Uᴴ‖².

    The second term is for the columns that U lacks. The usual trace formula loses half its digits
    on singular covariances.
    """

    def work(block: slice) -> float:
        factors = (bases.factor(x.basis, x.lam, block) for x in (a, b))
        one, other = sorted(factors, key=np.size)
        norms = np.sqrt([x.lam[:, block].sum(axis=0, dtype=float) for x in (a, b)])
        cross = bases.product(bases.adjoint(other), one) * (1 / (norms.prod(axis=0) + 1e-300))
        stacked = np.concatenate([cross, one])
        orthogonalise(stacked, len(cross))
        left, turned = np.split(stacked, [len(cross)])
        matched = bases.product(other, left)
        gaps = turned - matched, other - bases.product(matched, bases.adjoint(left))
        return (a.grid.weights(block) * sum(power(x).sum(axis=(0, 1)) for x in gaps)).sum()

    return sum(each(work, chunks(a.grid.size, CHUNK // a.grid.channels**2), "Distance"))
