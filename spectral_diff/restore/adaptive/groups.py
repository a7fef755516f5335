"""The adaptive model of an image: its channels in groups, each with its spectra and its noise.

Channels are restored together only if their fine detail is much the same, as in a photo. Any other
channel is restored alone, so that nothing is painted into it from its neighbours.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.model.grid import Grid
from spectral_diff.restore import turning
from spectral_diff.restore.adaptive import extremes, spectra
from spectral_diff.restore.adaptive.holes import refilled
from spectral_diff.restore.adaptive.spectra import Spectra
from spectral_diff.restore.fitting.noise import Noise, grey_level, jpeg_noise, photons
from spectral_diff.restore.fitting.periodogram import taper
from spectral_diff.restore.scene import TOO_SHARP, Options

_ALIKE = 0.7  # the correlation of two channels' fine detail, from which they go together
_JPEG = 1.5  # times its rounding's deviation, since that is strongest where the signal is
_MISMATCHED = (
    "The PSF does not match the image's blur: the image has detail at frequencies that this PSF "
    "removes. The mismatch was treated as noise, so the result is cautious."
)
_RESIZED = (
    "The PSF was resized by {:.2f}, which clearly fits the image better. `resize=False` leaves it.",
    "The PSF seems too wide: undoing it would make the finest detail the strongest. It was "
    "narrowed by {:.2f}. If the scene is like that, as small print is, pass `resize=False`.",
)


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


class _Channel(NamedTuple):
    """One channel, as it is fitted: with holes refilled, and any highlights dimmed.

    Attributes:
        dimming: The factor by which the dimming has lowered its variance; 1 if there was none.
        least: Its noise is at least this, from its rounding or for the solver's sake.
        sparse: Whether it is lights on a dark sky.
    """

    plane: NDArray
    psf: NDArray
    sigma: float | None
    dimming: float
    least: float
    sparse: bool

    @classmethod
    def of(
        cls,
        plane: NDArray,
        holes: NDArray | None,
        psf: NDArray,
        sigma: float | None,
        options: Options,
    ) -> _Channel:
        at_top = extremes.clipped(plane, True if holes is None else ~holes)
        excess = extremes.highlights(plane, at_top)
        sparse = excess is not None and extremes.Ground(plane).of_sky() is not None
        quiet = plane if excess is None else extremes.quieted(plane, psf, excess)
        variance = quiet.var(dtype=float)
        dimming = 1.0 if excess is None else max(plane.var(dtype=float) / variance, 1.01)
        least = max(grey_level(plane) / math.sqrt(12), spectra.QUIETEST * math.sqrt(variance))
        if holes is not None:
            quiet = refilled(quiet, holes, psf, sigma, options.spacing)
        return cls(quiet, psf, sigma, dimming, least, sparse)


def fit(
    pixels: NDArray, holes: NDArray | None, psfs: list[NDArray], options: Options
) -> list[Group]:
    """For pixels (C, *spatial) and a PSF for each channel. A constant channel is in no group."""
    sigmas = [None] * len(pixels) if options.sigma is None else options.sigma.tolist()
    channels = {
        c: _Channel.of(plane, holes, psfs[c], sigmas[c], options)
        for c, plane in enumerate(pixels)
        if plane.min() < plane.max()
    }
    of_jpeg = _JPEG * jpeg_noise(pixels) if options.sigma is None else 0.0
    groups = []
    for places, units in _partition(channels, options.spacing):
        members = [channels[c] for c in places]
        found, notes = _spectra(members, units, of_jpeg, options)
        noises = [Noise.even(float(unit * found.radial.sigma)) for unit in units]
        dimming = max(x.dimming for x in members)
        if options.sigma is None and not of_jpeg and not found.radial.too_sharp:
            noises = list(_noises(pixels[places], holes, found, noises, dimming))
        groups.append(Group(places, units, found, noises, dimming > 1, notes))
    return groups


def _partition(
    channels: dict[int, _Channel], spacing: NDArray | None
) -> Iterator[tuple[list[int], NDArray]]:
    """Each group's channels and units."""
    units = {c: float(x.plane.max()) - float(x.plane.min()) for c, x in channels.items()}
    waves = {}
    weights = {}
    for c, (plane, psf, sigma, _, least, _) in channels.items() if len(channels) > 1 else ():
        data, _ = spectra.periodogram(plane[None] / units[c], psf)
        radial = spectra.rough(data, psf, sigma and sigma / units[c], spacing, allowance=0.01)
        ratio = data.g * radial.at(data.frequencies)[0] / radial.sigma**2
        waves[c] = (data.mixing @ data.waves)[0] / radial.sigma
        weights[c] = data.weight * (ratio / (1 + ratio)) ** 4 / (1 + ratio)
        units[c] = sigma or max(units[c] * radial.sigma, least)

    def alike(one: int, other: int) -> bool:
        """Frequencies count by how surely they show signal, and not by how much."""
        weight = np.sqrt(weights[one] * weights[other])
        shared = weight @ (waves[one] * waves[other].conj()).real
        own = math.prod(max(weight @ (power(waves[c]) - 1), 0) for c in (one, other))
        return (
            np.array_equal(channels[one].psf, channels[other].psf)
            and abs(shared) > _ALIKE * math.sqrt(own) > 0
        )

    groups: list[list[int]] = []
    for c in channels:
        joined = [group for group in groups if any(alike(c, other) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append(sorted([c, *(other for group in joined for other in group)]))
    for group in sorted(groups):
        yield group, np.array([units[c] for c in group])


def _spectra(
    members: list[_Channel], units: NDArray, of_jpeg: float, options: Options
) -> tuple[Spectra, tuple[str, ...]]:
    stack = np.array([x.plane / unit for x, unit in zip(members, units, strict=True)])
    first = members[0]
    sparse = first.sparse
    fit_with = partial(
        spectra.fit, stack, first.psf, spacing=options.spacing, resize=options.resize, sparse=sparse
    )
    found = fit_with(first.sigma and first.sigma / units[0])
    fitted = found.radial.sigma * units[0]
    if first.sigma is None and max(first.least, of_jpeg) > 1.2 * fitted:
        found = fit_with(max(first.least, of_jpeg) / units[0])

    notes = []
    if of_jpeg > 1.2 * fitted:
        notes.append("The image has been a JPEG, whose rounding was treated as noise.")
    elif found.radial.too_sharp:
        notes.append(TOO_SHARP)
    elif found.error > spectra.GROSS:
        notes.append(_MISMATCHED)
    if found.size != 1:
        notes.append(_RESIZED[found.guessed].format(found.size))
    other = turning.better(stack, found.psf, found.radial) if options.turn else None
    if other is not None:
        found = replace(found, psf=other)
        notes.append(turning.NOTE)
    return found, tuple(notes)


def _noises(
    pixels: NDArray, holes: NDArray | None, found: Spectra, even: list[Noise], dimming: float
) -> Iterator[Noise]:
    """Each channel's, from the frequencies at which the first component has little but noise."""
    from scipy.ndimage import uniform_filter

    grid = Grid(pixels.shape[1:])
    radial = found.radial
    g = power(found.transfer(grid)) + found.error**2
    passing = (1 + dimming**1.5 * g * radial.spectra(grid)[0] / radial.sigma**2) ** -2.0
    passing /= math.sqrt(grid.tiling().total(passing**2) / grid.pixels)
    window = taper(grid.spatial, 8)
    inner = window > window.max() / 2
    if holes is not None:
        inner &= ~holes
    for plane, noise in zip(pixels, even, strict=True):
        centred = plane - plane.mean(dtype=float)
        residual = grid.filter(centred * window, operator.imul, passing) / window
        usable = inner & (plane < plane.max())
        brightness = uniform_filter(plane, 5, float)
        yield photons(residual[usable], brightness[usable], noise.sigma)
