"""An audit against a law that is not stationary.

Its planes are a stationary image with many channels. Along each block's eigenvectors, they are
independent modes, as the audit's sums and its estimate of W₂ need.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.estimate import Coupling
from spectral_diff.analysis.audit.evidence.colours import correlations, coupling_of
from spectral_diff.analysis.audit.evidence.finding import Finding, in_groups, upper_tail
from spectral_diff.analysis.audit.moments import Moments, batches
from spectral_diff.analysis.bands import band_of
from spectral_diff.engine.arrays import power
from spectral_diff.engine.basis import adjoint, product
from spectral_diff.engine.matrices import principal_axes, stacked, unstacked
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.pool import Sums
from spectral_diff.model.blocks.gaussian import BlockGaussian
from spectral_diff.model.blocks.lattice import Lattice
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.tiling import place


class PixelSums:
    """Sums over the samples of their gaps to the reference's mean, and of their squares."""

    def __init__(self, centre: NDArray) -> None:
        self._centre = centre
        self.first = np.zeros(centre.shape)
        self.second = np.zeros(centre.shape)

    def add(self, planes: NDArray) -> None:
        gaps = planes - self._centre
        self.first += gaps.sum(axis=0)
        self.second += np.square(gaps, out=gaps).sum(axis=0)


class BlockMoments(Moments):
    """`Moments` of the samples' planes. `bands` (n, B) has the band of each mode's mean |f|."""

    def __init__(self, samples: Iterable[ArrayIn], reference: BlockGaussian) -> None:
        self.reference = reference
        self._lattice = lattice = reference.modes.lattice
        planes = lattice.planes
        require_memory(48 * planes.channels**2 * planes.size, f"An audit of {reference.shape}")
        lam = np.empty((planes.channels, planes.size))
        basis = np.empty((planes.channels, *lam.shape), complex)
        self.bands = np.empty(lam.shape, np.uint16)
        planes.tiling().map(self._diagonalise, place, lam, basis, self.bands, label="Diagonalising")
        centre = lattice.split(reference.mean)
        self.sums = PixelSums(centre)
        super().__init__(samples, Fourier.build(planes, lam, basis, centre), self.sums)

    def _diagonalise(self, part: slice, lam: NDArray, basis: NDArray, bands: NDArray) -> None:
        """Blocks that are each other's conjugates get conjugate vectors, and real ones real."""
        planes = self._lattice.planes
        twins = Lattice(planes, (1,) * len(planes.spatial)).aliases(part)
        roots = self.reference.roots(twins.stored[0])
        covariances = stacked(product(roots, adjoint(roots)))
        real = np.isin(range(len(covariances)), planes.tiling().real(part))
        for chosen, matrices in ((real, covariances.real), (~real, covariances)):
            values, vectors = principal_axes(matrices[chosen])
            lam[:, chosen] = values[:, ::-1].T
            basis[..., chosen] = unstacked(vectors[..., ::-1])
        basis[...] = twins.restore(basis)

        shares = power(self._lattice.to_aliases(basis.swapaxes(0, 1), part))
        radius = np.linalg.norm(self._lattice.cycles_per_pixel(part), axis=0)
        by_channel = shares.reshape(len(shares), -1, *radius.shape)
        bands[...] = band_of(np.einsum("kcsb,sb->kb", by_channel, radius).round(9))

    def _batches(self, samples: Iterable[ArrayIn]) -> Iterator[NDArray]:
        return map(self._lattice.split, batches(samples, self.reference.shape))

    def by_pixel(self) -> list[Finding]:
        """Test each value's mean and variance against the reference's own there."""
        count = self.count
        truth = self._lattice.split(self.reference.std) ** 2
        clear = truth > self.floor
        if not clear.any():
            return []
        shift = (self.sums.first / count) ** 2
        variance = np.maximum(self.sums.second - count * shift, 0) / max(count - 1, 1)
        ratios = np.array([shift[clear], variance[clear]]) / truth[clear]
        extremes = np.unique([ratios.argmax(axis=1), ratios.argmin(axis=1)])
        numbers = self._lattice.split(np.arange(truth.size).reshape(self.reference.shape))
        places = np.transpose(np.unravel_index(numbers[clear][extremes], self.reference.shape))
        sums = np.vstack([np.ones(len(extremes)), ratios[:, extremes]])
        return in_groups(sums, count, lambda i: f"at the value {places[i].tolist()}", clear.sum())

    def by_pair(self) -> tuple[list[Finding], Coupling]:
        """Test all the squared correlations between two modes of a block, as one sum."""
        if self.count < 3 or len(self.active) < 2:
            return [], Coupling()
        total = self.tiling.sum(self._pair_sums, place)
        if not total["variance"]:
            return [], Coupling()
        p_value = upper_tail(total["excess"] / math.sqrt(total["variance"]), total["freedom"])
        text = "aliases that move together otherwise than the reference's"
        return [Finding(p_value, text, structural=True)], Coupling(*total["coupling"])

    def _pair_sums(self, part: slice) -> Sums:
        """Between independent modes of ν real numbers, x is Beta(ν/2, ν (count − 2)/2).

        In a block, the x are independent two by two. Their sum is as skewed as Bingham's statistic.
        """
        clear = self.law.lam[self.active, part] > self.floor
        covariance = self.matrices(part)[1] * (clear[:, None] & clear)
        weight = self.tiling.weights(part)
        pairs = correlations(covariance, weight)
        numbers = np.full(len(weight), 2.0)
        numbers[self.tiling.real(part)] = 1
        counts = (pairs.weight / numbers).sum(axis=0)

        dimension = self.count - 1
        variance = (dimension - 1) / (dimension**2 * (numbers * dimension / 2 + 1))
        directions = dimension * (dimension + 1) / 2 - 1
        return Sums(
            excess=(pairs.weight / numbers * (pairs.squared - 1 / dimension)).sum(),
            variance=(counts * variance).sum(),
            freedom=(counts / (counts * numbers / (weight * directions) + 4)).sum(),
            coupling=coupling_of(pairs, self.count),
        )
