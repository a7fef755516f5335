"""What an engine is given, and what it gives back. Blocks lie along the last axis."""

from typing import NamedTuple, Protocol

from numpy.typing import NDArray


class Setup(NamedTuple):
    """The fixed part of some blocks' chains.

    Attributes:
        lam: λ (n, B).
        H: The operator (m, n, B).
        live: The number of modes that are followed. The others come last, and have λ = 0.
        data: The r (m, K, B) that guides each column of the state.
    """

    lam: NDArray
    H: NDArray
    live: int
    data: NDArray


class State(NamedTuple):
    """Some columns ỹ (live, K, B) that each take the steps, and V (live, live, B) if followed."""

    columns: NDArray
    covariance: NDArray | None


class Engine(Protocol):
    """Takes a `State` through the steps."""

    def advance(self, rows: slice, noise: NDArray | None = None) -> None:
        """Take the steps in these rows of the table. `noise` (steps, live, K, B) has their z."""

    def state(self) -> State: ...

    def peak(self) -> NDArray:
        """Each block's largest variance so far."""

    def load_bounds(self) -> NDArray:
        """Upper bounds (T, B) on the loads."""
