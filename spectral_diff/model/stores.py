"""A linear law on all of a problem's blocks, kept so that any observation costs only FFTs."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import matrices
from spectral_diff.engine.basis import times
from spectral_diff.engine.memory import require_memory
from spectral_diff.model.blocks.batch import BlockLaw
from spectral_diff.model.blocks.problem import BlockProblem
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.law import LinearLaw
from spectral_diff.model.problem import Problem


class ModeStore:
    """Room for a linear law under one blur."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        prior = problem.prior.fourier
        require_memory(5 * prior.lam.nbytes, f"The law of shape {prior.grid.shape}")
        self._offset = prior.mu.apply(np.empty_like)
        self._gain = np.empty(prior.lam.shape, np.result_type(prior.lam, 1j))
        self._variance = np.empty_like(prior.lam)

    def put(self, part: slice, law: LinearLaw) -> None:
        self._offset.put(part, law.offset)
        self._gain[:, part] = law.gain
        self._variance[:, part] = law.variance

    def given(self, v: ArrayIn) -> Gaussian:
        problem = self._problem
        return Gaussian.of(problem.prior.fourier.given(problem.analyse(v), self._at))

    def _at(self, part: slice) -> LinearLaw:
        return LinearLaw(self._offset.at(part), self._gain[:, part], self._variance[:, part])


class BlockStore:
    """Room for a linear law under any other operator."""

    def __init__(self, problem: BlockProblem) -> None:
        self._problem = problem
        planes = problem.modes.grid
        n = planes.channels
        m = int(problem.pipeline.seen.sum())
        self._covariances = problem.room_for_covariances(beside=m + 1)
        self._offset = np.empty((n, planes.size), complex)
        self._gain = matrices.unstacked(np.empty((planes.size, n, m), complex))

    def put(self, part: slice, law: BlockLaw) -> None:
        self._offset[:, part] = law.offset
        self._gain[..., part] = law.gain
        self._covariances[..., part] = matrices.packed(law.covariance)

    def given(self, v: ArrayIn) -> Gaussian:
        return self._problem.gaussian(v, self._mean, self._covariances)

    def _mean(self, part: slice, v: NDArray) -> NDArray:
        return self._offset[:, part] + times(self._gain[..., part], v)


Store = ModeStore | BlockStore


def store_for(problem: Problem) -> Store:
    return BlockStore(problem) if isinstance(problem, BlockProblem) else ModeStore(problem)
