"""Deblurring one file, a frame at a time."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import spectral_diff as sd
from spectral_diff.commands import psfs
from spectral_diff.commands.axes import Layout
from spectral_diff.commands.files.picture import Index, Picture
from spectral_diff.commands.frames import Frame, Output
from spectral_diff.commands.options import open_picture
from spectral_diff.engine.progress import progress


class Job(NamedTuple):
    """The command's options. `model` holds those that `sd.deblur` takes as they are."""

    sources: list[psfs.Source]
    layout: Layout
    series: str | None
    mask: Picture | None
    sigma: float | None
    pedestal: float | None
    centre: bool
    as_float: bool
    force: bool
    model: dict[str, Any]

    def run(self, path: Path, out: Path, std: Path | None) -> str:
        """Write the results, and return a line about them."""
        picture = open_picture(path, self.series, self.layout, self.sources, self.sigma)
        frames = picture.frames()
        figures = []
        with ExitStack() as stack:
            means = Output(out, picture, self.as_float, self.force, stack)
            deviations = std and Output(std, picture, True, self.force, stack)
            kernels = psfs.fitted(
                self.sources, picture, picture.spatial, self.pedestal, self.centre
            )
            report = stack.enter_context(progress("Frames" if frames[1:] else None, len(frames)))
            for number, index in enumerate(frames, 1):
                frame = Frame.of(picture, index)
                result = self._restored(picture, index, frame, kernels)
                means.put(index, result.mean, frame.alpha)
                if deviations:
                    deviations.put(index, result.std, None)
                figures.append((result.sigma, result.unconstrained))
                del result
                report(number)
            means.finish()
            if deviations:
                deviations.finish(tell=False)
        sigma, unconstrained = np.mean(figures, axis=0)
        return (
            f"σ = {sigma / picture.full_scale:.4g} ({sigma:.4g} in file units), "
            f"{'fitted' if self.sigma is None else 'as given'}"
            f"{f', on average over {len(frames)} frames' * (len(frames) > 1)}. {unconstrained:.0%} "
            "of the posterior variance lies at frequencies that the data can't constrain."
        )

    def _restored(
        self, picture: Picture, index: Index, frame: Frame, kernels: list[NDArray]
    ) -> sd.Deblurred:
        missing = self._masked(picture, index)
        if frame.alpha is not None and frame.alpha.any():
            missing = missing | (frame.alpha == 0).squeeze(picture.channel_axis)
        try:
            return sd.deblur(
                frame.pixels,
                kernels if kernels[1:] else kernels[0],
                picture.channel_axis,
                sigma=None if self.sigma is None else self.sigma * picture.full_scale,
                mask=missing if missing.any() else None,
                pedestal=0,
                centre=False,
                **self.model,
            )
        except ValueError as error:
            if place := [x for x in index if isinstance(x, int)]:
                raise ValueError(f"In frame {', '.join(map(str, place))}: {error}") from None
            raise

    def _masked(self, picture: Picture, index: Index) -> NDArray:
        """For one frame's space. The mask may be of the whole file, of a frame, or of a slice."""
        spatial = picture.spatial
        if self.mask is None:
            return np.broadcast_to(False, spatial)
        pixels = self.mask.pixels
        if pixels.shape == picture.pixels.shape:
            flags = pixels.read(index) != 0
            return flags if picture.channel_axis is None else flags.any(picture.channel_axis)
        if pixels.shape not in (spatial, spatial[-2:]):
            raise ValueError(f"--mask must be grey, of shape {spatial}; got {pixels.shape}.")
        return np.broadcast_to(pixels.whole() != 0, spatial)
