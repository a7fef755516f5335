"""The laws of a tape's states on one batch, from sweeps on the engine that suits it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes import large, small
from spectral_diff.backends.tapes import tape as nodes
from spectral_diff.backends.tapes.frame import Frame, inverse, planes_as_images
from spectral_diff.backends.tapes.plan import Plan, Swept, backward, signs
from spectral_diff.backends.tapes.tape import State, Tape
from spectral_diff.engine import lanes
from spectral_diff.engine.basis import adjoint, product, times
from spectral_diff.model.batch import Batch
from spectral_diff.model.blocks.batch import BlockLaw
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.problem import Problem

_SOURCES = nodes.V, nodes.V_AS_IMAGE, nodes.MEAN
_SMALL = 16  # values in a block for which the vector kernel is always faster
_LARGEST_IN_CACHE = 128  # for which it is faster if its lanes are filled


class Stretch(NamedTuple):
    """The sweep from the nodes that are alive at a state, back to those at an earlier one."""

    plan: Plan
    observed: list[bool]  # whether each output is an observation

    @classmethod
    def of(cls, tape: Tape, earlier: State | None, later: State) -> Stretch:
        inputs = tape.alive(earlier) if earlier else []
        outputs = [later.node] if later is tape.output else tape.alive(later)
        edges = tape.between(earlier.position if earlier else 0, later.position)
        plan = backward(tape, edges, outputs, [*_SOURCES, *inputs])
        return cls(plan, tape.observed[outputs].tolist())


class Laws:
    """A joint law is a `BlockLaw` of the nodes that are alive at a state, end to end.

    With one observation a block, its modes take in H's phases. All is then real, which quarters
    the work.
    """

    def __init__(self, tape: Tape, problem: Problem, batch: Any, cut: NDArray | None) -> None:
        self._batch = batch
        self._frame = frame = Frame.of(problem, batch, cut)
        self._seen = len(frame.g)
        self._phases = np.ones(frame.lam.shape)
        self._same = self._v_as_image = None
        if self._seen == 1 and not tape.mixes:
            sizes = np.abs(frame.H)
            self._phases = np.where(sizes > 0, frame.H * inverse(sizes), 1)[0]
            self._frame = replace(frame, H=sizes, mean=frame.mean * self._phases[:, None])
        if tape.mixes or tape.reads_v_as_image:
            seen, unseen = planes_as_images(problem, batch)
            self._v_as_image = seen * self._phases[:, None]
        if tape.mixes:
            along_axes = seen if frame.axes is None else product(seen, frame.axes)
            self._same = np.hstack([along_axes, unseen])
            self._frame = frame.with_unseen(unseen.shape[1])

    def advance(self, stretch: Stretch, before: BlockLaw | None) -> tuple[BlockLaw, NDArray]:
        """The joint law after a stretch; and the most that it multiplies an error's square (B,)."""
        frame = self._frame
        m, n, blocks = frame.H.shape
        ends = np.cumsum([m if observed else n for observed in stretch.observed])
        identity = np.broadcast_to(np.eye(ends[-1])[..., None], (ends[-1], ends[-1], blocks))
        swept = self._sweep(stretch.plan, np.split(identity, ends[:-1]))

        of_v, of_v_as_image, of_mean, *of_inputs = swept.results
        offset = product(adjoint(of_mean), frame.mean)[:, 0]
        gain = adjoint(frame.in_planes(of_v[: self._seen]))
        if self._v_as_image is not None:
            gain = gain + product(adjoint(of_v_as_image), self._v_as_image)
        if before is None:
            return BlockLaw(offset, gain, swept.covariance), swept.peak
        keep = adjoint(np.concatenate(of_inputs))
        covariance = swept.covariance + product(product(keep, before.covariance), adjoint(keep))
        gain = gain + product(keep, before.gain)
        return BlockLaw(offset + times(keep, before.offset), gain, covariance), swept.peak

    def largest(self, plan: Plan) -> NDArray:
        """A forward plan's peak, for a typical v less its mean, and for noises of ±1."""
        frame = self._frame
        m, n, blocks = frame.H.shape
        image, observed = (signs(k)[:, None, None] * np.ones(blocks) for k in (n, m))
        v = np.sqrt((np.abs(frame.H) ** 2 * frame.lam).sum(axis=1) + frame.sigma**2)[:, None]
        v[self._seen :] = 0
        v *= observed
        v_as_image = np.zeros(image.shape)
        if self._v_as_image is not None:
            v_as_image = product(self._v_as_image, frame.in_planes(v[: self._seen]))
        return self._sweep(plan, [v, v_as_image, image, observed]).peak

    def _sweep(self, plan: Plan, seeds: list[NDArray]) -> Swept:
        *sides, blocks = self._frame.H.shape
        fills_lanes = max(sides) <= _LARGEST_IN_CACHE and blocks >= lanes.WIDTH // 2
        engine = small if max(sides) <= _SMALL or fills_lanes else large
        return engine.sweep(plan, self._frame, self._same, seeds)

    def first_of(self, joint: BlockLaw, scale: float) -> Any:
        """The law of scale times the first node, as one of the batch's kind."""
        n = len(self._phases)
        factors = scale * self._phases.conj()
        offset = factors * joint.offset[:n]
        gain = factors[:, None] * joint.gain[:n]
        if isinstance(self._batch, Batch):
            shape = self._batch.lam.shape
            variance = np.square(scale) * joint.covariance[0, 0].real.reshape(shape)
            return LinearLaw(offset.reshape(shape), gain.reshape(shape), variance)
        return BlockLaw(offset, gain, factors[:, None] * joint.covariance[:n, :n] * factors.conj())

    def joint_of(self, law: Any, scale: float) -> BlockLaw:
        """The inverse of `first_of`, where only one node is alive."""
        if isinstance(law, LinearLaw):
            offset, gain, variance = (x.reshape(1, 1, -1) for x in np.broadcast_arrays(*law))
            law = BlockLaw(offset[0], gain, variance)
        factors = self._phases / scale
        covariance = factors[:, None] * law.covariance * factors.conj()
        return BlockLaw(factors * law.offset, factors[:, None] * law.gain, covariance)
