"""A blur's eigenvalues, with their zeros made exact."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import clear_below, magnitude
from spectral_diff.engine.pool import CHUNK
from spectral_diff.model.eigen import round_off
from spectral_diff.model.grid import Grid


def of_psf(psf: NDArray, grid: Grid) -> NDArray:
    """h (F,). It is computed in float64, so that its zeros can be told."""
    h = fft.multiplier(psf, grid.spatial)
    return with_exact_zeros(h, grid, psf.sum() if psf.min() >= 0 else magnitude(h))


def with_exact_zeros(h: NDArray, grid: Grid, largest: float) -> NDArray:
    """h, after its round-off is cleared in place."""
    floor = (round_off(h.dtype) * largest) ** 2
    grid.tiling(4 * CHUNK).map(lambda x: clear_below(x, floor), h)
    return h


def refuse_one_sided_mask(values: NDArray) -> None:
    """Explain a transfer function of zeros and ones that no shift would make symmetric."""
    if not np.isin(values.flat[:64], (0, 1)).all() or not np.isin(values, (0, 1)).all():
        return
    if not _is_even(values) and not _is_even(np.fft.ifftshift(values)):
        raise ValueError(
            "transfer is a mask that keeps some frequencies f without −f. A real image's "
            "coefficient at f fixes that at −f, so keep both: with m laid out as np.fft.fftn does, "
            f"pass np.maximum(m, np.roll(np.flip(m), 1, {tuple(range(values.ndim))})). To mask "
            "pixels instead, use Problem.from_operator with sd.ops.Mask."
        )


def _is_even(values: NDArray) -> bool:
    return np.array_equal(values, np.roll(np.flip(values), 1, range(values.ndim)))
