"""What the zoo's samplers share."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

from spectral_diff.backends.tapes.model import Image, Model
from spectral_diff.model import checks
from spectral_diff.samplers.sampler import with_defaults
from spectral_diff.samplers.traced import Traced

Levels = list[float]
FROM_ZERO = (0, math.inf)


class Published(Traced):
    _counts: ClassVar[tuple[str, ...]] = ()  # the parameters that are whole numbers

    def _make(
        self, function: Callable, name: str, steps: int, options: dict, **params: Any
    ) -> None:
        options = with_defaults(options, schedule=type(self)._levels(steps), name=name)
        super().__init__(function, params=params, **options)

    def _checked(self, key: str, name: str, value: Any) -> Any:
        if key in self._counts:
            return checks.count(value, name)
        return checks.number(value, name, *self.limits[key])

    def tunable(self) -> dict[str, tuple[Any, tuple[float, float]]]:
        return {key: x for key, x in super().tunable().items() if key in self.limits}


def score(m: Model, x: Image, s: float) -> Image:
    return (m.denoise(x, s) - x) / s**2
