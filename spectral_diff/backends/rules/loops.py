"""The loops that run a step rule over frequencies and steps.

They are templates: `Program` compiles a copy of each with `rule`, `Step` and `WIDTH` filled in.
`table` has a row per step, in the order taken. Time is the outer loop and a short run of
frequencies the inner one, which vectorises. The run is copied to scratch memory that is aligned,
which gains up to a quarter, and stays in the first-level cache.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

rule: Any = None  # rule(lam, g, sigma2, t)
Step: Any = None  # the named tuple t. Passed by value, what depends on t alone leaves the loop
WIDTH = 0  # its length
RUN = 256
FASTMATH = {"contract", "reassoc", "nsz", "arcp"}
Triple = tuple[float, float, float]


@register_jitable(fastmath=FASTMATH, forceinline=True)
def compose(P: float, G: float, V: float, step: Triple) -> Triple:
    a, b, c = step
    return a * P, a * G + b, a * a * V + c * c


@register_jitable(fastmath=FASTMATH, forceinline=True)
def watch(growth: float, top: float, least: float, a: float) -> Triple:
    """Follow what the steps do to an error, from (1, 1, 1).

    `growth` is the largest squared factor by which the steps so far have multiplied an error made
    at any one of them. `top` is the largest that this has been, and `least` is the least a.
    """
    grown = a * a * growth
    return grown if grown > 1.0 else 1.0, grown if grown > top else top, a if a < least else least


@register_jitable(fastmath=FASTMATH, forceinline=True)
def squared_gap(P: float, G: float, V: float, mode: tuple, abar: float, u: float) -> float:
    """W₂² between one mode after the steps (P, G, V) and its target N(√ᾱ m, ᾱ p + 1 − ᾱ).

    The mode starts with mean M along r, mean N across it, and variance S.
    """
    M, N, S, r, m, p = mode
    bias = P * M + G * r - math.sqrt(abar) * m
    spread = math.sqrt(V + P * P * S) - math.sqrt(abar * p + u)
    return bias * bias + (P * N) ** 2 + spread * spread


def recursion(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Fill `out` with (P, G, V): the steps map y to P y + G r + √V z.

    If it has three more rows, they get the results of `watch`.
    """
    work = np.empty((8, RUN))
    P = work[0]
    G = work[1]
    V = work[2]
    growth = work[3]
    top = work[4]
    least = work[5]
    lams = work[6]
    gs = work[7]
    for start in range(0, len(lam), RUN):
        size = min(RUN, len(lam) - start)
        for i in range(size):
            lams[i] = lam[start + i]
            gs[i] = g[start + i]
            P[i] = 1.0
            G[i] = 0.0
            V[i] = 0.0
            growth[i] = 1.0
            top[i] = 1.0
            least[i] = 1.0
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
                out[row, start + i] = work[row, i]


def rescaled(
    lam: float, g: float, sigma2: float, table: NDArray, scales: NDArray, out: NDArray
) -> None:
    """Fill `out` with one frequency's P, G, V and `growth`, for its guidance times each scale.

    The rule returns the unguided a, what guidance takes off it, b and c.
    """
    work = np.empty((5, RUN))
    P = work[0]
    G = work[1]
    V = work[2]
    growth = work[3]
    scale = work[4]
    for start in range(0, len(scales), RUN):
        size = min(RUN, len(scales) - start)
        for i in range(size):
            P[i] = 1.0
            G[i] = 0.0
            V[i] = 0.0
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
                out[row, start + i] = work[row, i]


def advance(
    lam: NDArray, g: NDArray, sigma2: float, table: NDArray, y: NDArray, r: NDArray, z: NDArray
) -> None:
    """Take the steps y ← a y + b r + c z, with a row of z for each."""
    for n in range(len(table)):
        t = Step(*to_fixed_tuple(table[n], WIDTH))
        for i in range(len(lam)):
            a, b, c = rule(lam[i], g[i], sigma2, t)
            y[i] = complex(
                a * y[i].real + b * r[i].real + c * z[n, i].real,
                a * y[i].imag + b * r[i].imag + c * z[n, i].imag,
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
    """As a watched `recursion`, adding to sums[n] the weighted W₂² after n steps.

    Its two entries are for λ > 0 and for the rest. The rows of `state` are the mode that
    `squared_gap` takes, and the weight.
    """
    work = np.empty((15, RUN))
    M = work[0]
    N = work[1]
    S = work[2]
    r = work[3]
    m = work[4]
    p = work[5]
    weight = work[6]
    lams = work[7]
    gs = work[8]
    P = work[9]
    G = work[10]
    V = work[11]
    top = work[12]
    least = work[13]
    growth = work[14]
    for start in range(0, len(lam), RUN):
        size = min(RUN, len(lam) - start)
        t = Step(*to_fixed_tuple(table[0], WIDTH))
        for i in range(size):
            lams[i] = lam[start + i]
            gs[i] = g[start + i]
            P[i] = 1.0
            G[i] = 0.0
            V[i] = 0.0
            growth[i] = 1.0
            top[i] = 1.0
            least[i] = 1.0
            for row in range(7):
                work[row, i] = state[row, start + i]
            gap = squared_gap(1.0, 0.0, 0.0, (M[i], N[i], S[i], r[i], m[i], p[i]), t.abar, t.u)
            sums[0, int(lams[i] == 0)] += weight[i] * gap
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            on = 0.0
            off = 0.0
            for i in range(size):
                step = rule(lams[i], gs[i], sigma2, t)
                P[i], G[i], V[i] = compose(P[i], G[i], V[i], step)
                growth[i], top[i], least[i] = watch(growth[i], top[i], least[i], step[0])
                mode = M[i], N[i], S[i], r[i], m[i], p[i]
                gap = weight[i] * squared_gap(P[i], G[i], V[i], mode, t.abar_prev, t.u_prev)
                on = on + (gap if lams[i] > 0 else 0.0)
                off = off + (0.0 if lams[i] > 0 else gap)
            sums[n + 1, 0] += on
            sums[n + 1, 1] += off
        for i in range(size):
            out[0, start + i] = P[i]
            out[1, start + i] = G[i]
            out[2, start + i] = V[i]
            out[3, start + i] = growth[i]
            out[4, start + i] = top[i]
            out[5, start + i] = least[i]


def evaluate(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Fill `out` with the four values of a start rule, at the first step."""
    t = Step(*to_fixed_tuple(table[0], WIDTH))
    for i in range(len(lam)):
        out[0, i], out[1, i], out[2, i], out[3, i] = rule(lam[i], g[i], sigma2, t)


def peak(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Raise `out` to the largest value that a rule with one result takes over the steps."""
    work = np.empty((3, RUN))
    lams = work[0]
    gs = work[1]
    top = work[2]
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
