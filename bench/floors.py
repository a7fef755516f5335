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
from spectral_diff.engine import fft, noise, pool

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

    def copy():
        out = np.empty_like(flat)
        pool.each(lambda part: np.copyto(out[part], flat[part]), pool.blocks(len(flat), 1 << 18))

    forward, inverse, drawn, recursion, copied = race(
        lambda: fft.forward(stack, float),
        lambda: fft.inverse(spectra, shape, overwrite=True),
        lambda: noise.white(noise.Streams(0), 0, stack.shape),
        lambda: pool.each(lambda _: chain.step.recursion(lam, lam, 0.01, chain.table), range(64)),
        copy,
    )
    recursion *= spectra.shape[1] / (64 * len(lam))
    return {"fft": (forward + inverse) / 2, "noise": drawn, "recursion": recursion, "copy": copied}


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
