"""The modes of a block: the prior's eigenvectors, at each of the block's aliases."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import basis as bases
from spectral_diff.model.blocks.lattice import Lattice, Planes
from spectral_diff.model.tiling import Part, Tiling, indices, place

_CAS = (1 - 1j) / 2  # this times a coefficient, plus its conjugate, is Hartley's coefficient


@dataclass(frozen=True, eq=False)
class Modes:
    """Takes images to their modes (n, B) on a lattice, and back. `eigenvectors` are the prior's.

    An image of one cell is one large block. Its modes are Hartley's, which mix f with −f so that
    all its matrices are real: that quarters the work.
    """

    lattice: Lattice
    eigenvectors: bases.Basis

    @property
    def grid(self) -> Planes:
        return self.lattice.planes

    def analyse(self, images: NDArray) -> NDArray:
        """The modes (..., n, B) of images."""
        waves = self.grid.forward(self.lattice.split(images))
        return self._tiling.fill(waves, self.from_planes, waves, place)

    def synthesise(self, modes: NDArray) -> NDArray:
        """The images with these modes, which are destroyed. Only their Hermitian part counts."""
        self._tiling.fill(modes, self.to_planes, modes, place)
        return self.lattice.join(self.grid.inverse(modes))

    @property
    def _tiling(self) -> Tiling:
        return self.grid.tiling(max(2**14 // self.grid.channels, 1))

    def planes(self, images: NDArray) -> NDArray:
        return self.lattice.split(images)

    def half_spectra(self, sizes: NDArray) -> NDArray:
        """Magnitudes (k, S, B) at all aliases, as half spectra. f and −f get their rms."""
        places = np.ravel(self.lattice.both_indices(slice(0, self.grid.size)))
        sums = np.array([np.bincount(places, np.tile(x.ravel() ** 2, 2)) for x in sizes])
        return np.sqrt(sums / np.bincount(places))[:, : self.lattice.grid.size]

    def basis(self, part: Part) -> NDArray:
        """The modes as the columns of matrices (n, n, B), in the planes' coordinates."""
        n = self.grid.channels
        units = np.broadcast_to(np.eye(n)[..., None], (n, n, len(indices(part))))
        return self.real_if_possible(self.to_planes(units, part).swapaxes(0, 1))

    def from_planes(self, waves: NDArray, part: Part) -> NDArray:
        return self.from_aliases(self.lattice.to_aliases(waves, part), part)

    def to_planes(self, modes: NDArray, part: Part) -> NDArray:
        return self.lattice.to_planes(self.to_aliases(modes, part), part)

    def from_aliases(self, waves: NDArray, part: Part) -> NDArray:
        return self.paired(self._rotated(waves, part, back=False))

    def to_aliases(self, modes: NDArray, part: Part) -> NDArray:
        return self._rotated(self.paired(modes, _CAS.conjugate()), part, back=True)

    def paired(self, waves: NDArray, share: complex = _CAS) -> NDArray:
        """Coefficients along the eigenvectors, as modes. They differ only for a lone cell."""
        if self.grid.pixels > 1:
            return waves
        cell = self.lattice.cell
        opposite = np.ravel_multi_index(tuple(-np.indices(cell)), cell, "wrap").ravel()
        by_channel = waves.reshape(-1, len(opposite))
        mixed = share * by_channel + share.conjugate() * by_channel[:, opposite]
        return mixed.reshape(waves.shape)

    def real_if_possible(self, values: NDArray) -> NDArray:
        """The values as reals, for a lone cell, unless they are complex beyond round-off."""
        if self.grid.pixels > 1 or np.abs(values.imag).max() > 1e-13 * np.abs(values.real).max():
            return values
        return values.real.copy()

    def _rotated(self, waves: NDArray, part: Part, back: bool) -> NDArray:
        if self.eigenvectors is None:
            return waves
        basis = self.lattice.aliases(part).gather(self.eigenvectors)
        flat_basis = np.ascontiguousarray(basis.reshape(*basis.shape[:-2], -1))
        count = flat_basis.shape[-1]
        turned = np.array(waves, complex, order="C").reshape(-1, len(basis), count)
        bases.rotate(flat_basis, turned, slice(0, count), back=back)
        return turned.reshape(waves.shape)
