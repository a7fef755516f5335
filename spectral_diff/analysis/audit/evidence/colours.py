"""Errors in one channel, and between channels."""

import itertools
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.estimate import Coupling
from spectral_diff.analysis.audit.evidence.finding import Finding, in_groups, strongest, upper_tail
from spectral_diff.analysis.audit.evidence.radii import group_sums, in_bands, pooled
from spectral_diff.analysis.audit.moments import Moments, Seen
from spectral_diff.analysis.bands import BANDS
from spectral_diff.engine import basis as bases
from spectral_diff.engine.arrays import power
from spectral_diff.engine.matrices import diagonal
from spectral_diff.engine.pool import Sums
from spectral_diff.model.tiling import cut, place


def by_colour(moments: Moments, bands: NDArray) -> tuple[list[Finding], Coupling]:
    """Test each channel, each sum and difference of two, and each of the reference's eigenvectors.

    With one eigenvector at each frequency there is nothing to add to the other tests.
    """
    law = moments.law
    channels = law.grid.channels
    if len(moments.active) < 2:
        return [], Coupling()
    pairs = list(itertools.combinations(range(channels), 2))
    names = [f"channel {c}" for c in range(channels)]
    names += [f"channel {c} {sign} channel {d}" for c, d in pairs for sign in ("plus", "minus")]
    names += [f"the reference's principal colour {j}" for j in moments.active]

    def where(group: int) -> str:
        colour, band = divmod(group, BANDS + 1)
        return f"in {names[colour]}{in_bands(band)}"

    total = law.grid.tiling(matrices=True).sum(partial(_part_sums, moments), place, bands)
    findings = in_groups(pooled(total["sums"]), moments.count, where)
    if moments.count < 3:
        return findings, Coupling()
    text = "colours that move together where the reference's do not"
    findings += strongest(
        Finding(upper_tail((evidence - modes) / modes**0.5, 2 * modes), text, structural=True)
        for modes, evidence in total["coherence"]
        if modes
    )
    return findings, Coupling(*total["coupling"])


def _part_sums(moments: Moments, part: slice, bands: NDArray) -> Sums:
    law = moments.law
    lam = law.lam[moments.active, part].astype(float)
    clear = lam > moments.floor
    mean, covariance = moments.matrices(part)
    mean *= clear
    covariance *= clear[:, None] & clear
    vectors = bases.vectors(cut(law.basis, part), law.grid.channels, len(bands))[:, moments.active]

    turned_mean = bases.product(vectors, mean[:, None])
    shifts = _along_colours(turned_mean, turned_mean, power(mean))
    variances = _along_colours(bases.product(vectors, covariance), vectors, _diagonal(covariance))
    truths = _along_colours(vectors * (lam * clear), vectors, lam)
    # A difference of two channels that move together is lost in their own round-off.
    truths[truths < 1e-9 * lam.sum(axis=0)] = 0

    weight = moments.tiling.weights(part)
    colours = zip(shifts[:, None], variances[:, None], truths[:, None], strict=True)
    sums = [group_sums(Seen(*x, weight), bands, BANDS, moments.floor) for x in colours]
    weight[moments.tiling.real(part)] = 0
    return Sums(sums=np.stack(sums, axis=1), **_coherence(covariance, weight, moments.count))


def _along_colours(left: NDArray, right: NDArray, principal: NDArray) -> NDArray:
    """The values of the quadratic form left·rightᴴ on the colours that `by_colour` names."""
    matrix = np.einsum("ikn,jkn->ijn", left.real, right.real)
    matrix += np.einsum("ikn,jkn->ijn", left.imag, right.imag)
    own = _diagonal(matrix)
    mixed = [
        own[c] + own[d] + sign * matrix[c, d]
        for c, d in itertools.combinations(range(len(own)), 2)
        for sign in (2, -2)
    ]
    return np.maximum([*own, *mixed, *principal], 0)


def _diagonal(matrices: NDArray) -> NDArray:
    return diagonal(matrices).real


def _coherence(covariance: NDArray, weight: NDArray, count: int) -> dict:
    """Sums over the complex modes of the squared correlation x between each two eigenvectors.

    If they are independent, −(count − 2) log(1 − x) is exponential, whatever their variances.
    """
    if count < 3:
        return {}
    pairs = correlations(covariance, weight)
    evidence = (2 - count) * np.log1p(-pairs.squared)
    sums = [pairs.weight.sum(axis=1), (pairs.weight * evidence).sum(axis=1)]
    return {"coherence": np.transpose(sums) / 2, "coupling": coupling_of(pairs, count)}


class Pairs(NamedTuple):
    """For each two modes of each block: their weight, squared correlation x, and cost.

    A weak correlation adds x times the cost to W₂², and a perfect one about twice that.
    """

    weight: NDArray
    squared: NDArray
    cost: NDArray


def correlations(covariance: NDArray, weight: NDArray) -> Pairs:
    own = _diagonal(covariance)
    first, second = np.triu_indices(len(own), 1)
    product = own[first] * own[second]
    squared = np.minimum(power(covariance[first, second]) / (product + 1e-300), 1 - 1e-12)
    return Pairs(weight * (product > 0), squared, 2 * product / (own[first] + own[second] + 1e-300))


def coupling_of(pairs: Pairs, count: int) -> NDArray:
    """The fields of a `Coupling`."""
    square = (pairs.weight * pairs.cost * ((count - 1) * pairs.squared - 1)).sum() / (count - 2)
    variance = 2 * (pairs.weight * pairs.cost**2).sum() / (count * (count - 2))
    return np.array([square, variance])
