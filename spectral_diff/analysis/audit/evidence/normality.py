"""Whether the frequencies are independent Gaussians, whatever their means and variances.

If they are, a mode's real or imaginary part over some samples, centred and scaled to length 1, is
a uniformly random direction, and these directions are independent.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.evidence.finding import Finding, strongest, two_sided, upper_tail
from spectral_diff.engine.arrays import power
from spectral_diff.engine.blas import serial_blas
from spectral_diff.model.fourier import Fourier

_WINDOW = 64  # samples that are tested together
_MODES = 1 << 14
_STRONGEST = 128  # modes that are also tested on their own, since they weigh most in W₂
_FEWEST = 16  # directions for which the sums below are close enough to χ²


class _Sum(NamedTuple):
    """A statistic less its mean, its variance, and the freedom of a χ² that is at least as skewed.

    Each of them adds up over windows.
    """

    excess: float
    variance: float
    freedom: float


class Normality:
    """Tests a stream of samples, a window at a time, at the reference's strongest complex modes."""

    def __init__(self, law: Fourier) -> None:
        self._modes = _strongest_modes(law)
        self._window = np.empty((_WINDOW, len(self._modes)), complex)
        self._filled = 0
        self._floor = 0.0
        self._sums: dict[tuple[str, int], NDArray] = defaultdict(lambda: np.zeros(3))
        self._extremes: dict[tuple[str, int], tuple[float, int]] = defaultdict(lambda: (1.0, 0))

    def add(self, waves: NDArray, floor: float) -> None:
        """Take the modes (count, C, F) of more samples. Variances under `floor` are round-off."""
        self._floor = floor
        for modes in waves:
            self._window[self._filled] = modes.take(self._modes)
            self._filled += 1
            if self._filled == _WINDOW:
                self._test_window()

    def findings(self) -> list[Finding]:
        if self._filled >= 4:
            self._test_window()
        found = [(least * tried, text) for (text, _), (least, tried) in self._extremes.items()]
        for (text, _), (excess, variance, freedom) in self._sums.items():
            found.append((2 * upper_tail(abs(excess) / math.sqrt(variance), freedom), text))
        return strongest(Finding(p_value, text, structural=True) for p_value, text in found)

    @serial_blas()
    @np.errstate(all="ignore")
    def _test_window(self) -> None:
        centred = self._window[: self._filled]
        centred -= centred.mean(axis=0)
        energies = power(centred).sum(axis=0)
        clear = np.flatnonzero(energies > self._filled * self._floor)
        subsets = [clear] if len(clear) else []
        if len(clear) > _STRONGEST:
            subsets.append(np.argpartition(energies, -_STRONGEST)[-_STRONGEST:])
        for i, subset in enumerate(subsets):
            for text, result in _tests(centred.take(subset, axis=1), energies[subset]):
                if isinstance(result, _Sum):
                    self._sums[text, i] += result
                else:
                    least, tried = self._extremes[text, i]
                    self._extremes[text, i] = min(least, result.min()), tried + len(result)
        self._filled = 0


def _strongest_modes(law: Fourier) -> NDArray:
    """Flat indices into (C, F) of about the strongest modes whose conjugates are not stored."""
    grid = law.grid
    paired = grid.tiling().paired
    inner = law.lam[:, paired]
    least = 0.0
    if inner.size > _MODES:
        spaced = inner[:, :: inner.size // (4 * _MODES) | 1]
        least = np.quantile(spaced, 1 - _MODES / inner.size)
    channels, places = np.divmod(np.flatnonzero(inner >= least), max(inner.shape[1], 1))
    chosen = np.argsort(-inner[channels, places], kind="stable")[:_MODES]
    return np.sort((channels * grid.size + paired.start + places)[chosen])


def _tests(values: NDArray, energies: NDArray) -> Iterator[tuple[str, _Sum | NDArray]]:
    """Each test's fault, with a `_Sum` or p-values. `values` (samples, modes) is destroyed."""
    count, modes = values.shape
    # Mauchly's test of each mode: its real and imaginary parts must be alike and unrelated.
    flatness = power(np.einsum("ij,ij->j", values, values)) / energies**2
    evidence = (1 - count / 2) * np.log1p(-np.minimum(flatness, 1 - 1e-12)).sum()
    yield "phases that are not random", _Sum(evidence - modes, modes, 2 * modes)

    columns = 2 * modes
    if columns < _FEWEST:
        return
    units = values.view(float)
    units *= 1 / (np.sqrt(np.einsum("ij,ij->j", units, units)) + 1e-300)
    gram = units @ units.T
    dimension = count - 1
    # The square of a direction's component has this variance, over its squared mean.
    relative = 2 * (dimension - 1) / (dimension + 2)

    lengths = np.diag(gram)
    yield (
        "samples of unequal strength",
        two_sided(lengths * count / columns, 2 * columns / relative),
    )

    first, second = np.triu_indices(count, 1)
    gaps = np.maximum(lengths[first] + lengths[second] - 2 * gram[first, second], 0)
    p_values = two_sided(gaps * dimension / (2 * columns), 2 * columns / relative)
    yield "samples that repeat or mirror each other", p_values

    pairs = columns * (columns - 1) / 2  # Bingham's test, as a sum over pairs of directions
    alignment = (np.square(gram).sum() - columns) / 2 * dimension
    freedom = 1 / (1 / (dimension * (dimension + 1) / 2 - 1) + 4 / pairs)
    yield "frequencies that move together", _Sum(alignment - pairs, pairs * relative, freedom)

    squares = np.square(units, out=units)
    excess = count * np.einsum("ij,ij", squares, squares) - columns * 3 * (count - 1) / (count + 1)
    variance = (
        24 * count * (count - 2) * (count - 3) / ((count + 1) ** 2 * (count + 3) * (count + 5))
    )
    yield "values that are not Gaussian", _Sum(excess, columns * variance, columns)
