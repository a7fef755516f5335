"""The adaptive model of an image: its channels in groups, each with its spectra and its noise.

Channels are restored together only if their fine detail is much the same, as in a photo. Any other
channel is restored alone, so that nothing is painted into it from its neighbours.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.model.grid import Grid
from spectral_diff.restore import turning
from spectral_diff.restore.adaptive import extremes, spectra
from spectral_diff.restore.adaptive.spectra import Spectra
from spectral_diff.restore.fitting.noise import Noise, jpeg_noise, photons
from spectral_diff.restore.scene import TOO_SHARP, Options

_ALIKE = 0.8  # the correlation of two channels' fine detail, from which they go together
_JPEG = 1.3  # times its rounding's deviation, since that is strongest where the signal is


@dataclass(frozen=True, eq=False)
class Group:
    """Some channels that are restored together.

    Attributes:
        channels: Their places in the image.
        units: What each is divided by, so that their noises are alike. `spectra` is of the result.
        noises: Each one's, in the image's units.
        bright: Whether it has highlights far above its usual contrast.
    """

    channels: list[int]
    units: NDArray
    spectra: Spectra
    noises: list[Noise]
    bright: bool
    notes: tuple[str, ...]

    @property
    def scales(self) -> NDArray:
        """Each channel's noise in the image's units, with what the PSF's error adds."""
        return self.units * math.hypot(self.spectra.radial.sigma, math.sqrt(self.spectra.excess))


def fit(
    pixels: NDArray, holes: NDArray | None, psfs: list[NDArray], options: Options
) -> list[Group]:
    """For pixels (C, *spatial) whose holes are filled, and a PSF for each channel.

    A constant channel is in no group.
    """
    seen = True if holes is None else ~holes
    calm = {}
    for c, plane in enumerate(pixels):
        if plane.min() < plane.max():
            quiet = extremes.quieted(plane, psfs[c], extremes.clipped(plane, seen))
            calm[c] = plane if quiet is None else quiet, quiet is not None
    sigmas = [None] * len(pixels) if options.sigma is None else options.sigma.tolist()
    least = 0.0 if options.sigma is not None else _JPEG * jpeg_noise(pixels)

    groups = []
    for channels, units in _partition({c: x[0] for c, x in calm.items()}, psfs, sigmas, options):
        stack = np.array([calm[c][0] / unit for c, unit in zip(channels, units, strict=True)])
        sigma = sigmas[channels[0]] and sigmas[channels[0]] / units[0]
        found, notes = _spectra(stack, psfs[channels[0]], sigma, least / units.min(), options)
        noises = [Noise.even(unit * found.radial.sigma) for unit in units]
        if sigma is None and not notes.count(TOO_SHARP) and not least:
            noises = list(_noises(pixels[channels], holes, found, noises))
        bright = any(calm[c][1] for c in channels)
        groups.append(Group(channels, units, found, noises, bright, notes))
    return groups


def _partition(
    planes: dict[int, NDArray], psfs: list[NDArray], sigmas: list, options: Options
) -> Iterator[tuple[list[int], NDArray]]:
    """Each group's channels and units."""
    if len(planes) == 1:
        yield from (([c], np.array([np.ptp(x.astype(float))])) for c, x in planes.items())
        return
    waves = {}
    weights = {}
    units = {}
    for c, plane in planes.items():
        size = float(np.ptp(plane.astype(float)))
        data, _ = spectra.periodogram(plane[None] / size, psfs[c])
        radial = spectra.rough(data, psfs[c], sigmas[c] and sigmas[c] / size, options.spacing)
        ratio = data.g * radial.at(data.frequencies)[0] / radial.sigma**2
        units[c] = size * radial.sigma
        waves[c] = (data.mixing @ data.waves)[0] / radial.sigma
        weights[c] = data.weight * (ratio / (1 + ratio)) ** 4 / (1 + ratio)

    def alike(one: int, other: int) -> bool:
        """Frequencies count by how surely they show signal, and not by how much."""
        weight = np.sqrt(weights[one] * weights[other])
        shared = weight @ (waves[one] * waves[other].conj()).real
        own = math.prod(max(weight @ (power(waves[c]) - 1), 0) for c in (one, other))
        return np.array_equal(psfs[one], psfs[other]) and abs(shared) > _ALIKE * math.sqrt(own) > 0

    groups: list[list[int]] = []
    for c in planes:
        joined = [group for group in groups if any(alike(c, other) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(sorted([c, *(other for group in joined for other in group)]))
    for group in sorted(groups):
        yield group, np.array([units[c] for c in group])


def _spectra(
    stack: NDArray, psf: NDArray, sigma: float | None, of_jpeg: float, options: Options
) -> tuple[Spectra, tuple[str, ...]]:
    notes = []
    found = spectra.fit(stack, psf, sigma, options.spacing, options.resize)
    if of_jpeg > 1.2 * found.radial.sigma:
        found = spectra.fit(stack, psf, of_jpeg, options.spacing, options.resize)
        notes.append(
            "The image has been a JPEG. Its rounding was treated as noise, so the result is cautious."
        )
    elif found.radial.too_sharp:
        notes.append(TOO_SHARP)
    if found.size != 1:
        notes.append(
            f"The PSF was resized by {found.size:.2f}, which clearly fits the image better. "
            "`resize=False` leaves it."
        )
    other = turning.better(stack, found.psf, found.radial) if options.turn else None
    if other is not None:
        found = replace(found, psf=other)
        notes.append(turning.NOTE)
    return found, tuple(notes)


def _noises(
    pixels: NDArray, holes: NDArray | None, found: Spectra, even: list[Noise]
) -> Iterator[Noise]:
    """Each channel's, from the frequencies at which the first component has little but noise."""
    from scipy.ndimage import uniform_filter

    grid = Grid(pixels.shape[1:])
    radial = found.radial
    g = power(found.transfer(grid)) + found.error**2
    passing = (1 + g * radial.spectra(grid)[0] / radial.sigma**2) ** -2.0
    passing /= math.sqrt(grid.tiling().total(passing**2) / grid.pixels)
    margins = [min(8, n // 8) for n in grid.spatial]
    inner = tuple(slice(k, n - k) for k, n in zip(margins, grid.spatial, strict=True))
    for plane, noise in zip(pixels, even, strict=True):
        residual = grid.filter(plane, operator.imul, passing)[inner]
        usable = plane[inner] < plane.max()
        if holes is not None:
            usable &= ~holes[inner]
        brightness = uniform_filter(plane.astype(float), 5)[inner]
        yield photons(residual[usable], brightness[usable], noise.sigma)
