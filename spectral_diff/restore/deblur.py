"""Deblurring with error bars: the Gaussian posterior of a real image."""

import math
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.engine.progress import progress
from spectral_diff.model import checks
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.frozen import Frozen, read_only
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.problem import Problem
from spectral_diff.restore import measured
from spectral_diff.restore.adaptive.posterior import Adaptive
from spectral_diff.restore.fitting.noise import Noise
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import Options, borders, scene_of
from spectral_diff.restore.stationary import Stationary


class Deblurred(Frozen):
    """The posterior of a blurred image, in the image's units and never clipped.

    Attributes:
        sigma: The noise's standard deviation, fitted or given: a root mean square over channels.
        noise: Each channel's `Noise`.
        unconstrained: The share of the posterior variance that rests on the prior alone. It lies at
            frequencies where the signal is under a tenth of the noise (g λ < σ²/10).
        notes: What was changed in the PSF, and where the image departs from the model.
    """

    sigma: float
    noise: tuple[Noise, ...]
    unconstrained: float
    notes: tuple[str, ...]
    _posterior: Stationary | Adaptive

    def __init__(self, posterior: Stationary | Adaptive) -> None:
        sigmas = [noise.sigma for noise in posterior.noises if noise.sigma] or [0.0]
        even = min(sigmas) == max(sigmas)
        self._set(sigma=sigmas[0] if even else math.hypot(*sigmas) / math.sqrt(len(sigmas)))
        self._set(noise=tuple(posterior.noises), unconstrained=posterior.unconstrained)
        self._set(notes=posterior.notes, _posterior=posterior)

    @property
    def mean(self) -> NDArray:
        """The posterior mean: the restored image. Read-only."""
        return read_only(self._posterior.mean)

    @property
    def std(self) -> NDArray:
        """Each pixel's standard deviation, computed at first use. Read-only."""
        if "_std" not in vars(self):
            self._set(_std=self._posterior.std())
        return read_only(vars(self)["_std"])

    @property
    def psf(self) -> NDArray:
        """The PSF that was used. If the channels' differ, they are stacked on a new first axis."""
        psfs = self._posterior.psfs
        if all(np.array_equal(x, psfs[0]) for x in psfs):
            return read_only(psfs[0])
        return measured.stacked(psfs)

    @property
    def channel_axis(self) -> int | None:
        """The axis of the channels, counted from 0, or None."""
        return self._posterior.grid.channel_axis

    @cached_property
    def prior(self) -> Gaussian:
        """The stationary prior, fitted or given, at the image's shape. The contrast scales it."""
        return self._posterior.prior()

    def sample(self, n: int | None = None, *, rng: Seed = None) -> NDArray:
        """One posterior sample, or `n` on a new first axis. Each costs a solve."""
        count = 1 if n is None else checks.count(n, "n")
        generator = np.random.default_rng(rng)
        require_memory(
            count * self.mean.nbytes, f"Drawing {count} samples of shape {self.mean.shape}"
        )
        out = np.empty((count, *self.mean.shape), self.mean.dtype)
        with progress("Sampling", count) as report:
            for i in range(count):
                out[i] = self._posterior.draw(generator)
                report(i + 1)
        return out[0] if n is None else out

    def __getstate__(self) -> dict:
        return {key: value for key, value in vars(self).items() if key != "prior"}

    def __repr__(self) -> str:
        return f"Deblurred(shape={self.mean.shape}, sigma={self.sigma:.4g})"


def deblur(
    image: ArrayIn,
    psf: ArrayIn,
    channel_axis: int | None = None,
    *,
    adaptive: bool = True,
    prior: Gaussian | None = None,
    sigma: ArrayIn | None = None,
    mask: ArrayIn | None = None,
    periodic: bool = False,
    spacing: ArrayIn | None = None,
    pedestal: float | None = None,
    centre: bool = True,
    turn: bool = True,
    resize: bool = True,
) -> Deblurred:
    """Deblur a signal, an image or a volume, fitting the prior and the noise from it.

    Each of the result's `notes` is also given as a warning.

    Args:
        image: In any units. NaN and masked pixels are missing, in all their channels.
        psf: One axis per spatial axis, as measured. It is scaled to a sum of 1. For a PSF per
            channel, pass a list of them, or an array with the image's channel axis.
        channel_axis: The axis of the channels, if any.
        adaptive: Let the prior's contrast and the noise vary over the image. False gives the
            stationary model, with one PSF and one noise level; so do `prior` and `periodic`.
        prior: Use this prior. If it is larger than the image by the PSF's length on every axis,
            the image is its first corner; otherwise its spectrum is interpolated.
        sigma: Use this noise level, in the image's units: a number, or one per channel.
        mask: True where a pixel is missing, as in `numpy.ma`.
        periodic: Say that the blur wraps around, and take the closed form.
        spacing: The pixel's size along each axis. By default, that of a volume's slices is fitted.
        pedestal: The PSF's dark level. By default, a flat ground is found and taken off.
        centre: Whether to move a PSF that is off centre.
        turn: Whether to turn the PSF by 180°, if the image clearly calls for that. With `prior`, it
            is never turned.
        resize: Whether the adaptive model may resize the PSF, if the image clearly calls for that.

    Raises:
        ConvergenceError: If the stationary model's solve for borders and holes fails.
    """
    seen, psfs, options = _read(
        image, psf, channel_axis, sigma, mask, periodic, spacing, pedestal, centre, turn, resize
    )
    if adaptive and prior is None and not periodic:
        result = Deblurred(Adaptive(seen, psfs, options))
    else:
        result = Deblurred(Stationary(*scene_of(seen, _shared(psfs, options), prior, options)))
    _warn(result.notes)
    return result


def fit(
    image: ArrayIn,
    psf: ArrayIn,
    channel_axis: int | None = None,
    *,
    data_range: float | None = None,
    **options: Any,
) -> Problem:
    """The stationary `Problem` that explains a blurred image: its prior and σ.

    `data_range` is the problem's. The other arguments are those of `deblur`, but for `adaptive`.
    """
    defaults = dict(deblur.__kwdefaults__ or {})
    del defaults["adaptive"]
    if unknown := options.keys() - defaults.keys():
        raise TypeError(f"fit has no argument {unknown.pop()!r}. It has: {', '.join(defaults)}.")
    given = defaults | options
    prior = given.pop("prior")
    seen, psfs, checked = _read(image, psf, channel_axis, **given)
    scene, _ = scene_of(seen, _shared(psfs, checked), prior, checked)
    _warn(scene.notes)
    return Problem(scene.prior(), scene.psf, scene.sigma, data_range)


def _read(
    image: ArrayIn,
    psf: ArrayIn,
    channel_axis: int | None,
    sigma: ArrayIn | None,
    mask: ArrayIn | None,
    periodic: bool,
    spacing: ArrayIn | None,
    pedestal: float | None,
    centre: bool,
    turn: bool,
    resize: bool,
) -> tuple[Observed, list[NDArray], Options]:
    """Check the arguments of `deblur`."""
    values = checks.numbers(image, "image")
    grid = Grid.of(values.shape, channel_axis, "image")
    psfs, notes = measured.by_channel(psf, grid, pedestal, centre)
    field = np.add(grid.spatial, 0 if periodic else borders(grid.spatial, psfs[0]))
    need = 8 * math.prod(field.tolist()) * (4 + 10 * grid.channels)
    require_memory(need, f"Deblurring an image of shape {grid.shape}")
    sigmas = None if sigma is None else _sigmas(sigma, grid.channels)
    steps = None if spacing is None else checks.per_axis(spacing, "spacing", len(grid.spatial))
    seen = Observed.of(grid, values, [np.ma.getmask(image), mask], bars=not periodic)
    seen = replace(seen, notes=(*notes, *seen.notes))
    return seen, psfs, Options(sigmas, steps, periodic, turn, resize)


def _sigmas(sigma: ArrayIn, channels: int) -> NDArray:
    values = checks.numbers(sigma, "sigma").reshape(-1)
    if len(values) not in (1, channels):
        raise ValueError(f"sigma must be one number, or one per channel; got {len(values)}.")
    return np.broadcast_to([checks.number(x, "sigma", positive=True) for x in values], channels)


def _shared(psfs: list[NDArray], options: Options) -> NDArray:
    """The stationary model's one PSF."""
    uneven = options.sigma is not None and np.ptp(options.sigma) > 0
    if uneven or not all(np.array_equal(x, psfs[0]) for x in psfs):
        raise ValueError(
            "The stationary model has one PSF and one sigma for all channels. Pass one of each, "
            "or one channel at a time."
        )
    return psfs[0]


def _warn(notes: tuple[str, ...]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
