"""What an audit keeps of a stream of samples: sums of their gaps to a reference law's mean."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.normality import Normality
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import chunks
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.tiling import place

_BATCH = 1 << 20  # values transformed at once


class Seen(NamedTuple):
    """What the samples show at some blocks, in contiguous float64 arrays.

    Attributes:
        shift: |sample mean − reference mean|², (C, n).
        variance: The samples' unbiased variance, which is 0 for one sample.
        lam: The reference's variance.
        weight: The blocks' weights, (n,).
    """

    shift: NDArray
    variance: NDArray
    lam: NDArray
    weight: NDArray

    def flat(self) -> Seen:
        """With each mode as a block of its own."""
        shift, variance, lam = (x.reshape(1, -1) for x in (self.shift, self.variance, self.lam))
        return Seen(shift, variance, lam, np.tile(self.weight, len(self.lam)))

    def split(self, blocks: NDArray) -> tuple[Seen, Seen]:
        """The blocks at these positions; and all, with no weight on those."""
        rest = self.weight.copy()
        rest[blocks] = 0
        return Seen(*(x.take(blocks, axis=-1) for x in self)), self._replace(weight=rest)


class Moments:
    """Sums over the samples by mode and by pixel, in memory that does not grow with their number.

    Attributes:
        law: The reference.
        tiling: Its parts.
        count: The number of samples.
        energy: The reference's E‖x‖².
        round_off: The samples' relative round-off.
        floor: The variance above which a mode stands clear of round-off.
        active: The eigenvectors along which the reference is above that floor somewhere.
        pixels: The sums by pixel.
        normality: The tests that need the samples themselves, a few at a time.
    """

    def __init__(self, samples: Iterable[checks.ArrayIn], law: Fourier, pixels: Any) -> None:
        grid = law.grid
        self.law = law
        self.tiling = grid.tiling()
        self.count = 0
        self.energy = law.energy
        self._first = np.zeros(law.lam.shape, complex)
        self._second = np.zeros(law.lam.shape)
        self.pixels = pixels
        self.normality = Normality(law)
        waves = None
        with progress("Audit", len(samples) if hasattr(samples, "shape") else None) as report:  # type: ignore[arg-type]
            for batch in self._batches(samples):
                waves = grid.forward(batch, law.basis, out=waves)
                if not np.isfinite(waves[..., 0]).all():  # any NaN reaches frequency zero
                    checks.array(batch, "samples")
                    raise ValueError("samples are so large that they overflow. The chain diverged.")
                if not self.count:
                    self._begin(batch[0])
                self._add(grid.channels_first(batch), waves)
                report(self.count)
        if not self.count:
            raise ValueError("samples is empty. Pass at least one image.")

    def _batches(self, samples: Iterable[checks.ArrayIn]) -> Iterator[NDArray]:
        return batches(samples, self.law.grid.shape)

    def _begin(self, sample: NDArray) -> None:
        """Settle the round-off, and so which eigenvectors are worth following in pairs.

        It is float32's, since samples often pass through that on their way to float64, unless they
        are true float64 and it would hide the whole support.
        """
        head = sample.flat[:: max(1, sample.size // 4096)]
        with np.errstate(over="ignore"):
            single = np.array_equal(head.astype(np.float32), head)
        tops = np.array([magnitude(lam) for lam in self.law.lam])
        scale = 300**2 * self.energy / sample.size
        eps = float(np.finfo(np.float32).eps)
        self.round_off = eps if single or tops.max() > scale * eps**2 else 1e-14
        self.floor = scale * self.round_off**2
        self.active = np.flatnonzero(tops > self.floor)
        self._pairs = self.active[np.array(np.triu_indices(len(self.active), 1)).T]
        size = len(self._pairs), self.law.grid.size
        require_memory(16 * math.prod(size), f"An audit of {len(self.active)} channels")
        self._cross = np.zeros(size, complex)

    def _add(self, images: NDArray, waves: NDArray) -> None:
        self.tiling.map(partial(self._add_part, waves), place, self.law.mu.at)
        self.pixels.add(images)
        self.normality.add(waves, self.floor)
        self.count += len(images)

    def _add_part(self, waves: NDArray, part: slice, centre: NDArray) -> None:
        _add_modes(waves, centre, self._first, self._second, part.start, part.stop)
        if len(self._pairs):
            _add_pairs(waves, centre, self._pairs, self._cross, part.start, part.stop)

    def at(self, part: slice) -> Seen:
        shift, variance = _centred(self._first, self._second, self.count, part.start, part.stop)
        lam = np.ascontiguousarray(self.law.lam[:, part], float)
        return Seen(shift, variance, lam, self.tiling.weights(part))

    def variances(self) -> NDArray:
        """The samples' variance at every mode, (C, F)."""
        return self.tiling.fill(np.empty(self._second.shape), lambda seen: seen.variance, self.at)

    def matrices(self, part: slice) -> tuple[NDArray, NDArray]:
        """The mean error (K, n) and the covariance (K, K, n), along the `active` eigenvectors."""
        mean = self._first[self.active, part] / self.count
        covariance = np.empty((len(mean), *mean.shape), complex)
        i, j = np.triu_indices(len(mean), 1)
        centred = self._cross[:, part] - self.count * mean[i] * mean[j].conj()
        covariance[i, j] = centred / max(self.count - 1, 1)
        covariance[j, i] = covariance[i, j].conj()
        np.einsum("kkn->kn", covariance)[...] = self.at(part).variance[self.active]
        return mean, covariance


@kernel
def _centred(
    first: NDArray, second: NDArray, count: int, start: int, stop: int
) -> tuple[NDArray, NDArray]:
    """A part's `shift` and `variance`, from the sums of the gaps and of their squares."""
    shift = np.empty((len(first), stop - start))
    variance = np.empty(shift.shape)
    of_mean = 1 / count**2
    unbiased = 1 / max(count - 1, 1)
    for c in range(len(first)):
        sums = first[c, start:stop]
        squares = second[c, start:stop]
        for i in range(len(sums)):
            shift[c, i] = (sums[i].real ** 2 + sums[i].imag ** 2) * of_mean
            variance[c, i] = np.maximum(squares[i] - count * shift[c, i], 0.0) * unbiased
    return shift, variance


@kernel
def _add_modes(
    waves: NDArray, centre: NDArray, first: NDArray, second: NDArray, start: int, stop: int
) -> None:
    """Add a part's gaps, and their squares. `centre` holds that part alone."""
    for c, item in np.ndindex(len(centre), len(waves)):
        values = waves[item, c, start:stop]
        sums = first[c, start:stop]
        squares = second[c, start:stop]
        for i in range(len(values)):
            gap = values[i] - centre[c, i]
            sums[i] += gap
            squares[i] += gap.real**2 + gap.imag**2


@kernel
def _add_pairs(
    waves: NDArray, centre: NDArray, pairs: NDArray, cross: NDArray, start: int, stop: int
) -> None:
    """Add the products of a part's gaps along each pair of eigenvectors."""
    for k, item in np.ndindex(len(pairs), len(waves)):
        one = waves[item, pairs[k, 0], start:stop]
        other = waves[item, pairs[k, 1], start:stop]
        one_centre = centre[pairs[k, 0]]
        other_centre = centre[pairs[k, 1]]
        sums = cross[k, start:stop]
        for i in range(len(sums)):
            sums[i] += (one[i] - one_centre[i]) * (other[i] - other_centre[i]).conjugate()


def batches(samples: Iterable[checks.ArrayIn], shape: tuple[int, ...]) -> Iterator[NDArray]:
    """Stacks of a bounded size, from one image, a stack, or an iterable of either."""
    size = max(1, _BATCH // math.prod(shape))
    items = _items(samples, shape)
    waiting: list[NDArray] = []
    for stack in items:
        if 2 * len(stack) > size:
            yield from (stack[run] for run in chunks(len(stack), max(size, 2)))
            continue
        waiting.append(stack.copy())  # a generator may reuse its buffer
        if len(waiting) * len(stack) >= min(size, 256):
            yield _joined(waiting)
    if waiting:
        yield _joined(waiting)


def _joined(waiting: list[NDArray]) -> NDArray:
    stack = np.concatenate(waiting)
    waiting.clear()
    return stack


def _first(nested: list) -> object:
    return _first(nested[0]) if nested and isinstance(nested[0], list) else nested and nested[0]


def _items(samples: Iterable[checks.ArrayIn], shape: tuple[int, ...]) -> Iterator[NDArray]:
    if not isinstance(samples, Iterable):
        raise TypeError(f"samples must be an array, a tensor or an iterator, got {samples!r}.")
    whole = hasattr(samples, "shape") or (
        isinstance(samples, list) and np.isscalar(_first(samples))
    )
    items = [samples] if whole else samples
    for item in items:
        array = checks.numbers(item, "samples")
        if np.ma.is_masked(item):
            checks.array(item, "samples")
        lead = array.shape[: max(array.ndim - len(shape), 0)]
        if array.shape[len(lead) :] != shape or any(n != 1 for n in lead[1:]):
            raise ValueError(
                f"samples must be images of shape {shape}, or stacks of them; got {array.shape}. "
                "For colour tensors (batch, C, H, W), build the prior with channel_axis=0."
            )
        yield array.reshape(-1, *shape)
