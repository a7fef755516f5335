"""The stationary model's posterior: one spectrum and one noise level for the whole image."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model.gaussian import Gaussian
from spectral_diff.restore.fitting.noise import Noise
from spectral_diff.restore.misfit import overshoot, shot_noise
from spectral_diff.restore.observed import Observed
from spectral_diff.restore.scene import Scene
from spectral_diff.restore.uncertainty import deviation, unconstrained
from spectral_diff.restore.unseen.field import Field, posterior_mean, residual


class Stationary:
    """What `Deblurred` shows. `psfs` and `noises` have an entry for each channel."""

    def __init__(self, scene: Scene, seen: Observed) -> None:
        self._scene = scene
        self.grid = scene.grid
        self.psfs = [scene.psf] * self.grid.channels
        self.noises = [Noise.even(scene.sigma)] * self.grid.channels
        problems = scene.problems(scene.size)
        self._completed = scene.embedded(problems, seen)  # v's modes on the whole field, by group
        for problem, v in zip(problems, self._completed, strict=True):  # one solver at a time
            Field(problem, scene.grid.spatial, scene.holes).fill(v)
        notes = scene.notes + shot_noise(scene, seen, residual(problems[0], self._completed[0]))
        means = list(map(posterior_mean, problems, self._completed, strict=True))
        self.notes = notes + overshoot(scene, seen, means[0])
        self.unconstrained = unconstrained(problems)
        self.mean = scene.image(means)

    def std(self) -> NDArray:
        return self.grid.as_given(deviation(self._scene))

    def prior(self) -> Gaussian:
        return self._scene.prior()

    @cached_property
    def _fields(self) -> list[Field]:
        return self._scene.fields()

    def draw(self, rng: np.random.Generator) -> NDArray:
        drawn = []
        for field, v in zip(self._fields, self._completed, strict=True):
            drawn_v = field.fill_error(rng)
            drawn_v += v
            drawn.append(field.problem.conditioned(drawn_v).sample(1, rng)[0])
        return self._scene.image(drawn)

    def __getstate__(self) -> dict:
        return {key: value for key, value in vars(self).items() if key != "_fields"}
