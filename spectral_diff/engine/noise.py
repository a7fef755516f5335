"""White noise in independent streams, so that a seed gives one result on any number of threads.

NumPy draws it. numba's sampler is a little faster, but a Ctrl-C that arrives while numba unpacks a
Generator is lost, or crashes the process.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.pool import CHUNK, chunks, each

Seed = Any  # whatever np.random.default_rng takes


def normal(generator: np.random.Generator, shape: tuple[int, ...], dtype: type = float) -> NDArray:
    """Standard normals. With `complex`, the real and imaginary parts are each standard."""
    out: NDArray = np.empty(shape, dtype)
    generator.standard_normal(out=out.reshape(-1).view(np.float64))
    return out


class Streams:
    """A family of generators, one for each key, all decided by one draw from `rng`."""

    def __init__(self, rng: Seed) -> None:
        self._entropy = np.random.default_rng(rng).integers(2**32, size=4, dtype=np.uint32)

    def __call__(self, *key: int) -> np.random.Generator:
        seed = np.random.SeedSequence(self._entropy, spawn_key=key)
        return np.random.Generator(np.random.SFC64(seed))


def white(streams: Streams, key: int, shape: tuple[int, ...]) -> NDArray:
    """Standard normals, drawn on the pool."""
    out = np.empty(shape)
    flat = out.reshape(-1)
    each(
        lambda part: streams(key, part.start).standard_normal(out=flat[part]),
        chunks(len(flat), 2 * CHUNK),
    )
    return out
