"""A few blocks that stand for a whole spectrum, to search on.

Where the problem is its own truth, errors are smooth in (λ, g), and bins of those stand for it.
Against another truth, or under another operator, they depend on much more, so some of the
frequencies themselves are picked.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine.arrays import magnitude, power
from spectral_diff.engine.jit import kernel
from spectral_diff.engine.pool import CHUNK
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.batch import BlockBatch
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.grid import GOLDEN
from spectral_diff.model.ranking import highest, modes_at
from spectral_diff.model.tiling import indices
from spectral_diff.model.trial import Trial, Trials
from spectral_diff.model.units import Scaled

_LEADING = 192  # modes of each kind that guidance pulls hardest
_PICKED = 512  # frequencies for each measure of importance
_LEVELS = 10.0 ** np.arange(-4, 5)  # values of ς²
_PICKED_WORK = 1 << 14  # n² m, summed over the blocks for each measure of importance
_ONE = np.float64(1).view(np.int64)  # the bits of 1.0


def leading(scaled: Scaled) -> NDArray:
    """The flat indices of the modes that guidance pulls hardest, at one step or another.

    They are those with the largest λ g, and those that no other exceeds in both λ and g. Under
    other operators than a blur, they are the first modes of the blocks that are pulled hardest.
    """
    if isinstance(scaled.problem, BlockProblem):
        pulls = np.hstack(scaled.grid.tiling().map(_pulls, scaled.batch, label="Searching"))
        return np.unique(pulls.argmax(axis=1))
    candidates = partial(_leading_in, scaled.grid.size)
    found = scaled.grid.tiling(CHUNK).map(candidates, scaled.batch, label="Searching")
    flat, lam, g = np.hstack(found)
    return flat[_leading(lam, g)].astype(int)


def _pulls(batch: BlockBatch) -> NDArray:
    """Σ g J² over each block's modes, up to a factor, at each of some noise levels."""
    g = power(batch.H).sum(axis=0)
    return np.array([(g * (batch.lam / (batch.lam + x)) ** 2).sum(axis=0) for x in _LEVELS])


def _leading_in(size: int, batch: Batch) -> NDArray:
    lam = batch.lam.max(axis=0)
    blocks = _leading(lam, batch.g)
    channels = batch.lam[:, blocks].argmax(axis=0)
    frequencies = indices(batch.frequencies)[blocks]
    return np.array([channels * size + frequencies, lam[blocks], batch.g[blocks]])


def _leading(lam: NDArray, g: NDArray) -> NDArray:
    best = np.argmax(lam * g)
    rivals = np.append(best, np.flatnonzero((lam > lam[best]) | (g > g[best])))
    rivals = rivals[np.argsort(-g[rivals])]
    front = rivals[np.diff(np.maximum.accumulate(lam[rivals]), prepend=-1) > 0]
    thinned = np.linspace(0, len(front) - 1, min(_LEADING, len(front))).astype(int)
    return np.union1d(highest(lam * g, _LEADING), front[thinned])


def sketch(trials: Sequence[Trials], exact: NDArray, marked: NDArray | None) -> list[Trial]:
    """A trial for each of some truths of one problem, all on the same weighted blocks.

    They serve errors averaged over observations. The modes at the flat indices `exact` are among
    them, as they are. Frequencies that are `marked` (F,) never stand for the others.
    """
    problem = trials[0].believed.problem
    if isinstance(problem, BlockProblem):
        work = problem.modes.grid.channels**2 * int(problem.pipeline.seen.sum())
        return _picked(trials, exact, min(max(_PICKED_WORK // work, 4), _PICKED // 4))
    if any(source.mismatched for source in trials):
        return _picked(trials, exact, _PICKED)
    batch = binned(trials[0].believed, exact, marked)
    return [Trial(batch, batch)] * len(trials)


def _picked(trials: Sequence[Trials], exact: NDArray, count: int) -> list[Trial]:
    """Frequencies picked by their importance, each weighted by the inverse of its chance."""
    grid = trials[0].believed.grid
    measures = np.empty((3, grid.size))
    grid.tiling(matrices=True).fill(measures, _importance, *trials, label="Searching")
    totals = measures.sum(axis=1)
    chance = np.einsum("m,mf->f", count / np.where(totals > 0, totals, 1), measures)
    chance[exact % grid.size if grid.size > 3 * count else slice(None)] = 1
    # Multiples of the golden ratio fall more evenly than random numbers, and need no seed.
    frequencies = np.flatnonzero(np.arange(grid.size) * GOLDEN % 1 < chance)
    weight = grid.tiling().weights(frequencies) / np.minimum(chance[frequencies], 1)
    drawn = chance[frequencies] < 1
    weight[drawn] *= chance.sum(where=chance < 1) / max(drawn.sum(), 1)  # expected over found
    picked = [source(frequencies) for source in trials]
    return [x._replace(truth=x.truth.weighted(weight)) for x in picked]


def _importance(*trials: Trial) -> NDArray:
    """Three guesses at each block's share of the error: equal, by scale, by the model's bias."""
    believed = trials[0].believed
    posterior = believed.posterior()
    energy = believed.lam + power(believed.mu)
    bias2 = np.zeros(energy.shape)
    for trial in trials:
        energy += trial.truth.lam + power(trial.truth.mu)
        bias2 += trial.bias(trial.turned(posterior), trial.target())[1]
    scale = np.sqrt(energy.sum(axis=0))
    return np.array([np.ones(len(scale)), scale, bias2.sum(axis=0)]) * believed.weight


def binned(scaled: Scaled, exact: NDArray, marked: NDArray | None = None) -> Batch:
    """The modes at `exact`, and the rest as weighted bins of (log λ, log g), one mode a block.

    Averaged over observations, errors see only λ, g, Re h and |μ|², so a bin has their means.
    """
    kept = modes_at(scaled, exact)
    top = max(magnitude(kept.lam), 1.0)  # the leading modes hold the largest λ
    # Below these, errors are close to linear in λ and g, and one bin is enough.
    floors = 1e-3 * min(kept.sigma2, 1e-4), 1e-2 * kept.sigma2 / top
    bin_part = partial(_bin_part, floors, np.divmod(exact, scaled.grid.size))
    found = scaled.grid.tiling(2 * CHUNK).map(bin_part, scaled.batch, marked)
    keys, *sums = np.hstack(found)
    keys, bins = np.unique(keys, return_inverse=True)
    weight, *totals = (np.bincount(bins, x) for x in sums)
    lam, g, real, mu2 = (total / weight for total in totals)

    frequencies = np.zeros(len(keys), int)  # a bin goes by the first frequency of its kind
    if marked is not None:
        frequencies = np.where(keys % 2 == 1, marked.argmax(), marked.argmin())
    return Batch(
        lam=np.append(kept.lam, lam)[None],
        mu=np.append(kept.mu, np.sqrt(mu2))[None],
        h=np.append(kept.h, real + 1j * np.sqrt(np.maximum(g - real**2, 0))),
        g=np.append(kept.g, g),
        sigma2=kept.sigma2,
        weight=np.append(kept.weight, weight),
        frequencies=np.append(kept.frequencies, frequencies),  # type: ignore[arg-type]
    )


def _bin_part(
    floors: tuple[float, float], exact: tuple, batch: Batch, marked: NDArray | None
) -> NDArray:
    """The key of each bin that is not empty, and its five sums from `_add`."""
    channels, frequencies = exact
    blocks = frequencies - batch.frequencies.start  # type: ignore[union-attr]
    here = (blocks >= 0) & (blocks < len(batch.g))
    weight = np.tile(batch.weight, (len(batch.lam), 1))
    weight[channels[here], blocks[here]] = 0

    rows = _bin(batch.lam, floors[0])
    columns = 2 * _bin(batch.g, floors[1]) + (0 if marked is None else marked)
    width = columns.max() + 1
    sums = np.zeros(((rows.max() + 1) * width, 5))
    _add(sums, rows * width + columns, weight, batch.lam, batch.g, batch.h, power(batch.mu))
    used = np.flatnonzero(sums[:, 0])
    row, column = np.divmod(used, width)
    return np.vstack([(row << 16) + column, sums[used].T])


@kernel
def _bin(values: NDArray, floor: float) -> NDArray:
    """Two bins per octave of 1 + value/floor, read off its bits; and one for zero."""
    return (((1 + values * (1 / floor)).view(np.int64) - _ONE) >> 51) + (values > 0)


@kernel
def _add(
    sums: NDArray,
    keys: NDArray,
    weight: NDArray,
    lam: NDArray,
    g: NDArray,
    h: NDArray,
    mu2: NDArray,
) -> None:
    """Add each mode's 1, λ, g, Re h and |μ|², times its weight, to the sums of its bin."""
    for c, i in np.ndindex(keys.shape):
        terms = 1.0, lam[c, i], g[i], h[i].real, mu2[c, i]
        for j in range(5):
            sums[np.uintp(keys[c, i]), j] += weight[c, i] * terms[j]
