"""A plan: some of a tape's edges as steps on a few registers, in the order that a sweep takes them.

A backward sweep starts from the outputs, and takes each edge's adjoint. A node's register then
holds the adjoint of the matrix by which that node enters the outputs. A forward sweep runs the
function itself on one column, to see how large its values get.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes import tape as kinds
from spectral_diff.backends.tapes.model import Spectral
from spectral_diff.backends.tapes.tape import Tape
from spectral_diff.engine.jit import kernel

_ADJOINTS = np.arange(kinds.WATCH + 1)
_ADJOINTS[[kinds.OBSERVE, kinds.ADJOINT]] = kinds.ADJOINT, kinds.OBSERVE
_ADJOINTS[[kinds.AS_IMAGE, kinds.AS_OBSERVATION]] = kinds.AS_OBSERVATION, kinds.AS_IMAGE

FORWARD_SEEDS = kinds.V, kinds.V_AS_IMAGE, kinds.IMAGE_NOISE, kinds.OBSERVED_NOISE


class Step(NamedTuple):
    """target = base + coefficient · map(source), on registers. Register 0 is always zero.

    A noise adds coefficient² · sourceᴴ source to the covariance instead. A watch raises the peak to
    the source's largest square, times coefficient². `observed` is the source's kind.
    """

    kind: float
    source: float
    base: float
    target: float
    observed: float
    coefficient: float
    a: float
    b: float
    level2: float


class Plan(NamedTuple):
    """Its seeds are put into the registers from 1 up, and its results are read from others.

    Attributes:
        steps: A row for each `Step`.
        registers: How many there are.
        results: The register of each result, and whether that is an observation.
        functions: Those of the spectral steps.
    """

    steps: NDArray
    registers: int
    results: list[tuple[int, bool]]
    functions: list[Spectral]


class Swept(NamedTuple):
    """The results (values, K, B), the noises' covariance (K, K, B), and the peak (B,)."""

    results: list[NDArray]
    covariance: NDArray
    peak: NDArray


def backward(tape: Tape, edges: NDArray, outputs: Sequence[int], inputs: Sequence[int]) -> Plan:
    """Its peak is the most that an error in the denoiser's input grows, in variance."""
    edges = edges[::-1].copy()
    edges["kind"] = _ADJOINTS[edges["kind"].astype(int)]
    watches = edges["kind"] == kinds.WATCH
    with np.errstate(all="ignore"):
        edges["coefficient"][watches] = np.nan_to_num(1 / _chain_scale(edges[watches]), posinf=0)
    return _plan(tape, edges, edges["target"], edges["source"], outputs, inputs)


def forward(tape: Tape) -> Plan:
    """Its peak is the largest square that the denoiser is given. Each noise is ± its seed."""
    edges = tape.folded[0].copy()
    watches = edges["kind"] == kinds.WATCH
    edges["coefficient"][watches] = _chain_scale(edges[watches])
    noises = edges["kind"] == kinds.NOISE
    edges["kind"][noises] = kinds.SCALE
    edges["coefficient"][noises] *= signs(noises.sum())
    return _plan(tape, edges, edges["source"], edges["target"], FORWARD_SEEDS, ())


def signs(count: int) -> NDArray:
    """±1, in no pattern, and always the same."""
    return np.where(np.random.default_rng(0).random(count) < 0.5, -1.0, 1.0)


def _chain_scale(watches: NDArray) -> NDArray:
    """What takes each watched node to y = √ᾱ x, the state of a chain of unit variance."""
    return np.abs(watches["coefficient"]) / np.sqrt(1 + watches["level2"])


def _plan(
    tape: Tape,
    edges: NDArray,
    reads: NDArray,
    writes: NDArray,
    seeds: Sequence[int],
    results: Sequence[int],
) -> Plan:
    named = np.concatenate([reads, writes, seeds, results]).astype(int)
    nodes, numbers = np.unique(named, return_inverse=True)
    reads, writes, *ends = np.split(numbers, np.cumsum([len(edges), len(edges), len(seeds)]))
    writes[edges["kind"] >= kinds.NOISE] = -1
    held = np.zeros(len(nodes), int)
    used = np.zeros((3, len(edges)), int)
    registers = _allocate(reads, writes, *ends, held, used)

    values = (edges[name] for name in Step._fields[-4:])
    steps = np.column_stack([edges["kind"], *used, tape.observed[nodes[reads]], *values])
    found = zip(held[ends[1]].tolist(), tape.observed[list(results)].tolist(), strict=True)
    return Plan(steps[used[0] > 0], registers, list(found), tape.functions)


@kernel
def _allocate(
    reads: NDArray, writes: NDArray, seeds: NDArray, results: NDArray, held: NDArray, used: NDArray
) -> int:
    """Fill `held` with each node's register, and `used` with each step's source, base and target.

    A step that has no effect is left with the source 0. The count of registers is returned.
    """
    last_read = np.full(len(held), -1)
    for i in range(len(reads)):
        last_read[reads[i]] = i
    for node in results:
        last_read[node] = len(reads)
    count = 1
    for node in seeds:
        held[node] = count
        count += 1

    free = np.empty(len(held), np.int64)
    spare = 0
    for i in range(len(reads)):
        source = held[reads[i]]
        node = writes[i]
        if source and node < 0:
            used[0, i] = source
        elif source and last_read[node] > i:
            used[0, i] = source
            used[1, i] = held[node]
            if not held[node] and spare:
                spare -= 1
                held[node] = free[spare]
            elif not held[node]:
                held[node] = count
                count += 1
            used[2, i] = held[node]
        if source and last_read[reads[i]] == i:
            free[spare] = source
            spare += 1
    return count
