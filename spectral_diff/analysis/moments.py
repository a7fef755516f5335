"""The mean and variance of a stream of samples, mode by mode, around a reference law."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import BLOCK, blocks, each
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Part

_BATCH = 1 << 20  # values transformed at once


@dataclass(frozen=True)
class Moments:
    """Sums (C, F) over `count` samples of their gap to the reference mean, and of its |·|².

    `single` says whether the values were float32, whatever type they came in.
    """

    count: int
    first: NDArray
    second: NDArray
    single: bool

    def at(self, part: Part) -> tuple[NDArray, NDArray]:
        """|sample mean − reference mean|², and the unbiased variance, which is 0 for one sample."""
        return _centred(self.first[part], self.second[part], self.count)

    @classmethod
    def of(cls, samples: Iterable[checks.ArrayIn], law: Fourier) -> "Moments":
        require_memory(116 * law.lam.size, f"An audit of shape {law.grid.shape}")
        first, second = np.zeros(law.lam.shape, complex), np.zeros(law.lam.shape)
        count, single, waves = 0, False, None
        with progress("Audit", len(samples) if hasattr(samples, "shape") else None) as report:  # type: ignore[arg-type]
            for batch in _batches(samples, law.grid.shape):
                waves = law.grid.forward(batch, law.basis, out=waves)
                if not np.isfinite(waves[..., 0]).all():  # any NaN reaches frequency zero
                    checks.array(batch, "samples")
                    raise ValueError("samples are so large that they overflow. The chain diverged.")
                _accumulate(waves, law, first, second)
                if not count:
                    head = batch[0].flat[:: max(1, batch[0].size // 4096)]
                    with np.errstate(over="ignore"):
                        single = np.array_equal(head.astype(np.float32), head)
                report(count := count + len(batch))
        if not count:
            raise ValueError("samples is empty. Pass at least one image.")
        return cls(count, first, second, single)


@kernel
def _centred(first: NDArray, second: NDArray, count: int) -> tuple[NDArray, NDArray]:
    shift, variance = np.empty(len(first)), np.empty(len(first))
    mean, unbiased = 1 / count**2, 1 / max(count - 1, 1)
    for i in range(len(first)):
        shift[i] = (first[i].real ** 2 + first[i].imag ** 2) * mean
        variance[i] = np.maximum(second[i] - count * shift[i], 0.0) * unbiased
    return shift, variance


def _accumulate(waves: NDArray, law: Fourier, first: NDArray, second: NDArray) -> None:
    parts = blocks(law.grid.size, BLOCK // 2)
    each(lambda x: _add(waves, law.mu, first, second, x.start, x.stop), parts)


@kernel
def _add(
    batch: NDArray, centre: NDArray, first: NDArray, second: NDArray, lo: int, hi: int
) -> None:
    for c, item in np.ndindex(len(centre), len(batch)):
        values, centres = batch[item, c, lo:hi], centre[c, lo:hi]
        firsts, seconds = first[c, lo:hi], second[c, lo:hi]
        for i in range(len(values)):
            gap = values[i] - centres[i]
            firsts[i] += gap
            seconds[i] += gap.real**2 + gap.imag**2


def _batches(samples: Iterable[checks.ArrayIn], shape: tuple[int, ...]) -> Iterator[NDArray]:
    """Stacks of a bounded size, from one image, a stack, or an iterable of either."""
    size, items = max(1, _BATCH // math.prod(shape)), _items(samples, shape)
    waiting: list[NDArray] = []
    for stack in items:
        if 2 * len(stack) > size:
            yield from (stack[block] for block in blocks(len(stack), max(size, 2)))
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
