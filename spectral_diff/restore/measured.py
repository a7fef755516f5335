"""Making a measured PSF usable: its pedestal, its centre and its scale."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.model import checks
from spectral_diff.model.grid import Grid

_MOST_LOST = 0.02  # the share of its light that may be cropped off a PSF


def prepare(
    psf: checks.ArrayIn, spatial: tuple[int, ...], pedestal: float | None, centre: bool
) -> tuple[NDArray, list[str]]:
    """The PSF with a sum of 1, and a note for each other change that was made to it."""
    values = checks.array(psf, "psf", copies=2)
    notes = []
    volumes = values.ndim == 3 and len(spatial) == 3
    if volumes and len(values) > spatial[0]:
        values = _middle(values, (spatial[0], *values.shape[1:]))
        notes.append(f"The PSF was cut to the stack's {spatial[0]} slices.")
    values = checks.psf(values, values.shape if values.ndim == len(spatial) else spatial)
    if centre and _wrapped(values):
        values = np.fft.fftshift(values)
        notes.append("The PSF had its centre at index 0, and was shifted to the middle.")
    if pedestal is None:
        pedestal = _pedestal(values, notes)
    values -= checks.number(pedestal, "pedestal")
    if values.sum() <= 1e-3 * np.abs(values).sum():
        raise ValueError(
            f"psf sums to {values.sum():.3g} over a pedestal of {pedestal:g}, so it passes no "
            "light. Pass a bright spot on a dark ground, or a lower `pedestal`."
        )
    if centre:
        values = _centred(values, tuple(np.maximum(values.shape, spatial)), notes)
    values = _cropped(values, spatial)
    return values / values.sum(), notes


def by_channel(
    psf: checks.ArrayIn, grid: Grid, pedestal: float | None, centre: bool
) -> tuple[list[NDArray], list[str]]:
    """Each channel's prepared PSF, from one for all or one for each; and the notes."""
    ndim = len(grid.spatial)
    listed = isinstance(psf, list | tuple) and all(np.ndim(x) == ndim for x in psf) and len(psf) > 0
    if grid.channel_axis is None or not (listed or getattr(psf, "ndim", 0) == ndim + 1):
        one, notes = prepare(psf, grid.spatial, pedestal, centre)
        return [one] * grid.channels, notes
    each = psf if listed else np.moveaxis(checks.numbers(psf, "psf"), grid.channel_axis, 0)
    if len(each) != grid.channels:
        raise ValueError(
            f"psf has an axis more than the image's spatial shape, {grid.spatial}, so it must hold "
            f"a PSF for each of the {grid.channels} channels; got {len(each)}. Pass a list of "
            "them, or one PSF without that axis."
        )
    prepared = [prepare(x, grid.spatial, pedestal, centre) for x in each]
    notes = [f"Channel {c}: {note}" for c, (_, found) in enumerate(prepared) for note in found]
    return [x for x, _ in prepared], notes


def stacked(psfs: list[NDArray]) -> NDArray:
    """PSFs on one canvas, with their origins together."""
    canvas = np.zeros((len(psfs), *np.max([x.shape for x in psfs], axis=0)))
    for plane, psf in zip(canvas, psfs, strict=True):
        _middle(plane, psf.shape)[...] = psf
    return canvas


def extent(psf: NDArray, axis: int, tail: float) -> int:
    """The length along an axis that holds the PSF's light, but for a share `tail` at each end."""
    profile = np.abs(np.moveaxis(psf, axis, 0).reshape(psf.shape[axis], -1).sum(axis=1))
    first, last = np.searchsorted(np.cumsum(profile) / profile.sum(), [tail, 1 - tail])
    return int(last - first)


def _middle(values: NDArray, shape: tuple[int, ...]) -> NDArray:
    """The part of this shape that has the same origin."""
    starts = np.array(values.shape) // 2 - np.array(shape) // 2
    return values[tuple(map(slice, starts, starts + shape, strict=True))]


def _cropped(values: NDArray, spatial: tuple[int, ...]) -> NDArray:
    """The PSF without the part of its canvas that is larger than the image."""
    kept = _middle(values, tuple(np.minimum(values.shape, spatial)))
    lost = abs(1 - kept.sum() / values.sum())
    if lost > _MOST_LOST:
        raise ValueError(
            f"psf, of shape {values.shape}, is larger than the image, {spatial}, and has "
            f"{lost:.0%} of its light beyond that. Crop it, or use a larger image."
        )
    return kept


def _offsets(values: NDArray) -> NDArray:
    """Each element's position from the origin, (ndim, size)."""
    return np.indices(values.shape).reshape(values.ndim, -1) - np.array(values.shape)[:, None] // 2


def _body(values: NDArray) -> NDArray:
    """Flat weights that sum to 1, without the faint ground, whose noise would sway moments."""
    weights = np.maximum(values - 0.05 * values.max(), 0).ravel()
    return weights / weights.sum() if weights.any() else np.full(values.size, 1 / values.size)


def _wrapped(values: NDArray) -> bool:
    """Whether the PSF is far more compact around index 0 than around any other point."""
    offsets = _offsets(values)
    lit = values - np.median(values)
    given = _body(lit)
    shifted = _body(np.fft.fftshift(lit))
    spread = (offsets**2 @ given - (offsets @ given) ** 2).sum()  # around its own centre
    spread_around_zero = (offsets**2 @ shifted).sum()
    return bool(values.flat[0] > values.max() / 2 and spread_around_zero < spread / 2)


def _pedestal(values: NDArray, notes: list[str]) -> float:
    """The level of the PSF's far corners, if they are a plateau and not its own wings."""
    if max(values.shape) <= 5 or np.median(values) >= 0.99 * values.max():
        return 0.0  # too small to have a ground, or a box or a line
    count = max(values.size // 10, 2)
    farthest = _farthest_first(values)
    outer = _ground(farthest[:count], values.max())
    inner = _ground(farthest[count : 2 * count], values.max())
    level = float(outer.mean())
    error = np.sqrt((outer.var() + inner.var()) / count)
    share = level * values.size / np.abs(values).sum()  # of the light, if it is a pedestal

    negligible = abs(share) < 0.01 or abs(level) <= 3 * error
    if negligible or np.median(outer) == 0:
        return 0.0
    flat = abs(inner.mean() - level) <= 0.05 * abs(level) + 3 * error
    if flat:
        if values.max() - level <= 5 * outer.std():
            return 0.0  # nothing stands out: the plateau is the PSF
        if error > 0.01 * abs(level):
            level = float(np.append(outer, inner).mean())
        level = _under_everything(values, level, outer.std())
        if abs(level) * values.size < 0.01 * np.abs(values).sum():
            return 0.0
        notes.append(f"A pedestal of {level:.4g} was taken off the PSF; `pedestal=0` keeps it.")
        return level
    if share > 0.2 and abs(values.sum() - 1) > 1e-3:
        raise ValueError(
            f"psf is still {level:.4g} at its edges, and not flat there: it is either cropped "
            "tightly or sits on a camera pedestal. Give that level as `pedestal`, or 0 for none."
        )
    if share > 0.2:
        notes.append("The PSF does not fall to zero at its edges. If that is a pedestal, give it.")
    return 0.0


def _under_everything(values: NDArray, level: float, noise: float) -> float:
    """`level`, or the darkest patch's if that is surely lower.

    A widefield PSF's cone of light fills its far corners, and leaves its plane of focus dark.
    """
    from scipy.ndimage import uniform_filter

    sides = np.minimum(values.shape, 3)
    darkest = float(uniform_filter(values, sides, mode="wrap").min())
    nulls = values.min() > 0 and darkest < level / 4  # then `noise` is only the cone's rings
    if not nulls and darkest > level - 6 * noise / np.sqrt(sides.prod()) - 0.05 * abs(level):
        return level
    return max(darkest, min(level, 0.0))


def _farthest_first(values: NDArray) -> NDArray:
    """The values by their distance from the array's middle, in units of its sides."""
    sides = np.array(values.shape)[:, None]
    from_middle = _offsets(values) + (1 - sides % 2) / 2
    distance = ((from_middle / sides) ** 2).sum(axis=0)
    return values.ravel()[np.argsort(-distance)]


def _ground(values: NDArray, peak: float) -> NDArray:
    """`values` without the few that a streak of the PSF runs through."""
    middle = np.quantile(values, 0.5, method="lower")
    return values[values <= middle + 0.2 * (peak - middle)]


def _centred(values: NDArray, spatial: tuple[int, ...], notes: list[str]) -> NDArray:
    """Move the centre of a spot to the origin. A shake has no centre, unless it is far off."""
    offsets = _offsets(values)
    weights = _body(values)
    middle = offsets @ weights
    shift = np.where(np.abs(middle) > 0.75, np.rint(middle), 0).astype(int)
    one_peak = (values == values.max()).sum() == 1
    peak_at_origin = one_peak and not offsets[:, values.argmax()].any()
    if peak_at_origin or not shift.any():
        return values

    around = offsets - middle[:, None]
    moments = np.einsum("in,jn,n->ij", around, around, weights) + np.eye(len(middle)) / 4
    radius2 = np.trace(moments)
    skew = np.abs(np.einsum("in,jn,kn,n->ijk", around, around, around, weights)).max()
    where = f"The PSF's centre is {tuple(shift.tolist())} pixels from its origin, n // 2"
    if skew > 0.03 * radius2**1.5 and middle @ middle < radius2:
        return values
    notes.append(f"{where}, and was moved there; `centre=False` leaves it.")
    moved = np.pad(values, [(max(-2 * s, 0), max(2 * s, 0)) for s in shift])
    return _middle(moved, tuple(np.minimum(moved.shape, spatial)))
