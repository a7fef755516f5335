"""Running sums over a stream of spectra."""

from numpy.typing import NDArray

from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import blocks, each


@kernel
def _add(
    batch: NDArray, centre: NDArray, first: NDArray, second: NDArray, lo: int, hi: int
) -> None:
    centres, firsts, seconds = centre[lo:hi], first[lo:hi], second[lo:hi]
    for item in range(len(batch)):
        values = batch[item, lo:hi]
        for i in range(len(values)):
            gap = values[i] - centres[i]
            firsts[i] += gap
            seconds[i] += gap * gap


def accumulate(batch: NDArray, centre: NDArray, first: NDArray, second: NDArray) -> None:
    """Add Σ(x − centre) to `first`, and its square to `second`, over a batch of complex arrays.

    Real and imaginary parts are squared apart. All arrays are contiguous.
    """
    flat = [x.reshape(-1).view(x.real.dtype) for x in (centre, first, second)]
    reals = batch.reshape(len(batch), -1).view(batch.real.dtype)
    each(lambda part: _add(reals, *flat, part.start, part.stop), blocks(len(flat[0]), 1 << 14))
