"""Settling which axes of a picture are space, which channels, and which frames."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from spectral_diff.commands.files.picture import SPACE, UNKNOWN, Picture
from spectral_diff.model import checks

_SHORT = 4  # an axis up to this long may hold colours


class Layout(NamedTuple):
    """What the user has said of the axes."""

    axes: str | None = None
    channel_axis: int | None = None
    volume: bool = False

    def settled(self, picture: Picture, path: Path, psf_is_a_stack: bool) -> Picture:
        """The picture with no unknown axis."""
        if (self.axes is not None) + (self.channel_axis is not None) + self.volume > 1:
            raise ValueError("--axes, --channel-axis and --volume contradict each other. Pass one.")
        shape = picture.pixels.shape
        if self.axes is not None:
            axes = _given(self.axes.upper(), path, shape)
        elif self.volume:
            axes = _spatial(UNKNOWN * len(shape), path)
        elif self.channel_axis is not None:
            axes = _spatial(_with_channels(picture.axes, self.channel_axis), path)
        else:
            axes = _guessed(picture, path, psf_is_a_stack)
        if "S" in picture.axes and axes[picture.axes.index("S")] == "C":
            return replace(picture, axes=axes.replace("C", "S"))
        return replace(picture, axes=axes, alpha=picture.alpha if "S" in axes else None)


def _given(axes: str, path: Path, shape: tuple[int, ...]) -> str:
    known = set(axes) <= set("TCZYX") and len(set(axes)) == len(axes) == len(shape)
    if not (known and "X" in axes):
        raise ValueError(
            f"--axes needs one letter for each axis of {path}, whose shape is {shape}: T for "
            f"frames, C for channels, and Z, Y and X for space. Got {axes}."
        )
    return axes


def _with_channels(axes: str, axis: int) -> str:
    place = checks.count(axis, "--channel-axis", -len(axes), len(axes) - 1) % len(axes)
    letters = [UNKNOWN if x in SPACE + "SC" else x for x in axes]
    letters[place] = "C"
    return "".join(letters)


def _spatial(axes: str, path: Path) -> str:
    """The axes, with all that are unknown taken as space."""
    count = sum(x in SPACE + UNKNOWN for x in axes)
    if not 0 < count <= len(SPACE):
        raise ValueError(f"{path} would have {count} axes of space. Name its axes with --axes.")
    names = iter(SPACE[-count:])
    return "".join(next(names) if x in SPACE + UNKNOWN else x for x in axes)


def _guessed(picture: Picture, path: Path, psf_is_a_stack: bool) -> str:
    """One long unknown axis is depth. One of a single plane is a frame."""
    shape = picture.pixels.shape
    lead = len(shape) - 2
    pairs = list(enumerate(zip(picture.axes, shape, strict=True)))
    axes = "".join("Q" if x == UNKNOWN and n == 1 and i < lead else x for i, (x, n) in pairs)
    unknown = [i for i, x in enumerate(axes) if x == UNKNOWN]
    if not unknown or sum(x in SPACE + UNKNOWN for x in axes) < 3:
        return _spatial(axes, path)
    short = min(unknown, key=shape.__getitem__)
    if shape[short] <= _SHORT and not psf_is_a_stack and not picture.channel_letter:
        raise ValueError(
            f"{path} has shape {shape}, and does not say whether its short axis holds colours, "
            f"slices or frames. Pass --channel-axis {short}, --volume, or --axes."
        )
    axes = _spatial(axes, path)
    if not psf_is_a_stack:
        warnings.warn(
            f"{path.name} does not name its axes, and was taken as a volume. If it holds frames in "
            f"time, pass --axes {axes.replace('Z', 'T')}.",
            stacklevel=1,
        )
    return axes
