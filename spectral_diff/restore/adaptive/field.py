"""One group of channels on a periodic field, of which the image is the first corner."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft, fftw
from spectral_diff.engine.arrays import power
from spectral_diff.engine.local import by_pixel, smoothed
from spectral_diff.model.grid import Grid
from spectral_diff.restore.adaptive import contrast as contrasts
from spectral_diff.restore.adaptive import extremes
from spectral_diff.restore.adaptive.groups import Group
from spectral_diff.restore.adaptive.spectra import PEAK
from spectral_diff.restore.adaptive.splitting import Filters, Pull, Slack, Splitting, directions
from spectral_diff.restore.fitting.periodogram import taper
from spectral_diff.restore.scene import borders
from spectral_diff.restore.unseen.field import corner

ITERATIONS = 48
_ROUND = 4  # iterations between updates of the contrast
_FIRST = Slack(prior=2.0, data=20.0, ground=300.0)
_LAST = Slack(prior=0.1, data=15.0, ground=10.0)
_BRIGHT = 20  # times the first slack, so that highlights form before the contrast binds them
_HAZY = 1e4, 30.0  # the data's slack, where much of the light comes from unseen places
_FAINTEST_GRATING = 0.002  # in g
_SAMPLE = 1 << 14  # frequencies that stand for all


@dataclass(frozen=True, eq=False)
class Field:
    """In units of the noise, less each channel's level.

    Attributes:
        filters: Their grid is the field's.
        shape: The image's spatial shape.
        contrast: S, as `Splitting` takes it.
        weight: The data's, (C, *size). It is 0 where no value was seen.
        clipped: How many values were clipped.
    """

    filters: Filters
    shape: tuple[int, ...]
    contrast: NDArray
    weight: NDArray
    clipped: int

    @property
    def crop(self) -> tuple[slice, ...]:
        return corner(self.shape)

    def spectra(self) -> tuple[NDArray, NDArray, NDArray]:
        """λ (C, n), g (n,) and the places in F, of an even sample of frequencies without zero."""
        grid = self.filters.grid
        places = grid.sample(min(_SAMPLE, grid.size))[1:]
        lam = self.filters.whitening[:, places].astype(float) ** -2
        return lam, power(self.filters.h[places]).astype(float), places

    def error(self, rng: np.random.Generator, iterations: int = 2 * ITERATIONS) -> NDArray:
        """A draw (C, *shape) of the truth less the mean: the solution for data that are pure noise."""
        target = rng.standard_normal(self.weight.shape, np.float32)
        target *= np.reciprocal(
            np.sqrt(self.weight), where=self.weight > 0, out=np.zeros_like(target)
        )
        centres = contrasts.draw(self.contrast, rng)
        slacks = _slacks(iterations)
        state = Splitting(
            self.filters, [Pull(target, self.weight)], self.contrast, slacks[0], centres
        )
        for slack in slacks[1:]:
            state.fit_x()
            state.fit_copies(slack)
        return state.image()[self.crop]


def _slacks(iterations: int, bright: bool = False, hazy: bool = False) -> list[Slack]:
    first = _FIRST._replace(prior=(_BRIGHT if bright else 1) * _FIRST.prior)
    last = _LAST
    if hazy:
        first = first._replace(data=_HAZY[0])
        last = last._replace(data=_HAZY[1])
    return list(map(Slack._make, np.geomspace(first, last, iterations).tolist()))


def solve(
    group: Group,
    pixels: NDArray,
    holes: NDArray | None,
    tick: Callable[[], None],
    iterations: int = ITERATIONS,
) -> tuple[Field, NDArray]:
    """The field, and the mean (C, *spatial) in the image's units. `pixels` are the group's own."""
    shape = pixels.shape[1:]
    gaps = zip(shape, borders(shape, group.spectra.psf), strict=True)
    grid = Grid(tuple(fftw.fast_length(n + k) if k else n for n, k in gaps))
    levels = pixels.mean(axis=tuple(range(1, pixels.ndim)), dtype=float, keepdims=True)
    scales = group.scales.reshape(levels.shape)
    crop = corner(shape)

    target = np.empty((len(pixels), *grid.spatial), np.float32)
    np.multiply(pixels - levels, 1 / scales, out=target[crop], casting="same_kind")
    filters = _filters(group, grid, target[crop])
    _bridge(target, shape)
    seen = np.zeros(target.shape, np.int8)  # −1 for a clipped pixel
    seen[crop] = True if holes is None else ~holes
    for plane, flags in zip(pixels, seen[crop], strict=True):
        if (at_top := extremes.clipped(plane, flags > 0)) is not None:
            flags[at_top] = -1
    pulls = [Pull(target, seen.astype(np.float32)), *_ground(target, seen, crop)]

    contrast = contrasts.uniform(len(pixels), len(filters.directions), grid.spatial)
    field = Field(filters, shape, contrast, pulls[0].weight, np.count_nonzero(seen < 0))
    lam, g, _ = field.spectra()
    gammas = [contrasts.shares(g * x) for x in lam]
    share = _share_seen(seen, group.spectra.psf, grid)
    blind = contrasts.blindness(share)
    noise = _Weights(group, levels.ravel(), seen, field.weight, share)
    noise.follow(target)
    passes = 3 if len(shape) == 3 and len(pulls) == 1 else 1
    slacks = _slacks(iterations, group.bright, group.spectra.hazy)
    state = Splitting(filters, pulls, contrast, slacks[0])
    for number, slack in enumerate(slacks[1:], 1):
        state.fit_x()
        if number % _ROUND == 0:
            noise.follow(state.blurred)
            for arguments in zip(contrast, state.whitened, gammas, strict=True):
                contrasts.update(*arguments, noise.usual, blind, passes)
        state.fit_copies(slack)
        tick()
    mean = state.image()[crop]
    np.maximum(field.weight, 0, out=field.weight)
    return field, mean * scales + levels


def _filters(group: Group, grid: Grid, pixels: NDArray) -> Filters:
    fit = group.spectra
    h = fit.transfer(grid)
    lam = fit.radial.spectra(grid) / (fit.radial.sigma**2 + fit.excess)
    if not group.notes and not group.bright and not fit.hazy:
        _add_gratings(lam, power(h), fit.error, np.tensordot(fit.radial.mixing.T, pixels, 1), grid)
    lam[:, 0] = 1e3 * lam.max()  # the level is the data's to decide
    mixing = np.ascontiguousarray(fit.radial.mixing, np.float32)
    return Filters(
        grid, h.astype(np.complex64), (lam**-0.5).astype(np.float32), directions(grid), mixing
    )


def _add_gratings(lam: NDArray, g: NDArray, error: float, components: NDArray, grid: Grid) -> None:
    """Raise λ at the sharp peaks of the periodogram, which no smooth spectrum can follow."""
    shape = components.shape[1:]
    padded = np.zeros((1, *grid.spatial), np.float32)
    tapers = taper(shape)
    shown = g > max(_FAINTEST_GRATING, 4 * error**2)
    for own, plane in zip(lam, components, strict=True):
        padded[corner(shape)] = plane * tapers
        observed = power(fft.forward(padded, np.float32)[0]) * (grid.pixels / plane.size)
        peaks = np.flatnonzero(shown & (observed > PEAK * (g * own + 1)))
        own[peaks] = observed[peaks] / g[peaks] / contrasts.FLOOR  # no contrast may dim them


def _share_seen(seen: NDArray, psf: NDArray, grid: Grid) -> NDArray:
    """How much of what the data could say of each pixel of the scene was seen."""
    footprint = fft.multiplier(psf**2 / np.sum(psf**2), grid.spatial).conj()
    return smoothed(
        grid.filter((seen != 0).mean(axis=0, dtype=np.float32), operator.imul, footprint)
    )


def _bridge(field: NDArray, shape: tuple[int, ...]) -> None:
    """Fill the border beyond each axis with a ramp from one edge of the image to the other."""
    for axis, n in enumerate(shape, 1):
        filled = field[(slice(None),) * (axis + 1) + tuple(map(slice, shape[axis:]))]
        lines = np.moveaxis(filled, axis, -1)
        ramp = np.linspace(0, 1, lines.shape[-1] - n + 2, dtype=np.float32)[1:-1]
        lines[..., n:] = lines[..., n - 1 : n] * (1 - ramp) + lines[..., :1] * ramp


def _ground(target: NDArray, seen: NDArray, crop: tuple[slice, ...]) -> list[Pull]:
    """A pull that keeps each channel above its ground, if any has one."""
    lowest = None
    for c, (plane, flags) in enumerate(zip(target[crop], seen[crop], strict=True)):
        ground = extremes.Ground(plane)
        levels = ground.of_sky()
        outside = extremes.NONE if levels is None else levels.min()
        if levels is None:
            excess = extremes.highlights(plane, flags < 0 if flags.min() < 0 else None)
            levels = None if excess is None else ground.near(excess)
        if levels is not None:
            lowest = np.full(target.shape, extremes.NONE, np.float32) if lowest is None else lowest
            lowest[c] = outside
            lowest[crop][c] = levels
    return [] if lowest is None else [Pull(lowest, np.full(target.shape, -1e4, np.float32))]


class _Weights:
    """The data's weights, which follow the brightness where the noise is that of photons."""

    def __init__(
        self, group: Group, levels: NDArray, seen: NDArray, weight: NDArray, share: NDArray
    ) -> None:
        self._group = group
        self._levels = levels
        self._seen = seen
        self._weight = weight
        self._thinning = np.clip(share, 0.25, 1)
        self.usual = self._thinning.copy()  # near each pixel, over all channels

    def follow(self, blurred: NDArray) -> None:
        group = self._group
        if not any(noise.gain for noise in group.noises):
            return
        excess = group.spectra.excess * group.units**2 / group.scales**2
        self.usual[...] = 0
        for c, (noise, scale) in enumerate(zip(group.noises, group.scales, strict=True)):
            dark = (noise.dark - self._levels[c]) / scale
            line = np.float32([dark, noise.gain / scale, (noise.read / scale) ** 2 + excess[c]])
            weigh = partial(_weigh, *line, np.float32(1 / len(blurred)))
            by_pixel(weigh, blurred[c], self._seen[c], self._weight[c], self.usual)
        self.usual *= self._thinning


def _weigh(dark: float, gain: float, least: float, share: float, *fields: NDArray) -> None:
    blurred, seen, weight, usual = fields
    precision = 1 / (least + gain * np.maximum(blurred - dark, 0))
    np.multiply(precision, seen, out=weight)
    usual += share * precision
