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
    """For each thing that a floor counts: a job, and how many of that job make one."""
    stack = np.ascontiguousarray(x[None] if axis is None else np.moveaxis(x, axis, 0))
    shape, spectra = stack.shape[1:], fft.forward(stack, float)
    chain = sd.PiGDM().chain(sd.Problem(sd.Gaussian([1.0]), [1], 0.1))
    lam, flat = np.full(2048, 0.1), stack.reshape(-1)

    sources, matrices = np.abs(spectra[0]), np.random.default_rng(0).normal(size=(3, 3, 4096, 2))
    matrices = matrices.view(complex)[..., 0]

    def mapped(function, values):
        out = np.empty_like(values)
        pool.each(lambda part: function(values[part], out[part]), pool.chunks(len(values), 1 << 18))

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
    scales = {"recursion": 64 * len(lam), "eigen": 64 * matrices.shape[-1]}
    return {
        name: (job, spectra.shape[1] / scales[name] if name in scales else 1)
        for name, job in jobs.items()
    }


def beside_floor(call, floor, unit):
    """The best times of a call and of its floor, which take turns."""
    counts = dict(floor)
    if "fft" in counts:
        counts["forward"] = counts["inverse"] = counts.pop("fft") / 2
    jobs, scales = zip(*(unit[name] for name in counts), strict=True)
    times = []
    while len(times) < 7 and (len(times) < 2 or sum(x[0] for x in times) < 3):
        times.append([seconds(call), *race(*jobs, rounds=1)])
    warm, *parts = np.min(times, axis=0)
    return warm, np.prod([parts, scales, list(counts.values())], axis=0).sum()


def one_size(size, only=()):
    times, unit = {}, None
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(SIZES[size], -1 if "colour" in size else None, folder)
        for name, prepare, floor in calls(inputs):
            if name in (only or [name]):
                cold = seconds(call := prepare())
                unit = unit or units(inputs.x, inputs.axis)
                times[name] = cold, *beside_floor(call, floor, unit)
                del call
    return times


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
