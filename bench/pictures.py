"""The pictures in docs/."""

from pathlib import Path

import numpy as np
from skimage import data

import spectral_diff as sd
from bench.common import deblurring
from bench.restoration import photographed

FOLDER = Path(__file__).parents[1] / "docs" / "images"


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
        "curves": sd.plot.curves(report),
        "frequencies": sd.plot.frequency_map(report),
        "audit": sd.plot.audit(sd.audit(problem, v, sd.DiffPIR().law(problem, v).sample(8, rng=0))),
        "deblur": sd.plot.deblurred(sd.deblur(image, psf, -1), image),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(FOLDER / f"{name}.png", dpi=85, bbox_inches="tight")
    yield "pictures", ", ".join(figures)
