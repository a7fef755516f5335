"""A tape: a function's linear steps, as edges between nodes. A node is an image or an observation.

Each edge adds coefficient · map(source) to its target. A node is whole before it is read.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes.model import Spectral

# The maps. With ς² = `level2`, J is λ/(λ + ς²).
SCALE = 0
SHRINK = 1  # J
REST = 2  # 1 − J
SOLVE = 3  # (a H Hᴴ + b)⁻¹
SOLVE_AT_LEVEL = 4  # (a H ς² J Hᴴ + b)⁻¹
SPECTRAL = 5  # f(H Hᴴ), for the tape's a-th function
OBSERVE = 6  # H
ADJOINT = 7  # Hᴴ
AS_OBSERVATION = 8  # the same values, where images and observations have one shape
AS_IMAGE = 9
NOISE = 10  # the target gets fresh white noise
WATCH = 11  # nothing: the size of the source, which is also the target, is to be watched

# The nodes that no edge makes. Noise edges come from the last two.
V, V_AS_IMAGE, MEAN, IMAGE_NOISE, OBSERVED_NOISE = range(5)
SOURCES_OBSERVED = True, False, False, False, True

FIELDS = "kind", "source", "target", "coefficient", "a", "b", "level2"
EDGE = np.dtype([(name, float) for name in FIELDS])


class State(NamedTuple):
    """scale · node, once the first `position` edges are taken. It stands for x₀ + √level2 · n."""

    position: int
    node: int
    scale: float
    level2: float

    @property
    def abar(self) -> float:
        return 1 / (1 + self.level2)

    @property
    def u(self) -> float:
        return self.level2 / (1 + self.level2)


@dataclass(frozen=True, eq=False)
class Tape:
    """One call of a function.

    Attributes:
        edges: Of the type `EDGE`, in the order made.
        observed: Whether each node is an observation.
        functions: Those of the spectral edges.
        states: Those that the function reported, in order.
        output: What it returned.
        evaluations: Its calls of the denoiser.
    """

    edges: NDArray
    observed: NDArray
    functions: list[Spectral]
    states: list[State]
    output: State
    evaluations: int

    @cached_property
    def kinds(self) -> set[int]:
        return set(np.unique(self.edges["kind"]).astype(int).tolist())

    @cached_property
    def reads_v_as_image(self) -> bool:
        return bool((self.edges["source"] == V_AS_IMAGE).any())

    @property
    def mixes(self) -> bool:
        """Whether it takes an image for an observation, or any other observation than v for one."""
        return not self.kinds.isdisjoint((AS_IMAGE, AS_OBSERVATION))

    @cached_property
    def folded(self) -> tuple[NDArray, NDArray]:
        """Fewer edges with the same effect, and their positions among the others.

        A node that one map makes, and that is only added to one other, is passed over.
        """
        edges = self.edges.copy()
        sources = edges["source"].astype(int)
        targets = edges["target"].astype(int)
        count = len(self.observed)
        lone = np.bincount(sources, minlength=count) == 1
        lone &= np.bincount(targets, minlength=count) == 1
        lone[[state.node for state in (*self.states, self.output)]] = False
        maker = np.zeros(count, int)
        maker[targets] = np.arange(len(edges))

        scalings = edges["kind"] == SCALE
        later = np.flatnonzero(scalings & lone[sources] & ~scalings[maker[sources]])
        earlier = maker[sources[later]]
        joined = edges[earlier]
        joined["target"] = edges["target"][later]
        with np.errstate(over="ignore"):
            joined["coefficient"] *= edges["coefficient"][later]
        edges[later] = joined
        positions = np.delete(np.arange(len(edges)), earlier)
        return edges[positions], positions

    def between(self, first: int, stop: int) -> NDArray:
        """The folded edges from one position to another."""
        edges, positions = self.folded
        return edges[slice(*np.searchsorted(positions, [first, stop]))]

    def alive(self, state: State) -> list[int]:
        """A state's node, and then the other nodes that are made by then and read later."""
        made, last_read = self._lives
        nodes = np.flatnonzero((made < state.position) & (last_read >= state.position))
        return [state.node, *nodes[nodes != state.node].tolist()]

    @cached_property
    def _lives(self) -> tuple[NDArray, NDArray]:
        edges, positions = self.folded
        made = np.full(len(self.observed), len(self.edges) + 1)
        last_read = np.full(len(self.observed), -1)
        real = edges["kind"] != WATCH
        np.minimum.at(made, edges["target"][real].astype(int), positions[real])
        np.maximum.at(last_read, edges["source"][real].astype(int), positions[real])
        for state in (*self.states, self.output):
            last_read[state.node] = max(last_read[state.node], state.position)
        return made, last_read
