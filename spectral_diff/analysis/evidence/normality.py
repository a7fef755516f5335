"""Whether the frequencies are independent Gaussians, whatever their means and variances.

If they are, a mode's real or imaginary part over the samples, centred and scaled to length 1, is a
uniformly random direction, and these directions are independent.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.evidence.finding import Finding, strongest, two_sided, upper_tail
from spectral_diff.analysis.moments import Moments
from spectral_diff.engine.arrays import power
from spectral_diff.engine.blas import serial_blas

_STRONGEST = 128  # modes that are also tested on their own, since they weigh most in W₂
_FEWEST = 16  # directions for which the sums below are close enough to χ²


@serial_blas()
def by_normality(moments: Moments) -> list[Finding]:
    """Test the values that `Moments` kept."""
    count = len(moments.kept)
    if count < 4:
        return []
    centred = moments.kept - moments.kept.mean(axis=0)
    energies = power(centred).sum(axis=0)
    clear = np.flatnonzero(energies > count * moments.floor)
    subsets = [clear] if len(clear) else []
    if len(clear) > _STRONGEST:
        subsets.append(np.argpartition(energies, -_STRONGEST)[-_STRONGEST:])
    findings = []
    for subset in subsets:
        values = centred.take(subset, axis=1)
        findings += [_phases(values, energies[subset]), *_directions(values.view(float))]
    return strongest(Finding(p_value, text, structural=True) for p_value, text in findings)


def _phases(values: NDArray, energies: NDArray) -> tuple[float, str]:
    """Mauchly's test of each mode: its real and imaginary parts must be alike and unrelated."""
    count, modes = values.shape
    flatness = power(np.einsum("ij,ij->j", values, values)) / energies**2
    evidence = (1 - count / 2) * np.log1p(-np.minimum(flatness, 1 - 1e-12)).sum()
    return upper_tail(
        (evidence - modes) / math.sqrt(modes), 2 * modes
    ), "phases that are not random"


def _directions(values: NDArray) -> Iterator[tuple[float, str]]:
    """Tests of the columns' directions. `values` is destroyed."""
    count, columns = values.shape
    if columns < _FEWEST:
        return
    norms = np.sqrt(np.einsum("ij,ij->j", values, values))
    units = np.multiply(values, 1 / (norms + 1e-300), out=values)
    gram = units @ units.T
    dimension = count - 1
    # The square of a direction's component has this variance, over its squared mean.
    relative = 2 * (dimension - 1) / (dimension + 2)

    lengths = np.diag(gram)
    energies = lengths * count / columns
    p_value = count * two_sided(energies, 2 * columns / relative).min()
    yield p_value, "samples of unequal strength"

    first, second = np.triu_indices(count, 1)
    gaps = (lengths[first] + lengths[second] - 2 * gram[first, second]) * dimension / (2 * columns)
    p_value = len(gaps) * two_sided(np.maximum(gaps, 0), 2 * columns / relative).min()
    yield p_value, "samples that repeat or mirror each other"

    pairs = columns * (columns - 1) / 2  # Bingham's test, as a sum over pairs of directions
    alignment = (np.square(gram).sum() - columns) / 2 * dimension
    score = (alignment - pairs) / math.sqrt(pairs * relative)
    freedom = 1 / (1 / (dimension * (dimension + 1) / 2 - 1) + 4 / pairs)
    yield upper_tail(score, freedom), "frequencies that move together"

    squares = np.square(units, out=units)
    kurtosis = count * np.einsum("ij,ij", squares, squares) / columns
    variance = (
        24 * count * (count - 2) * (count - 3) / ((count + 1) ** 2 * (count + 3) * (count + 5))
    )
    score = (kurtosis - 3 * (count - 1) / (count + 1)) / math.sqrt(variance / columns)
    yield 2 * upper_tail(abs(score), columns), "values that are not Gaussian"
