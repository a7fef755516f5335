"""Every public call beside its floor: the transforms, random numbers and recursions that it needs.

Each size runs in a new process, so a cold call includes loading its kernels and planning.
`python -m bench.floors SIZE CALL...` times a few calls at one size.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np

import spectral_diff as sd
from bench.calls import Inputs, calls
from bench.common import duration, race, seconds, table
from spectral_diff.engine import fft, jacobi, noise, pool

SIZES = {
    "64²": (64, 64),
    "1000×1001": (1000, 1001),
    "2039² (prime)": (2039, 2039),
    "4096²": (4096, 4096),
    "4096² colour": (4096, 4096, 3),
    "256³": (256, 256, 256),
}


def units(x, axis):
    """The time of each thing that a floor counts."""
    stack = np.ascontiguousarray(x[None] if axis is None else np.moveaxis(x, axis, 0))
    shape, spectra = stack.shape[1:], fft.forward(stack, float)
    chain = sd.PiGDM().chain(sd.Problem(sd.Gaussian([1.0]), [1], 0.1))
    lam, flat = np.full(2048, 0.1), stack.reshape(-1)

    sources, matrices = np.abs(spectra[0]), np.random.default_rng(0).normal(size=(3, 3, 4096, 2))
    matrices = matrices.view(complex)[..., 0]

    def mapped(function, values):
        out = np.empty_like(values)
        pool.each(lambda part: function(values[part], out[part]), pool.blocks(len(values), 1 << 18))

    jobs = {
        "forward": lambda: fft.forward(stack, float),
        "inverse": lambda: fft.inverse(spectra, shape, overwrite=True),
        "noise": lambda: noise.white(noise.Streams(0), 0, stack.shape),
        "recursion": lambda: pool.each(
            lambda _: chain.step.recursion(lam, lam, 0.01, chain.table), range(64)
        ),
        "eigen": lambda: pool.each(lambda _: jacobi.eigh(matrices), range(64)),
        "power": lambda: mapped(lambda x, out: np.power(x, 1.3, out), sources),
        "copy": lambda: mapped(lambda x, out: np.copyto(out, x), flat),
    }
    times = dict(zip(jobs, race(*jobs.values()), strict=True))
    times["recursion"] *= spectra.shape[1] / (64 * len(lam))
    times["eigen"] *= spectra.shape[1] / (64 * matrices.shape[-1])
    return times | {"fft": (times["forward"] + times["inverse"]) / 2}


def one_size(size, only=()):
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(SIZES[size], -1 if "colour" in size else None, folder)
        for name, prepare, floor in calls(inputs):
            if name in (only or [name]):
                cold = seconds(call := prepare())
                repeats = 3 if cold < 2 else 1
                times[name] = cold, min(seconds(call) for _ in range(repeats)), floor
                del call
    unit = units(inputs.x, inputs.axis)
    return {
        name: (cold, warm, sum(n * unit[key] for key, n in floor.items()))
        for name, (cold, warm, floor) in times.items()
    }


def measure():
    results = {}
    for name in SIZES:
        line = [sys.executable, "-W", "ignore", "-m", "bench.floors", name]
        results[name] = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
    cells = {
        "floors": lambda cold, warm, floor: f"{duration(warm)}, {warm / floor:.1f}×",
        "cold": lambda cold, warm, floor: duration(cold),
    }
    for key, cell in cells.items():
        rows = [
            [f"`{call}`", *(cell(*size[call]) if call in size else "" for size in results.values())]
            for call in max(results.values(), key=len)
        ]
        yield key, table(["Call", *SIZES], rows)


if __name__ == "__main__":
    print(json.dumps(one_size(sys.argv[1], sys.argv[2:])))
