"""The noise of a run. Noise 0 is the start's, and noise i is that of the i-th step taken."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.noise import Seed, Streams, normal, white
from spectral_diff.engine.pool import CHUNK, chunks
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import Tiling


class Piece(NamedTuple):
    """Some noises in a row, from the `first`, on one channel of a part: scale·z, with z (k, n).

    The start's noise has a piece to itself.
    """

    channel: int
    first: int
    z: NDArray
    scale: NDArray


@dataclass(frozen=True, eq=False)
class ImageNoise:
    """Some noises in a row, from the `first`, as the modes (k, C, F) of white images."""

    tiling: Tiling
    first: int
    modes: NDArray
    label = None

    def pieces(self, part: Any) -> Iterator[Piece]:
        ones = np.ones(part.stop - part.start)
        for c in range(self.modes.shape[1]):
            yield Piece(c, self.first, self.modes[:, c, part], ones)

    def together(self, part: Any) -> Iterator[tuple[int, NDArray]]:
        """Runs of noises (k, C, n) on all channels at once, each with the number of its first."""
        yield self.first, self.modes[..., part]


class ModeNoise:
    """Noises that each part draws for itself, with no transform.

    So a part can take all its steps while it is in cache. They do not suit a step that couples
    frequencies, since they are not Hermitian where the half spectrum holds both f and −f.
    """

    def __init__(
        self, tiling: Tiling, channels: int, rng: Seed, steps: int = 0, label: str | None = None
    ) -> None:
        self.tiling = tiling
        self.label = label
        self._channels = channels
        self._steps = steps
        self._streams = Streams(rng)

    def pieces(self, part: Any) -> Iterator[Piece]:
        scale = self.tiling.noise_scale(part)
        runs = _start_and_steps(self._steps, 2 * CHUNK // len(scale))
        for c in range(self._channels):
            generator = self._streams(c, part.start)
            for run in runs:
                z = normal(generator, (run.stop - run.start, len(scale)), complex)
                yield Piece(c, run.start, z, scale)

    def together(self, part: Any) -> Iterator[tuple[int, NDArray]]:
        scale = self.tiling.noise_scale(part)
        generator = self._streams(part.start)
        for run in _start_and_steps(self._steps, 2 * CHUNK // (self._channels * len(scale))):
            z = normal(generator, (run.stop - run.start, self._channels, len(scale)), complex)
            z *= scale
            yield run.start, z

    def endless(self, part: Any) -> Iterator[NDArray]:
        """One white noise (C, n) after another."""
        scale = self.tiling.noise_scale(part)
        generators = [self._streams(c, part.start) for c in range(self._channels)]
        while True:
            yield scale * np.array([normal(x, scale.shape, complex) for x in generators])


Noise = ImageNoise | ModeNoise


def whole_run(
    problem: Problem, steps: int, rng: Seed, given: ArrayIn | None, as_images: bool, label: str
) -> Generator[Noise]:
    """All the noises of a run, a stretch at a time: those `given`, or else drawn from `rng`."""
    prior = problem.prior.fourier
    if given is not None:
        _require_one(rng)
        given = checks.array(given, "noise")
        if given.shape != (steps + 1, *prior.grid.shape):
            raise ValueError(
                f"noise must have shape {(steps + 1, *prior.grid.shape)}, an image for the start "
                f"and one for each step; got {given.shape}."
            )
    if given is not None or as_images:
        return _images(problem, steps, Streams(rng), given, label)
    grid = problem.modes.grid
    by_mode = None if isinstance(problem, BlockProblem) else min(max(2**20 // steps, 8), 8192)
    return (x for x in [ModeNoise(grid.tiling(by_mode), grid.channels, rng, steps, label)])


def _images(
    problem: Problem, steps: int, streams: Streams, given: NDArray | None, label: str
) -> Generator[Noise]:
    shape = problem.prior.shape
    modes = problem.modes
    with progress(label, steps + 1) as report:
        for run in _start_and_steps(steps, 4 * CHUNK // math.prod(shape)):
            count = run.stop - run.start
            images = white(streams, run.start, (count, *shape)) if given is None else given[run]
            yield ImageNoise(modes.grid.tiling(), run.start, modes.analyse(images))
            report(run.stop)


def one_step(
    problem: Problem, row: int, rng: Seed, given: ArrayIn | None, dtype: np.dtype
) -> ImageNoise:
    """The noise of the step in this row of the table: the image `given`, or else one drawn."""
    grid = problem.modes.grid
    if given is None:
        ones = np.broadcast_to(np.ones((), dtype), (grid.channels, grid.size))
        modes = Fourier.build(grid, ones, None, 0.0).draw(1, rng)
    else:
        image = problem.prior.grid.check(given, "noise")
        _require_one(rng)
        modes = problem.modes.analyse(image[None])
    return ImageNoise(grid.tiling(), row + 1, modes)


def on_demand(rng: Seed, given: ArrayIn | None) -> Callable[[tuple[int, ...]], NDArray]:
    """A source of one noise after another, of any shape: those `given`, or else drawn."""
    numbers = itertools.count()
    if given is None:
        streams = Streams(rng)
        return lambda shape: white(streams, next(numbers), shape)
    _require_one(rng)

    def take(shape: tuple[int, ...]) -> NDArray:
        number = next(numbers)
        if number >= len(given):
            raise ValueError(f"noise has {len(given)} arrays, but m.noise is called more often.")
        noise = checks.array(given[number], f"noise[{number}]")
        if noise.shape != shape:
            raise ValueError(f"noise[{number}] must have shape {shape}, got {noise.shape}.")
        return noise.astype(float)

    return take


def _require_one(rng: Seed) -> None:
    if rng is not None:
        raise ValueError("Both rng and noise were given. Pass one of them.")


def _start_and_steps(steps: int, most: int) -> list[slice]:
    """The noises' numbers in runs: the start's alone, and then up to `most` at a time."""
    return [slice(0, 1), *(slice(x.start + 1, x.stop + 1) for x in chunks(steps, most))]
