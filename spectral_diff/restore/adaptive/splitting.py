"""The adaptive model's one solver, by the alternating direction method of multipliers.

On a periodic field, it minimises Σ (L x)ᵀ S⁻¹ (L x) + Σ w (A x − v)², where L whitens the fitted
prior and S is the local contrast. Each term gets a copy of what it reads of x. An iteration fits x
to the copies, one frequency at a time; and then the copies to x and to their terms, one pixel at a
time. So holes, clipped pixels and any range of S cost nothing more.

Values are float32, in units of the noise. A copy is tied to x by a variance, its slack.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fft
from spectral_diff.engine.arrays import power
from spectral_diff.engine.jit import inline, kernel
from spectral_diff.engine.local import by_pixel
from spectral_diff.model.grid import Grid

_RELAXED = np.float32(1.7)  # each step goes this far, which about halves their number


class Filters(NamedTuple):
    """The operators at each frequency of a field, for C components of as many channels.

    Attributes:
        grid: The field's.
        h: The blur (F,).
        whitening: λ^−½ (C, F).
        directions: Unit vectors (D, F). L is `whitening` times these.
        mixing: The orthogonal matrix that turns components into channels.
    """

    grid: Grid
    h: NDArray
    whitening: NDArray
    directions: NDArray
    mixing: NDArray


class Pull(NamedTuple):
    """A term w (y − target)² at each pixel (C, *size). A negative w pulls only upwards, by |w|."""

    target: NDArray
    weight: NDArray


class Slack(NamedTuple):
    """That of the copies of L x, of A x, and of x itself if it has one."""

    prior: float
    data: float
    ground: float


def directions(grid: Grid) -> NDArray:
    """Those of Roberts's gradient, whose two parts lie at one place. A volume gets 1, for speed."""
    if len(grid.spatial) == 3:
        return np.ones((1, grid.size), np.complex64)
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
    """The iteration's state. The first of `pulls` acts on A x, and a second on x itself.

    `contrast` is S (C, 1 or 3, *size): a variance, or a matrix's entries 00, 11 and 01. With
    `centres` (C, D, *size), the prior pulls L x to those and not to zero.
    """

    def __init__(
        self,
        filters: Filters,
        pulls: Sequence[Pull],
        contrast: NDArray,
        slack: Slack,
        centres: NDArray | None = None,
    ) -> None:
        self.filters = filters
        self.pulls = pulls
        self.contrast = contrast
        self._slack = slack
        self._centres = centres
        self._channels = len(contrast)
        self._count = self._channels * len(filters.directions)
        shape = self._count + self._channels * len(pulls), *filters.grid.spatial
        self._sent = np.zeros(shape, np.float32)  # each copy, less its multiplier
        self._multipliers = np.zeros(shape, np.float32)
        self._by_pull(self._sent)[...] = pulls[0].target
        self.read = np.empty(0)  # what the terms read of the latest x

    def _by_component(self, planes: NDArray) -> NDArray:
        return planes[: self._count].reshape(self._channels, -1, *planes.shape[1:])

    def _by_pull(self, planes: NDArray) -> NDArray:
        return planes[self._count :].reshape(-1, self._channels, *planes.shape[1:])

    @property
    def whitened(self) -> NDArray:
        """L x (C, D, *size)."""
        return self._by_component(self.read)

    @property
    def blurred(self) -> NDArray:
        """A x (C, *size)."""
        return self._by_pull(self.read)[0]

    def fit_x(self) -> None:
        self.read = np.empty(0)  # so that its memory is free
        self.read = self._transformed(as_image=False)

    def image(self) -> NDArray:
        """x (C, *size)."""
        self.read = np.empty(0)
        return self._by_pull(self._transformed(as_image=True))[0].copy()

    def _transformed(self, as_image: bool) -> NDArray:
        update = fft.Update(len(self._sent), partial(self._at_frequencies, as_image))
        return fft.filtered(self._sent, np.float32, update)

    def _at_frequencies(self, as_image: bool, spectra: NDArray, part: slice) -> None:
        precisions = np.reciprocal(self._slack, dtype=np.float32)
        precisions[2] *= len(self.pulls) > 1
        _fit_x(spectra[0], *self.filters[1:], precisions, part.start, part.stop, as_image)

    def fit_copies(self, slack: Slack) -> None:
        """Move them towards the latest x, and set the next iteration's slack."""
        old = np.array(self._slack, np.float32)
        ratios = np.array(slack, np.float32) / old
        self._slack = slack
        states = self.read, self._sent, self._multipliers
        if self._centres is not None:
            self._by_component(self.read)[...] -= self._centres
            self._by_component(self._sent)[...] -= self._centres
        for contrast, *planes in zip(self.contrast, *map(self._by_component, states), strict=True):
            shrink = _shrink if len(contrast) == 1 else _shrink_pair
            fields = (x for group in (contrast, *planes) for x in group)
            by_pixel(partial(shrink, old[0], ratios[0]), *fields)
        if self._centres is not None:
            self._by_component(self._sent)[...] += self._centres
        for i, (pull, *planes) in enumerate(
            zip(self.pulls, *map(self._by_pull, states), strict=True)
        ):
            by_pixel(partial(_pull, old[1 + i], ratios[1 + i]), *pull, *planes)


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
    x = np.empty((channels, 256), np.complex64)
    for start in range(first, stop, 256):
        run = slice(start, min(start + 256, stop))
        blur = h[run]
        size = len(blur)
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
                along = directions[d, run]
                for i in range(size):
                    total[i] += _times(of_prior * white[i], along[i].conjugate() * copy[i])
            for i in range(size):
                g = blur[i].real * blur[i].real + blur[i].imag * blur[i].imag
                precision = of_data * g + of_prior * white[i] * white[i] + of_ground
                total[i] = _times(np.float32(1) / precision, total[i])
            for d in range(count):
                copy = spectra[j * count + d, run]
                along = directions[d, run]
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
def _aim(read: float, sent: float, multiplier: float) -> float:
    """Where a copy would go if its term were absent."""
    copy = sent + multiplier
    return copy + _RELAXED * (read - copy) + multiplier


@kernel
def _shrink(
    slack: float, ratio: float, s: NDArray, read: NDArray, sent: NDArray, multipliers: NDArray
) -> None:
    for i in range(len(s)):
        aim = _aim(read[i], sent[i], multipliers[i])
        gap = aim * slack / (s[i] + slack)
        multipliers[i] = ratio * gap
        sent[i] = aim - gap - ratio * gap


@kernel
def _shrink_pair(slack: float, ratio: float, *fields: NDArray) -> None:
    s00, s11, s01, read0, read1, sent0, sent1, multipliers0, multipliers1 = fields
    for i in range(len(s00)):
        aim0 = _aim(read0[i], sent0[i], multipliers0[i])
        aim1 = _aim(read1[i], sent1[i], multipliers1[i])
        first = s00[i] + slack
        lean = s01[i] / first
        gap1 = slack * (aim1 - lean * aim0) / (s11[i] + slack - lean * s01[i])
        gap0 = slack * aim0 / first - lean * gap1
        multipliers0[i] = ratio * gap0
        multipliers1[i] = ratio * gap1
        sent0[i] = aim0 - gap0 - ratio * gap0
        sent1[i] = aim1 - gap1 - ratio * gap1


@kernel
def _pull(slack: float, ratio: float, *fields: NDArray) -> None:
    target, weight, read, sent, multipliers = fields
    for i in range(len(target)):
        aim = _aim(read[i], sent[i], multipliers[i])
        strength = slack * abs(weight[i])
        gap = (aim - target[i]) * strength / (strength + np.float32(1))
        gap = min(gap, np.float32(0)) if weight[i] < 0 else gap
        multipliers[i] = ratio * gap
        sent[i] = aim - gap - ratio * gap
