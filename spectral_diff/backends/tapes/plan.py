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

_NOISY = 1e-4  # a deviation in a chain of unit variance
FORWARD_SEEDS = kinds.V, kinds.V_AS_IMAGE, kinds.IMAGE_NOISE, kinds.OBSERVED_NOISE


class Step(NamedTuple):
    """target = kept · base + coefficient · map(source), on registers. Register 0 is always zero.

    A noise adds coefficient² · sourceᴴ source to the covariance instead. A watch raises the peak to
    the source's largest square, times coefficient². `observed` is the source's kind.
    """

    kind: float
    source: float
    base: float
    target: float
    kept: float
    coefficient: float
    observed: float
    a: float
    b: float
    level2: float


_KIND, _SOURCE, _BASE, _TARGET, _KEPT, _COEFFICIENT, _OBSERVED = range(7)


class Result(NamedTuple):
    """scale times a register, which holds an observation or else an image."""

    register: int
    scale: float
    observed: bool


class Plan(NamedTuple):
    """Its seeds are put into the registers from 1 up, and its results are read from others.

    Attributes:
        steps: A row for each `Step`.
        registers: How many there are.
        results: Where each result is left.
        functions: Those of the spectral steps.
    """

    steps: NDArray
    registers: int
    results: list[Result]
    functions: list[Spectral]


class Swept(NamedTuple):
    """The results (values, K, B), the noises' covariance (K, K, B), and the peak (B,)."""

    results: list[NDArray]
    covariance: NDArray
    peak: NDArray


def backward(tape: Tape, edges: NDArray, outputs: Sequence[int], inputs: Sequence[int]) -> Plan:
    """Its peak is the most that an error in the denoiser's input grows, in variance."""
    edges = edges[~_drowned(edges)][::-1].copy()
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


def _drowned(edges: NDArray) -> NDArray:
    """Whether each edge watches a node whose own noise dwarfs its round-off."""
    noises = edges[edges["kind"] == kinds.NOISE]
    sizes = np.zeros(int(edges["target"].max(initial=0)) + 1)
    sizes[noises["target"].astype(int)] = np.abs(noises["coefficient"])
    noisy = sizes[edges["target"].astype(int)] * _chain_scale(edges) > _NOISY
    return noisy & (edges["kind"] == kinds.WATCH)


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
    steps = np.zeros((len(edges), len(Step._fields)))
    steps[:, _KIND] = edges["kind"]
    steps[:, _COEFFICIENT] = edges["coefficient"]
    steps[:, _OBSERVED:] = np.column_stack(
        [tape.observed[nodes[reads]], edges["a"], edges["b"], edges["level2"]]
    )
    held = np.zeros(len(nodes), int)
    scales = np.ones(len(nodes))
    registers = _allocate(reads, writes, *ends, steps, held, scales)

    found = (x.tolist() for x in (held[ends[1]], scales[ends[1]], tape.observed[list(results)]))
    needed = steps[steps[:, _SOURCE] > 0]
    return Plan(needed, registers, list(map(Result, *found, strict=True)), tape.functions)


@kernel
def _allocate(
    reads: NDArray,
    writes: NDArray,
    seeds: NDArray,
    results: NDArray,
    steps: NDArray,
    held: NDArray,
    scales: NDArray,
) -> int:
    """Give the steps their registers, and return how many there are.

    Each node is `scales` times the register that is `held`. So a mere multiple of a node shares its
    register, and needs no step. A step that is not needed is left with the source 0.
    """
    last_read = np.full(len(held), -1)
    for i in range(len(reads)):
        last_read[reads[i]] = i
    for node in results:
        last_read[node] = len(reads)
    users = np.zeros(len(held) + 2, np.int64)
    for i, node in enumerate(seeds):
        held[node] = i + 1
        users[i + 1] = 1
    count = len(seeds) + 1
    free = [0 for _ in range(0)]

    for i, step in enumerate(steps):
        source = held[reads[i]]
        node = writes[i]
        step[_COEFFICIENT] *= scales[reads[i]]
        if source and node < 0:
            step[_SOURCE] = source
        elif source and last_read[node] > i and not held[node] and step[_KIND] == kinds.SCALE:
            held[node] = source
            scales[node] = step[_COEFFICIENT]
            users[source] += 1
        elif source and last_read[node] > i:
            step[_SOURCE] = source
            step[_BASE] = held[node]
            step[_KEPT] = scales[node]
            if not held[node] or users[held[node]] > 1:
                users[held[node]] -= 1
                if not free:
                    free.append(count)
                    count += 1
                held[node] = free.pop()
                users[held[node]] = 1
            step[_TARGET] = held[node]
            scales[node] = 1.0
        if source and last_read[reads[i]] == i:
            users[source] -= 1
            if not users[source]:
                free.append(source)
    return count
