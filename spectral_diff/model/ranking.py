"""Finding the few modes of a spectrum that matter most. A mode's flat index is c·F + f."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.batch import Batch
from spectral_diff.model.tiling import Source, Tiling, place
from spectral_diff.model.units import Scaled

_KEPT = 256  # modes


class Ranked(NamedTuple):
    """Flat indices of modes and their values, the highest last."""

    indices: NDArray
    values: NDArray


def worst(tiling: Tiling, measure: Callable[..., NDArray], *sources: Source) -> Ranked:
    """The modes to which `measure`, on the parts of the sources, gives the highest values."""
    rank = partial(_rank, measure, tiling.size)
    indices, values = np.hstack(tiling.map(rank, place, *sources, label="Searching"))
    top = np.argsort(values)[-_KEPT:]
    return Ranked(indices[top].astype(int), values[top])


def _rank(measure: Callable, size: int, part: slice, *cuts: Any) -> NDArray:
    values = measure(*cuts)
    channels, blocks = np.unravel_index(highest(values.ravel(), _KEPT), values.shape)
    return np.array([channels * size + part.start + blocks, values[channels, blocks]])


def highest(values: NDArray, count: int) -> NDArray:
    """The positions of up to `count` of the highest values, in no order."""
    return np.argpartition(values, -min(count, len(values)))[-count:]


def modes_at(scaled: Scaled, indices: NDArray) -> Batch:
    """The modes at these flat indices, each as a block of its own."""
    channels, frequencies = np.divmod(indices, scaled.grid.size)
    return scaled.batch(frequencies).pick(channels, np.arange(len(indices)))
