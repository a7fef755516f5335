"""One group of channels, solved on a periodic field of which the image is the first corner."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import power
from spectral_diff.restore.adaptive import contrast as contrasts
from spectral_diff.restore.adaptive.groups import Group
from spectral_diff.restore.adaptive.holes import span
from spectral_diff.restore.adaptive.spectra import is_hazy
from spectral_diff.restore.adaptive.splitting import Data, Filters, Slack, Splitting
from spectral_diff.restore.adaptive.terms import Terms
from spectral_diff.restore.measured import extent
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.unseen.field import corner

ITERATIONS = 32  # for an image of usual noise; a cleaner one gets up to 4 times as many
_ROUND = 3  # iterations between updates of the contrast
_FIRST = Slack(prior=2.0, data=20.0, ground=300.0)
_LAST = Slack(prior=0.1, data=15.0, ground=10.0)
_BRIGHT = 20  # times the first slack, so that highlights form before the contrast binds them
# The same two, where much of the light comes from unseen places, and little of any one pixel's.
_HAZY = Slack(prior=2.0, data=1e4, ground=5e4), Slack(prior=0.1, data=30.0, ground=1e3)
_NEAR = 20  # pixels: the length of a PSF up to which the first slacks serve
_USUAL_SPREAD = 50
_DRAWN_SPREAD = 1000  # for draws, whose holes must fill from nothing
_DECIDED = 0.1  # the share of values that the data must decide, for the narrowest window
_DEEP = 0.05  # the share of the usual data, below which a pixel is deep in a hole
_MOST = 10
_SAMPLE = 1 << 14  # frequencies that stand for all


@dataclass(frozen=True, eq=False)
class Field:
    """In units of the noise, less each channel's level.

    Attributes:
        filters: Their grid is the field's.
        psf: That of the filters.
        shape: The image's spatial shape.
        contrast: S, as `Splitting` takes it.
        weight: The data's, (C, *size). It is 0 where no value was seen.
        clipped: How many values were clipped.
    """

    filters: Filters
    psf: NDArray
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
        """A draw (C, *shape) of the truth less the mean, which is the solution for pure noise."""
        target = rng.standard_normal(self.weight.shape, np.float32)
        np.divide(target, np.sqrt(self.weight), out=target, where=self.weight > 0)
        centres = contrasts.draw(self.contrast, rng)
        first, *later = _slacks(iterations, self.psf, _DRAWN_SPREAD)
        state = Splitting(self.filters, Data(target, self.weight), self.contrast, first, centres)
        for slack in later:
            state.fit_x()
            state.fit_copies(slack)
        state.fit_x(last=True)
        return state.blurred[self.crop]


def _slacks(iterations: int, psf: NDArray, spread: float, bright: bool = False) -> list[Slack]:
    """They start loose, and tighten.

    What lies outside the image is only guessed at first. That matters the more, the longer the PSF
    and the larger the image's `spread`, which is its deviation over its noise's.
    """
    if is_hazy(psf):
        first, last = _HAZY
    else:
        reach = max(extent(psf, axis, 0.001) for axis in range(psf.ndim))
        looser = min(max(reach / _NEAR, 1), 3) * max(spread / _USUAL_SPREAD, 1)
        first = _FIRST._replace(data=_FIRST.data * looser**2)
        last = _LAST
    first = first._replace(prior=(_BRIGHT if bright else 1) * first.prior)
    return list(map(Slack._make, np.geomspace(first, last, iterations).tolist()))


def _passes(ratios: NDArray, ndim: int) -> int:
    """Of the contrast's window. If the data decide few values, a narrow one sees mostly chance."""
    if ndim == 3:
        return 3
    decided = np.mean(ratios / (1 + ratios))
    return round(min(max(_DECIDED / (decided + 1e-9), 1), _MOST))


def solve(group: Group, seen: Observed, report: Callable[[float], None]) -> tuple[Field, NDArray]:
    """The field, and its mean (C, *shape). `report` is told the share of the work that is done."""
    terms = Terms(group, seen)
    filters = terms.filters
    data = terms.data
    contrast = contrasts.uniform(len(group.channels), len(filters.directions), filters.grid.spatial)
    clipped = int(np.count_nonzero(terms.flags < 0))
    field = Field(filters, group.spectra.psf, seen.grid.spatial, contrast, data.weight, clipped)
    lam, g, _ = field.spectra()
    gammas = [contrasts.shares(g * x) for x in lam]
    passes = 1 if data.ground is not None else _passes(g * lam[0], len(field.shape))

    spread = float(data.target[:, ::4].std())
    iterations = round(ITERATIONS * min(max(spread / _USUAL_SPREAD, 1) ** 0.4, 4))
    first, *later = _slacks(iterations, field.psf, spread, group.bright)
    terms.reweigh(data.target)
    state = Splitting(filters, data, contrast, first)
    for number, slack in enumerate(later, 1):
        state.fit_x()
        if number % _ROUND == 0 and not group.spectra.doubtful:
            weight = terms.reweigh(state.blurred)
            for arguments in zip(contrast, state.whitened, gammas, strict=True):
                contrasts.update(*arguments, weight, terms.share, passes)
            del weight
        state.fit_copies(slack)
        report(number / len(later))
    state.fit_x(last=True)
    np.maximum(field.weight, 0, out=field.weight)
    mean = state.blurred[field.crop]
    if seen.holes is not None:
        # Deep in a hole, x would only serve to make L x smaller outside it.
        share = terms.share[field.crop[1:]]
        if (deep := seen.holes & (share < _DEEP * share.mean())).any():
            span(mean, deep)
    contrasts.widen(contrast)
    return field, mean
