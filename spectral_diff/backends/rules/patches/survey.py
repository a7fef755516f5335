"""Finding the patches that are worth their nodes, and checking each.

The fullest are tried first, and one that fails is split. The choice rests on the problem and the
chain alone, so it is the same on any number of threads.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends import limits
from spectral_diff.backends.rules.patches import chebyshev, spans
from spectral_diff.backends.rules.patches.atlas import Atlas, gain_unit
from spectral_diff.backends.rules.patches.chebyshev import Fit, N
from spectral_diff.backends.rules.patches.spans import CELLS, Patch, Span

_NODES = N * N
_WORTH = 2 * _NODES  # the modes that a patch must hold
_CROWDED = 400  # modes for each step, past which smaller patches of lower degree repay their nodes
_RISKED = 0.04  # the most that failed patches may add to the recursion's work
_FEWEST_TRIED = 2
_ABSOLUTE = 4e-14  # of 1 + √λ, in what each of P, G and V adds to the error of W₂
_RELATIVE = 1e-10
_MOST_SURGE = 0.5  # these two leave room for what lies between the nodes
_LEAST_A = -0.5


@dataclass(frozen=True)
class Chain:
    """What a survey needs of a chain.

    Attributes:
        recursion: The recursion on λ and g of any shape, through some rows; watched or not.
        leaps: The rows of each leap. Together they are all the rows.
        steps: The number of rows.
        abar: ᾱ before each leap.
        sigma2: σ².
        guided: As for `Recursion`.
        monotone: Whether its guidance is known to pull harder as λ and g grow.
        smooth_below: A λ and a g below which the steps have no more detail to show.
    """

    recursion: Callable[[NDArray, NDArray, slice, bool], NDArray]
    leaps: list[slice]
    steps: int
    abar: NDArray
    sigma2: float
    guided: bool
    monotone: bool
    smooth_below: tuple[float, float]


def survey(chain: Chain, lam: NDArray, g: NDArray, modes: float) -> Atlas | None:
    """The atlas for a spectrum with this many `modes`, of which (λ, g) is an even sample."""
    counts = np.bincount(spans.cells(lam, g), minlength=CELLS**2).reshape(CELLS, CELLS)
    waiting: list[tuple[float, Patch]] = []  # a heap, by minus the number of modes

    def offer(patches: list[Patch]) -> None:
        for patch in patches:
            held = counts[patch.cells].sum() * modes / len(lam)
            if held > _CROWDED * chain.steps and patch.pieces():
                offer(patch.pieces())
            elif held >= _WORTH:
                heapq.heappush(waiting, (-held, patch))

    offer(_occupied(counts, chain.smooth_below))
    credit = max(_RISKED * modes, _FEWEST_TRIED * _NODES)
    passed = []
    while waiting and credit >= _NODES:
        room = min(int(credit // _NODES), max(64 // len(chain.leaps), 1), len(waiting))
        tried = [heapq.heappop(waiting) for _ in range(room)]
        found = _fit(chain, [patch for _, patch in tried])
        credit -= _NODES * room
        for (minus_held, patch), powers, depth, good in zip(tried, *found, strict=True):
            if good:
                passed.append((patch, powers, depth))
                credit -= minus_held / 2
            else:
                offer(patch.pieces())
    if not passed:
        return None
    patches, powers, depth = zip(*passed, strict=True)
    return Atlas(list(patches), chain.leaps, np.array(powers), np.array(depth), chain.guided)


def _occupied(counts: NDArray, smooth_below: tuple[float, float]) -> list[Patch]:
    """The unsplit patches that hold any of the sample."""
    rows, columns = map(spans.edges, smooth_below)
    totals = np.add.reduceat(np.add.reduceat(counts, rows), columns, axis=1)
    places = np.argwhere(totals[:-1, :-1]).tolist()
    return [Patch(Span(*rows[i : i + 2]), Span(*columns[j : j + 2])) for i, j in places]


@np.errstate(all="ignore")
def _fit(chain: Chain, patches: list[Patch]) -> Fit:
    """The patches' polynomials, and whether each patch may be used."""
    lam, g = spans.nodes(patches)
    probes = np.s_[:, :1, :1] if chain.monotone else np.s_[:]  # the first node is the stiffest
    whole = chain.recursion(lam[probes], g[probes], slice(None), True)
    *_, peak_growth, least_a = whole
    calm = limits.surge(lam[probes], peak_growth) <= _MOST_SURGE
    if chain.guided:
        calm &= least_a >= _LEAST_A

    jumps = [whole]
    if chain.monotone or len(chain.leaps) > 1:
        jumps = [chain.recursion(lam, g, rows, False) for rows in chain.leaps]
    values = np.stack([x[:3].swapaxes(0, 1) for x in jumps], axis=1)  # (patches, leaps, 3, N, N)
    lam = lam[:, None]
    g = g[:, None]
    unit = gain_unit(lam, g, chain.sigma2) if chain.guided else np.ones(())
    np.divide(values[:, :, 1], unit, out=values[:, :, 1], where=unit > 0)
    powers, depth, converged = chebyshev.fit(values, _tolerances(chain, lam, g, unit, values))
    return Fit(powers, depth, np.all(converged, (1, 2)) & np.all(calm, (1, 2)))


def _tolerances(chain: Chain, lam: NDArray, g: NDArray, unit: NDArray, values: NDArray) -> NDArray:
    """The error allowed in each polynomial, (patches, leaps, 3). G is over its `unit`.

    An error in P acts on the state before the leap, one in G on r, and one in V on a deviation.
    """
    P, G, V = np.moveaxis(values, 2, 0)
    allowed = _ABSOLUTE * (1 + np.sqrt(lam))
    state = np.sqrt(chain.abar[:, None, None] * lam + 1)
    r = np.sqrt(g * (g * lam + chain.sigma2))
    by_node = (
        np.minimum(allowed / state, _RELATIVE * np.sqrt(P * P + V)),
        np.minimum(allowed / (r * unit), _RELATIVE * np.abs(G).max((-2, -1), keepdims=True)),
        np.minimum(2 * allowed * np.sqrt(V), _RELATIVE * V),
    )
    return np.stack([x.min((-2, -1)) for x in by_node], axis=-1)
