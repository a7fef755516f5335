"""Errors by place in the image. Under a stationary law, each view has one variance everywhere.

A sum of squared Gaussian pixels is a weighted sum of χ² variables. The spectrum gives its variance
and a bound on its largest weight. One χ² variable with that weight has the heavier upper tail, and
one with the same mean and variance has the heavier lower tail, so these tests err on the safe side.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.analysis.audit.estimate import Z99, Coupling, chi_mean
from spectral_diff.analysis.audit.evidence.finding import (
    Finding,
    deviance,
    shown,
    strongest,
    upper_tail,
)
from spectral_diff.analysis.audit.moments import Moments
from spectral_diff.analysis.audit.pixels import View
from spectral_diff.engine import basis as bases
from spectral_diff.engine import fft
from spectral_diff.engine.arrays import magnitude, power, scaled
from spectral_diff.engine.jit import kernel
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.grid import Grid
from spectral_diff.model.support import is_null
from spectral_diff.model.tiling import place as its_part

_GROWTH = 4  # from one side of a tile to the next


@dataclass(frozen=True)
class Places:
    """What the pixels show.

    Attributes:
        findings: On the variance, and on the bias.
        coupling: What an uneven variance adds to W₂².
        square: An estimate of the lower bound on W₂² that the pixels' variances give.
        low: A lower confidence limit of that bound on W₂.
    """

    findings: list[Finding]
    coupling: Coupling
    square: float
    low: float


def by_place(moments: Moments) -> Places:
    """Test the maps of each channel's squared bias, and of each view's variance."""
    law = moments.law
    pixels = moments.pixels
    grid = Grid(law.grid.spatial)
    freedom = moments.count - 1
    truths = law.variance()
    biased = [
        x for c in np.flatnonzero(truths > moments.floor) for x in _bias(moments, c, truths[c])
    ]
    if not freedom:
        return Places(strongest(biased), Coupling(), 0.0, 0.0)

    own_law = replace(law, lam=moments.variances())
    uneven: list[Finding] = []
    coupling = Coupling()
    total = mixed = 0.0  # over the pixels: the variances, and the deviations times the true ones
    for index, view in enumerate(pixels.views):
        variance = pixels.variance(index, moments.count)
        energy = variance.sum()
        if view.other is None:
            deviations = np.sqrt(variance).sum()
            total += energy
            mixed += deviations * math.sqrt(truths[view.plane])
        if not energy > grid.pixels * moments.floor:
            continue
        place = _named(view, law.grid.channels)
        spread = _Map.of(grid, variance, freedom, _spectrum(own_law, view), moments.floor)
        found = strongest(spread.in_tiles("variance", place, both=True))
        if view.other is None:
            rough, added = spread.roughness(deviations, place)
            found += spread.in_waves(place) + rough
            coupling += added
        uneven += strongest(found)

    findings = [replace(x, structural=True) for x in strongest(uneven)] + strongest(biased)
    truth = grid.pixels * truths.sum()
    mean_chi = chi_mean(freedom)
    distance = math.sqrt(max(total - 2 * mixed + truth, 0))
    noise = math.sqrt(2 * (1 - mean_chi) * total)  # its tail is heaviest if all pixels move as one
    return Places(findings, coupling, total - 2 * mixed / mean_chi + truth, distance - Z99 * noise)


def _bias(moments: Moments, channel: Any, truth: float) -> list[Finding]:
    law = moments.law
    count = moments.count
    view = moments.pixels.views[channel]
    error = _Map.of(
        Grid(law.grid.spatial),
        moments.pixels.squared_mean(channel, count),
        1,
        _spectrum(law, view),
        min(moments.floor, truth / count),
    )
    place = _named(view, law.grid.channels)
    return strongest(error.in_tiles("squared error of the mean", place, both=count == 1))


def _named(view: View, channels: int) -> str:
    """Words to add after a place."""
    if any(view.lag):
        return f", for differences of neighbours along {view.lag}"
    if view.other is not None:
        return f" of channel {view.plane} minus channel {view.other}"
    return f" of channel {view.plane}" if channels > 1 else ""


def _spectrum(law: Fourier, view: View) -> NDArray:
    """A view's spectrum (F,) under a law."""
    grid = law.grid
    planes = np.vstack([np.eye(grid.channels), np.ones(grid.channels)])
    colour = planes[view.plane]
    if view.other not in (None, view.plane):
        colour = colour - planes[view.other]
    tiling = grid.tiling()
    spectrum = tiling.fill(np.empty(grid.size), partial(_along, colour), law.basis, law.lam)
    if any(view.lag):
        tiling.fill(spectrum, np.multiply, spectrum, grid.tabulate(partial(_difference, view.lag)))
    return spectrum


def _along(colour: NDArray, basis: bases.Basis, lam: NDArray) -> NDArray:
    """The variance at some frequencies of a weighted sum of the channels."""
    variance = np.zeros(lam.shape[1])
    for j, values in enumerate(lam):
        if not is_null(values):
            vector = bases.vector(basis, len(lam), j)
            variance += values * power(np.einsum("c,cn->n", colour, vector))
    return variance


def _difference(lag: tuple[int, ...], frequencies: list[NDArray]) -> NDArray:
    """g of the difference of two pixels that lie `lag` apart."""
    axes = zip(lag, frequencies, strict=True)
    shift: Any = math.prod(np.exp(2j * np.pi * k * f) for k, f in axes if k)
    return 2 - 2 * shift.real


@dataclass(frozen=True)
class _Map:
    """The mean square of `freedom` images, over its own mean. Their spectrum has a mean of 1."""

    grid: Grid
    values: NDArray
    level: float  # what the values were divided by
    freedom: int
    squared_correlation: NDArray  # at each lag
    peak: float  # of the spectrum

    @classmethod
    def of(cls, grid: Grid, values: NDArray, freedom: int, spectrum: NDArray, floor: float) -> _Map:
        """`values` is destroyed. `floor` keeps round-off, and ties of float32, from counting."""
        mean = grid.tiling().total(spectrum) / grid.pixels
        values += floor
        level = values.mean()
        values *= 1 / level
        waves = scaled(spectrum, 1 / (mean * math.sqrt(grid.pixels)), dtype=complex)
        correlation = fft.inverse(waves[None], grid.spatial, overwrite=True)[0]
        squared = np.square(correlation, out=correlation)
        return cls(grid, values, level, freedom, squared, magnitude(spectrum) / mean)

    def _too_high(self, excess: float, variance: float, largest: float) -> float:
        """The p-value of a weighted sum's `excess`, given Σ weight² and a bound on the weights."""
        score = excess / math.sqrt(2 * variance / self.freedom)
        return upper_tail(score, self.freedom * max(1, variance / largest**2))

    def in_tiles(self, what: str, place: str, both: bool) -> Iterator[Finding]:
        """For each shape of tile, test the highest tile and, if `both`, the lowest."""
        from scipy.special import chdtr

        for sides, sums in _tilings(self.values):
            size = math.prod(sides)
            variance = self._tile_variance(sides)
            freedom = self.freedom * size**2 / variance
            for pick in (np.argmax, np.argmin)[: 1 + both]:
                at = np.unravel_index(pick(sums), sums.shape)
                if pick is np.argmax:
                    p_value = self._too_high(sums[at], variance, self.peak)
                else:
                    p_value = chdtr(freedom, freedom * max(1 + sums[at] / size, 0))
                tile = _tile(at, sides, self.grid.spatial)
                ratio = self.values[tile].mean()
                spans = ", ".join(f"{x.start}:{x.stop}" for x in tile)
                text = f"{what} {shown(ratio)} of its average in the pixels [{spans}]{place}"
                yield Finding(p_value * sums.size, text, deviance(ratio, freedom))

    def _tile_variance(self, sides: tuple[int, ...]) -> float:
        """The sum of the squared correlations of all pairs of pixels in a tile."""
        total: Any = self.squared_correlation
        for side, length in zip(sides, self.grid.spatial, strict=True):
            lags = np.arange(length)
            pairs = np.maximum(side - lags, 0) + np.maximum(side - length + lags, 0)
            rest = total.reshape(length, -1)
            total = sum(
                np.einsum("i,ij->j", pairs[x].astype(float), rest[x])
                for x in (slice(side), slice(max(side, length - side + 1), length))
            )
        return float(total[0])

    def in_waves(self, place: str) -> list[Finding]:
        """Test each frequency of the map, which finds slow drifts and patterns that repeat."""
        grid = self.grid
        if grid.pixels == 1:
            return []
        waves = grid.forward(self.values)[0]
        waves[0] = 0
        spectrum = grid.forward(self.squared_correlation)[0]
        tiling = grid.tiling()
        strongest_in = partial(_strongest_wave, grid.pixels)
        ratio, variance, k = max(tiling.map(strongest_in, its_part, tiling.real, waves, spectrum))
        size = math.sqrt(ratio * variance)
        p_value = self._too_high(size, variance, self.peak / math.sqrt(grid.pixels))
        period = 1 / math.hypot(*grid.frequency(k or 1))
        text = f"variance that rises and falls every {period:.3g} pixels{place}"
        return [Finding(p_value * 4 * grid.size, text, ratio * self.freedom / 2)]

    def roughness(self, deviations: float, place: str) -> tuple[list[Finding], Coupling]:
        """How far the pixels' deviations, whose sum is given, differ beyond their own noise."""
        pixels = self.grid.pixels
        reach = self.squared_correlation.sum()  # about how many pixels move as one
        mean_chi = chi_mean(self.freedom)
        noise = 1 - mean_chi**2
        excess = pixels - deviations**2 / (pixels * self.level) - noise * (pixels - reach)
        fourth = np.einsum("i,i", *[self.squared_correlation.ravel()] * 2)
        deviation = noise * math.sqrt(2 * pixels * fourth)
        scale = self.level / mean_chi**2
        coupling = Coupling(scale * excess, (scale * deviation) ** 2)
        # The deviations are not quite normal, so this test alone takes a margin.
        p_value = upper_tail(excess / (1.5 * deviation), max(1, pixels / (4 * reach)))
        return [Finding(p_value, f"variance that differs from pixel to pixel{place}")], coupling


def _strongest_wave(
    pixels: int, part: slice, real: NDArray, waves: NDArray, spectrum: NDArray
) -> tuple[float, float, int]:
    """The largest square of a wave's real or imaginary part over its variance; that; and where."""
    variances = spectrum.real * (math.sqrt(pixels) / 2)
    variances[real] *= 2  # elsewhere, two parts share it
    variances += 1e-6
    ratios = np.maximum(np.square(waves.real), np.square(waves.imag)) / variances
    i = int(np.argmax(ratios))
    return ratios[i], variances[i], part.start + i


def _tilings(values: NDArray) -> Iterator[tuple[tuple[int, ...], NDArray]]:
    """Sides of tiles, and each tile's sum of values − 1: cubes of growing size, then slices."""
    shape = values.shape
    sums = values - 1
    slices = [
        np.add.reduce(sums, tuple(np.delete(range(len(shape)), axis)), keepdims=True)
        for axis in range(len(shape) if len(shape) > 1 else 0)
    ]
    side = 1
    while sums.size > 1:
        yield tuple(min(side, n) for n in shape), sums
        coarse = [-(-n // _GROWTH) for n in sums.shape]
        sums = _coarser(sums.reshape((1, 1, *sums.shape)[-3:])).reshape(coarse)
        side *= _GROWTH
    for sums in slices:
        if sums.size > 1:
            yield tuple(n // m for n, m in zip(shape, sums.shape, strict=True)), sums


@kernel
def _coarser(values: NDArray) -> NDArray:
    """The sums over cubes of a volume. Those at its far edges may be incomplete."""
    planes, rows, length = values.shape
    out = np.zeros((-(-planes // _GROWTH), -(-rows // _GROWTH), -(-length // _GROWTH)))
    for i, j in np.ndindex(planes, rows):
        row = values[i, j]
        sums = out[i // _GROWTH, j // _GROWTH]
        for k in range(length):
            sums[k // _GROWTH] += row[k]
    return out


def _tile(at: tuple, sides: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(
        slice(i * side, min((i + 1) * side, n)) for i, side, n in zip(at, sides, shape, strict=True)
    )
