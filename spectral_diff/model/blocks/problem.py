"""A problem whose operator is more than one blur."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from spectral_diff.engine import matrices
from spectral_diff.engine.matrices import unstacked
from spectral_diff.engine.memory import require_memory
from spectral_diff.engine.noise import Seed
from spectral_diff.engine.pool import get_threads
from spectral_diff.model import checks
from spectral_diff.model.blocks.batch import BlockBatch, BlockLaw
from spectral_diff.model.blocks.gaussian import BlockGaussian
from spectral_diff.model.blocks.lattice import Lattice
from spectral_diff.model.blocks.modes import Modes
from spectral_diff.model.blocks.pipeline import Pipeline, sides
from spectral_diff.model.checks import ArrayIn
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.grid import Grid
from spectral_diff.model.operators import Operator
from spectral_diff.model.problem import Problem
from spectral_diff.model.tiling import Part, Source, Tiling, place

_LEAST_NOISE = 1e-5
_MATRICES = 40  # of a block's size, that one thread holds at once in a report


class BlockProblem(Problem):
    """What `Problem.from_operator` makes of such an operator."""

    pipeline: Pipeline
    _operator: Operator

    @classmethod
    def of(cls, problem: Problem, operator: Operator, pipeline: Pipeline) -> BlockProblem:
        """With the prior, σ and units of `problem`."""
        require_room(pipeline.lattices[0], "The operator")
        if not pipeline.seen.any():
            raise ValueError(f"{operator} hides every value, so nothing is observed.")
        _require_noise(problem, pipeline)
        made = cls.__new__(cls)
        made._set(**vars(problem) | {"_operator": operator, "pipeline": pipeline})
        return made

    @classmethod
    def on_cell(cls, problem: Problem, cell: tuple[int, ...]) -> BlockProblem:
        """Any problem, on blocks of a multiple of its own cell."""
        if isinstance(problem, cls) and problem.cell == cell:
            return problem
        pipeline = problem.operator.on(problem.prior.grid)
        return cls.of(problem, problem.operator, replace(pipeline, cell=cell))

    @property
    def operator(self) -> Operator:
        return self._operator

    @property
    def cell(self) -> tuple[int, ...]:
        return self.pipeline.cell

    @property
    def modes(self) -> Modes:  # type: ignore[override]
        return Modes(self.pipeline.lattices[0], self.prior.fourier.basis)

    @property
    def observed(self) -> Grid:
        return self.pipeline.output

    def _not_a_blur(self) -> NoReturn:
        raise checks.NoSuchPart(
            f"This problem's operator, {self.operator}, is not one blur, so it has no single PSF "
            "or transfer function. Use its `operator`, `blur` and `adjoint`."
        )

    psf = transfer = property(_not_a_blur)  # type: ignore[assignment]

    def batch(self, part: Part) -> BlockBatch:  # type: ignore[override]
        prior = self.prior.fourier
        modes = self.modes
        aliases = modes.lattice.aliases(part)
        shape = modes.grid.channels, aliases.stored.shape[1]
        means = aliases.restore(
            prior.mu.at(aliases.stored.ravel()).reshape(-1, *aliases.stored.shape)
        )
        H = modes.from_aliases(self.pipeline.adjoint_on(part), part).conj()
        return BlockBatch(
            lam=prior.lam[:, aliases.stored].reshape(shape).astype(float, copy=False),
            mu=modes.real_if_possible(modes.paired(means.reshape(shape))),
            H=modes.real_if_possible(H),
            sigma2=self.sigma**2,
            weight=modes.grid.tiling().weights(part),
            frequencies=part,
        )

    def observation(self, v: ArrayIn) -> NDArray:
        return self.pipeline.lattices[-1].join(self._planes(v))

    def _planes(self, v: ArrayIn) -> NDArray:
        """The planes of an observation, with zeros in those that are not seen."""
        values = checks.numbers(v, "v")
        if np.ma.is_masked(v):
            values = np.where(np.ma.getmaskarray(v), np.nan, values)
        shape = self.observed.shape
        if values.squeeze().shape != tuple(side for side in shape if side > 1):
            raise self._wrong_shape(values.shape)
        planes = self.pipeline.lattices[-1].split(values.reshape(shape))
        seen = self.pipeline.seen.reshape(-1, *[1] * len(self.cell))
        planes = checks.sized(np.where(seen, planes, 0), "v", copies=3)
        if missing := np.count_nonzero(~np.isfinite(planes)):
            raise ValueError(
                f"{missing} values of v are NaN, inf or masked, though {self.operator} sees "
                "them. Only hidden ones may be. A Mask's tile is True where a value is seen."
            )
        return planes

    def _wrong_shape(self, found: tuple[int, ...]) -> ValueError:
        remedy = "Check the operator's factors, and where the channels are."
        if found == self.prior.shape:
            remedy = "That is the shape of x; `problem.observe(x)` makes an observation of it."
        return ValueError(
            f"v must have shape {self.observed.shape}, which {self.operator} makes of the "
            f"prior's {self.prior.shape}; got {found}. {remedy}"
        )

    def analyse(self, v: ArrayIn) -> NDArray:
        """The coefficients (m, B) of the planes that are seen."""
        planes = self._planes(v)[self.pipeline.seen]
        return Grid(planes.shape[1:], len(planes), 0).forward(planes)

    def synthesise(self, coefficients: NDArray) -> NDArray:
        lattice = self.pipeline.lattices[-1]
        seen = Grid(lattice.planes.spatial, len(coefficients), 0).inverse(coefficients)
        planes = np.zeros(lattice.planes.shape, seen.dtype)
        planes[self.pipeline.seen] = seen
        return lattice.join(planes)

    def blur(self, x: ArrayIn) -> NDArray:
        return self.pipeline.apply(self.prior.grid.check(x, "x"))

    def adjoint(self, v: ArrayIn) -> NDArray:
        return self.pipeline.adjoint(self.observation(v))

    def of_constant(self, level: float) -> NDArray:
        return self.blur(np.full(self.prior.shape, level))

    def observe(self, x: ArrayIn, *, rng: Seed = None) -> NDArray:
        return self.observation(self._with_noise(self.blur(x), rng))

    def posterior(self, v: ArrayIn) -> Gaussian:
        return self.gaussian(v, self._posterior_mean, self._posterior_covariances)

    def _posterior_mean(self, part: slice, v: NDArray) -> NDArray:
        return self.batch(part).posterior_mean(v)

    def _posterior_covariances(self, part: Part) -> NDArray:
        return matrices.packed(self.batch(part).posterior().covariance)

    def gaussian(
        self, v: ArrayIn, means: Callable[..., NDArray], covariances: Source
    ) -> BlockGaussian:
        """The Gaussian whose mean is `means(part, v's coefficients there)`."""
        observed = self.analyse(v)
        planes = self.modes.grid
        modes = np.empty((planes.channels, planes.size), observed.dtype)
        tiling = planes.tiling(max(2**16 // (planes.channels * len(observed)), 1))
        tiling.fill(modes, means, place, observed, label="Mean")
        return BlockGaussian(self.modes, self.modes.synthesise(modes), covariances)

    def given(
        self, v: ArrayIn, laws: Callable[..., BlockLaw], tiling: Tiling, label: str
    ) -> BlockGaussian:
        """The Gaussian with the offsets and covariances of `laws(part, v's coefficients there)`."""
        observed = self.analyse(v)
        planes = self.modes.grid
        covariances = self.room_for_covariances()
        means = np.empty((planes.channels, planes.size), observed.dtype)
        tiling.map(partial(_keep, laws), place, observed, means, covariances, label=label)
        return BlockGaussian(self.modes, self.modes.synthesise(means), covariances)

    def room_for_covariances(self, beside: int = 0) -> NDArray:
        """An array (n, n, B), if it fits `beside` some complex columns of n values."""
        planes = self.modes.grid
        n = planes.channels
        size = 8 * planes.size * n * (n + 2 * beside + 8)
        require_memory(size, f"The law of shape {self.prior.shape}, in blocks of {n} values,")
        return unstacked(np.empty((planes.size, n, n)))

    def __repr__(self) -> str:
        return f"Problem(shape={self.prior.shape}, operator={self.operator}, sigma={self.sigma:g})"


def _keep(laws: Callable, part: slice, v: NDArray, means: NDArray, covariances: NDArray) -> None:
    law = laws(part, v)
    means[...] = law.offset
    covariances[...] = matrices.packed(law.covariance)


def _require_noise(problem: Problem, pipeline: Pipeline) -> None:
    deviation = pipeline.gain * math.sqrt(problem.prior.fourier.variance().max())
    least = float(f"{_LEAST_NOISE * deviation:.0e}")
    if problem.sigma < least:
        raise ValueError(
            f"sigma is {problem.sigma:g}, but under this operator it must be at least {least:g}, "
            f"or {_LEAST_NOISE:g} of the signal's deviation. Below that it is lost in the "
            f"round-off of a block's matrices. For data without noise, pass sigma={least:g}."
        )


def require_room(lattice: Lattice, subject: str) -> None:
    """Refuse a cell whose blocks would not fit."""
    planes = lattice.planes
    entry = 8 if planes.pixels == 1 else 16
    size = _MATRICES * entry * planes.channels**2 * min(planes.size, get_threads())
    require_memory(
        size,
        f"{subject} repeats only every {sides(lattice.cell)} pixels, so it ties "
        f"{planes.channels:,} values into each block. A block",
        "Use a tile that repeats sooner, or a smaller image.",
    )
