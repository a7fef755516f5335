"""An image with its PSF, and the priors and noise level that explain it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import fftw
from spectral_diff.engine.arrays import scaled
from spectral_diff.engine.memory import require_memory
from spectral_diff.model import checks, priors
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.fourier import Fourier
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem
from spectral_diff.restore import measured, missing
from spectral_diff.restore.field import Field
from spectral_diff.restore.radial import Radial
from spectral_diff.restore.whittle import fit_radial

Shape = tuple[int, ...]
_FEWEST_PIXELS = 32  # to fit on
_TOO_SHARP = (
    "The image has detail that this PSF would have removed. Either the PSF is too wide, or the "
    "noise is not white (JPEG, demosaicing), or highlights are clipped. It was treated as noise, "
    "so the result is cautious, and its error bars are only a guide."
)


@dataclass(frozen=True, eq=False)
class Scene:
    """The data, less their mean, as channels that are independent or as one group.

    Attributes:
        grid: The image's layout.
        data: (C, *spatial). Holes hold any finite value.
        holes: A spatial mask of missing pixels, or None.
        psf: It sums to 1.
        level: The mean that was taken off: a number per channel, or an image.
        mixing: The orthogonal matrix that turns these channels back into the image's.
        priors: For a spatial shape, the prior of each group of channels.
        size: The spatial shape of the periodic field.
    """

    grid: Grid
    dtype: np.dtype
    data: NDArray
    holes: NDArray | None
    psf: NDArray
    level: NDArray
    mixing: NDArray
    priors: Callable[[Shape], list[Fourier]]
    sigma: float
    size: Shape
    notes: tuple[str, ...]

    def fields(self, shape: Shape | None = None) -> list[Field]:
        """A field per group of channels; with `shape`, for a smaller image with the same border."""
        shape = shape or self.grid.spatial
        size = tuple((np.add(shape, self.size) - self.grid.spatial).tolist())
        problems: list[Problem] = []
        for form in self.priors(size):
            prior = Gaussian.of(form)
            first = problems[0] if problems else Problem(prior, self.psf, self.sigma)
            problems.append(first.like(prior, self.sigma, None))
        return [Field(problem, shape, self.holes) for problem in problems]

    def groups(self, fields: list[Field]) -> list[tuple[Field, NDArray]]:
        return list(zip(fields, np.split(self.data, len(fields)), strict=True))

    def image(self, groups: list[NDArray]) -> NDArray:
        """The user's image, from the cropped groups."""
        stack = groups[0] if len(groups) == 1 else _mixed(self.mixing, np.concatenate(groups))
        return self.grid.as_given(scaled(stack, 1, self.level, self.dtype))

    def prior(self) -> Gaussian:
        """The prior at the image's own shape."""
        forms = self.priors(self.grid.spatial)
        lam, basis = np.concatenate([form.lam for form in forms]), forms[0].basis
        if len(forms) > 1:
            basis = np.broadcast_to(
                self.mixing[..., None] + 0j, (*self.mixing.shape, self.grid.size)
            )
        form = Fourier.build(self.grid, lam, basis, self.grid.as_given(self.level))
        return Gaussian.of(form.astype(self.dtype))


def read(
    image: ArrayIn,
    psf: ArrayIn,
    channel_axis: int | None,
    *,
    prior: Gaussian | None,
    sigma: float | None,
    mask: ArrayIn | None,
    periodic: bool,
    spacing: ArrayIn | None,
    pedestal: float | None,
    centre: bool,
) -> Scene:
    """Check the arguments of `deblur`, and fit what is not given."""
    values = checks.numbers(image, "image")
    grid = Grid.of(values.shape, channel_axis, "image")
    psf, notes = measured.prepare(psf, grid.spatial, pedestal, centre)
    size = grid.spatial if periodic else _field_size(grid.spatial, psf)
    need = 8 * math.prod(size) * (4 + 5 * grid.channels)
    require_memory(need, f"Deblurring an image of shape {grid.shape}")
    sigma = None if sigma is None else checks.number(sigma, "sigma", positive=True)
    steps = None if spacing is None else checks.per_axis(spacing, "spacing", len(grid.spatial))

    data = scaled(grid.channels_first(values), dtype=float)
    holes = missing.marked(grid, data, np.ma.getmask(image), mask)
    if holes is not None:
        data = missing.filled(data, holes)
    if not periodic and (bars := missing.blank_bars(data)).any():
        holes = bars if holes is None else holes | bars
        data = missing.filled(data, holes)
        notes.append("Blank bars along the image's edges were treated as missing, and filled in.")
    level = data.mean(axis=tuple(range(1, data.ndim)), keepdims=True)
    data -= level
    identity = np.eye(grid.channels)
    scene = Scene(
        grid, checks.precision(values), data, holes, psf, level, identity, _unfitted, 0.0, size,
        tuple(notes),
    )  # fmt: skip
    if prior is None or sigma is None:
        fitted = _fitted(scene, sigma, steps, periodic)
        if prior is None:
            return fitted
        sigma = fitted.sigma
    return _with_prior(replace(scene, sigma=sigma), prior, periodic)


def _unfitted(size: Shape) -> list[Fourier]:
    return []


def _mixed(matrix: NDArray, stack: NDArray) -> NDArray:
    return (matrix @ stack.reshape(len(stack), -1)).reshape(stack.shape)


def _field_size(spatial: Shape, psf: NDArray) -> Shape:
    """Room for the PSF's reach on both sides, and for opposite edges to be unrelated."""
    gap, most = (16, 192) if len(spatial) < 3 else (8, 40)
    borders = (min(measured.extent(psf, axis, 0.001) + gap, most) for axis in range(psf.ndim))
    return tuple(
        fftw.fast_length(n + k) if n > 1 else 1 for n, k in zip(spatial, borders, strict=True)
    )


def _radial_priors(radial: Radial, size: Shape) -> list[Fourier]:
    grid = Grid(size, 1, 0)
    return [Fourier.build(grid, lam[None], None, 0.0) for lam in radial.spectra(grid)]


def _fitted(scene: Scene, sigma: float | None, spacing: NDArray | None, periodic: bool) -> Scene:
    """Fit radial priors to the principal components of the channels."""
    seen = scene.grid.pixels - (0 if scene.holes is None else np.count_nonzero(scene.holes))
    if seen < _FEWEST_PIXELS:
        raise ValueError(
            f"image has {seen} usable pixels, and a fit needs {_FEWEST_PIXELS}. "
            "Give both `prior` and `sigma`."
        )
    if scene.grid.channels > 1:
        flat = scene.data.reshape(scene.grid.channels, -1)
        mixing = np.linalg.eigh(flat @ flat.T)[1][:, ::-1]
        scene = replace(scene, data=_mixed(mixing.T, scene.data), mixing=mixing)
    # Holes are refilled with draws from the last fit, until it settles (stochastic EM).
    data, rng = scene.data, np.random.default_rng(0)
    for _ in range(40):
        radial, before = fit_radial(data, scene.psf, sigma, spacing, periodic), scene.sigma
        scene = replace(scene, priors=partial(_radial_priors, radial), sigma=radial.sigma)
        if scene.holes is None or abs(before / radial.sigma - 1) < 0.01 * seen / scene.grid.pixels:
            break
        spacing, groups = radial.spacing, scene.groups(scene.fields())
        data = np.concatenate([(f.complete(x, 1) + f.doubt(rng, 1))[f.crop] for f, x in groups])
    return replace(scene, notes=scene.notes + (_TOO_SHARP,) * radial.too_sharp)


def _with_prior(scene: Scene, prior: Gaussian, periodic: bool) -> Scene:
    """Use a given prior: as the field itself if it is larger than the image, or else resampled."""
    form, grid = checks.instance(prior, "prior", Gaussian).fourier, scene.grid
    if (len(form.grid.spatial), form.grid.channels) != (len(grid.spatial), grid.channels):
        raise ValueError(
            f"prior must have the image's spatial axes and channels, but is {prior} for an image "
            f"of shape {grid.shape}. Check `channel_axis` on both."
        )
    larger = np.subtract(form.grid.spatial, grid.spatial)
    size = form.grid.spatial if not periodic and larger.min() > 0 else scene.size
    mean = form.grid.channels_first(prior.mean)
    level = blurred = np.array([x.flat[0] for x in mean], float).reshape(scene.level.shape)
    if form.mu.shape[1] > 1:
        from scipy.ndimage import convolve

        if larger.min() < 0:
            raise ValueError(f"prior has a mean image, so it must cover the image; got {prior}.")
        crop = (slice(None), *map(slice, grid.spatial))
        mode = "wrap" if size == form.grid.spatial else "nearest"
        level, blurred = mean[crop], convolve(mean.astype(float), scene.psf[None], mode=mode)[crop]
    data = scene.data + scene.level - blurred
    return replace(scene, data=data, level=level, size=size, priors=partial(_resampled, form))


def _resampled(form: Fourier, size: Shape) -> list[Fourier]:
    return [priors.resampled(form, Grid(size, form.grid.channels, 0))]
