"""Small problems with general operators, each built twice: from `sd.ops`, and on matrices."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from cases import Case, flat_order, full_rank_prior, texture_prior
from hypothesis import assume
from hypothesis import strategies as st

import spectral_diff as sd
from spectral_diff import dense

BAYER = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]], bool)
MOST_VALUES = 110


@dataclass
class Twin:
    """An operator, its matrix on channels-first vectors, and the (C, *spatial) that it gives."""

    operator: sd.ops.Operator
    matrix: np.ndarray
    shape: tuple


def blur(shape, psfs):
    operator = sd.ops.Blur(psfs[0]) if len(psfs) == 1 else sd.ops.Blur(psfs, channel_axis=0)
    each = [dense.convolution_matrix(x, shape[1:]) for x in psfs] * (shape[0] // len(psfs))
    rows = [[x * (i == j) for j in range(len(each))] for i, x in enumerate(each)]
    return Twin(operator, np.block(rows), shape)


def decimate(shape, factors):
    index = np.arange(math.prod(shape)).reshape(shape)
    kept = index[:, *(slice(None, None, s) for s in factors)]
    return Twin(sd.ops.Decimate(factors), np.eye(index.size)[kept.ravel()], kept.shape)


def mask(shape, tile):
    """`tile` has a first axis for channels, which may be of length 1."""
    operator = sd.ops.Mask(tile[0]) if len(tile) == 1 else sd.ops.Mask(tile, channel_axis=0)
    seen = np.tile(tile, np.floor_divide(shape, tile.shape))
    return Twin(operator, np.diag(seen.ravel() * 1.0), shape)


def mix(shape, matrix):
    whole = np.kron(matrix, np.eye(math.prod(shape[1:])))
    return Twin(sd.ops.Mix(matrix), whole, (len(matrix), *shape[1:]))


def composed(twins):
    def then(first, second):
        return Twin(second.operator @ first.operator, second.matrix @ first.matrix, second.shape)

    return reduce(then, twins)


def random_psfs(rng, shape, count):
    sides = [[rng.integers(1, n + 1) for n in shape[1:]] for _ in range(count)]
    return [x / np.abs(x).sum() for x in (rng.random(side) - 0.2 for side in sides)]


def random_tile(rng, sides):
    tile = rng.random(sides) < rng.uniform(0.2, 0.9)
    tile.flat[0] = True
    return tile


def case_of(rng, built, shape, axis, twin, sigma):
    prior, mean, factor = built
    order = flat_order(shape[1:], shape[0], axis).ravel()
    observed = flat_order(twin.shape[1:], twin.shape[0], axis)
    A = twin.matrix[observed.ravel()][:, order]
    matrices = dense.Problem(mean[order], factor[order] @ factor[order].T, A, sigma)
    problem = sd.Problem.from_operator(prior, twin.operator, sigma)
    return Case(problem, matrices, rng.normal(0.5, 0.5, observed.shape), rng)


def _divisor(draw, n):
    return draw(st.sampled_from([k for k in range(n, 0, -1) if n % k == 0]))


def _stage(draw, rng, shape, coloured):
    channels, *spatial = shape
    kind = draw(st.sampled_from(["decimate", "mask", "blur", *["mix"] * coloured]))
    if kind == "blur":
        return blur(shape, random_psfs(rng, shape, draw(st.sampled_from([channels, 1]))))
    if kind == "mix":
        return mix(shape, rng.normal(0, 0.5, (draw(st.integers(1, 3)), channels)))
    sides = tuple(_divisor(draw, n) for n in spatial)
    if kind == "decimate":
        return decimate(shape, sides)
    return mask(shape, random_tile(rng, (draw(st.sampled_from([1, channels])), *sides)))


def random_prior(draw, rng, shape, axis):
    if draw(st.booleans()) and math.prod(shape[1:]) > 1:
        return texture_prior(rng, shape[1:], shape[0], axis, draw(st.booleans()), False)
    return full_rank_prior(rng, shape[1:], shape[0], axis, draw(st.booleans()))


@st.composite
def operator_cases(draw):
    """Odd and even cells and counts of cells, in 1 to 3 axes, and up to three stages."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    sizes = ([12, 9, 10, 15, 16, 18], [6, 4, 9, 8, 3, 5], [2, 3, 4])[draw(st.integers(0, 2))]
    ndim = 1 + ([12, 6, 2].index(sizes[0]))
    axis = draw(st.sampled_from([None, -1, 0]))
    channels = 1 if axis is None else draw(st.sampled_from([3, 2, 1]))
    shape = (channels, *(draw(st.sampled_from(sizes)) for _ in range(ndim)))
    assume(math.prod(shape) <= MOST_VALUES)
    twins = []
    for _ in range(draw(st.integers(1, 3))):
        twins.append(_stage(draw, rng, twins[-1].shape if twins else shape, axis is not None))
    twin = composed(twins)
    assume(twin.matrix.any())
    built = random_prior(draw, rng, shape, axis)
    return case_of(rng, built, shape, axis, twin, draw(st.floats(0.05, 1)))


def _super_resolution(rng, shape):
    blurred = blur(shape, [rng.dirichlet(np.ones(6)).reshape(2, 3)])
    return composed([blurred, decimate(shape, (2, 3))])


def _box(rng, shape):
    tile = np.ones((1, *shape[1:]), bool)
    tile[0, 1:4, 2:5] = False
    return mask(shape, tile)


TASKS = {
    "super-resolution": ((1, 8, 12), None, _super_resolution),
    "colour super-resolution": ((3, 4, 9), -1, _super_resolution),
    "inpainting": ((1, 8, 9), None, lambda rng, shape: mask(shape, random_tile(rng, (1, 4, 3)))),
    "light mask": ((1, 14, 6), None, lambda rng, shape: mask(shape, rng.random((1, 7, 6)) < 0.8)),
    "box": ((1, 6, 7), None, _box),
    "colour box": ((2, 5, 6), 0, _box),
    "Bayer": ((3, 6, 4), 0, lambda rng, shape: mask(shape, BAYER)),
    "colourisation": ((3, 5, 6), -1, lambda rng, shape: mix(shape, np.full((1, 3), 1 / 3))),
    "PSF per channel": ((2, 4, 5), -1, lambda rng, shape: blur(shape, random_psfs(rng, shape, 2))),
}


def task_case(name, seed=0, prior_seed=None, full_rank=False, sigma=0.1):
    """A fixed case. Masks do not depend on the seeds, but PSFs depend on `seed`."""
    shape, axis, make = TASKS[name]
    rng = np.random.default_rng(seed if prior_seed is None else prior_seed)
    if full_rank:
        built = full_rank_prior(rng, shape[1:], shape[0], axis, True)
    else:
        built = texture_prior(rng, shape[1:], shape[0], axis, False, False)
    twin = make(np.random.default_rng(0 if name in ("inpainting", "light mask") else seed), shape)
    return case_of(rng, built, shape, axis, twin, sigma)
