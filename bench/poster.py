"""The three conclusions of Pierret and Galerne's poster, put to the test."""

import itertools
from collections import Counter
from functools import partial

import numpy as np
from skimage import data

import spectral_diff as sd
from bench.common import deblurring, duration, race, table
from bench.steps import matrices
from spectral_diff import dense

TEXTURES = {name: getattr(data, name)()[:256, :256] / 255 for name in ("grass", "gravel", "brick")}
TEXTURES["wood (colour)"] = data.coffee()[:256, 472:] / 255
PSFS = [sd.psf.gaussian(1.5), sd.psf.bicubic(4), sd.psf.shake(15, 0)]
SIGMAS = [2 / 255, 10 / 255, 30 / 255]
UNITS = {"[0, 1]": (0, 1), "[−1, 1]": (-1, 1), "0–255": (0, 255)}


def one_case(image, psf, sigma, units):
    """The rows of DPS at its best weight, ΠGDM, CGDM and DPS at α = 1, and the first's limits."""
    problem = sd.Problem(
        sd.Gaussian.from_texture(image, -1 if image.ndim == 3 else None), psf, sigma
    )
    problem = sd.convert(problem, image, source=(0, 1), target=units, data_range=1)[0]
    tuned = sd.tune_weight(sd.DPS(), problem, safe=False)
    return sd.compare(problem, [tuned, sd.PiGDM(), sd.CGDM(), sd.DPS(1)]), sd.stability(
        tuned, problem
    )


def order(report):
    ranked = sorted(report.rows[:3], key=lambda row: row.w2_support)
    return " < ".join(row.name for row in ranked).replace("Pi", "Π")


def errors():
    cases = {
        (units, name): [one_case(image, *x, ends) for x in itertools.product(PSFS, SIGMAS)]
        for units, ends in UNITS.items()
        for name, image in TEXTURES.items()
    }
    orders = [
        x for x, _ in Counter(order(r) for found in cases.values() for r, _ in found).most_common()
    ]
    rows = [
        [
            *key,
            *(sum(order(r) == x for r, _ in found) for x in orders),
            sum(r[1].diverged for r, _ in found),
        ]
        for key, found in cases.items()
    ]
    yield "poster-order", table(["Units", "Texture", *orders, "ΠGDM diverges"], rows)

    rows = []
    for units in UNITS:
        reports, limits = zip(*(x for name in TEXTURES for x in cases[units, name]), strict=True)
        shares = [
            np.median(
                [(r[i].bias_support / r[i].w2_support) ** 2 for r in reports if not r[i].diverged]
                or np.nan
            )
            for i in range(3)
        ]
        rows.append([
            units,
            *(f"{x:.0%}" if np.isfinite(x) else "–" for x in shares),
            f"{sum(r[3].diverged for r in reports)} of {len(reports)}",
            f"{sum(x.cliff_share > 0.9 for x in limits)} of {len(limits)}",
            float(np.median([x.cliff_weight / x.safe_weight for x in limits])),
        ])  # fmt: skip
    headings = ["Units", *(f"Bias share, {x}" for x in ("DPS", "ΠGDM", "CGDM"))]
    yield (
        "poster-bias",
        table(
            [*headings, "α = 1 diverges", "Best α within 10% of the cliff", "Cliff over safe α"],
            rows,
        ),
    )


def times():
    samplers = sd.DPS(0.01), sd.PiGDM(), sd.CGDM()
    (large, v), (small, w) = deblurring(512), deblurring(32)
    explicit, flat = matrices(small), w.ravel()
    jobs = {
        "Fourier: the law, 512²": lambda s: s.law(large, v),
        "Fourier: `run`, 512²": lambda s: s.run(large, v),
        "Dense: one step, 32²": lambda s: dense.step(
            dense.Sampler(s.name), explicit, flat, flat, 500, flat
        ),
    }
    rows = []
    for job, call in jobs.items():
        found = race(*(partial(call, s) for s in samplers), rounds=15)
        rows.append([job, *(f"{duration(x)} ({x / found[0]:.2f}×)" for x in found)])
    yield "poster-time", table(["Job", "DPS", "ΠGDM", "CGDM"], rows)


def measure():
    yield from errors()
    yield from times()
