"""Moving between full spectra, laid out as np.fft.fftn does, and half spectra."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import magnitude, slabs
from spectral_diff.engine.pool import CHUNK, each
from spectral_diff.model import checks
from spectral_diff.model.grid import Grid


def fold(grid: Grid, full: NDArray, name: str) -> tuple[NDArray, float]:
    """The half (..., F) of finite, Hermitian spectra (..., *spatial), and their magnitude."""
    lead = full.shape[: -len(grid.spatial)]
    top = checks.bounded(full, name, kinds="biufc")[1]
    dtype = np.result_type(checks.precision(full), 1j if full.dtype.kind == "c" else 1.0)
    rows = full.reshape(*lead, -1, grid.spatial[-1])
    half = np.empty((*lead, grid.half[0], rows.shape[-2]), dtype)
    fold_rows = partial(_fold, rows, half, _opposite_rows(grid), top)
    gap = max(each(fold_rows, _strips(grid, lead)))
    if gap:
        raise ValueError(
            f"{name} is not symmetric: its value at −f must be the conjugate of that at f, and "
            f"differs by up to {gap:.3g}. Lay it out as np.fft.fftn does; if the zero "
            "frequency is in the middle, apply np.fft.ifftshift."
        )
    return half.reshape(*lead, -1), top


def _fold(rows: NDArray, half: NDArray, opposite: NDArray, top: float, strip: slice) -> float:
    """Store some rows' Hermitian part, and return the largest asymmetry beyond round-off."""
    kept = half.shape[-2]
    own = rows[..., strip, :kept].astype(half.dtype)
    gap = rows[..., opposite[strip], :].take(-np.arange(kept), axis=-1).conj() - own
    half[..., strip] = (own + gap / 2).swapaxes(-1, -2)
    round_off = 16 * np.finfo(half.dtype).eps * top
    if magnitude(gap) <= round_off:
        return 0.0
    # Squared moduli from a float32 FFT have errors of this size.
    allowed = round_off + 1e-6 * math.sqrt(top) * np.sqrt(np.abs(own))
    return float(np.abs(gap).max(where=np.abs(gap) > allowed, initial=0))


def unfold(grid: Grid, half: NDArray) -> NDArray:
    """The full spectra (..., *spatial) that have these halves (..., F)."""
    lead = half.shape[:-1]
    columns = half.reshape(*lead, grid.half[0], -1)
    rows = np.empty((*lead, columns.shape[-1], grid.spatial[-1]), half.dtype)
    each(partial(_unfold, columns, rows, _opposite_rows(grid)), _strips(grid, lead))
    return rows.reshape(*lead, *grid.spatial)


def _unfold(columns: NDArray, rows: NDArray, opposite: NDArray, strip: slice) -> None:
    kept = columns.shape[-2]
    own = rows[..., strip, :kept]
    own[...] = columns[..., strip].swapaxes(-1, -2)
    mirrored = own[..., rows.shape[-1] - kept : 0 : -1]
    rows[..., opposite[strip], kept:] = mirrored.conj()


def _opposite_rows(grid: Grid) -> NDArray:
    """For each flat index into all spatial axes but the last, that of the opposite frequency."""
    index = np.arange(grid.plane).reshape(grid.spatial[:-1])
    return index[np.ix_(*(-np.arange(n) for n in index.shape))].reshape(-1)


def _strips(grid: Grid, lead: tuple[int, ...]) -> list[slice]:
    return slabs((grid.plane, grid.half[0], *lead), 2 * CHUNK)
