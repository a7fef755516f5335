"""What an audit keeps of a stream of samples: sums of their gaps to a reference law's mean."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.normality import Normality
from spectral_diff.analysis.audit.pixels import Pixels
from spectral_diff.engine.arrays import magnitude
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import CHUNK, chunks, each
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Part

_BATCH = 1 << 20  # values transformed at once


class Moments:
    """Sums over the samples by mode and by pixel, in memory that does not grow with their number.

    Attributes:
        law: The reference.
        count: The number of samples.
        energy: The reference's E‖x‖².
        round_off: The samples' relative round-off.
        floor: The variance above which a mode stands clear of round-off.
        active: The eigenvectors along which the reference is above that floor somewhere.
        pixels: The sums by pixel.
        normality: The tests that need the samples themselves, a few at a time.
    """

    def __init__(self, samples: Iterable[checks.ArrayIn], law: Fourier) -> None:
        grid = law.grid
        self.law = law
        self.count = 0
        self.energy = law.energy()
        require_memory(280 * law.lam.size, f"An audit of shape {grid.shape}")
        self._first = np.zeros(law.lam.shape, complex)
        self._second = np.zeros(law.lam.shape)
        self.pixels = Pixels(law)
        self.normality = Normality(law)
        waves = None
        with progress("Audit", len(samples) if hasattr(samples, "shape") else None) as report:  # type: ignore[arg-type]
            for batch in _batches(samples, grid.shape):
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
        law = self.law

        def add_modes(block: slice) -> None:
            ends = block.start, block.stop
            _add_modes(waves, law.mu, self._first, self._second, *ends)
            if len(self._pairs):
                _add_pairs(waves, law.mu, self._pairs, self._cross, *ends)

        each(add_modes, chunks(law.grid.size, CHUNK // 2))
        self.pixels.add(images)
        self.normality.add(waves, self.floor)
        self.count += len(images)

    def at(self, part: Part) -> tuple[NDArray, NDArray]:
        """|sample mean − reference mean|², and the unbiased variance, which is 0 for one sample."""
        return _centred(self._first[part], self._second[part], self.count)

    def variances(self) -> NDArray:
        """The samples' variance at every mode, (C, F)."""
        out = np.empty(self._second.shape)
        each(lambda part: np.copyto(out[part], self.at(part)[1]), self.law.grid.parts())
        return out

    def matrices(self, block: slice) -> tuple[NDArray, NDArray]:
        """The mean error (K, n) and the covariance (K, K, n), along the `active` eigenvectors."""
        mean = self._first[self.active, block] / self.count
        covariance = np.empty((len(mean), *mean.shape), complex)
        i, j = np.triu_indices(len(mean), 1)
        centred = self._cross[:, block] - self.count * mean[i] * mean[j].conj()
        covariance[i, j] = centred / max(self.count - 1, 1)
        covariance[j, i] = covariance[i, j].conj()
        for k, channel in enumerate(self.active.tolist()):
            covariance[k, k] = self.at((channel, block))[1]
        return mean, covariance


@kernel
def _centred(first: NDArray, second: NDArray, count: int) -> tuple[NDArray, NDArray]:
    shift = np.empty(len(first))
    variance = np.empty(len(first))
    mean = 1 / count**2
    unbiased = 1 / max(count - 1, 1)
    for i in range(len(first)):
        shift[i] = (first[i].real ** 2 + first[i].imag ** 2) * mean
        variance[i] = np.maximum(second[i] - count * shift[i], 0.0) * unbiased
    return shift, variance


@kernel
def _add_modes(
    batch: NDArray, centre: NDArray, first: NDArray, second: NDArray, lo: int, hi: int
) -> None:
    for c, item in np.ndindex(len(centre), len(batch)):
        values = batch[item, c, lo:hi]
        centres = centre[c, lo:hi]
        firsts = first[c, lo:hi]
        seconds = second[c, lo:hi]
        for i in range(len(values)):
            gap = values[i] - centres[i]
            firsts[i] += gap
            seconds[i] += gap.real**2 + gap.imag**2


@kernel
def _add_pairs(
    batch: NDArray, centre: NDArray, pairs: NDArray, cross: NDArray, lo: int, hi: int
) -> None:
    for k, item in np.ndindex(len(pairs), len(batch)):
        one = batch[item, pairs[k, 0], lo:hi]
        one_centre = centre[pairs[k, 0], lo:hi]
        other = batch[item, pairs[k, 1], lo:hi]
        other_centre = centre[pairs[k, 1], lo:hi]
        sums = cross[k, lo:hi]
        for i in range(len(sums)):
            sums[i] += (one[i] - one_centre[i]) * (other[i] - other_centre[i]).conjugate()


def _batches(samples: Iterable[checks.ArrayIn], shape: tuple[int, ...]) -> Iterator[NDArray]:
    """Stacks of a bounded size, from one image, a stack, or an iterable of either."""
    size = max(1, _BATCH // math.prod(shape))
    items = _items(samples, shape)
    waiting: list[NDArray] = []
    for stack in items:
        if 2 * len(stack) > size:
            yield from (stack[block] for block in chunks(len(stack), max(size, 2)))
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
    for item in [samples] if whole else samples:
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
