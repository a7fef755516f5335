import ast
import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import spectral_diff as sd
from spectral_diff.backends.rules.program import Program
from spectral_diff.engine import blas
from spectral_diff.engine import pool as engine_pool

PACKAGE = Path(sd.__file__).parent
LAW = """
import numpy as np, spectral_diff as sd
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    problem = sd.Problem(sd.Gaussian.from_texture(np.eye(16)), sd.psf.disc(1), 0.1)
    value = sd.CGDM().law(problem, np.eye(16)).sample(rng=0)[0, 0]
print(value, len(recorder.buffer))
"""


def start(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)


def output(process):
    text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text.split()


def job(seed):
    texture = np.random.default_rng(seed).random((300, 256, 2))
    problem = sd.Problem(sd.Gaussian.from_texture(texture, -1), sd.psf.disc(2), 0.1)
    sampler = sd.PiGDM(schedule=sd.Schedule.linear().respace(10))
    v = problem.observe(problem.prior.sample(rng=seed), rng=seed)
    images = sampler.run(problem, v, rng=seed), sampler.law(problem, v).sample(2, rng=seed)
    curve = sd.compare(problem, sampler, v, curves=True)[0].curve
    restored = sd.deblur(v, problem.psf, -1, sigma=0.1, resize=False).mean
    plain = sd.deblur(v, problem.psf, -1, sigma=0.1, adaptive=False).mean
    return b"".join(x.tobytes() for x in (*images, curve, restored, plain))


def test_a_seed_gives_the_same_bits_on_any_number_of_threads(threads):
    results = set()
    for count in (1, 2, 5):
        threads(count)
        assert sd.get_threads() == count
        results.add(job(0))
    assert len(results) == 1


@pytest.mark.slow
def test_eight_threads_at_once():
    serial, before = [job(seed) for seed in range(8)], threadpool_info()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(job, range(8))) == serial
    assert threadpool_info() == before


def test_scipys_blas_is_limited_too():
    code = """
from threadpoolctl import threadpool_info
from spectral_diff.engine.blas import serial_blas
with serial_blas():
    import scipy.optimize
    print(*{x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"})
"""
    assert output(start(code)) == ["1"]


class PerThreadBlas:
    """Stands for MKL, whose limit holds only on the thread that set it."""

    def __init__(self):
        self.counts = {}

    def threads(self):
        return {self.counts.get(threading.current_thread(), 4)}

    def limit(self, limits, user_api):
        (before,) = self.threads()
        self.counts[threading.current_thread()] = limits
        limiter = mock.MagicMock()
        restore = limiter.restore_original_limits
        restore.side_effect = lambda *_: self.counts.update({threading.current_thread(): before})
        limiter.__exit__.side_effect = restore.side_effect
        return limiter


def installed_blas_threads():
    return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}


@pytest.mark.parametrize("kind", ["installed", "per thread"])
def test_blas_is_restored_when_another_thread_is_the_last_out(kind, monkeypatch, threads):
    count = installed_blas_threads
    if kind == "per thread":
        library = PerThreadBlas()
        monkeypatch.setattr(blas, "_controller", lambda: library)
        count = library.threads
    threads(2)
    before = count()
    both = threading.Barrier(2)

    def on_each_thread(_):
        both.wait(10)
        return count()

    with ThreadPoolExecutor(1) as other:
        theirs = blas.serial_blas()
        with blas.serial_blas():
            other.submit(theirs.__enter__).result()
            assert engine_pool.each(on_each_thread, range(2)) == [{1}, {1}]
        assert other.submit(count).result() == {1}
        other.submit(theirs.__exit__, None, None, None).result()
        assert other.submit(count).result() == before
    assert engine_pool.each(on_each_thread, range(2)) == [before, before]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.slow
def test_children_of_a_parent_that_has_worked(method):
    expected = job(1)
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(job, 1).result(60) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_while_another_thread_compiles(problem):
    sampler = sd.Guided(lambda lam, g, sigma2, t: 1.25 * t.u * g + sigma2)
    with ThreadPoolExecutor(1) as thread:
        compiling = thread.submit(sd.compare, problem, sampler)
        time.sleep(0.1)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(sd.compare, (problem, sampler)).get(60) == compiling.result()


def test_public_objects_pickle(problem, v):
    samplers = [sd.DPS(0.1, solver=sd.DDIM(1)), sd.DiffPIR(), sd.DAPS(), sd.ReleasedDPS()]
    values = [*samplers, sd.Schedule.cosine(), sd.DDPM(), sd.stability(sd.CGDM(), problem)]
    values += [
        sd.study(problem, samplers[:2]),
        sd.audit(problem, v, problem.posterior(v).sample(2)),
    ]
    assert pickle.loads(pickle.dumps(values)) == values
    solution = sd.CGDM().solve(problem)
    copied = pickle.loads(pickle.dumps(solution))
    assert sd.wasserstein(copied.law(v), solution.law(v)) == 0
    assert sd.wasserstein(copied.problem.posterior(v), problem.posterior(v)) == 0


def kinked(lam, g, sigma2, t):
    return min(t.u * g, 0.1) + sigma2


LONG = sd.Schedule.linear(10_000, 1e-5, 2e-3)


@pytest.mark.parametrize(
    "sampler",
    [sd.CGDM(schedule=LONG), sd.DPS(1e5, schedule=LONG), sd.Guided(kinked, schedule=LONG)],
    ids=["on patches", "partly on patches", "on none"],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda s, p, v: sd.compare(p, s),
        lambda s, p, v: sd.compare(p, s, curves=True),
        lambda s, p, v: sd.stability(s, p),
    ],
    ids=["compare", "curves", "stability"],
)
def test_ctrl_c_stops_a_long_report_and_the_next_works(call, sampler, problem, threads):
    threads(2)
    interrupt(partial(call, sampler), problem)


@pytest.mark.parametrize(
    "call",
    [
        lambda s, p, v: s.law(p, v),
        lambda s, p, v: s.run(p, v),
        lambda s, p, v: sd.tune_weight(s, p),
    ],
)
def test_ctrl_c_stops_a_long_call_and_the_next_works(call, problem, threads):
    threads(2)
    interrupt(partial(call, sd.Guided(kinked, schedule=LONG)), problem)


def interrupt(call, problem):
    """Send Ctrl-C once compiled loops have done some work, and see how much more they do."""
    before = sd.compare(problem, sd.CGDM(), curves=True)
    large = sd.Problem(sd.Gaussian.matern((2048, 1024), 2, std=0.1), [[1]], 0.1)
    work = []
    sent = itertools.count()
    run = Program.run

    def noted(program, template, lam, g, sigma2, table, *others):
        work.append(np.size(lam) * len(table))
        if sum(work) > 2e7 and next(sent) == 0:
            signal.raise_signal(signal.SIGINT)
        run(program, template, lam, g, sigma2, table, *others)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with mock.patch.object(Program, "run", noted), pytest.raises(KeyboardInterrupt):
        call(large, np.zeros(large.prior.shape))
    signal.signal(signal.SIGINT, previous)
    assert max(work) < 1e7  # what Ctrl-C waits for
    assert sum(work) < 5e9  # of over 1e10, with no patches
    assert sd.compare(problem, sd.CGDM(), curves=True) == before


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs signals to threads")
def test_ctrl_c_does_not_wait_for_holes_to_be_filled(monkeypatch):
    released, finished = threading.Event(), threading.Event()

    def long_transform(*_, **__):
        assert threading.current_thread() is not threading.main_thread()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(10)
        finished.set()

    monkeypatch.setattr("scipy.ndimage.distance_transform_edt", long_transform)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        sd.deblur(np.ones((9, 9)), [[1]], mask=np.eye(9))
    signal.signal(signal.SIGINT, previous)
    assert not finished.is_set()
    released.set()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_no_interrupt_is_lost_while_noise_is_drawn():
    code = """
import signal, time, spectral_diff as sd
prior, caught = sd.Gaussian([1.0]), 0
prior.sample()
signal.signal(signal.SIGALRM, signal.default_int_handler)
for i in range(200):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-3 + 1e-6 * i)
        end = time.monotonic() + 1
        while time.monotonic() < end:
            prior.sample()
    except KeyboardInterrupt:
        caught += 1
print(caught)
"""
    assert output(start(code)) == ["200"]


@pytest.mark.slow
def test_two_processes_compile_at_once_and_a_third_compiles_nothing(tmp_path):
    racing = [start(LAW, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    (first, compiled), (second, _) = map(output, racing)
    assert int(compiled) > 0
    assert output(start(LAW, NUMBA_CACHE_DIR=str(tmp_path))) == [first, "0"]
    assert first == second


@pytest.mark.slow
def test_no_folder_is_writable():
    # Permissions do not bind root, so the file system's refusal is stood in for.
    refuse = """
import os, tempfile
def refuse(*_, **__): raise PermissionError
os.makedirs = tempfile.TemporaryFile = refuse
"""
    value, compiled = output(start(refuse + LAW))
    assert int(compiled) > 0
    assert value == output(start(LAW))[0]


def test_importing_loads_no_heavy_extras():
    loaded = {
        name.partition(".")[0]
        for name in output(start("import spectral_diff, sys; print(*sys.modules)"))
    }
    assert not loaded & {"torch", "matplotlib", "dask", "imageio", "tifffile", "typer", "astropy"}


@pytest.mark.parametrize(("shape", "axis"), [((2048, 2048), None), ((1024, 1024, 3), -1)])
def test_a_law_and_a_sample_peak_under_eight_images(shape, axis, threads):
    threads(2)  # each thread has a few megabytes of its own
    image = np.random.default_rng(0).random(shape)
    for _ in range(2):  # the first pass compiles
        tracemalloc.start()
        problem = sd.Problem(sd.Gaussian.from_texture(image, axis), sd.psf.disc(2), 0.1)
        sd.CGDM(schedule=sd.Schedule.linear().respace(10)).law(problem, image).sample(rng=0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak + image.nbytes < 8 * image.nbytes


LAYERS = {
    "engine": 0,
    "model": 1,
    "ops": 2,
    "backends": 2,
    "samplers": 3,
    "zoo": 4,
    "analysis": 4,
    "restore": 4,
    "commands": 5,
    "plot": 5,
    "torch": 5,
}


def test_imports_point_down_the_layers():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        names = {x.module for x in nodes if isinstance(x, ast.ImportFrom)}
        names |= {alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names}
        assert "pyfftw" not in names or path.name == "fftw.py"
        assert home in ("engine", "backends") or not any(name.startswith("numba") for name in names)
        private = [name for name in names if name.startswith(("numba.core", "numba.np"))]
        assert not private or path.name == "numba_private.py"
        if home == "analysis":  # it knows a back end by the interface alone
            assert not any(name.startswith("spectral_diff.backends.rules") for name in names)
        ours = [name.split(".") for name in names if name.startswith("spectral_diff")]
        if home == "dense":
            assert not ours
        elif home != "__init__":
            for layer in (parts[1] if len(parts) > 1 else "commands" for parts in ours):
                assert layer == home or LAYERS[layer] < LAYERS[home], (path, layer)
