"""The mean and variance of a stream of samples, mode by mode, around a reference law."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.moments import accumulate
from spectral_diff.engine.pool import blocks
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.modes import power

_BATCH = 1 << 20  # values transformed at once


@dataclass(frozen=True)
class Moments:
    """Arrays (C, F) about `count` samples.

    Attributes:
        shift: |sample mean − reference mean|².
        variance: The unbiased sample variance; zero for one sample.
        single: Whether the values were float32, whatever type they came in.
    """

    count: int
    shift: NDArray
    variance: NDArray
    single: bool

    @classmethod
    def of(cls, samples: Iterable[checks.ArrayIn], law: Fourier) -> "Moments":
        require_memory(160 * law.lam.size, f"An audit of shape {law.grid.shape}")
        centre, first, second = np.zeros((3, *law.lam.shape), complex)
        centre[:, : law.mu.shape[1]] = law.mu
        count, single = 0, False
        with progress("Audit", len(samples) if hasattr(samples, "shape") else None) as report:  # type: ignore[arg-type]
            for batch in _batches(samples, law.grid.shape):
                modes = law.analyse(batch)
                if not np.isfinite(modes[..., 0]).all():  # any NaN reaches frequency zero
                    checks.array(batch, "samples")
                    raise ValueError("samples are so large that they overflow. The chain diverged.")
                accumulate(modes, centre, first, second)
                if not count:
                    with np.errstate(over="ignore"):
                        single = np.array_equal(batch[0].astype(np.float32), batch[0])
                report(count := count + len(batch))
        if not count:
            raise ValueError("samples is empty. Pass at least one image.")
        with np.errstate(all="ignore"):
            shift = power(first / count)
            within = np.maximum(second.real + second.imag - count * shift, 0)
        return cls(count, shift, within / max(count - 1, 1), single)


def _batches(samples: Iterable[checks.ArrayIn], shape: tuple[int, ...]) -> Iterator[NDArray]:
    """Stacks of a bounded size, from one image, a stack, or an iterable of either."""
    size, items = max(1, _BATCH // math.prod(shape)), _items(samples, shape)
    waiting: list[NDArray] = []
    for stack in items:
        if 2 * len(stack) > size:
            yield from (stack[block] for block in blocks(len(stack), size))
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


def _items(samples: Iterable[checks.ArrayIn], shape: tuple[int, ...]) -> Iterator[NDArray]:
    if not isinstance(samples, Iterable):
        raise TypeError(f"samples must be an array, a tensor or an iterator, got {samples!r}.")
    for item in [samples] if hasattr(samples, "shape") else samples:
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
