"""An image with its PSF, and the priors and noise level that explain it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spectral_diff.engine import fftw
from spectral_diff.engine.arrays import mix
from spectral_diff.model import checks, priors
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem
from spectral_diff.restore import measured, turning
from spectral_diff.restore.fitting.radial import Radial
from spectral_diff.restore.fitting.whittle import fit_radial
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.unseen.border import WIDEST
from spectral_diff.restore.unseen.field import Field, corner

Shape = tuple[int, ...]
TOO_SHARP = (
    "The image has detail that this PSF would have removed. Either the PSF is too wide, or the "
    "noise is not white (JPEG, demosaicing), or highlights are clipped. It was treated as noise, "
    "so the result is cautious, and its error bars are only a guide."
)


class Options(NamedTuple):
    """Those of `deblur` that the fit reads. `sigma` has a value for each channel, or is None."""

    sigma: NDArray | None
    spacing: NDArray | None
    periodic: bool
    turn: bool
    resize: bool


@dataclass(frozen=True, eq=False)
class Scene:
    """The model of an image, as groups of channels that are independent.

    Attributes:
        grid: The image's layout.
        holes: A spatial mask of missing pixels, or None.
        psf: It sums to 1.
        size: The spatial shape of the periodic field.
        level: The prior's mean: a number per channel, or an image.
        mixing: The orthogonal matrix that turns the model's channels into the image's.
        covariance: The prior, of zero mean, on a grid that has its channels first.
    """

    grid: Grid
    dtype: np.dtype
    holes: NDArray | None
    psf: NDArray
    size: Shape
    level: NDArray
    mixing: NDArray
    covariance: Callable[[Grid], Fourier]
    sigma: float
    notes: tuple[str, ...]

    def problems(self, size: Shape) -> list[Problem]:
        """The periodic problem of each group of channels, on a field of this size."""
        prior = self.covariance(Grid(size, self.grid.channels, 0))
        groups = [prior]
        if prior.basis is None:
            groups = [Fourier.build(Grid(size, 1, 0), lam[None], None, 0.0) for lam in prior.lam]
        first = Problem(Gaussian.of(groups[0]), self.psf, self.sigma)
        return [first.like(Gaussian.of(group), self.sigma, None) for group in groups]

    def fields(self, shape: Shape | None = None) -> list[Field]:
        """A field per group of channels; with `shape`, for a smaller image with the same border."""
        shape = shape or self.grid.spatial
        size = tuple((np.add(shape, self.size) - self.grid.spatial).tolist())
        return [Field(problem, shape, self.holes) for problem in self.problems(size)]

    def embedded(self, problems: list[Problem], seen: Observed) -> list[NDArray]:
        """The modes of each group's v, with zeros around the image."""
        canvas = np.zeros(problems[0].prior.shape)
        planes = list(canvas[corner(self.grid.spatial)])
        groups = []
        for problem, rows in zip(problems, np.split(self.mixing.T, len(problems)), strict=True):
            mix(rows, list(seen.pixels), planes, before=seen.level)
            groups.append(problem.prior.fourier.analyse(canvas))
        return groups

    def image(self, groups: list[NDArray], dtype: DTypeLike | None = None) -> NDArray:
        """The user's image, from each group's field."""
        out = np.empty((self.grid.channels, *self.grid.spatial), dtype or self.dtype)
        planes = [x for group in groups for x in group[corner(self.grid.spatial)]]
        mix(self.mixing, planes, list(out), after=self.level)
        return self.grid.as_given(out)

    def prior(self) -> Gaussian:
        """The prior at the image's own shape."""
        fourier = self.covariance(replace(self.grid, channel_axis=0)).astype(self.dtype)
        lam = fourier.lam
        basis = fourier.basis
        if basis is None and len(lam) > 1:
            mixing = self.mixing[..., None].astype(np.result_type(lam, 1j))
            basis = np.broadcast_to(mixing, (len(lam), *lam.shape))
        return Gaussian.of(Fourier.build(self.grid, lam, basis, self.grid.as_given(self.level)))


def scene_of(
    seen: Observed, psf: NDArray, prior: Gaussian | None, options: Options
) -> tuple[Scene, Observed]:
    """Fit what is not given."""
    grid = seen.grid
    periodic = options.periodic
    sigma = None if options.sigma is None else float(options.sigma[0])
    gaps = [0] * psf.ndim if periodic else borders(grid.spatial, psf)
    size = _field_size(grid.spatial, gaps, seen.holes is None)
    if prior is None or sigma is None:
        scene, radial = _fitted(seen, psf, size, sigma, options.spacing, periodic)
        if prior is None:
            other = turning.better(seen.pixels, psf, radial) if options.turn else None
            if other is None:
                return scene, seen
            seen = replace(seen, notes=(*seen.notes, turning.NOTE))
            return _fitted(seen, other, size, sigma, options.spacing, periodic)[0], seen
        sigma = scene.sigma
    return _with_prior(seen, psf, size, sigma, prior, periodic)


def borders(spatial: Shape, psf: NDArray) -> list[int]:
    """Room for the PSF's reach on both sides, and for opposite edges to be unrelated."""
    gap, most = (16, 192) if len(spatial) < 3 else (8, 40)
    reaches = (measured.extent(psf, axis, 0.001) for axis in range(psf.ndim))
    return [min(k + gap, most) * (n > 1) for n, k in zip(spatial, reaches, strict=True)]


def _field_size(spatial: Shape, gaps: list[int], plain: bool) -> Shape:
    """A `plain` border's iterations cost its width, so it is kept narrow. Any other's cost FFTs."""
    least = np.add(spatial, gaps).tolist()
    if not plain or max(gaps) > WIDEST:
        return tuple(fftw.fast_length(n) if k else n for n, k in zip(least, gaps, strict=True))
    size = []
    for n, length in zip(spatial, least, strict=True):
        most = max(n + min(WIDEST, math.prod(least) // length), length)
        size.append(fftw.fastest_length(length, most) if length > n else n)
    return tuple(size)


def _radial_prior(radial: Radial, grid: Grid) -> Fourier:
    return Fourier.build(grid, radial.spectra(grid), None, 0.0)


def _fitted(
    seen: Observed,
    psf: NDArray,
    size: Shape,
    sigma: float | None,
    spacing: NDArray | None,
    periodic: bool,
) -> tuple[Scene, Radial]:
    """Fit radial priors to the principal components of the channels."""
    grid = seen.grid
    holes = seen.holes
    count = seen.count_to_fit_on()
    # Holes are refilled with draws from the last fit, until it settles (stochastic EM).
    pixels = seen.pixels
    before = 0.0
    rng = np.random.default_rng(0)
    for _ in range(40):
        radial = fit_radial(pixels, seen.level.ravel(), psf, sigma, spacing, periodic)
        notes = (*seen.notes, TOO_SHARP) if radial.too_sharp else seen.notes
        scene = Scene(
            grid, checks.precision(seen.pixels), holes, psf, size, seen.level, radial.mixing,
            partial(_radial_prior, radial), radial.sigma, notes,
        )  # fmt: skip
        if holes is None or abs(before / radial.sigma - 1) < 0.01 * count / grid.pixels:
            break
        spacing = radial.spacing
        before = radial.sigma
        fields = scene.fields()
        pairs = zip(fields, scene.embedded([x.problem for x in fields], seen), strict=True)
        draws = [x.prior.synthesise(x.fill(v, 1) + x.fill_error(rng, 1)) for x, v in pairs]
        pixels = grid.channels_first(scene.image(draws, float))
    return scene, radial


def _with_prior(
    seen: Observed, psf: NDArray, size: Shape, sigma: float, prior: Gaussian, periodic: bool
) -> tuple[Scene, Observed]:
    """Use a given prior: as the field itself if the blur does not wrap in it, else resampled."""
    fourier = checks.instance(prior, "prior", Gaussian).fourier
    grid = seen.grid
    if (len(fourier.grid.spatial), fourier.grid.channels) != (len(grid.spatial), grid.channels):
        raise ValueError(
            f"prior must have the image's spatial axes and channels, but is {prior} for an image "
            f"of shape {grid.shape}. Check `channel_axis` on both."
        )
    larger = np.subtract(fourier.grid.spatial, grid.spatial)
    reaches = [max(measured.extent(psf, axis, 0.001), 1) for axis in range(psf.ndim)]
    size = fourier.grid.spatial if not periodic and (larger >= reaches).all() else size
    level = blurred = fourier.level().astype(float).reshape(seen.level.shape)
    if not fourier.mu.constant:
        from scipy.ndimage import convolve

        if larger.min() < 0:
            raise ValueError(f"prior has a mean image, so it must cover the image; got {prior}.")
        mean = fourier.grid.channels_first(prior.mean)
        crop = corner(grid.spatial)
        mode = "wrap" if size == fourier.grid.spatial else "nearest"
        level = mean[crop]
        blurred = convolve(mean.astype(float), psf[None], mode=mode)[crop]
    scene = Scene(
        grid, checks.precision(seen.pixels), seen.holes, psf, size, level, np.eye(grid.channels),
        partial(priors.resampled, fourier), sigma, seen.notes,
    )  # fmt: skip
    return scene, replace(seen, level=blurred)
