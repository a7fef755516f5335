"""Peak memory and growth of the time, for a prior, a problem, a law and a sample."""

import json
import subprocess
import sys

import numpy as np
import psutil

import spectral_diff as sd
from bench.common import duration, peak_memory, seconds, table

CASES = [(n, n, "float64") for n in (1024, 2048, 4096, 8192, 16384)]
CASES += [(4096, 4096, "float32"), (4096, 4096, 3, "float64")]


def job(image):
    prior = sd.Gaussian.from_texture(image, -1 if image.ndim == 3 else None)
    return sd.CGDM().law(sd.Problem(prior, sd.psf.gaussian(1.5), 0.04), image).sample()


def one_case(*shape, dtype):
    rng = np.random.default_rng(0)
    job(rng.random((300, 300, *shape[2:]), dtype))
    before = psutil.Process().memory_info().rss
    image = rng.random(shape, dtype)
    time = seconds(lambda: job(image))
    peak = peak_memory()
    return [duration(time), peak / 2**30, (peak - before) / image.nbytes]


def measure():
    rows = []
    for case in CASES:
        line = [sys.executable, "-m", "bench.memory", *map(str, case)]
        figures = json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)
        rows.append(["×".join(map(str, case[:-1])), case[-1], *figures])
    yield (
        "memory",
        table(["Image", "Type", "Time", "Peak, GiB", "Peak, in images"], rows),
    )


if __name__ == "__main__":
    print(json.dumps(one_case(*map(int, sys.argv[1:-1]), dtype=sys.argv[-1])))
