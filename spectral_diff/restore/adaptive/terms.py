"""What the solver is given for one group of channels, on a field with the image in its corner."""

import itertools
import math
import operator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft, fftw
from spectral_diff.engine.arrays import power, scaled
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.local import by_pixel, smoothed
from spectral_diff.model.grid import Grid
from spectral_diff.restore.adaptive import extremes
from spectral_diff.restore.adaptive.contrast import FLOOR
from spectral_diff.restore.adaptive.groups import Group
from spectral_diff.restore.adaptive.spectra import PEAK
from spectral_diff.restore.adaptive.splitting import Data, Filters, directions
from spectral_diff.restore.fitting.periodogram import smeared, taper, window
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import borders
from spectral_diff.restore.unseen.field import corner

_DEEPEST = 32  # a volume's border, at most: more costs memory, and gains little
_FAINTEST_GRATING = 0.002  # in g
_WHOLE = 0.99  # the share of pixels that must be seen, or filled holes would pass for gratings
_SKIRT = 3, 0.1  # a grating's peak is widened by this many frequencies, falling by this at each


class Terms:
    """In units of the noise, less each channel's level.

    Attributes:
        flags: For each value (C, *size): 1 if it was seen, −1 if it was clipped, and else 0.
        share: How much was seen, of what the data could say of each pixel of the scene.
    """

    def __init__(self, group: Group, seen: Observed) -> None:
        self._group = group
        self._levels = seen.level.ravel()[group.channels]
        shape = seen.grid.spatial
        psf = group.spectra.psf
        grid = Grid(_size(shape, psf))
        crop = corner(shape)

        target = np.empty((len(group.channels), *grid.spatial), np.float32)
        self.flags = np.zeros(target.shape, np.int8)
        self.flags[crop] = True if seen.holes is None else ~seen.holes
        for i, (c, scale) in enumerate(zip(group.channels, group.scales, strict=True)):
            plane = seen.pixels[c]
            target[crop][i] = scaled(plane, 1 / scale, -self._levels[i] / scale, float)
            if (at_top := extremes.clipped(plane, self.flags[crop][i] > 0)) is not None:
                self.flags[crop][i][at_top] = -1
        self.filters = _filters(
            group, grid, target[crop] if self.flags[crop].mean() > _WHOLE else None
        )
        _bridge(target, shape)
        self.data = Data(target, self.flags.astype(np.float32), _ground(target, self.flags, crop))

        footprint = fft.multiplier(psf**2 / np.sum(psf**2), grid.spatial).conj()
        observed = (self.flags != 0).mean(axis=0, dtype=np.float32)
        self.share = smoothed(grid.filter(observed, operator.imul, footprint))

    def reweigh(self, blurred: NDArray) -> NDArray:
        """Fit the weights to this A x. Returns their mean over channels, as if all were seen."""
        group = self._group
        usual = np.zeros(self.share.shape, np.float32)
        excess = group.spectra.excess * (group.units / group.scales) ** 2
        for c, (noise, scale) in enumerate(zip(group.noises, group.scales, strict=True)):
            dark = (noise.dark - self._levels[c]) / scale
            least = (noise.read / scale) ** 2 + excess[c]
            line = np.array([dark, noise.gain / scale, least, 1 / len(blurred)], np.float32)
            by_pixel(partial(_weigh, line), blurred[c], self.flags[c], self.data.weight[c], usual)
        return usual


@kernel
def _weigh(
    line: NDArray, blurred: NDArray, flags: NDArray, weight: NDArray, usual: NDArray
) -> None:
    dark, gain, least, part = line[0], line[1], line[2], line[3]
    for i in range(len(blurred)):
        precision = np.float32(1) / (least + gain * max(blurred[i] - dark, np.float32(0)))
        weight[i] = precision * np.float32(flags[i])
        usual[i] += part * precision


def _size(shape: tuple[int, ...], psf: NDArray) -> tuple[int, ...]:
    gaps = np.minimum(borders(shape, psf), _DEEPEST if len(shape) == 3 else np.inf).astype(int)
    return tuple(
        fftw.smooth_length(n + k) if k else n for n, k in zip(shape, gaps.tolist(), strict=True)
    )


def _filters(group: Group, grid: Grid, pixels: NDArray | None) -> Filters:
    """Gratings are looked for in `pixels`."""
    fit = group.spectra
    h = fit.transfer(grid)
    lam = fit.radial.spectra(grid) / (fit.radial.sigma**2 + fit.excess)
    if pixels is not None and not group.notes and not group.bright and not fit.hazy:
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
    windows = [np.pad(window(n), (0, m - n)) for n, m in zip(shape, grid.spatial, strict=True)]
    shown = g > max(_FAINTEST_GRATING, 4 * error**2)
    for own, plane in zip(lam, components, strict=True):
        padded[corner(shape)] = plane * tapers
        observed = power(fft.forward(padded, np.float32)[0]) * (grid.pixels / plane.size)
        usual = smeared((g * own)[None], grid.spatial, windows)[0]
        peaks = np.flatnonzero(shown & (observed > PEAK * (usual + 1)))
        own[peaks] = observed[peaks] / g[peaks] / FLOOR  # no contrast may dim them
        peaks = peaks[observed[peaks] > PEAK**2]
        _widen(own.reshape(grid.half), peaks)


def _widen(lam: NDArray, peaks: NDArray) -> None:
    """A wave that does not repeat with the field spreads over the frequencies beside its own."""
    reach, fall = _SKIRT
    places = np.array(np.unravel_index(peaks, lam.shape))
    heights = lam.ravel()[peaks]
    for offset in itertools.product(range(-reach, reach + 1), repeat=lam.ndim):
        moved = places + np.array(offset)[:, None]
        inside = (moved[0] >= 0) & (moved[0] < len(lam))  # the other axes wrap around
        at = np.ravel_multi_index(tuple(moved[:, inside]), lam.shape, "wrap")
        np.maximum.at(lam.reshape(-1), at, heights[inside] * fall ** math.hypot(*offset))


def _bridge(field: NDArray, shape: tuple[int, ...]) -> None:
    """Fill the border beyond each axis with a ramp from one edge of the image to the other."""
    for axis, n in enumerate(shape, 1):
        filled = field[(slice(None),) * (axis + 1) + tuple(map(slice, shape[axis:]))]
        lines = np.moveaxis(filled, axis, -1)
        ramp = np.linspace(0, 1, lines.shape[-1] - n + 2, dtype=np.float32)[1:-1]
        lines[..., n:] = lines[..., n - 1 : n] * (1 - ramp) + lines[..., :1] * ramp


def _ground(target: NDArray, flags: NDArray, crop: tuple[slice, ...]) -> NDArray | None:
    """The least value of each pixel, if any channel has a ground."""
    lowest = None
    for c, (plane, own) in enumerate(zip(target[crop], flags[crop], strict=True)):
        ground = extremes.Ground(plane)
        levels = ground.of_sky()
        outside = extremes.NONE if levels is None else levels.min()
        if levels is None:
            excess = extremes.highlights(plane, own < 0 if own.min() < 0 else None)
            levels = None if excess is None else ground.near(excess)
        if levels is not None:
            lowest = np.full(target.shape, extremes.NONE, np.float32) if lowest is None else lowest
            lowest[c] = outside
            lowest[crop][c] = levels
    return lowest
