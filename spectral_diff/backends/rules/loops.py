"""The loops that run a step rule over frequencies and steps.

They are templates: `Program` compiles a copy of each with `rule`, `Step` and `WIDTH` filled in.
`table` has a row per step, in the order taken. Time is the outer loop and a short run of
frequencies the inner one, which vectorises. The run is copied to scratch memory that is `aligned`,
and stays in the first-level cache.
"""

import math
from typing import Any

from numba.extending import register_jitable
from numpy.typing import NDArray

from spectral_diff.engine.jit import aligned
from spectral_diff.engine.numba_private import to_fixed_tuple

rule: Any = None  # rule(lam, g, sigma2, t)
Step: Any = None  # the named tuple t. Passed by value, what depends on t alone leaves the loop
WIDTH = 0  # its length
RUN = 256
FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
NO_STEPS = (1.0, 0.0, 0.0)  # (P, G, V)
STATE_ROWS = 8
TRUE_VARIANCE = 6  # a row of `state`, which is above zero on the support
WEIGHT = 7  # its last row
Triple = tuple[float, float, float]


@register_jitable(fastmath=FASTMATH, forceinline=True)
def compose(P: float, G: float, V: float, step: Triple) -> Triple:
    a, b, c = step
    return a * P, a * G + b, a * a * V + c * c


@register_jitable(fastmath=FASTMATH, forceinline=True)
def watch(growth: float, peak_growth: float, least_a: float, a: float) -> Triple:
    """Follow what the steps do to an error, from (1, 1, 1).

    `growth` is the largest squared factor by which the steps so far have multiplied an error made
    at any one of them. `peak_growth` is the largest that this has been.
    """
    grown = a * a * growth
    return (
        grown if grown > 1.0 else 1.0,
        grown if grown > peak_growth else peak_growth,
        a if a < least_a else least_a,
    )


@register_jitable(fastmath=FASTMATH, forceinline=True)
def squared_gap(P: float, G: float, V: float, mode: tuple, abar: float, u: float) -> float:
    """W₂² between one mode after the steps (P, G, V) and its target. `curves` defines `mode`."""
    r, start_along, start_across, start_variance, truth_along, truth_across, true_variance = mode
    root = math.sqrt(abar)
    along = P * start_along + G * r - root * truth_along
    across = P * start_across - root * truth_across
    spread = math.sqrt(V + P * P * start_variance) - math.sqrt(abar * true_variance + u)
    return along * along + across * across + spread * spread


@register_jitable(forceinline=True)
def mode_at(state: NDArray, i: int) -> tuple:
    """What `squared_gap` takes, from the first rows of `state`."""
    return state[0, i], state[1, i], state[2, i], state[3, i], state[4, i], state[5, i], state[6, i]


def recursion(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Fill `out` with (P, G, V): the steps map y to P y + G r + √V z.

    If it has three more rows, they get the results of `watch`.
    """
    scratch = aligned(8, RUN)
    P, G, V = scratch[0], scratch[1], scratch[2]
    growth, top, least = scratch[3], scratch[4], scratch[5]
    lams = scratch[6]
    gs = scratch[7]
    for start in range(0, len(lam), RUN):
        size = min(RUN, len(lam) - start)
        for i in range(size):
            lams[i] = lam[start + i]
            gs[i] = g[start + i]
            P[i], G[i], V[i] = NO_STEPS
            growth[i] = top[i] = least[i] = 1.0
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            if len(out) == 3:
                for i in range(size):
                    P[i], G[i], V[i] = compose(P[i], G[i], V[i], rule(lams[i], gs[i], sigma2, t))
                continue
            for i in range(size):
                step = rule(lams[i], gs[i], sigma2, t)
                P[i], G[i], V[i] = compose(P[i], G[i], V[i], step)
                growth[i], top[i], least[i] = watch(growth[i], top[i], least[i], step[0])
        for row in range(len(out)):
            for i in range(size):
                out[row, start + i] = scratch[row, i]


def history(
    lam: NDArray, g: NDArray, sigma2: float, table: NDArray, jump: NDArray, out: NDArray
) -> None:
    """Take `jump`, which is (P, G, V), through the steps. out[n] gets it after the n-th."""
    P, G, V = jump[0], jump[1], jump[2]
    for n in range(len(table)):
        t = Step(*to_fixed_tuple(table[n], WIDTH))
        for i in range(len(lam)):
            P[i], G[i], V[i] = compose(P[i], G[i], V[i], rule(lam[i], g[i], sigma2, t))
        for row in range(3):
            for i in range(len(lam)):
                out[n, row, i] = jump[row, i]


def rescaled(
    lam: float, g: float, sigma2: float, table: NDArray, scales: NDArray, out: NDArray
) -> None:
    """Fill `out` with one frequency's P, G, V and `growth`, for its guidance times each scale.

    The rule returns the unguided a, what guidance takes off it, b and c.
    """
    scratch = aligned(5, RUN)
    P, G, V = scratch[0], scratch[1], scratch[2]
    growth = scratch[3]
    scale = scratch[4]
    for start in range(0, len(scales), RUN):
        size = min(RUN, len(scales) - start)
        for i in range(size):
            P[i], G[i], V[i] = NO_STEPS
            growth[i] = 1.0
            scale[i] = scales[start + i]
        for n in range(len(table)):
            unguided, pull, b, c = rule(lam, g, sigma2, Step(*to_fixed_tuple(table[n], WIDTH)))
            for i in range(size):
                a = unguided - scale[i] * pull
                P[i], G[i], V[i] = compose(P[i], G[i], V[i], (a, scale[i] * b, c))
                growth[i] = watch(growth[i], 1.0, 1.0, a)[0]
        for row in range(4):
            for i in range(size):
                out[row, start + i] = scratch[row, i]


def advance(
    lam: NDArray,
    g: NDArray,
    sigma2: float,
    table: NDArray,
    y: NDArray,
    r: NDArray,
    z: NDArray,
    scale: NDArray,
) -> None:
    """Take the steps y ← a y + b r + c·scale·z, with a row of z for each."""
    for n in range(len(table)):
        t = Step(*to_fixed_tuple(table[n], WIDTH))
        for i in range(len(lam)):
            a, b, c = rule(lam[i], g[i], sigma2, t)
            size = c * scale[i]
            y[i] = complex(
                a * y[i].real + b * r[i].real + size * z[n, i].real,
                a * y[i].imag + b * r[i].imag + size * z[n, i].imag,
            )


def track(
    lam: NDArray,
    g: NDArray,
    sigma2: float,
    table: NDArray,
    state: NDArray,
    out: NDArray,
    sums: NDArray,
) -> None:
    """As a watched `recursion`, adding to sums[:, n] the weighted W₂² after n steps.

    Its two entries are on the true prior's support, and off it.
    """
    scratch = aligned(STATE_ROWS + 10, RUN)
    true_variance = scratch[TRUE_VARIANCE]
    weight = scratch[WEIGHT]
    P, G, V = scratch[8], scratch[9], scratch[10]
    growth, top, least = scratch[11], scratch[12], scratch[13]
    lams = scratch[14]
    gs = scratch[15]
    gaps_on, gaps_off = scratch[16], scratch[17]  # summed apart, or the loop is not vectorised
    for start in range(0, len(lam), RUN):
        size = min(RUN, len(lam) - start)
        t = Step(*to_fixed_tuple(table[0], WIDTH))
        for i in range(size):
            for row in range(STATE_ROWS):
                scratch[row, i] = state[row, start + i]
            lams[i] = lam[start + i]
            gs[i] = g[start + i]
            P[i], G[i], V[i] = NO_STEPS
            growth[i] = top[i] = least[i] = 1.0
            gap = weight[i] * squared_gap(P[i], G[i], V[i], mode_at(scratch, i), t.abar, t.u)
            sums[0 if true_variance[i] > 0 else 1, 0] += gap
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            for i in range(size):
                step = rule(lams[i], gs[i], sigma2, t)
                P[i], G[i], V[i] = compose(P[i], G[i], V[i], step)
                growth[i], top[i], least[i] = watch(growth[i], top[i], least[i], step[0])
                mode = mode_at(scratch, i)
                gap = weight[i] * squared_gap(P[i], G[i], V[i], mode, t.abar_prev, t.u_prev)
                gaps_on[i] = gap if true_variance[i] > 0 else 0.0
                gaps_off[i] = 0.0 if true_variance[i] > 0 else gap
            on_support = off_support = 0.0
            for i in range(size):
                on_support += gaps_on[i]
                off_support += gaps_off[i]
            sums[0, n + 1] += on_support
            sums[1, n + 1] += off_support
        for row in range(len(out)):
            for i in range(size):
                out[row, start + i] = scratch[STATE_ROWS + row, i]


def evaluate(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Fill `out` with the four values of a start rule, at the first step."""
    t = Step(*to_fixed_tuple(table[0], WIDTH))
    for i in range(len(lam)):
        out[0, i], out[1, i], out[2, i], out[3, i] = rule(lam[i], g[i], sigma2, t)


def peak(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Raise `out` to the largest value that a rule with one result takes over the steps."""
    scratch = aligned(3, RUN)
    lams = scratch[0]
    gs = scratch[1]
    top = scratch[2]
    for start in range(0, len(lam), RUN):
        size = min(RUN, len(lam) - start)
        for i in range(size):
            lams[i] = lam[start + i]
            gs[i] = g[start + i]
            top[i] = out[start + i]
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            for i in range(size):
                value = rule(lams[i], gs[i], sigma2, t)
                top[i] = max(top[i], value) + 0.0 * (value + top[i])  # `max` alone drops a NaN
        for i in range(size):
            out[start + i] = top[i]


def peak_by_step(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Raise out[n] to the largest value that a rule with one result takes at the n-th step."""
    for n in range(len(table)):
        t = Step(*to_fixed_tuple(table[n], WIDTH))
        for i in range(len(lam)):
            out[n] = max(out[n], rule(lam[i], g[i], sigma2, t))


def tabulate(
    lam: NDArray, g: float, sigma2: float, table: NDArray, less: NDArray, scale: float, out: NDArray
) -> None:
    """out[n] gets scale·(value − less[n]), for a rule with one result at the n-th step."""
    for n in range(len(table)):
        t = Step(*to_fixed_tuple(table[n], WIDTH))
        offset = less[n]
        for i in range(len(lam)):
            out[n, i] = scale * (rule(lam[i], g, sigma2, t) - offset)
