"""Every sampler's error on a common problem, and what tuning and smoothing gain."""

import itertools

import numpy as np
from skimage import data

import spectral_diff as sd
from bench.common import deblurring, estimate, table


def gains(name, psf, sigma):
    problem = deblurring(512, name, psf, sigma)[0]
    weights = [
        sd.tune_weight(sd.DPS(), problem, per_step, safe=safe)
        for safe in (True, False)
        for per_step in (False, True)
    ]
    constant, varying, free_constant, free_varying = (x.w2 for x in sd.compare(problem, weights))
    even = sd.CGDM(schedule=sd.Schedule.linear().respace(50))
    schedules = sd.compare(problem, [even, sd.tune_schedule(sd.CGDM(), problem, 50)])
    image, errors = getattr(data, name)() / 255, []
    for smoothing in (0, 4):
        other = sd.Problem(
            sd.Gaussian.from_texture(image[:256, :256], smoothing=smoothing), psf, sigma
        )
        truth = image[256:, 256:]
        errors.append(np.mean((other.posterior(other.observe(truth, rng=0)).mean - truth) ** 2))
    return (
        constant / varying,
        schedules[0].w2 / schedules[1].w2,
        constant / free_constant,
        varying / free_varying,
        10 * np.log10(errors[0] / errors[1]),
    )


def measure():
    # The chains run on [−1, 1], as released. Distances are halved, back to [0, 1].
    problem, v = sd.convert(*deblurring(256), source=(0, 1), target=(-1, 1))
    listed = [
        sd.CGDM(),
        sd.PiGDM(),
        sd.tune_weight(sd.DPS(name="DPS, tuned weight"), problem),
        sd.tune_weight(sd.DPS(name="DPS, tuned per step"), problem, per_step=True),
    ]
    listed += [sd.DiffPIR(), sd.DDRM(), sd.DDNM(), sd.DAPS()]
    rows = [
        [x.label, x.steps, x.w2 / 2, x.bias / 2, x.spread / 2, x.psnr, f"{x.coverage:.1%}"]
        for x in sd.compare(problem, listed, v, calibration=True)
    ]
    found = sd.audit(problem, v, (sd.ReleasedDPS().run(problem, v, rng=seed) for seed in range(64)))
    rows.append(["Released DPS, estimated", 1000, estimate(found, 0.5), *"––––"])
    yield "samplers", table(["Sampler", "Steps", "W₂", "Bias", "Spread", "PSNR", "95% holds"], rows)

    psfs = sd.psf.gaussian(1.5), sd.psf.motion(9, 30), sd.psf.bicubic(4)
    found = np.array(
        [
            gains(*x)
            for x in itertools.product(("grass", "gravel", "brick"), psfs, (0.01, 0.04, 0.1))
        ]
    )
    low, middle, high = np.quantile(found, [0, 0.5, 1], axis=0)
    labels = [
        "DPS: weights per step over the best constant",
        "CGDM at 50 steps: tuned levels over even ones",
        "DPS's best constant: `safe=False` over the default",
        "DPS's weights per step: `safe=False` over the default",
    ]
    rows = [
        [label, *(f"{x[i]:.2f}×" for x in (low, middle, high))] for i, label in enumerate(labels)
    ]
    yield "tuning", table(["W₂ is lower by", "Least", "Median", "Most"], rows)
    yield (
        "smoothing",
        f"The gain is {low[-1]:.1f} to {high[-1]:.1f} dB, with a median of {middle[-1]:.1f}.",
    )
