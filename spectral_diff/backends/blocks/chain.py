"""A batch's chain on the engine that suits it, in the coordinates that make it cheapest.

Modes with λ = 0 are left out of the engine, since nothing guides them. With one observation a
block, H's phases go into the modes, and then all matrices are real: that quarters the work.
"""

import math

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.blocks.large import LargeBlocks
from spectral_diff.backends.blocks.pulls import HiddenPulls
from spectral_diff.backends.blocks.small import SmallBlocks
from spectral_diff.backends.blocks.state import Engine, Setup, State
from spectral_diff.backends.blocks.steps import Steps
from spectral_diff.engine import lanes
from spectral_diff.engine.matrices import diagonal, unstacked
from spectral_diff.model.blocks.batch import BlockBatch, BlockLaw
from spectral_diff.model.support import support

_LARGEST_IN_CACHE = 96  # modes in a block for which the vector kernel is as fast as BLAS
_SMALL = 32  # modes in a block for which it is always faster


def engine_for(steps: Steps, setup: Setup, state: State) -> Engine:
    n, blocks = setup.lam.shape
    fills_lanes = n <= _LARGEST_IN_CACHE and blocks >= lanes.WIDTH // 2
    small = n <= _SMALL or (fills_lanes and not HiddenPulls.suit(setup.H))
    return (SmallBlocks if small else LargeBlocks)(steps, setup, state)


class Coordinates:
    """Between a batch's modes and an engine's. Only `live` modes are followed."""

    def __init__(self, batch: BlockBatch, live: NDArray) -> None:
        self.live = live
        order = np.argsort(~live, kind="stable")
        self.lam = batch.lam[order]
        self.H = batch.H[:, order]
        self._phases = None
        if len(self.H) == 1 and self.H.dtype.kind == "c":
            self._phases = np.exp(1j * np.angle(self.H[0, : live.sum()]))
            self.H = np.abs(self.H)
        self._real = self.H.dtype.kind == "f"

    @classmethod
    def of_support(cls, batch: BlockBatch) -> Coordinates:
        live = support(batch.lam).any(axis=1)
        live[0] |= not live.any()
        return cls(batch, live)

    def setup(self, data: NDArray) -> Setup:
        return Setup(self.lam, self.H, int(self.live.sum()), data)

    def turned(self, columns: NDArray) -> NDArray:
        """The engine's coordinates of columns (..., n, K, B). They may still be complex."""
        kept = columns[..., self.live, :, :]
        return kept if self._phases is None else kept * self._phases[:, None]

    def turned_back(self, columns: NDArray) -> NDArray:
        return columns if self._phases is None else columns * self._phases.conj()[:, None]

    def split(self, columns: NDArray) -> NDArray:
        """For a real engine, the real parts of columns (..., K, B), and then the imaginary."""
        return np.concatenate([columns.real, columns.imag], axis=-2) if self._real else columns

    def joined(self, columns: NDArray) -> NDArray:
        if not self._real:
            return columns
        real, imaginary = np.split(columns, 2, axis=1)
        return real + 1j * imaginary if imaginary.any() else real

    def covariance(self, matrices: NDArray) -> NDArray:
        turned = self.turned(matrices[:, self.live])
        turned = turned if self._phases is None else turned * self._phases.conj()
        return turned.real if self._real else turned

    def covariance_back(self, matrices: NDArray) -> NDArray:
        return matrices if self._phases is None else self.turned_back(matrices) * self._phases


class LawChain:
    """Follows the law of y_t from `start`. The engine's columns are the offset and the gain.

    Given `data` (m, 1 + K, B), it follows the law for an observation with v − H μ = data·[1; w].
    The start's gain and the result's are then those for the K values w.
    """

    def __init__(
        self, steps: Steps, batch: BlockBatch, start: BlockLaw, data: NDArray | None = None
    ) -> None:
        self._steps = steps
        self._mu = batch.mu
        self._taken = 0
        self._start = start._replace(offset=start.offset - self._signal() * batch.mu)
        self.coordinates = coordinates = Coordinates.of_support(batch)

        if data is None:
            m, _, blocks = batch.H.shape
            identity = np.broadcast_to(np.eye(m)[..., None], (m, m, blocks))
            data = np.concatenate([-batch.expected[:, None], identity], axis=1)
        data = coordinates.split(data)
        columns = np.concatenate([self._start.offset[:, None], start.gain], axis=1)
        columns = coordinates.split(coordinates.turned(columns))
        self._moving = columns.any(axis=(0, 2)) | data.any(axis=(0, 2))  # zeros stay zero
        state = State(columns[:, self._moving], coordinates.covariance(start.covariance))
        self.engine = engine_for(steps, coordinates.setup(data[:, self._moving]), state)

    def _signal(self) -> float:
        """√ᾱ, after the steps taken."""
        return signal(self._steps, self._taken)

    def advance(self, count: int) -> None:
        self.engine.advance(slice(self._taken, self._taken + count))
        self._taken += count

    def followed(self) -> tuple[NDArray, NDArray]:
        """[offset, gain] and the covariance of the live modes' ỹ, in the engine's coordinates."""
        moving, covariance = self.engine.state()
        assert covariance is not None
        columns = np.zeros((len(moving), len(self._moving), moving.shape[2]), moving.dtype)
        columns[:, self._moving] = moving
        return self.coordinates.joined(columns), covariance

    def left_out(self) -> tuple[NDArray, NDArray]:
        """The means and variances of ỹ for the other modes."""
        null = ~self.coordinates.live
        P, V = self._steps.null_chain[self._taken]
        return P * self._start.offset[null], P**2 * self._start.variance[null] + V

    def law(self) -> BlockLaw:
        columns, covariance = self.followed()
        columns = self.coordinates.turned_back(columns)
        law = BlockLaw(columns[:, 0], columns[:, 1:], self.coordinates.covariance_back(covariance))
        if not self.coordinates.live.all():
            law = self._with_null_modes(law)
        return law._replace(offset=law.offset + self._signal() * self._mu)

    def _with_null_modes(self, followed: BlockLaw) -> BlockLaw:
        live = self.coordinates.live
        means, variances = self.left_out()
        offset = np.empty(self._mu.shape, np.result_type(means, followed.offset))
        offset[live] = followed.offset
        offset[~live] = means
        gain = np.zeros(self._start.gain.shape, followed.gain.dtype)
        gain[live] = followed.gain
        n, blocks = offset.shape
        covariance = unstacked(np.zeros((blocks, n, n), followed.covariance.dtype))
        diagonal(covariance)[~live] = variances
        covariance[np.ix_(live, live)] = followed.covariance
        return BlockLaw(offset, gain, covariance)


class PathChain:
    """Follows one y (n, B), guided by v, from the step in the row `first`."""

    def __init__(self, steps: Steps, batch: BlockBatch, first: int, y: NDArray, v: NDArray) -> None:
        self._steps = steps
        self._mu = batch.mu
        self._taken = first
        self._coordinates = coordinates = Coordinates(batch, np.ones(len(y), bool))
        data = coordinates.split((v - batch.expected)[:, None])
        state = State(self._columns(y - signal(steps, first) * batch.mu), None)
        self._engine = engine_for(steps, coordinates.setup(data), state)

    def _columns(self, vectors: NDArray) -> NDArray:
        return self._coordinates.split(self._coordinates.turned(vectors[..., None, :]))

    def advance(self, z: NDArray) -> None:
        """Take a step for each noise in z (steps, n, B)."""
        self._engine.advance(slice(self._taken, self._taken + len(z)), self._columns(z))
        self._taken += len(z)

    def y(self) -> NDArray:
        columns = self._coordinates.joined(self._engine.state().columns)
        centred = self._coordinates.turned_back(columns)[:, 0]
        return centred + signal(self._steps, self._taken) * self._mu


def signal(steps: Steps, taken: int) -> float:
    """√ᾱ after a count of steps."""
    return math.sqrt(steps.noise_level(taken)[0])
