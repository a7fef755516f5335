"""The engine's fast paths at sizes that dense matrices cannot reach, against NumPy."""

import math
import threading

import numpy as np
import pytest
from cases import close
from hypothesis import example, given
from hypothesis import strategies as st

from spectral_diff.engine import fft, hartley, jacobi, pool
from spectral_diff.engine.cholesky import Factors
from spectral_diff.model import halves
from spectral_diff.model.grid import Grid

# Round-off grows with the log of the size, and these stay under a hundred ulps.
TOLERANCE = {np.float64: 1e-13, np.float32: 3e-5}
shapes = st.lists(st.integers(1, 40), min_size=1, max_size=3).map(tuple)


def half_of(full, ndim):
    kept = full[..., : full.shape[-1] // 2 + 1]
    return np.moveaxis(kept, -1, -ndim).reshape(*full.shape[:-ndim], -1)


def complex_normal(rng, *shape):
    return rng.normal(size=(*shape, 2)).view(complex)[..., 0]


@given(shapes, st.integers(1, 3), st.sampled_from(list(TOLERANCE)))
@example((131, 1031), 2, np.float64)  # several tiles of paired rows, and one row left over
@example((190, 200, 3), 1, np.float64)  # a plane that is longer than a block
@example((70_001,), 2, np.float32)
@example((150, 1024), 1, np.float64)  # rows that are folded in pieces
def test_transforms(shape, count, dtype):
    rng, axes = np.random.default_rng(0), range(1, len(shape) + 1)
    x, weights = rng.normal(size=(count, *shape)), rng.normal(size=[min(n, 4) for n in shape])
    waves = fft.forward(x, dtype)
    close(waves, half_of(np.fft.fftn(x, axes=axes, norm="ortho"), len(shape)), TOLERANCE[dtype])
    close(fft.inverse(waves, shape), x, TOLERANCE[dtype])

    padded = np.pad(weights, [(0, n - k) for n, k in zip(shape, weights.shape, strict=True)])
    full = np.fft.fftn(np.roll(padded, [-(k // 2) for k in weights.shape], range(len(shape))))
    close(h := fft.multiplier(weights, shape), half_of(full, len(shape)), 1e-13)
    blur = fft.Update(1, lambda y, at: np.copyto(y[..., at], y[..., at] * h[at]))
    blurred = fft.filtered(x, dtype, blur)
    close(fft.inverse(fft.forward(x, dtype, then=blur), shape), blurred, TOLERANCE[dtype])
    close(fft.inverse(waves, shape, first=blur), blurred, TOLERANCE[dtype])
    close(blurred, np.fft.ifftn(full * np.fft.fftn(x, axes=axes), axes=axes).real, TOLERANCE[dtype])

    close(halves.unfold(Grid(shape), h), full, 1e-13)
    folded, top = halves.fold(Grid(shape), full, "full")
    close(folded, h, 1e-13)
    close(top, np.abs(h.view(float)).max(), 1e-13)


def test_an_enormous_item_leaves_its_neighbours_alone():
    x = np.random.default_rng(0).normal(size=(3, 17, 5))
    x[1] *= 1e100
    close(fft.inverse(fft.forward(x, float), (17, 5))[::2], x[::2], 1e-13)


@given(st.integers(1, 6), st.integers(0, 6), st.sampled_from([1e-150, 1, 1e150]), st.booleans())
@example(20, 7, 1, False)  # wide enough for LAPACK
def test_eigenvalues(size, rank, scale, repeated):
    rng = np.random.default_rng(size)
    unitary = np.linalg.qr(complex_normal(rng, 300, size, size))[0]
    values = 10.0 ** (
        rng.integers(-1, 1, (300, size)) if repeated else -9 * rng.random((300, size))
    )
    values[:, rank:] *= -1e-3 * repeated
    matrices = (unitary * values[:, None]) @ unitary.conj().swapaxes(1, 2)
    found, vectors = jacobi.eigh(np.moveaxis(scale * matrices, 0, -1))
    found, vectors = found.T / scale, np.moveaxis(vectors, -1, 0)
    close(found, np.sort(values)[:, ::-1], 1e-13)
    close(matrices @ vectors, vectors * found[:, None], 1e-13)
    close(vectors.conj().swapaxes(1, 2) @ vectors - np.eye(size), np.zeros(matrices.shape), 1e-13)


@given(st.integers(1, 30), st.integers(1, 150), st.booleans())
def test_batched_solves(size, count, real):
    rng = np.random.default_rng(size)
    root, x = complex_normal(rng, count, size, 2 * size + 2), complex_normal(rng, size, count)
    root, x = (root.real, x.real.copy()) if real else (root, x)
    matrices = root @ root.conj().swapaxes(1, 2)
    halved = matrices.reshape(count, -1).T.copy() / 2
    layout = np.arange(size**2).reshape(size, size, 1).repeat(2, axis=2)
    expected = np.linalg.solve(matrices, x.T[..., None])
    close(Factors(halved, layout).solve(x, x.copy()).T, expected, 1e-11)
    close(Factors(halved, layout, dtype=np.float32).solve(x, x).T, expected, TOLERANCE[np.float32])


@given(st.tuples(*[st.integers(1, 6)] * 3), st.lists(st.integers(0, 30), min_size=3, max_size=3))
def test_hartley_transforms(shape, doubled):
    x = np.random.default_rng(0).normal(size=shape)
    half, turned = fft.forward(x[None], float), np.moveaxis(x, -1, 0)
    waves = [
        np.exp(2j * np.pi * np.outer(np.fft.fftfreq(n), centre / 2 - np.arange(n)))
        for n, centre in zip(turned.shape, doubled, strict=True)
    ]
    sums = np.einsum("ai,bj,ck,ijk", *waves, turned) / math.sqrt(x.size)
    close(
        full := hartley.forward(half, doubled, np.empty(turned.shape)), sums.real + sums.imag, 1e-13
    )
    hartley.inverse(full, doubled, back := np.empty_like(half))
    close(back, half, 1e-13)


@pytest.mark.parametrize(
    ("files", "quota", "threads"),
    [
        ({}, math.inf, 8),
        ({"cpu.max": "max 100000\n"}, math.inf, 8),
        ({"cpu.max": "150000 100000\n"}, 1.5, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5, 1),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, files, quota, threads):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert pool._quota(tmp_path) == quota
    monkeypatch.delenv("SPECTRAL_DIFF_THREADS", raising=False)
    monkeypatch.setattr(pool, "_quota", lambda: quota)
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    assert pool.get_threads() == threads


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("on_the_caller", [True, False])
def test_a_long_item_is_given_up_when_another_fails(error, on_the_caller, threads):
    threads(2)
    caller = threading.current_thread()
    both = threading.Barrier(2)
    finished = []

    def wait_a_little(_):
        pool.checkpoint()
        threading.Event().wait(0.01)

    def item(number):
        both.wait(10)
        if (threading.current_thread() is caller) == on_the_caller:
            raise error
        pool.each(wait_a_little, range(1000))
        finished.append(number)

    with pytest.raises(error):
        pool.each(item, range(2))
    assert not finished
    assert pool.each(wait_a_little, range(4)) == [None] * 4
