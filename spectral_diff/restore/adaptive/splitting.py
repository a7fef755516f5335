"""The adaptive model's one solver, by the alternating direction method of multipliers.

On a periodic field, it minimises Σ (L x)ᵀ S⁻¹ (L x) + Σ w (A x − v)², where L whitens the fitted
prior and S is the local contrast. Each term gets a copy of what it reads of x. An iteration fits x
to the copies, one frequency at a time; and then the copies to x and to their terms, one pixel at a
time. So holes, clipped pixels and any range of S cost nothing more.

Values are float32, in units of the noise. A copy is tied to x by a variance, its slack.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jit import inline, kernel
from spectral_diff.engine.local import by_pixel
from spectral_diff.model.grid import Grid

_RUN = 256  # frequencies that the kernel works on together
_RELAXED = np.float32(1.7)  # each step goes this far, which about halves their number


class Filters(NamedTuple):
    """The operators at each frequency of a field, for C components of as many channels.

    Attributes:
        grid: The field's.
        h: The blur (F,).
        whitening: λ^−½ (C, F).
        directions: Unit vectors (D, F), or a few that are all 1. L is `whitening` times these.
        mixing: The orthogonal matrix that turns components into channels.
    """

    grid: Grid
    h: NDArray
    whitening: NDArray
    directions: NDArray
    mixing: NDArray


class Data(NamedTuple):
    """The terms on pixels, each (C, *size).

    Attributes:
        target: v.
        weight: w. A negative one stands for |w| at a clipped pixel, which pulls A x only upwards.
        ground: The least value of x; or None.
    """

    target: NDArray
    weight: NDArray
    ground: NDArray | None = None


class Slack(NamedTuple):
    """That of the copies of L x, of A x, and of x itself if it has one."""

    prior: float
    data: float
    ground: float


def directions(grid: Grid) -> NDArray:
    """Those of Roberts's gradient, whose two parts lie at one place. A volume gets 1, for speed."""
    if len(grid.spatial) == 3:
        return np.ones((1, _RUN), np.complex64)
    shifts = [np.exp(2j * np.pi * f).astype(np.complex64) for f in grid.frequencies()]
    if len(shifts) == 1:
        parts = np.array([shifts[0] - 1])
    else:
        down, across = shifts
        parts = np.array([(down - 1) * (across + 1), (down + 1) * (across - 1)])
    parts = parts.reshape(len(parts), -1)
    lengths = np.sqrt(power(parts).sum(axis=0))
    flat = lengths < 1e-9  # a constant and a chequerboard have no direction
    parts[:, flat] = np.eye(len(parts), 1)
    lengths[flat] = 1
    parts /= lengths
    return parts


class Splitting:
    """The iteration's state.

    `contrast` is S (C, 1 or 3, *size): a variance, or a matrix's entries 00, 11 and 01. With
    `centres` (C, D, *size), the prior pulls L x to those and not to zero.
    """

    def __init__(
        self,
        filters: Filters,
        data: Data,
        contrast: NDArray,
        slack: Slack,
        centres: NDArray | None = None,
    ) -> None:
        self._filters = filters
        self._data = data
        self._contrast = contrast
        self._slack = slack
        self._centres = centres
        channels = len(contrast)
        self._count = channels * len(filters.directions)
        shape = self._count + channels * (1 if data.ground is None else 2), *filters.grid.spatial
        # In turn: what the terms read of x, and what x is fitted to, a copy less its multiplier.
        self._planes = np.zeros(shape, np.float32)
        self._by_term(self._planes)[...] = data.target
        self._memory = (1 - _RELAXED) * self._planes  # that times each copy, plus its multiplier

    def _by_component(self, planes: NDArray) -> NDArray:
        return planes[: self._count].reshape(len(self._contrast), -1, *planes.shape[1:])

    def _by_term(self, planes: NDArray) -> NDArray:
        return planes[self._count :].reshape(-1, len(self._contrast), *planes.shape[1:])

    @property
    def whitened(self) -> NDArray:
        """L x (C, D, *size), between `fit_x` and `fit_copies`."""
        return self._by_component(self._planes)

    @property
    def blurred(self) -> NDArray:
        """A x (C, *size), likewise."""
        return self._by_term(self._planes)[0]

    def fit_x(self, last: bool = False) -> None:
        """After the `last`, `blurred` is x itself."""
        precisions = np.reciprocal(self._slack, dtype=np.float32)
        precisions[2] *= self._data.ground is not None
        update = fft.Update(len(self._planes), partial(self._at_frequencies, precisions, last))
        fft.filtered(self._planes, np.float32, update, out=self._planes)

    def _at_frequencies(
        self, precisions: NDArray, last: bool, spectra: NDArray, part: slice
    ) -> None:
        _fit_x(spectra[0], *self._filters[1:], precisions, part.start, part.stop, last)

    def fit_copies(self, slack: Slack) -> None:
        """Move them towards the latest x, and set the next iteration's slack."""
        old = np.array(self._slack, np.float32)
        ratios = np.array(slack, np.float32) / old
        self._slack = slack
        states = self._planes, self._memory
        if self._centres is not None:
            self.whitened[...] -= self._centres
        for arrays in zip(self._contrast, *map(self._by_component, states), strict=True):
            shrink = _shrink if len(arrays[0]) == 1 else _shrink_pair
            by_pixel(partial(shrink, old[0], ratios[0]), *(x for array in arrays for x in array))
        if self._centres is not None:
            self.whitened[...] += self._centres
        planes, memory = map(self._by_term, states)
        target, weight, ground = self._data
        by_pixel(partial(_pull, old[1], ratios[1]), target, weight, planes[0], memory[0])
        if ground is not None:
            by_pixel(partial(_lift, ratios[2]), ground, planes[1], memory[1])


@kernel
def _fit_x(
    spectra: NDArray,
    h: NDArray,
    whitening: NDArray,
    directions: NDArray,
    mixing: NDArray,
    precisions: NDArray,
    first: int,
    stop: int,
    as_image: bool,
) -> None:
    """Replace the copies' spectra by those of L x, A x and x; or, `as_image`, A x by x."""
    channels = len(whitening)
    count = len(directions)
    of_prior, of_data, of_ground = precisions[0], precisions[1], precisions[2]
    x = np.empty((channels, _RUN), np.complex64)
    for start in range(first, stop, _RUN):
        run = slice(start, min(start + _RUN, stop))
        blur = h[run]
        size = len(blur)
        own = run if directions.shape[1] == len(h) else slice(0, size)
        for c in range(channels):  # gather each channel's pull, in the place of its data
            data = spectra[channels * count + c, run]
            for i in range(size):
                data[i] = _times(of_data, blur[i].conjugate() * data[i])
            if of_ground:
                ground = spectra[channels * (count + 1) + c, run]
                for i in range(size):
                    data[i] += _times(of_ground, ground[i])

        for j in range(channels):
            total = x[j]
            white = whitening[j, run]
            total[:] = 0
            for c in range(channels):
                data = spectra[channels * count + c, run]
                share = mixing[c, j]
                for i in range(size):
                    total[i] += _times(share, data[i])
            for d in range(count):
                copy = spectra[j * count + d, run]
                along = directions[d, own]
                for i in range(size):
                    total[i] += _times(of_prior * white[i], along[i].conjugate() * copy[i])
            for i in range(size):
                g = blur[i].real * blur[i].real + blur[i].imag * blur[i].imag
                precision = of_data * g + of_prior * white[i] * white[i] + of_ground
                total[i] = _times(np.float32(1) / precision, total[i])
            for d in range(count):
                copy = spectra[j * count + d, run]
                along = directions[d, own]
                for i in range(size):
                    copy[i] = _times(white[i], along[i] * total[i])

        for c in range(channels):
            data = spectra[channels * count + c, run]
            data[:] = 0
            for j in range(channels):
                total = x[j]
                share = mixing[c, j]
                for i in range(size):
                    data[i] += _times(share, total[i])
            if of_ground:
                ground = spectra[channels * (count + 1) + c, run]
                for i in range(size):
                    ground[i] = data[i]
            for i in range(0 if as_image else size):
                data[i] *= blur[i]


@inline
def _times(factor: float, z: complex) -> complex:
    """numba would make the factor complex first."""
    return complex(factor * z.real, factor * z.imag)


@inline
def _settle(aim: float, gap: float, ratio: float, plane: NDArray, memory: NDArray, i: int) -> None:
    """The copy falls short of its aim by `gap`, which is its multiplier, for the old slack."""
    copy = aim - gap
    plane[i] = copy - ratio * gap
    memory[i] = (np.float32(1) - _RELAXED) * copy + ratio * gap


@kernel
def _shrink(slack: float, ratio: float, s: NDArray, plane: NDArray, memory: NDArray) -> None:
    for i in range(len(s)):
        aim = _RELAXED * plane[i] + memory[i]
        _settle(aim, aim * slack / (s[i] + slack), ratio, plane, memory, i)


@kernel
def _shrink_pair(slack: float, ratio: float, *fields: NDArray) -> None:
    s00, s11, s01, plane0, plane1, memory0, memory1 = fields
    for i in range(len(s00)):
        aim0 = _RELAXED * plane0[i] + memory0[i]
        aim1 = _RELAXED * plane1[i] + memory1[i]
        inverse = np.float32(1) / (s00[i] + slack)
        lean = s01[i] * inverse
        gap1 = slack * (aim1 - lean * aim0) / (s11[i] + slack - lean * s01[i])
        _settle(aim0, slack * aim0 * inverse - lean * gap1, ratio, plane0, memory0, i)
        _settle(aim1, gap1, ratio, plane1, memory1, i)


@kernel
def _pull(slack: float, ratio: float, *fields: NDArray) -> None:
    target, weight, plane, memory = fields
    for i in range(len(target)):
        aim = _RELAXED * plane[i] + memory[i]
        strength = slack * abs(weight[i])
        gap = (aim - target[i]) * strength / (strength + np.float32(1))
        _settle(aim, min(gap, np.float32(0)) if weight[i] < 0 else gap, ratio, plane, memory, i)


@kernel
def _lift(ratio: float, ground: NDArray, plane: NDArray, memory: NDArray) -> None:
    for i in range(len(ground)):
        aim = _RELAXED * plane[i] + memory[i]
        _settle(aim, min(aim - ground[i], np.float32(0)), ratio, plane, memory, i)
