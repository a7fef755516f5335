"""More published samplers, each as a `Traced` function. They work on every operator.

Their defaults are those of the released code, for images in [−1, 1]. Each class takes `schedule`
and `name`. In the functions, x stands for x₀ + s·n at the level s.
"""

from spectral_diff.zoo.flows import DPMSolver2M, Heun
from spectral_diff.zoo.langevin import PredictorCorrector, ScoreALD
from spectral_diff.zoo.plug_and_play import DDS, PnPDM, PnPFlow, REDdiff

__all__ = ["DDS", "DPMSolver2M", "Heun", "PnPDM", "PnPFlow", "PredictorCorrector", "REDdiff",
           "ScoreALD"]  # fmt: skip
