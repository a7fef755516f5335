"""The GPU driver, on numba's simulator, on a GPU if there is one, and compiled to PTX."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from cases import close, fixed_case
from numba import cuda

import spectral_diff as sd
from spectral_diff.backends.rules import cuda as driver

SHORT = sd.Schedule.linear().respace(6)


def half(x):
    return x / 2


def samplers():
    own = sd.Guided(lambda lam, g, s, t: half(t.k) * g + s, params={"k": 3}, schedule=SHORT)
    return [own, *(kind(schedule=SHORT) for kind in (sd.CGDM, sd.DDRM, sd.DiffPIR, sd.DAPS))]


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
    laws = [samplers()[1].law(case.problem, case.v, device=x) for x in ("cpu", "cuda")]
    assert sd.wasserstein(*laws) < 1e-10
    cpu, gpu = (sd.tune_weight(samplers()[1], case.problem, device=x) for x in ("cpu", "cuda"))
    close(gpu.weight, cpu.weight, 1e-10)


def test_on_the_simulator():
    # The simulator starts a Python thread for each of the GPU's, so the launches are made small.
    code = "import test_cuda as t; t.driver._THREADS, t.driver._FEWEST_BLOCKS = 4, 1; t.check_against_the_cpu()"  # noqa: E501
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "SPECTRAL_DIFF_THREADS": "1"}
    subprocess.run(
        [sys.executable, "-c", code], env=simulated, cwd=os.path.dirname(__file__), check=True
    )


def test_on_a_gpu_or_a_clear_error(problem, v):
    if cuda.is_available():
        check_against_the_cpu()
    else:
        with pytest.raises(RuntimeError, match="No usable GPU"):
            sd.CGDM().law(problem, v, device="cuda")
    with pytest.raises(ValueError, match="device"):
        sd.compare(problem, sd.CGDM(), device="gpu")


@pytest.mark.parametrize("template", [driver._recursion, driver._track])
def test_kernels_compile_to_ptx(problem, template, monkeypatch):
    pytest.importorskip("numba_cuda", reason="needs the `cuda` extra, but no GPU")
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    for sampler in samplers():
        kernel = sampler.backend(problem)
        table = numba.typeof(driver.records(kernel.step, kernel.table))
        array = numba.typeof(np.empty((2, 2)))
        sums = [numba.typeof(np.empty((2, 2, 2)))] * (template is driver._track)
        signature = numba.void(array, numba.float64, table, array, *sums)
        ptx, _ = cuda.compile_ptx(driver.source(template, kernel.step), signature, cc=(9, 0))
        assert "div.rn.f64" in ptx
