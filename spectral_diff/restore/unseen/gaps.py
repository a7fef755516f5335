"""The solve for any set of unseen pixels, in any number of channels, by FFTs of the whole field."""

import operator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import add_at, taken
from spectral_diff.model.fourier import Fourier
from spectral_diff.restore.unseen import iteration
from spectral_diff.restore.unseen.strip import Strip

_WIDEST_STRIP = 512  # unknowns across a strip that is solved exactly


class GapSolver:
    """The pixels outside `crop` and in `holes`, of a field with this `precision`.

    The preconditioner is a sum of solves: an exact one on the unseen strip beyond each axis, and a
    circulant one on the holes.
    """

    def __init__(self, precision: Fourier, crop: tuple[slice, ...], holes: NDArray | None) -> None:
        self._precision = precision
        unseen = np.ones(precision.grid.shape, bool)
        unseen[crop] = False if holes is None else holes
        self._index = np.flatnonzero(unseen)
        self._strips = self._find_strips(unseen)
        loose = np.ones(len(self._index), bool)
        for strip in self._strips:
            loose[strip.index] = False
        self._loose = loose if loose.any() else None
        if self._loose is not None:
            # A hole has no waves longer than itself. Flattening Q below what it costs to raise all
            # holes together suits single pixels and wide gaps alike.
            floor = self._apply(precision.lam, loose.astype(float))[loose].mean()
            self._softened = 1 / (precision.lam + floor / 4)

    def _find_strips(self, unseen: NDArray) -> list[Strip]:
        grid = self._precision.grid
        axes = range(unseen.ndim)
        gaps = [np.flatnonzero(unseen.all(tuple(set(axes) - {axis}))) for axis in axes[1:]]
        widest = _WIDEST_STRIP // grid.channels
        narrow = [(axis, gap) for axis, gap in enumerate(gaps) if 0 < len(gap) <= widest]
        if not narrow:
            return []
        matrices = self._precision.matrices().reshape(-1, grid.size)
        lags = fft.inverse(matrices, grid.spatial, overwrite=True).reshape(-1, *grid.shape)
        return [Strip(unseen, axis, gap, lags) for axis, gap in narrow]

    def fill(self, v: NDArray, tolerance: float) -> None:
        """As `Field.fill`."""
        precision = self._precision
        canvas = np.zeros(self._precision.grid.shape)
        target = taken(precision.image_of(np.multiply, v, precision.lam).ravel(), self._index)

        apply = partial(self._apply, precision.lam, canvas=canvas)
        x = iteration.solve(apply, self._precondition, target, tolerance)
        change = precision.analyse(self._embed(x, canvas))
        precision.grid.tiling().map(operator.isub, v, change)

    def _embed(self, values: NDArray, canvas: NDArray) -> NDArray:
        add_at(canvas.reshape(-1), self._index, values, keep=0.0)
        return canvas

    def _apply(self, gain: NDArray, values: NDArray, canvas: NDArray | None = None) -> NDArray:
        """A filter, from the unseen pixels to them. `canvas` is zero at all others."""
        grid = self._precision.grid
        image = self._embed(values, np.zeros(grid.shape) if canvas is None else canvas)
        filtered = grid.filter(image, operator.imul, gain, basis=self._precision.basis)
        return taken(filtered.ravel(), self._index)

    def _precondition(self, residual: NDArray) -> NDArray:
        loose = self._loose
        out = np.zeros(len(residual))
        if loose is not None:
            out = loose * self._apply(self._softened, loose * residual)
        for strip in self._strips:
            strip.add_solution(residual, out)
        return out
