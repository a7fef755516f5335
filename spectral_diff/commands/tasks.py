"""The tasks of `spectral-diff compare`, and how large a picture each can take in a minute."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff import ops
from spectral_diff.model import checks
from spectral_diff.model.grid import Grid

NAMED_TASKS = "deblur, sr:FACTOR, inpaint:SHARE_HIDDEN, box:SIDE, colourise or demosaic"
PATIENCE = 60  # seconds
_SETTINGS = {"sr": int, "inpaint": float, "box": int}
_PLAIN = ("deblur", "colourise", "demosaic")
_TILE = 64  # pixels in a random tile
_LUMA = 0.299, 0.587, 0.114  # ITU-R BT.601
_BAYER = np.array([[0, 1], [1, 2]]) == np.arange(3)[:, None, None]  # RGGB
_PRODUCTS_PER_SECOND = 28e9  # on two cores. Counted, not timed, so that every machine crops alike


@dataclass(frozen=True)
class Task:
    """A kind of problem, and its one setting if it has any."""

    kind: str
    setting: float = 0

    @classmethod
    def named(cls, text: str) -> Task:
        kind, _, setting = text.strip().lower().partition(":")
        kind = "colourise" if kind in ("colorize", "colourize", "colorise") else kind
        if kind in _PLAIN and not setting:
            return cls(kind)
        try:
            value = _SETTINGS[kind](setting)
        except KeyError, ValueError:
            raise ValueError(
                f"--task must be {NAMED_TASKS}, such as sr:4 or inpaint:0.7; got {text!r}."
            ) from None
        limits = (1 / _TILE, 1 - 1 / _TILE) if kind == "inpaint" else (1, 4096)
        checks.number(value, f"The setting of --task {kind}", *limits)
        return cls(kind, value)

    @property
    def in_colour(self) -> bool:
        return self.kind in ("colourise", "demosaic")

    @property
    def blur(self) -> str | None:
        """The PSF that it has by default."""
        return {"deblur": "gaussian:1.5", "sr": f"bicubic:{self.setting}"}.get(self.kind)

    def operator(self, grid: Grid, psf: NDArray | None, seed: int) -> ops.Operator:
        """The task's operator, after the blur if there is one."""
        if self.kind == "deblur":
            return ops.Blur(psf)
        own = self._own(grid, seed)
        return own if psf is None else own @ ops.Blur(psf)

    def _own(self, grid: Grid, seed: int) -> ops.Operator:
        if self.in_colour and grid.channels != 3:
            raise ValueError(f"--task {self.kind} needs an RGB image, got shape {grid.shape}.")
        if self.kind == "sr":
            return ops.Decimate(int(self.setting))
        if self.kind == "colourise":
            return ops.Mix(_LUMA)
        if self.kind == "demosaic":
            return ops.Mask(_BAYER, channel_axis=0)
        if self.kind == "box":
            return ops.Mask(_all_but_a_box(grid.spatial, int(self.setting)))
        ndim = len(grid.spatial)
        order = np.random.default_rng(seed).permutation(_TILE)
        return ops.Mask(
            order.reshape([round(_TILE ** (1 / ndim))] * ndim) >= round(self.setting * _TILE)
        )

    def sides(self, largest: int) -> range:
        """The sides of the square crops that suit it, the largest first."""
        if self.kind == "box":
            return range(largest, math.ceil(1.5 * self.setting) - 1, -4)
        cell = math.lcm(int(self.setting), 8) if self.kind == "sr" else 8
        least = max(32, 4 * int(self.setting))
        return range(largest // cell * cell, least - 1, -cell)

    def seconds(self, grid: Grid, steps: int, whole_study: bool) -> float:
        """About how long the command takes on a texture, whose colour has rank one."""
        if self.kind == "deblur":
            return 0.0
        pipeline = self._own(grid, 0).on(grid)
        planes = pipeline.lattices[0].planes
        n = planes.channels // grid.channels
        m = int(pipeline.seen.sum())
        lone = planes.pixels == 1
        rank = min(m, planes.channels - m) if lone else m
        complex_cost = 1 if lone or m == 1 else 4

        # Real products for each block. The factors are fitted to timings, to within about 2.
        updates = 2 * n * rank * (n + rank) * complex_cost
        law = steps * (updates + 60 * planes.channels * m)
        distance = (25 if lone else 100) * planes.channels * n**2 + 10_000
        curve = steps * (10 * complex_cost * n**3 + 5000)
        passes = 20 if lone else 8  # tuning takes most, and a lone block is its own sketch
        products = passes * (law + distance)
        if whole_study:  # causes, cliffs and the gallery take three times as many again
            products += 3 * curve + 3 * passes * law + 24 * distance
        return planes.size * products / _PRODUCTS_PER_SECOND

    def within_patience(self, grid: Grid, steps: list[int], whole_study: bool) -> tuple[int, int]:
        """The first of `steps` and the largest side that take under a minute; or else the least."""
        sides = self.sides(min(grid.spatial))
        for count in steps:
            for side in sides:
                crop = Grid((side, side), grid.channels, grid.channel_axis)
                if self.seconds(crop, count, whole_study) <= PATIENCE:
                    return count, side
        return steps[-1], sides[-1] if sides else min(grid.spatial)


def _all_but_a_box(spatial: tuple[int, ...], side: int) -> NDArray:
    if side >= min(spatial):
        raise ValueError(f"--task box:{side} needs an image wider than the box, got {spatial}.")
    seen = np.ones(spatial, bool)
    seen[*(slice((n - side) // 2, (n + side) // 2) for n in spatial)] = False
    return seen


def cropped(pixels: NDArray, grid: Grid, side: int) -> NDArray:
    """The middle of an image, at most `side` pixels along each spatial axis."""
    middle = (slice(max(n - side, 0) // 2, (n + side) // 2) for n in grid.spatial)
    return grid.as_given(grid.channels_first(pixels)[:, *middle])
