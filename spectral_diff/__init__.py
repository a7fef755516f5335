"""Exact errors of diffusion posterior samplers, and deblurring with error bars."""

import importlib
from types import ModuleType

from spectral_diff import dense, ops, zoo
from spectral_diff.analysis.audit.audit import Audit, assert_samples, audit
from spectral_diff.analysis.compare import Result, compare
from spectral_diff.analysis.study import Study, causes, study
from spectral_diff.analysis.sweep import Failure, sweep
from spectral_diff.analysis.table import Table
from spectral_diff.analysis.tuning.tune import tune, tune_schedule, tune_weight
from spectral_diff.backends.interface import DivergenceError, NonlinearError, RuleError
from spectral_diff.backends.tapes.model import Model
from spectral_diff.engine.pool import get_threads, set_threads
from spectral_diff.model import psf
from spectral_diff.model.distance import wasserstein
from spectral_diff.model.gaussian import Gaussian
from spectral_diff.model.problem import Problem
from spectral_diff.model.units import convert
from spectral_diff.restore.deblur import Deblurred, deblur, fit
from spectral_diff.restore.fitting.noise import Noise
from spectral_diff.restore.unseen.iteration import ConvergenceError
from spectral_diff.samplers.affine import Affine, exact_start
from spectral_diff.samplers.cliff import Stability, stability, stability_limit
from spectral_diff.samplers.guided import CGDM, DPS, Guided, PiGDM
from spectral_diff.samplers.linear import Linear, Solution
from spectral_diff.samplers.published import DAPS, DDNM, DDRM, DiffPIR
from spectral_diff.samplers.released_dps import ReleasedDPS
from spectral_diff.samplers.sampler import Sampler
from spectral_diff.samplers.schedule import Schedule
from spectral_diff.samplers.solvers import DDIM, DDPM
from spectral_diff.samplers.traced import Traced

__version__ = "0.1.0"
__all__ = [
    "CGDM",
    "DAPS",
    "DDIM",
    "DDNM",
    "DDPM",
    "DDRM",
    "DPS",
    "Affine",
    "Audit",
    "ConvergenceError",
    "Deblurred",
    "DiffPIR",
    "DivergenceError",
    "Failure",
    "Gaussian",
    "Guided",
    "Linear",
    "Model",
    "Noise",
    "NonlinearError",
    "PiGDM",
    "Problem",
    "ReleasedDPS",
    "Result",
    "RuleError",
    "Sampler",
    "Schedule",
    "Solution",
    "Stability",
    "Study",
    "Table",
    "Traced",
    "assert_samples",
    "audit",
    "causes",
    "compare",
    "convert",
    "deblur",
    "dense",
    "exact_start",
    "fit",
    "get_threads",
    "ops",
    "psf",
    "set_threads",
    "stability",
    "stability_limit",
    "study",
    "sweep",
    "tune",
    "tune_schedule",
    "tune_weight",
    "wasserstein",
    "zoo",
]


def __getattr__(name: str) -> ModuleType:
    """Load `plot` and `torch` at first use: they import matplotlib and PyTorch."""
    if name in ("plot", "torch"):
        return importlib.import_module(f"spectral_diff.{name}")
    raise AttributeError(f"module 'spectral_diff' has no attribute {name!r}")
