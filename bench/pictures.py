"""The pictures in docs/."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import spectral_diff as sd
from bench.blocks import observed, shrink, tile
from bench.common import deblurring, texture
from bench.photos import photographed

FOLDER = Path(__file__).parents[1] / "docs" / "images"


def tasks():
    """A row for each task: the observation, then a sample of the posterior and of each law."""
    grass = sd.Gaussian.from_texture(texture((96, 96)))
    cat = sd.Gaussian.from_texture(data.chelsea()[102:198, 180:276] / 255, -1)
    rows = {
        "deblurring": (grass, sd.ops.Blur(sd.psf.gaussian(1.5))),
        "super-resolution ×4": (grass, shrink(4)),
        "inpainting, 70% hidden": (grass, tile(0.7)),
        "colourisation": (cat, sd.ops.Mix([0.299, 0.587, 0.114])),
    }
    figure, axes = plt.subplots(len(rows), 5, figsize=(10, 8.8), layout="constrained")
    for row, (name, (prior, operator)) in zip(axes, rows.items(), strict=True):
        problem, v = observed(prior, operator)
        samplers = [sd.tune_weight(sd.DPS(), problem), sd.PiGDM(), sd.CGDM()]
        panels = {"observation": v, "exact posterior": problem.posterior(v).sample(rng=2)}
        for sampler, result in zip(samplers, sd.compare(problem, samplers, v), strict=True):
            title = f"{sampler.name}: W₂ = {result.w2:.2f}"
            panels[title] = sampler.law(problem, v).sample(rng=2)
        for axis, (title, image) in zip(row, panels.items(), strict=True):
            axis.imshow(np.clip(image, 0, 1), "gray", vmin=0, vmax=1, interpolation="nearest")
            axis.set(title=title, xticks=[], yticks=[])
        row[0].set_ylabel(name, fontsize="large")
    return figure


def measure():
    problem, v = deblurring(512)
    samplers = [sd.tune_weight(sd.DPS(), problem), sd.PiGDM(), sd.CGDM()]
    report, laws = (
        sd.study(problem, samplers, v).report,
        {x.name: x.law(problem, v) for x in samplers},
    )
    image = photographed(data.chelsea()[30:270, 90:360] / 255, psf := sd.psf.shake(21, 0), 0.01)[1]
    image[150:180, 40:70] = np.nan
    figures = {
        "gallery": sd.plot.gallery(
            problem.posterior(v), laws, truth=problem.prior.sample(rng=0), observation=v, zoom=96
        ),
        "tasks": tasks(),
        "curves": sd.plot.curves(report),
        "frequencies": sd.plot.frequency_map(report),
        "audit": sd.plot.audit(sd.audit(problem, v, sd.DiffPIR().law(problem, v).sample(8, rng=0))),
        "deblur": sd.plot.deblurred(sd.deblur(image, psf, -1), image),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(FOLDER / f"{name}.png", dpi=85, bbox_inches="tight")
    yield "pictures", ", ".join(figures)
