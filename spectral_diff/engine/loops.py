"""The loops that run a step rule over frequencies and steps.

They are templates: `Program` compiles a copy of each with `rule`, `Step` and `WIDTH` filled in.
`table` has a row per step, in the order taken. Time is the outer loop and a short run of
frequencies the inner one, which vectorises and stays in the first-level cache.
"""

import math
from typing import Any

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
def follow(M: float, N: float, V: float, r: float, step: Triple) -> Triple:
    a, b, c = step
    N, M, V = compose(N, M, V, (a, b * r, c))
    return M, N, V


@register_jitable(fastmath=FASTMATH, forceinline=True)
def squared_gap(M: float, N: float, V: float, m: float, p: float, t: Any) -> float:
    bias = M - math.sqrt(t.abar_prev) * m
    spread = math.sqrt(V) - math.sqrt(t.abar_prev * p + t.u_prev)
    return bias * bias + N * N + spread * spread


def recursion(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Fill `out` with (P, G, V): the steps map y to P y + G r + √V z."""
    for start in range(0, len(lam), RUN):
        run = slice(start, start + RUN)
        lams, gs, P, G, V = lam[run], g[run], out[0, run], out[1, run], out[2, run]
        for i in range(len(lams)):
            P[i], G[i], V[i] = 1.0, 0.0, 0.0
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            for i in range(len(lams)):
                P[i], G[i], V[i] = compose(P[i], G[i], V[i], rule(lams[i], gs[i], sigma2, t))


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
    lam: NDArray, g: NDArray, sigma2: float, table: NDArray, state: NDArray, out: NDArray
) -> None:
    """Add to out[n] the weighted squared W₂ between the chain after step n and its target.

    The rows of `state` are M, N, V, r, m, p and the weight. The chain has mean M along r, mean N
    across it, and variance V; the target is N(√ᾱ m, ᾱ p + 1 − ᾱ).
    """
    for start in range(0, len(lam), RUN):
        run = slice(start, start + RUN)
        lams, gs, M, N, V = lam[run], g[run], state[0, run], state[1, run], state[2, run]
        r, m, p, weight = state[3, run], state[4, run], state[5, run], state[6, run]
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            for i in range(len(lams)):
                M[i], N[i], V[i] = follow(M[i], N[i], V[i], r[i], rule(lams[i], gs[i], sigma2, t))
            total = 0.0
            for i in range(len(lams)):
                total += weight[i] * squared_gap(M[i], N[i], V[i], m[i], p[i], t)
            out[n] += total


def evaluate(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Fill `out` with the four values of a start rule, at the first step."""
    t = Step(*to_fixed_tuple(table[0], WIDTH))
    for i in range(len(lam)):
        out[0, i], out[1, i], out[2, i], out[3, i] = rule(lam[i], g[i], sigma2, t)


def peak(lam: NDArray, g: NDArray, sigma2: float, table: NDArray, out: NDArray) -> None:
    """Raise `out` to the largest value that a rule with one result takes over the steps."""
    for start in range(0, len(lam), RUN):
        run = slice(start, start + RUN)
        lams, gs, top = lam[run], g[run], out[run]
        for n in range(len(table)):
            t = Step(*to_fixed_tuple(table[n], WIDTH))
            for i in range(len(lams)):
                top[i] = max(top[i], rule(lams[i], gs[i], sigma2, t))
