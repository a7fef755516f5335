"""The spectra of a group of channels, their noise level, and the error of their PSF."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power
from spectral_diff.model.grid import Grid
from spectral_diff.restore.fitting import whittle
from spectral_diff.restore.fitting.mismatch import FEWEST_PIXELS, Evidence, narrowing, resized
from spectral_diff.restore.fitting.periodogram import Periodogram
from spectral_diff.restore.fitting.radial import Radial

PEAK = 30  # times the expected power, past which a frequency holds a grating
GROSS = 0.12  # the ε past which a PSF is the wrong one. Measured shakes have up to 0.08
_UNEXPLAINED = 5  # times σ: detail past the blur that no small error of the PSF explains
_UNDERSTATED = 2.3  # ε², as the logs of a periodogram show it, against its effect on real shakes
_SOME_ERROR = 0.03  # assumed at first
_HAZE = 0.003  # the same for a hazy PSF
QUIETEST = 2e-4  # the least noise, over the image's deviation, that the solver is given
_LEAK = 1e-4  # of a grating's variance, which the window spreads like noise
_FINE = 0.05  # cycles per pixel, past which only a grating has one loud frequency
_FLATTEST = 2  # λ falls at least as this power of |f|, which keeps L local


@dataclass(frozen=True, eq=False)
class Spectra:
    """A fit.

    Attributes:
        psf: As given, or resized by `size`.
        error: The PSF's relative error ε.
        excess: The variance that this error adds to the noise, where it matters.
        guessed: Whether `size` rests on the scene's usual spectrum, and not on zeros of g.
    """

    radial: Radial
    psf: NDArray
    error: float
    excess: float
    size: float = 1.0
    guessed: bool = False

    @property
    def hazy(self) -> bool:
        return is_hazy(self.psf)

    @property
    def doubtful(self) -> bool:
        """Whether the PSF is so wrong that a free contrast would only fit the mistake."""
        return self.radial.too_sharp or self.error > GROSS

    def transfer(self, grid: Grid) -> NDArray:
        return fft.multiplier(self.psf, grid.spatial)


def is_hazy(psf: NDArray) -> bool:
    """Whether most of its light lies far from its core, as in a widefield stack.

    Its g is then small nearly everywhere, and says nothing of what detail the image may have.
    """
    return bool(psf.sum(where=psf > 0.1 * psf.max()) < 0.25)


def periodogram(stack: NDArray, psf: NDArray) -> tuple[Periodogram, NDArray]:
    """With a little noise added, and g as the window smears it; and the true g (F,)."""
    h = fft.multiplier(psf, stack.shape[1:])
    levels = stack.mean(axis=tuple(range(1, stack.ndim)), dtype=float)
    data = Periodogram.of(stack, levels, psf, h, periodic=False)
    g = power(h) + 1e-14
    fine = np.max(np.abs(data.frequencies), axis=0) > _FINE
    loudest = data.power[0].max(where=fine, initial=0) / data.grid.pixels
    floor = QUIETEST**2 * np.average(data.power[0], weights=data.weight) + _LEAK * loudest
    return data._replace(g=g[data.kept] * data.smear(g[None])[0], power=data.power + floor), g


def rough(
    data: Periodogram,
    psf: NDArray,
    sigma: float | None,
    spacing: NDArray | None,
    allowance: float = _SOME_ERROR,
) -> Radial:
    """A first fit, which neither gratings nor a PSF's error of about `allowance` can mislead."""
    allowing = data._replace(g=data.g + (_HAZE if is_hazy(psf) else allowance) ** 2)
    return whittle.typical(allowing, sigma, spacing)


def fit(
    stack: NDArray,
    psf: NDArray,
    sigma: float | None,
    *,
    spacing: NDArray | None,
    resize: bool,
    sparse: bool,
) -> Spectra:
    """For the principal components of a stack (C, *spatial), which share their noise level.

    A `sparse` scene is made of points, so its spectrum may be flat.
    """
    data, g = periodogram(stack, psf)
    sigma = sigma and max(sigma, float(data.power.min()) ** 0.5)
    first = rough(data, psf, sigma, spacing)
    if is_hazy(psf):
        return Spectra(_steep(first), psf, 0.0, 0.0)
    evidence = Evidence(data, first)
    telling = data.grid.pixels >= FEWEST_PIXELS
    error = evidence.error() if telling else 0.0
    if resize and telling:
        size = evidence.size(psf, error) if error > _SOME_ERROR else 1.0
        guessed = size == 1 and not sparse
        size = narrowing(data, first) if guessed else size
        if size != 1:
            psf = resized(psf, size, stack.shape[1:])
            found = fit(stack, psf, sigma, spacing=spacing, resize=False, sparse=sparse)
            return replace(found, size=size, guessed=guessed)

    usual = (data.g + _SOME_ERROR**2) * first.at(data.frequencies) + first.sigma**2
    data = data._replace(power=np.minimum(data.power, PEAK * usual))
    if data.short:  # `fit_periodogram` then allows for the window itself
        data = data._replace(g=g[data.kept])
    allowing = data._replace(g=data.g + error**2)
    radial = whittle.fit_periodogram(allowing, g + error**2, sigma, first.spacing)
    if 0 < error < GROSS:
        plain = whittle.fit_periodogram(data, g, sigma, first.spacing)
        unexplained = plain.sigma > _UNEXPLAINED * radial.sigma
        slight = error < _SOME_ERROR  # the window alone may have made it
        if unexplained if plain.too_sharp else slight:
            return Spectra(_steep(plain), psf, 0.0, 0.0)
    return Spectra(_steep(radial), psf, error, _excess(allowing, radial, error))


def _steep(radial: Radial) -> Radial:
    tilted = radial.log_lam + _FLATTEST * radial.knots
    raised = np.maximum.accumulate(tilted[:, ::-1], axis=1)[:, ::-1]
    return replace(radial, log_lam=raised - _FLATTEST * radial.knots)


def _excess(data: Periodogram, radial: Radial, error: float) -> float:
    """The mean of ε² λ over the frequencies that the data only half decide."""
    lam = radial.at(data.frequencies)[0]
    share = (data.g - error**2) * lam / (data.g * lam + radial.sigma**2)
    weights = data.weight * share * (1 - share) + 1e-300
    return _UNDERSTATED * error**2 * float(np.average(lam, weights=weights))
