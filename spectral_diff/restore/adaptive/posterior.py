"""The adaptive model's posterior of a whole image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import scaled
from spectral_diff.engine.blas import serial_blas
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks, priors
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.restore.adaptive import field as fields
from spectral_diff.restore.adaptive import groups
from spectral_diff.restore.adaptive.deviation import variances
from spectral_diff.restore.adaptive.spikes import spikes
from spectral_diff.restore.fitting.noise import Noise
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import Options

_CLIPPED = "{:,} values are clipped at the top of the range, and were taken to be at least that."
_SPIKES = (
    "Pixels that stand out more sharply than the PSF allows, as hot or dead ones do, were treated "
    "as missing: {:,} in all."
)


def _tell(report: Callable[[int], None], groups_done: int, share: float) -> None:
    report(int(100 * (groups_done + share)))


class Adaptive:
    """As `Stationary`."""

    @serial_blas()
    def __init__(self, seen: Observed, psfs: list[NDArray], options: Options) -> None:
        if seen.pixels.dtype.char in "?eg":  # SciPy's filters take no bool, float16 or longdouble
            seen = replace(seen, pixels=seen.pixels.astype(checks.precision(seen.pixels)))
        if (bad := spikes(seen.pixels, psfs)).any():
            seen = seen.without(bad, _SPIKES.format(np.count_nonzero(bad)))
        seen.count_to_fit_on()
        self.grid = seen.grid
        self._levels = seen.level.ravel()
        self._groups = groups.fit(seen.pixels, seen.holes, psfs, options)
        self._fields = []
        mean = np.empty(seen.pixels.shape, checks.precision(seen.pixels))
        for c in set(range(len(mean))).difference(*(group.channels for group in self._groups)):
            mean[c] = seen.pixels[c]
        with progress("Deblurring", 100 * len(self._groups)) as report:
            for done, group in enumerate(self._groups):
                field, planes = fields.solve(group, seen, partial(_tell, report, done))
                self._fields.append(field)
                for c, scale, plane in zip(group.channels, group.scales, planes, strict=True):
                    mean[c] = scaled(plane, scale, self._levels[c], float)
        self.mean = self.grid.as_given(mean)

        self.psfs = list(psfs)
        self.noises = [Noise.even(0.0)] * len(psfs)
        notes = list(seen.notes)
        for group in self._groups:
            whose = f"Channel {', '.join(map(str, group.channels))}: " * (len(self._groups) > 1)
            notes += [whose + note for note in group.notes]
            for c, noise in zip(group.channels, group.noises, strict=True):
                self.psfs[c] = group.spectra.psf
                self.noises[c] = noise
        if clipped := sum(field.clipped for field in self._fields):
            notes.append(_CLIPPED.format(clipped))
        self.notes = tuple(dict.fromkeys(notes))

    @property
    def unconstrained(self) -> float:
        whole = from_prior = 0.0
        for group, field in zip(self._groups, self._fields, strict=True):
            lam, g, _ = field.spectra()
            sizes = (group.scales / max(x.scales.max() for x in self._groups)) ** 2
            variance = (sizes @ field.filters.mixing**2)[:, None] * lam / (g * lam + 1)
            whole += variance.mean(axis=1).sum()
            from_prior += (variance * (g * lam < 0.1)).mean(axis=1).sum()
        return float(from_prior / whole) if whole else 0.0

    @serial_blas()
    def std(self) -> NDArray:
        return self._assembled([np.sqrt(variances(x)) for x in self._fields])

    def draw(self, rng: np.random.Generator) -> NDArray:
        return self.mean + self._assembled([x.error(rng) for x in self._fields])

    def _assembled(self, by_group: list[NDArray]) -> NDArray:
        """An image, from each group's channels in units of their noise."""
        out = np.zeros((self.grid.channels, *self.grid.spatial), self.mean.dtype)
        for group, planes in zip(self._groups, by_group, strict=True):
            for c, scale, plane in zip(group.channels, group.scales, planes, strict=True):
                np.multiply(plane, scale, out=out[c], casting="same_kind")
        return self.grid.as_given(out)

    def prior(self) -> Gaussian:
        grid = self.grid
        spectrum = np.zeros((grid.channels, grid.channels, grid.size), complex)
        for group in self._groups:
            radial = group.spectra.radial
            colours = group.units[:, None] * radial.mixing
            block = np.einsum("ik,jk,kf->ijf", colours, colours, radial.spectra(grid))
            spectrum[np.ix_(group.channels, group.channels)] = block
        built = priors.from_matrices(grid, spectrum, self._levels, "The prior", computed=True)
        return Gaussian.of(built.astype(self.mean.dtype))
