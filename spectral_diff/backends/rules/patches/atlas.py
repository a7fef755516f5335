"""The patches that passed their check, and their values at any modes.

Modes are sorted by patch, so that one polynomial is evaluated on a run of them, which vectorises.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.patches import spans
from spectral_diff.backends.rules.patches.chebyshev import TILE, N
from spectral_diff.backends.rules.patches.spans import CELLS, Patch
from spectral_diff.engine.jit import aligned, inline, kernel

_RUN = 256
_LANES = 32  # a run is padded to a multiple of this, since the rest of a loop is not vectorised


class Sorted(NamedTuple):
    """The modes of patch k are order[starts[k] : starts[k + 1]]. Those in none come last."""

    order: NDArray
    starts: NDArray

    @property
    def outside(self) -> NDArray:
        return self.order[self.starts[-2] :]


class Atlas:
    """Polynomials for P, G and V on some patches, for each of some leaps of one chain.

    Args:
        patches: They do not overlap.
        leaps: The rows of the table that each leap takes.
        powers: The `powers` of their `Fit`, (patches, leaps, 3, N, N).
        depth: Its `depth`.
        guided: Whether the polynomial for G is that of G over `gain_unit`.
    """

    def __init__(
        self,
        patches: list[Patch],
        leaps: list[slice],
        powers: NDArray,
        depth: NDArray,
        guided: bool,
    ) -> None:
        self.patches = patches
        self.leaps = leaps
        self._polynomials = powers, depth
        self.guided = guided
        self._coordinates = np.array([[spans.coordinate(x) for x in patch] for patch in patches])
        self._owner = np.full((CELLS, CELLS), len(patches), np.uint16)
        for k, patch in enumerate(patches):
            self._owner[patch.cells] = k

    def sort(self, lam: NDArray, g: NDArray) -> Sorted:
        return Sorted(*_sort(spans.cells(lam, g), self._owner.reshape(-1), len(self.patches)))

    def fill(self, lam: NDArray, g: NDArray, sigma2: float, rows: slice, out: NDArray) -> NDArray:
        """Put a leap's (P, G, V) into `out`. Returns the positions of the modes left out."""
        modes = self.sort(lam, g)
        polynomials = *self._polynomials, self.leaps.index(rows), self.guided
        _evaluate(lam, g, sigma2, *modes, self._coordinates, *polynomials, out)
        return modes.outside

    def moments(self, lam: NDArray, g: NDArray, modes: Sorted, weight: NDArray) -> NDArray:
        """Each patch's sums (N, N) of weight·Tᵢ(x) Tⱼ(y), in the Chebyshev polynomials T."""
        sums = np.zeros((len(self.patches), N, N))
        _add_moments(lam, g, weight, *modes, self._coordinates, sums)
        return sums


@inline
def gain_unit(lam: NDArray, g: NDArray, sigma2: float) -> NDArray:
    """The posterior's G. A guided chain's is near it, and vanishes with λ as it does."""
    return lam / (g * lam + sigma2)


@kernel
def _sort(cells: NDArray, owner: NDArray, patches: int) -> tuple[NDArray, NDArray]:
    counts = np.zeros(patches + 2, np.uint32)
    for i, cell in enumerate(cells):
        patch = owner[cell]
        cells[i] = patch
        counts[patch + np.uint32(1)] += 1
    starts = np.cumsum(counts).astype(np.int64)
    free = starts.astype(np.uint32)
    order = np.empty(len(cells), np.uint32)
    for i, patch in enumerate(cells):
        place = free[patch]
        order[place] = i
        free[patch] = place + 1
    return order, starts


@inline
def _locate(values: NDArray, run: NDArray, coordinate: NDArray, kept: NDArray, x: NDArray) -> int:
    """Copy a run's values to `kept`, and their coordinates to x. Returns its padded length."""
    shift, centre, stretch = coordinate[0], coordinate[1], coordinate[2]
    size = -(-len(run) // _LANES) * _LANES
    for i in range(len(run)):
        kept[i] = values[run[i]]
    for i in range(len(run), size):
        kept[i] = kept[0]
    for i in range(size):
        root = np.sqrt(kept[i] + shift)
        x[i] = stretch * (root - centre) / (root + centre)
    return size


@inline
def _four(values: NDArray, first: int) -> tuple:
    return values[first], values[first + 1], values[first + 2], values[first + 3]


@inline
def _cubic(c: tuple, x: float) -> float:
    return ((c[3] * x + c[2]) * x + c[1]) * x + c[0]


@inline
def _polynomial(powers: NDArray, depth: NDArray, size: int, scratch: NDArray) -> None:
    """Horner's rule on tiles, whose 16 coefficients stay in registers. See `_evaluate`."""
    x, y, x4, y4 = scratch[0], scratch[1], scratch[2], scratch[3]
    row = scratch[4]
    total = scratch[5]
    for i in range(size):
        total[i] = row[i] = 0.0
    for a in range(N - TILE, -1, -TILE):
        tiles = np.int64(depth[a // TILE])
        for b in range(TILE * (tiles - 1), -1, -TILE):
            c0 = _four(powers[a], b)
            c1 = _four(powers[a + 1], b)
            c2 = _four(powers[a + 2], b)
            c3 = _four(powers[a + 3], b)
            for i in range(size):
                in_x = _cubic(c0, y[i]), _cubic(c1, y[i]), _cubic(c2, y[i]), _cubic(c3, y[i])
                row[i] = row[i] * y4[i] + _cubic(in_x, x[i])
        for i in range(size if tiles else 0):
            total[i] = total[i] * x4[i] + row[i]
            row[i] = 0.0


@kernel
def _evaluate(
    lam: NDArray,
    g: NDArray,
    sigma2: float,
    order: NDArray,
    starts: NDArray,
    coordinates: NDArray,
    powers: NDArray,
    depth: NDArray,
    leap: int,
    guided: bool,
    out: NDArray,
) -> None:
    scratch = aligned(8, _RUN)
    x, y, x4, y4 = scratch[0], scratch[1], scratch[2], scratch[3]
    total = scratch[5]
    lams = scratch[6]
    gs = scratch[7]
    for k in range(len(coordinates)):
        for first in range(starts[k], starts[k + 1], _RUN):
            run = order[first : min(first + _RUN, starts[k + 1])]
            size = _locate(lam, run, coordinates[k, 0], lams, x)
            _locate(g, run, coordinates[k, 1], gs, y)
            for i in range(size):
                x4[i] = (x[i] * x[i]) * (x[i] * x[i])
                y4[i] = (y[i] * y[i]) * (y[i] * y[i])
            for row in range(3):
                _polynomial(powers[k, leap, row], depth[k, leap, row], size, scratch)
                for i in range(size if guided and row == 1 else 0):
                    total[i] *= gain_unit(lams[i], gs[i], sigma2)
                for i in range(len(run)):
                    out[row, run[i]] = total[i]


@kernel
def _add_moments(
    lam: NDArray,
    g: NDArray,
    weight: NDArray,
    order: NDArray,
    starts: NDArray,
    coordinates: NDArray,
    sums: NDArray,
) -> None:
    scratch = aligned(2 * N + 2, _RUN)
    kept = scratch[-1]
    place = scratch[-2]
    for k in range(len(coordinates)):
        for first in range(starts[k], starts[k + 1], _RUN):
            run = order[first : min(first + _RUN, starts[k + 1])]
            size = _locate(lam, run, coordinates[k, 0], kept, place)
            terms = scratch.reshape(-1)[: 2 * N * size].reshape(2, N, size)
            terms[0, 0] = 1.0
            _continue_chebyshev(terms[0], place)
            _locate(g, run, coordinates[k, 1], kept, place)
            for i in range(size):
                terms[1, 0, i] = weight[run[i]] if i < len(run) else 0.0
            _continue_chebyshev(terms[1], place)
            sums[k] += terms[0] @ terms[1].T


@inline
def _continue_chebyshev(rows: NDArray, x: NDArray) -> None:
    """Make each row the first times Tₙ(x)."""
    for i in range(rows.shape[1]):
        rows[1, i] = x[i] * rows[0, i]
    for n in range(2, N):
        row, last, second_last = rows[n], rows[n - 1], rows[n - 2]
        for i in range(len(row)):
            row[i] = 2 * x[i] * last[i] - second_last[i]
