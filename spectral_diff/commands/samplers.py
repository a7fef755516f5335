"""The samplers that `spectral-diff compare` knows by name."""

from collections.abc import Callable

import spectral_diff as sd

SAMPLERS: dict[str, Callable[[], sd.Linear]] = {
    "dps": sd.DPS,
    "pigdm": sd.PiGDM,
    "cgdm": sd.CGDM,
    "diffpir": sd.DiffPIR,
    "ddrm": sd.DDRM,
    "ddnm": sd.DDNM,
    "daps": sd.DAPS,
    "dds": sd.zoo.DDS,
    "red-diff": sd.zoo.REDdiff,
    "pnp-dm": sd.zoo.PnPDM,
    "pnp-flow": sd.zoo.PnPFlow,
    "score-ald": sd.zoo.ScoreALD,
    "predictor-corrector": sd.zoo.PredictorCorrector,
    "heun": sd.zoo.Heun,
    "dpm-solver-2m": sd.zoo.DPMSolver2M,
}
NAMED_SAMPLERS = f"{', '.join(SAMPLERS)}, or all"


def named(lists: list[str]) -> list[sd.Linear]:
    """The samplers in some lists of names, which commas separate. Case and punctuation are free."""
    makers = {_letters(name): [make] for name, make in SAMPLERS.items()}
    makers["all"] = list(SAMPLERS.values())
    chosen = []
    for name in ",".join(lists).split(","):
        if _letters(name) not in makers:
            raise ValueError(f"--samplers takes some of {NAMED_SAMPLERS}; got {name!r}.")
        chosen += makers[_letters(name)]
    return [make() for make in dict.fromkeys(chosen)]


def weighted(sampler: sd.Linear, problem: sd.Problem, alpha: float | None, safe: bool) -> sd.Linear:
    """DPS with the weight given, or else its best. Any other sampler as it is."""
    if not isinstance(sampler, sd.DPS):
        return sampler
    return (
        sd.tune_weight(sampler, problem, safe=safe)
        if alpha is None
        else sampler.replace(alpha=alpha)
    )


def work(samplers: list[sd.Linear]) -> int:
    """About the steps at which the three guided samplers, with DPS's tuning, would take as long."""
    guided = max((x.nfe for x in samplers if isinstance(x, sd.Guided)), default=0)
    return guided + sum(x.nfe for x in samplers if not isinstance(x, sd.Guided)) // 3


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
