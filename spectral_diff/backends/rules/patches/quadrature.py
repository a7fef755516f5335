"""W₂² at every t, summed over the modes of a patch by tracking its nodes alone.

From a white start, and against its own posterior, a mode with μ = 0 adds B |v|²/S + D to W₂², where
B and D are smooth in (λ, g). The sum of a polynomial over a patch's modes is a weighted sum of its
values at the nodes. The share of the highest degrees in that sum measures its error.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.rules.patches import spans
from spectral_diff.backends.rules.patches.atlas import Atlas
from spectral_diff.backends.rules.patches.chebyshev import TAIL, TRANSFORM, N
from spectral_diff.engine.arrays import power
from spectral_diff.engine.pool import Sums, checkpoint, chunks, summed
from spectral_diff.model.batch import Batch
from spectral_diff.model.support import is_null
from spectral_diff.model.tiling import Tiling
from spectral_diff.model.trial import Trial, Trials

Track = Callable[[Trial], NDArray]  # a trial's W₂² (2, T + 1), found mode by mode
_MOST_NODES = 0.5  # for each frequency
_RELATIVE = 1e-10
_ABSOLUTE = 1e-14  # for each value of the image


def curve(atlas: Atlas, trials: Trials, tiling: Tiling, track: Track, most: int) -> NDArray | None:
    """W₂² (2, T) before each step; or None, if that would be slow or fails its check.

    `track` gets at most `most` modes at once.
    """
    grid = trials.believed.grid
    tracked_nodes = len(atlas.patches) * N * N * (2 if trials.v is None else 4)
    if tracked_nodes > _MOST_NODES * grid.size:
        return None
    total = tiling.sum(partial(_gather, atlas, track, most), trials, label="Curves")
    moments = total["moments"]
    tail = moments.copy()
    tail[..., :-TAIL, :-TAIL] = 0
    sigma2 = trials(slice(0, 1)).believed.sigma2
    nodes = (_nodes(atlas, sigma2, x) for x in (moments, tail))
    inside, error = (_tracked(track, most, x) for x in nodes)

    with np.errstate(all="ignore"):
        squares = np.maximum(inside + total["outside"], 0)[:, :-1]
        error = error[:, :-1]  # the posterior's deviation, √λ near zero, is not smooth
        allowed = _RELATIVE * np.sqrt(squares) + _ABSOLUTE * math.sqrt(math.prod(grid.shape))
        passed = np.abs(error) <= allowed * (allowed + 2 * np.sqrt(squares))
    return squares if passed.all() and np.isfinite(error).all() else None


def _gather(atlas: Atlas, track: Track, most: int, trial: Trial) -> Sums:
    """The moments of the modes in patches, and the curve of the others."""
    batch = trial.believed
    weights: list[Any] = [[batch.weight] * len(batch.lam)]
    if trial.v is not None:
        weights.append(batch.weight * power(trial.v) / batch.evidence)
    moments = np.zeros((len(weights), len(atlas.patches), N, N))
    outside: NDArray | float = 0.0
    for c, lam in enumerate(batch.lam):
        has_mean = batch.mu[c] != 0
        if atlas.guided and is_null(lam):  # with no guidance and no mean, one stands for the rest
            others = np.append(np.flatnonzero(has_mean), has_mean.argmin())
            weight = np.append(batch.weight[has_mean], batch.weight.sum(where=~has_mean))
        else:
            modes = atlas.sort(lam, np.where(has_mean, np.inf, batch.g))
            for sums, of_modes in zip(moments, weights, strict=True):
                sums += atlas.moments(lam, batch.g, modes, of_modes[c])
            others = modes.outside
            weight = batch.weight[others]
        if len(others):
            picked = batch.pick(np.full(len(others), c), others)._replace(weight=weight)
            v = None if trial.v is None else trial.v[None, c, others]
            outside += _tracked(track, most, Trial(picked, picked, v=v))
    return Sums(moments=moments, outside=outside)


def _nodes(atlas: Atlas, sigma2: float, moments: NDArray) -> Trial:
    """The nodes, weighted so that they stand for modes with these moments."""
    lam, g = (x.reshape(-1) for x in spans.nodes(atlas.patches))
    weight, *of_v = (TRANSFORM.T @ moments @ TRANSFORM).reshape(len(moments), -1)
    v = None
    if of_v:  # each comes twice: with |v|² = S, for B + D; and with v = 0, for the rest of D
        weight = np.append(of_v[0], weight - of_v[0])
        v = np.append(np.sqrt(g * lam + sigma2), np.zeros(len(g), complex))[None]
        lam = np.tile(lam, 2)
        g = np.tile(g, 2)
    mu = np.zeros((1, len(g)), complex)
    batch = Batch(lam[None], mu, np.sqrt(g) + 0j, g, sigma2, weight, np.zeros(len(g), int))
    return Trial(batch, batch, v=v)


def _tracked(track: Track, most: int, trial: Trial) -> NDArray:
    def on_run(run: slice) -> NDArray:
        checkpoint()
        return track(trial.blocks(run))

    return summed(on_run, chunks(len(trial.believed.g), most))
