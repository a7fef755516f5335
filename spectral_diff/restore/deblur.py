"""Deblurring with error bars: the Gaussian posterior of a real image."""

import warnings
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
from spectral_diff.model.problem import Problem
from spectral_diff.restore import scene as scenes
from spectral_diff.restore.misfit import overshoot, shot_noise
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import Scene
from spectral_diff.restore.uncertainty import deviation, unconstrained
from spectral_diff.restore.unseen.field import Field, posterior_mean, residual


class Deblurred(Frozen):
    """The posterior of a blurred image, in the image's units and never clipped.

    Attributes:
        sigma: The noise's standard deviation, fitted or given.
        unconstrained: The share of the posterior variance that rests on the prior alone. It lies at
            frequencies where the signal is under a tenth of the noise (g λ < σ²/10).
        notes: What was changed in the PSF, and where the image departs from the model.
    """

    sigma: float
    unconstrained: float
    notes: tuple[str, ...]
    _scene: Scene
    _completed: list[NDArray]  # v's modes on the whole field, for each group of channels
    _kept: dict[str, Any]

    def __init__(self, scene: Scene, seen: Observed) -> None:
        problems = scene.problems(scene.size)
        completed = scene.embedded(problems, seen)
        for problem, v in zip(problems, completed, strict=True):  # one solver in memory at a time
            Field(problem, scene.grid.spatial, scene.holes).fill(v)
        notes = scene.notes + shot_noise(scene, seen, residual(problems[0], completed[0]))
        means = list(map(posterior_mean, problems, completed, strict=True))
        notes += overshoot(scene, seen, means[0])
        self._set(sigma=scene.sigma, notes=notes, _scene=scene, _completed=completed)
        self._set(unconstrained=unconstrained(problems), _kept={"mean": scene.image(means)})

    @property
    def mean(self) -> NDArray:
        """The posterior mean: the best linear estimate. Read-only."""
        return read_only(self._kept["mean"])

    @property
    def std(self) -> NDArray:
        """Each pixel's standard deviation, computed at first use. Read-only.

        Its growth at borders and holes is estimated from draws, to a few percent.
        """
        if "std" not in self._kept:
            self._kept["std"] = self._scene.grid.as_given(deviation(self._scene))
        return read_only(self._kept["std"])

    @property
    def psf(self) -> NDArray:
        """The PSF that was used."""
        return read_only(self._scene.psf)

    @property
    def channel_axis(self) -> int | None:
        """The axis of the channels, counted from 0, or None."""
        return self._scene.grid.channel_axis

    @property
    def prior(self) -> Gaussian:
        """The prior, fitted or given, at the image's shape."""
        if "prior" not in self._kept:
            self._kept["prior"] = self._scene.prior()
        return self._kept["prior"]

    def sample(self, n: int | None = None, *, rng: Seed = None) -> NDArray:
        """One exact posterior sample, or `n` on a new first axis. Each costs a solve."""
        count = 1 if n is None else checks.count(n, "n")
        generator = np.random.default_rng(rng)
        require_memory(
            count * self.mean.nbytes, f"Drawing {count} samples of shape {self.mean.shape}"
        )
        if "fields" not in self._kept:
            self._kept["fields"] = self._scene.fields()
        out = np.empty((count, *self.mean.shape), self.mean.dtype)
        fields = self._kept["fields"]

        def draw(field: Field, v: NDArray) -> NDArray:
            drawn_v = field.fill_error(generator)
            drawn_v += v
            return field.problem.conditioned(drawn_v).sample(1, generator)[0]

        with progress("Sampling", count) as report:
            for i in range(count):
                out[i] = self._scene.image(list(map(draw, fields, self._completed, strict=True)))
                report(i + 1)
        return out[0] if n is None else out

    def __getstate__(self) -> dict:
        return vars(self) | {"_kept": {k: x for k, x in self._kept.items() if k in ("mean", "std")}}

    def __repr__(self) -> str:
        return f"Deblurred(shape={self.mean.shape}, sigma={self.sigma:.4g})"


def deblur(
    image: ArrayIn,
    psf: ArrayIn,
    channel_axis: int | None = None,
    *,
    prior: Gaussian | None = None,
    sigma: float | None = None,
    mask: ArrayIn | None = None,
    periodic: bool = False,
    spacing: ArrayIn | None = None,
    pedestal: float | None = None,
    centre: bool = True,
    turn: bool = True,
) -> Deblurred:
    """Deblur a signal, an image or a volume, fitting the prior and the noise level from it.

    Each of the result's `notes` is also given as a warning.

    Args:
        image: In any units. NaN and masked pixels are missing, in all their channels.
        psf: One axis per spatial axis, as measured. It is scaled to a sum of 1.
        channel_axis: The axis of the channels, if any.
        prior: Use this prior. If it is larger than the image by the PSF's length on every axis,
            the image is its first corner; otherwise its spectrum is interpolated.
        sigma: Use this noise level, in the image's units.
        mask: True where a pixel is missing, as in `numpy.ma`.
        periodic: Say that the blur wraps around, and take the closed form.
        spacing: The pixel's size along each axis. By default, that of a volume's slices is fitted.
        pedestal: The PSF's dark level. By default, a flat ground is found and taken off.
        centre: Whether to move a PSF that is off centre.
        turn: Whether to turn the PSF by 180°, if the image clearly calls for that. With `prior`, it
            is never turned.

    Raises:
        ConvergenceError: If the solve for borders and holes fails.
    """
    result = Deblurred(
        *scenes.read(
            image, psf, channel_axis, prior=prior, sigma=sigma, mask=mask, periodic=periodic,
            spacing=spacing, pedestal=pedestal, centre=centre, turn=turn,
        )
    )  # fmt: skip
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
    """The `Problem` that explains a blurred image: its prior and σ, by Whittle's likelihood.

    `data_range` is the problem's. The other arguments are those of `deblur`.
    """
    defaults = deblur.__kwdefaults__ or {}
    if unknown := options.keys() - defaults.keys():
        raise TypeError(f"fit has no argument {unknown.pop()!r}. It has: {', '.join(defaults)}.")
    scene, _ = scenes.read(image, psf, channel_axis, **defaults | options)
    _warn(scene.notes)
    return Problem(scene.prior(), scene.psf, scene.sigma, data_range)


def _warn(notes: tuple[str, ...]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
