"""Hartley's real transform about any centre, from and to the half spectra of `fft`.

With θ = 2πf, it is Σ x[p] cas(θ·(centre − p))/√N, where cas = cos + sin. It is orthogonal, and a
real, even filter is diagonal in it. Its axes are those of the half spectrum, all at full length.
A centre may lie between two pixels, so positions are passed doubled, as integers.
"""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import slabs
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import each


def phases(n: int, doubled: NDArray | int) -> NDArray:
    """exp(iθp), for each of n frequencies and each position p: (n, *positions)."""
    turns = np.multiply.outer(np.fft.ifftshift(np.arange(n) - n // 2), doubled) % (2 * n)
    return np.exp(1j * np.pi / n * np.arange(2 * n))[turns]


def forward(half: NDArray, centre: list[int], out: NDArray) -> NDArray:
    """Put into `out`, of three axes, the coefficients of a half spectrum's Hermitian part."""
    planes = half.reshape(-1, *out.shape[1:])
    ramps = tuple(map(phases, out.shape, centre, strict=True))
    each(lambda slab: _forward(planes, out, ramps, slab.start, slab.stop), slabs(out.shape))
    return out


def inverse(full: NDArray, centre: list[int], out: NDArray) -> None:
    """Put into `out` the half spectrum that has these coefficients."""
    planes = out.reshape(-1, *full.shape[1:])
    ramps = tuple(map(phases, full.shape, centre, strict=True))
    each(lambda slab: _inverse(full, planes, ramps, slab.start, slab.stop), slabs(planes.shape))


@kernel
def _forward(half: NDArray, full: NDArray, ramps: tuple, start: int, stop: int) -> None:
    row = np.empty(full.shape[2], np.complex128)
    for k in range(start, stop):
        for i in range(full.shape[1]):
            twin = -k % len(full)
            if k < len(half):
                own = half[k, i]
                for j in range(len(row)):
                    row[j] = own[j]
            if twin < len(half):
                other = half[twin, -i]
                share = 0.5 if k < len(half) else 1.0
                for j in range(len(row)):
                    z = other[-j].conjugate()
                    row[j] = share * (z + row[j]) if k < len(half) else z
            out = full[k, i]
            lead = (1 - 1j) * ramps[0][k] * ramps[1][i]
            ramp = ramps[2]
            for j in range(len(row)):
                out[j] = (row[j] * (lead * ramp[j])).real


@kernel
def _inverse(full: NDArray, half: NDArray, ramps: tuple, start: int, stop: int) -> None:
    for k in range(start, stop):
        for i in range(full.shape[1]):
            out = half[k, i]
            own = full[k, i]
            other = full[-k, -i]
            ramp = ramps[2]
            lead = (0.5 - 0.5j) * ramps[0][k] * ramps[1][i]
            twin = (0.5 - 0.5j) * ramps[0][-k] * ramps[1][-i]
            for j in range(len(out)):
                out[j] = own[j] * (lead * ramp[j]).conjugate() + other[-j] * (twin * ramp[-j])
