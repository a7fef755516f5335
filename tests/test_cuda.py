"""The GPU driver: on a GPU if there is one, on numba's simulator, and compiled to PTX."""

import importlib.util
import math
import os
import subprocess
import sys
import threading
from math import sqrt
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from cases import close, fixed_case
from numpy import log1p

import spectral_diff as sd

SHORT = sd.Schedule.linear().respace(6)
LEVELS = np.linspace(1, 2, 7)
INSTALLED = importlib.util.find_spec("numba_cuda_mlir") is not None


def driver():
    return importlib.import_module("spectral_diff.backends.rules.cuda")


def has_gpu():
    return INSTALLED and driver().selected() is not None


needs_extra = pytest.mark.skipif(not INSTALLED, reason="needs the `cuda` extra, but no GPU")
needs_gpu = pytest.mark.skipif("not has_gpu()", reason="needs a GPU")


def half(x):
    return x / 2


def with_numpy(lam, g, sigma2, t):
    x = g - 0.3
    powers = np.sqrt(g) + np.power(g, 0.7) + np.power(x, 2) + np.float_power(g, 2) + np.square(x)
    powers += np.cbrt(x) + np.reciprocal(1 + g) + np.pow(g, 3)
    logs = np.exp(x) + np.exp2(x) + np.expm1(x) + np.log1p(g) + log1p(lam) + np.logaddexp(x, lam)
    signs = np.abs(x) + np.fabs(x) + np.sign(x) + np.copysign(g, x) + np.negative(x)
    steps = np.trunc(9 * x) + np.floor_divide(x, 0.07) + np.mod(x, 0.07) + np.floor(9 * x)
    tests = np.where(np.isfinite(x), 1.0, 2.0) + np.where(np.isinf(x), 4.0, 8.0)
    return sigma2 + (powers + logs + signs + steps + tests + np.maximum(x, 0.0)) ** 2 / 100


def with_python(lam, g, sigma2, t):
    x = g - 0.3
    total = sqrt(g) + math.erf(x) + min(g, 0.1, lam) + x // 0.07 + x % 0.07 + round(9 * x)
    return sigma2 + (total + LEVELS[int(t.step)] + half(t.k) * g) ** 2 / 10


def samplers():
    own = [sd.Guided(x, params={"k": 3}, schedule=SHORT) for x in (with_numpy, with_python)]
    return [*own, *(kind(schedule=SHORT) for kind in (sd.CGDM, sd.DDRM, sd.DiffPIR, sd.DAPS))]


def check_against_the_cpu():
    case = fixed_case(channels=2, axis=-1)
    for sampler in samplers():
        cpu, gpu = (
            sd.compare(case.problem, sampler, case.v, curves=True, device=x)[0]
            for x in ("cpu", "cuda")
        )
        close(gpu.curve, cpu.curve, 1e-10)
    wild = sd.DPS(1e3, schedule=SHORT)
    for curves in (False, True):
        assert sd.compare(case.problem, wild, curves=curves, device="cuda")[0].blows_up
    cgdm = sd.CGDM(schedule=SHORT)
    laws = [cgdm.law(case.problem, case.v, device=x) for x in ("cpu", "cuda")]
    assert sd.wasserstein(*laws) < 1e-10
    cpu, gpu = (sd.tune_weight(cgdm, case.problem, device=x) for x in ("cpu", "cuda"))
    close(gpu.weight, cpu.weight, 1e-10)


def simulate():
    """numba's own simulator stands in for the package, which has none. It has a second GPU here."""
    from numba import cuda
    from numba.core import errors

    sys.modules["numba_cuda_mlir"] = SimpleNamespace(cuda=cuda, errors=errors)
    cuda.get_current_device = lambda: SimpleNamespace(id=1)
    cuda.gpus = {1: mock.MagicMock()}
    # It starts a Python thread for each of the GPU's, so the launches are made small.
    vars(driver()).update(_THREADS=4, _FEWEST_BLOCKS=1, _FEWEST_MODES=1)
    check_against_the_cpu()
    assert cuda.gpus[1].__enter__.called


def test_on_the_simulator():
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "SPECTRAL_DIFF_THREADS": "1"}
    command = [sys.executable, "-c", "import test_cuda; test_cuda.simulate()"]
    subprocess.run(command, env=simulated, cwd=os.path.dirname(__file__), check=True)


def test_a_missing_gpu_or_a_wrong_device_is_a_clear_error(problem, v):
    if not has_gpu():
        with pytest.raises(RuntimeError, match=r"`cuda` extra.*No usable GPU"):
            sd.CGDM().law(problem, v, device="cuda")
    with pytest.raises(ValueError, match="device"):
        sd.compare(problem, sd.CGDM(), device="gpu")


@needs_extra
@pytest.mark.parametrize("name", ["_recursion", "_track"])
def test_kernels_compile_to_ptx(problem, name):
    from numba_cuda_mlir import cuda, types
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    matrix = types.float64[:, ::1]
    sums = [types.float64[:, :, ::1]] * (name == "_track")
    for sampler in samplers():
        kernel = sampler.backend(problem)
        table = typeof(driver().records(kernel.step, kernel.table))
        signature = types.void(matrix, types.float64, table, matrix, *sums)
        source = driver().source(getattr(driver(), name), kernel.step)
        assert "div.rn.f64" in cuda.compile_ptx(source, signature, cc=(9, 0))[0]


@needs_gpu
def test_small_problems_on_a_gpu(monkeypatch):
    monkeypatch.setattr(driver(), "_FEWEST_MODES", 1)
    check_against_the_cpu()


@needs_gpu
def test_many_threads_share_one_kernel_on_the_callers_gpu(threads, monkeypatch):
    def kinked(lam, g, sigma2, t):
        return min(t.u * g, 0.1) + sigma2

    threads(4)
    cuda = driver().cuda
    problem = sd.Problem(sd.Gaussian.matern((2048, 2048), 2, std=0.1), sd.psf.disc(2), 0.05)
    v = problem.observe(problem.prior.sample(rng=0), rng=1)
    source = mock.Mock(wraps=driver().source)
    monkeypatch.setattr(driver(), "source", source)
    users = set()
    lane = driver()._lane

    def noted_lane(*arguments):
        users.add((threading.get_ident(), cuda.get_current_device().id))
        return lane(*arguments)

    monkeypatch.setattr(driver(), "_lane", noted_lane)
    last = len(cuda.gpus) - 1
    with cuda.gpus[last]:
        found = sd.Guided(kinked).law(problem, v, device="cuda")
    assert source.call_count == 1
    assert len(users) > 1
    assert {gpu for _, gpu in users} == {last}
    for sampler, law in ((sd.Guided(kinked), found), (sd.CGDM(), None)):
        law = law or sampler.law(problem, v, device="cuda")
        assert sd.wasserstein(law, sampler.law(problem, v)) < 1e-10


@needs_gpu
def test_a_rule_that_only_the_cpu_can_compile_is_named():
    def looked_up(lam, g, sigma2, t):
        return np.interp(g, LEVELS, LEVELS)

    problem = sd.Problem(sd.Gaussian.matern((64, 64), 2), sd.psf.disc(2), 0.05)
    with pytest.raises(sd.RuleError, match=r"looked_up.*not for the GPU.*interp"):
        sd.compare(problem, sd.Guided(looked_up), device="cuda")
