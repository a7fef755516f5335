"""The Wasserstein distance between Gaussians of which at least one is not stationary."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.engine import matrices
from spectral_diff.model.blocks.gaussian import BlockGaussian
from spectral_diff.model.blocks.lattice import Lattice
from spectral_diff.model.blocks.problem import require_room
from spectral_diff.model.coupled import squared_bures
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.tiling import weighted_sum


def squared_distance(first: Gaussian, second: Gaussian) -> float:
    """W₂², on the blocks of the least cell with which both repeat."""
    lattice = Lattice(first.grid, tuple(map(math.lcm, first.cell, second.cell, strict=True)))
    require_room(lattice, "The pair of Gaussians")
    tiling = lattice.planes.tiling()
    spreads = partial(_squared_spreads, first, second, lattice)
    spread = tiling.sum(weighted_sum, spreads, tiling.weights, label="Distance")
    return float(np.square(np.subtract(first.mean, second.mean, dtype=float)).sum() + spread)


def _squared_spreads(first: Gaussian, second: Gaussian, lattice: Lattice, part: slice) -> NDArray:
    if isinstance(first, BlockGaussian) and isinstance(second, BlockGaussian):
        same_basis = bases.same(first.modes.eigenvectors, second.modes.eigenvectors)
        if first.cell == second.cell and same_basis:
            return squared_bures(*(matrices.root(x.covariances(part)) for x in (first, second)))
    return squared_bures(*(_roots_on(x, lattice, part) for x in (first, second)))


def _roots_on(gaussian: Gaussian, lattice: Lattice, part: slice) -> NDArray:
    """Its `roots` on a lattice whose cell is a multiple of its own.

    Its own planes are a stationary image with many channels, on which the larger cells are a
    lattice in turn. There, each alias has a root of its own, and is independent of the others.
    """
    own = Lattice(gaussian.grid, gaussian.cell)
    outer = Lattice(own.planes, tuple(np.floor_divide(lattice.cell, own.cell).tolist()))
    aliases = outer.aliases(part)
    count, blocks = aliases.stored.shape
    stored = gaussian.roots(aliases.stored.ravel())
    roots = aliases.restore(stored.reshape(*stored.shape[:2], count, blocks))
    columns = np.einsum("iksb,st->ktisb", roots, np.eye(count))
    by_plane = outer.to_planes(columns.reshape(-1, outer.planes.channels, blocks), part)
    return by_plane.swapaxes(0, 1)[_plane_order(own, outer, lattice)]


def _plane_order(own: Lattice, outer: Lattice, lattice: Lattice) -> NDArray:
    """For each plane of `lattice`, its number when an image is split by `own` and then `outer`."""
    one_cell = Grid(lattice.cell, lattice.grid.channels, 0)
    inner = Lattice(one_cell, own.cell)
    numbers = np.arange(lattice.planes.channels).reshape(one_cell.shape)
    return np.argsort(Lattice(inner.planes, outer.cell).split(inner.split(numbers)).ravel())
