"""One group of channels on a periodic field, of which the image is the first corner."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft, fftw
from spectral_diff.engine.arrays import power
from spectral_diff.engine.local import by_pixel
from spectral_diff.model.grid import Grid
from spectral_diff.restore.adaptive import contrast as contrasts
from spectral_diff.restore.adaptive import extremes
from spectral_diff.restore.adaptive.groups import Group
from spectral_diff.restore.adaptive.spectra import PEAK
from spectral_diff.restore.adaptive.splitting import Filters, Pull, Slack, Splitting, directions
from spectral_diff.restore.fitting.periodogram import window
from spectral_diff.restore.scene import borders
from spectral_diff.restore.unseen.field import corner

ITERATIONS = 48
_ROUND = 4  # iterations between updates of the contrast
_FIRST = Slack(prior=2.0, data=20.0, ground=300.0)
_LAST = Slack(prior=0.1, data=15.0, ground=100.0)
_BRIGHT = 20  # times the first slack, so that highlights form before the contrast binds them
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
        slacks = _slacks(iterations, 1)
        state = Splitting(
            self.filters, [Pull(target, self.weight)], self.contrast, slacks[0], centres
        )
        for slack in slacks[1:]:
            state.fit_x()
            state.fit_copies(slack)
        return state.image()[self.crop]


def _slacks(iterations: int, boost: float) -> list[Slack]:
    first = _FIRST._replace(prior=boost * _FIRST.prior)
    return list(map(Slack._make, np.geomspace(first, _LAST, iterations).tolist()))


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
    pulls = [Pull(target, seen.astype(np.float32)), *_ground(target, crop)]

    contrast = contrasts.uniform(len(pixels), len(filters.directions), grid.spatial)
    field = Field(filters, shape, contrast, pulls[0].weight, np.count_nonzero(seen < 0))
    lam, g, _ = field.spectra()
    gammas = [contrasts.shares(g * x) for x in lam]
    noise = _Weights(group, levels.ravel(), seen, field.weight)
    noise.follow(target)
    slacks = _slacks(iterations, _BRIGHT if group.bright else 1)
    state = Splitting(filters, pulls, contrast, slacks[0])
    for number, slack in enumerate(slacks[1:], 1):
        state.fit_x()
        if number % _ROUND == 0:
            noise.follow(state.blurred)
            for arguments in zip(contrast, state.whitened, gammas, strict=True):
                contrasts.update(*arguments, noise.usual)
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
    tapers = math.prod(np.ix_(*(window(n, 32).astype(np.float32) for n in shape)))
    shown = g > max(_FAINTEST_GRATING, 4 * error**2)
    for own, plane in zip(lam, components, strict=True):
        padded[corner(shape)] = plane * tapers
        observed = power(fft.forward(padded, np.float32)[0]) * (grid.pixels / plane.size)
        peaks = np.flatnonzero(shown & (observed > PEAK * (g * own + 1)))
        own[peaks] = observed[peaks] / g[peaks]


def _bridge(field: NDArray, shape: tuple[int, ...]) -> None:
    """Fill the border beyond each axis with a ramp from one edge of the image to the other."""
    for axis, n in enumerate(shape, 1):
        filled = field[(slice(None),) * (axis + 1) + tuple(map(slice, shape[axis:]))]
        lines = np.moveaxis(filled, axis, -1)
        ramp = np.linspace(0, 1, lines.shape[-1] - n + 2, dtype=np.float32)[1:-1]
        lines[..., n:] = lines[..., n - 1 : n] * (1 - ramp) + lines[..., :1] * ramp


def _ground(target: NDArray, crop: tuple[slice, ...]) -> list[Pull]:
    """A pull that keeps each channel above its ground, if any has one."""
    grounds = list(map(extremes.ground, target[crop]))
    if all(x is None for x in grounds):
        return []
    lowest = np.full(target.shape, -1e30, np.float32)
    for plane, found in zip(lowest, grounds, strict=True):
        if found is not None:
            plane[...] = found.min()
            plane[crop[1:]] = found
    return [Pull(lowest, np.full(target.shape, -1e4, np.float32))]


class _Weights:
    """The data's weights, which follow the brightness where the noise is that of photons."""

    def __init__(self, group: Group, levels: NDArray, seen: NDArray, weight: NDArray) -> None:
        self._group = group
        self._levels = levels
        self._seen = seen
        self._weight = weight
        self.usual = np.ones(seen.shape[1:], np.float32)  # over channels, as if all were seen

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


def _weigh(dark: float, gain: float, least: float, share: float, *fields: NDArray) -> None:
    blurred, seen, weight, usual = fields
    precision = 1 / (least + gain * np.maximum(blurred - dark, 0))
    np.multiply(precision, seen, out=weight)
    usual += share * precision
