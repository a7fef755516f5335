"""Audits of deepinv's samplers and of a loop on a diffusers scheduler."""

from deepinv.sampling import PiGDMDataFidelity

import spectral_diff as sd
from bench import peers
from bench.common import deblurring, estimate, table


def measure():
    (problem, v), count = deblurring(128), 64
    pigdm = peers.chain(PiGDMDataFidelity(), problem, v, 1000, count=count)
    ours = sd.PiGDM(schedule=peers.schedule(1000), solver=sd.DDIM(1))
    loop, twin = peers.diffusers_dps(problem, v, count, 100, 0.05)
    audits = [
        ("deepinv `DPS`", peers.deepinv_dps(problem, v, count, 1000), None),
        ("deepinv `DiffPIR`", peers.deepinv_diffpir(problem, v, count), None),
        ("deepinv ΠGDM", pigdm, None),
        ("deepinv ΠGDM", pigdm, ours),
        ("DPS on diffusers", loop, None),
        ("DPS on diffusers", loop, twin),
    ]
    rows = []
    for name, samples, reference in audits:
        found = sd.audit(problem, v, samples, reference=reference)
        against = "the posterior" if reference is None else f"`sd.{reference.name}`"
        rows.append([name, against, found.verdict, estimate(found), found.summary])
    yield "clients", table(["Sampler", "Against", "Verdict", "W₂", "Summary"], rows)
