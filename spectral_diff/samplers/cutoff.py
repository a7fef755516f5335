"""The frequencies whose singular values the released DDRM and DDNM+ set to zero."""

import functools
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes.frame import Frame
from spectral_diff.engine.pool import each
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem

_SEPARABLE = 1e-5  # how near |h| must be to a product; float32 PSFs are within that
_known: WeakKeyDictionary[Problem, tuple[float, NDArray]] = WeakKeyDictionary()


def cut_frequencies(problem: Problem, cutoff: float) -> NDArray:
    """Whether each frequency (F,) is cut; on blocks, each singular value (m, F).

    The released code takes only blurs that are a product of one blur per axis, and cuts where any
    of those passes less than `cutoff`. Any other operator is cut as a whole. The last answer for a
    problem is kept, for the tuners.
    """
    known = _known.get(problem)
    if known is None or known[0] != cutoff:
        find = _on_blocks if isinstance(problem, BlockProblem) else _on_a_blur
        known = _known[problem] = cutoff, find(problem, cutoff)
    return known[1]


def _on_a_blur(problem: Problem, cutoff: float) -> NDArray:
    grid = problem.prior.fourier.grid
    h = problem.h.reshape(grid.half)
    gain = np.empty(grid.half, h.real.dtype)
    each(lambda slab: np.abs(h[slab], out=gain[slab]), grid.slabs())
    return _cut(grid, gain, cutoff)


def _on_blocks(problem: Problem, cutoff: float) -> NDArray:
    grid = problem.modes.grid
    gains = np.sqrt(np.hstack(grid.tiling().map(lambda x: Frame.of(problem, x).g, problem.batch)))
    halves = gains.reshape(-1, *grid.half)
    top = gains.max()
    return np.array([_cut(grid, x, cutoff * top / max(x.max(), 1e-300)) for x in halves])


def _cut(grid: Grid, gain: NDArray, cutoff: float) -> NDArray:
    peak: Any = np.unravel_index(np.argmax(gain), gain.shape)
    top = max(gain[peak], 1e-300)
    lines = [gain[*peak[:axis], :, *peak[axis + 1 :]] / top for axis in range(gain.ndim)]

    def by_axis(slab: slice) -> tuple[NDArray, ...]:
        return np.ix_(lines[0][slab], *lines[1:])

    def is_product(slab: slice) -> bool:
        product = functools.reduce(np.multiply, by_axis(slab))
        return np.abs(gain[slab] / top - product).max() < _SEPARABLE

    if not all(each(is_product, grid.slabs())):
        return (gain < cutoff * top).reshape(-1)
    return functools.reduce(np.logical_or, [x < cutoff for x in by_axis(slice(None))]).reshape(-1)
