"""The exact errors of DPS, ΠGDM and CGDM on each task, and what each feature costs there."""

import numpy as np
from skimage import data

import spectral_diff as sd
from bench.blocks import SIGMA, observed, shrink, tile
from bench.common import duration, race, table, texture


def box(side, width):
    seen = np.ones((width, width), bool)
    middle = slice((width - side) // 2, (width + side) // 2)
    seen[middle, middle] = False
    return sd.ops.Mask(seen)


def errors():
    grass = texture((128, 128))
    cat = data.chelsea()[86:214, 164:292] / 255
    tasks = {
        "Gaussian blur of 1.5 pixels": (grass, sd.ops.Blur(sd.psf.gaussian(1.5))),
        "Bicubic ×2": (grass, shrink(2)),
        "Bicubic ×4": (grass, shrink(4)),
        "8×8 tile, 70% hidden": (grass, tile(0.7)),
        "An 8² box in 16²": (grass[:16, :16], box(8, 16)),
        "Gaussian blur, in colour": (cat, sd.ops.Blur(sd.psf.gaussian(1.5))),
        "Colourisation": (cat, sd.ops.Mix([0.299, 0.587, 0.114])),
    }
    for task, (image, operator) in tasks.items():
        prior = sd.Gaussian.from_texture(image, -1 if image.ndim == 3 else None)
        problem = sd.Problem.from_operator(prior, operator, SIGMA)
        dps = sd.tune_weight(sd.DPS(), problem)
        report = sd.compare(problem, [dps, sd.PiGDM(), sd.CGDM()])
        per_value = [1000 * row.w2_support / image.size**0.5 for row in report]
        order = " < ".join(row.name for row in sorted(report, key=lambda row: row.w2_support))
        yield [task, dps.alpha, *per_value, order.replace("Pi", "Π")]


def costs():
    grey = sd.Gaussian.from_texture(texture((256, 256), "gravel"))
    colour = sd.Gaussian.from_texture(data.astronaut()[:256, 128:384] / 255, -1)
    problems = [
        observed(grey, shrink(4)),
        observed(colour, sd.ops.Mix([0.299, 0.587, 0.114])),
        observed(grey, tile(0.7)),
    ]
    schedule = sd.Schedule.linear().respace(50)
    cgdm = sd.CGDM(schedule=schedule)
    jobs = {
        "`posterior(v).sample()`": lambda p, v: p.posterior(v).sample(),
        "`law(v).sample()`": lambda p, v: cgdm.law(p, v).sample(),
        "`run`": lambda p, v: cgdm.run(p, v),
        "`compare`": lambda p, v: sd.compare(p, cgdm, v),
        "`compare` with curves": lambda p, v: sd.compare(p, cgdm, v, curves=True),
        "`stability_limit`": lambda p, v: sd.stability_limit(cgdm, p),
        "`tune_weight`": lambda p, v: sd.tune_weight(sd.DPS(schedule=schedule), p),
        "8 samples and their `audit`": lambda p, v: sd.audit(p, v, p.posterior(v).sample(8)),
    }
    for name, job in jobs.items():
        times = [race(lambda f=job, x=x: f(*x), rounds=3, budget=1)[0] for x in problems]
        yield [name, *map(duration, times)]


def measure():
    yield "tasks", table(["Task", "DPS's α", "DPS", "ΠGDM", "CGDM", "Order"], errors())
    headings = ["256², 50 steps", "Grey ×4", "Colourisation", "8×8 tile, 70% hidden"]
    yield "task-costs", table(headings, costs())
