import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import close

import spectral_diff as sd

NAME = r"_$\nonsense$"


@pytest.fixture(autouse=True)
def _headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    ("shape", "axis"), [((64,), None), ((24, 20), None), ((3, 20, 20), 0), ((6, 8, 8), None)]
)
def test_every_picture_draws_with_names_as_text(shape, axis):
    prior = sd.Gaussian.from_texture(np.random.default_rng(0).random(shape), axis)
    problem = sd.Problem(prior, sd.psf.disc(1, len(shape) - (axis is not None)), 0.05)
    v, samplers = problem.observe(prior.sample(rng=0), rng=1), [sd.CGDM(name=NAME), sd.DPS(1e3)]
    report, law = (
        sd.compare(problem, samplers, v, curves=True, maps=True),
        samplers[0].law(problem, v),
    )
    named = [
        sd.plot.curves(report), sd.plot.profile(report), sd.plot.frequency_map(report),
        sd.plot.budgets(report),
        sd.plot.gallery(problem.posterior(v), {NAME: law}, truth=v, observation=v),
    ]  # fmt: skip
    for figure in named:
        assert any(NAME in text.get_text() for text in figure.findobj(plt.Text))
    others = (
        sd.plot.audit(sd.audit(problem, v, law.sample(3, rng=0))),
        sd.plot.deblurred(sd.deblur(v, problem.psf, axis), v),
    )
    for figure in (*named, *others):
        figure.canvas.draw()


def test_curves_go_on_the_given_axes_and_stay_in_view(problem):
    figure, ax = plt.subplots()
    report = sd.compare(
        problem, [sd.tune_weight(sd.DPS(), problem, safe=False), sd.CGDM()], curves=True
    )
    assert sd.plot.curves(report, ax=ax) is figure
    close(ax.lines[1].get_ydata(), report[1].curve)
    assert ax.get_yscale() == "log"
    assert ax.get_ylim()[0] < report[1].w2 < report[0].w2 < ax.get_ylim()[1] < 1e6
    with pytest.raises(ValueError, match="maps=True"):
        sd.plot.frequency_map(report)


def test_budgets_join_the_rows_of_one_name(problem):
    reports = [sd.compare(problem, [sd.DAPS().with_budget(n), sd.DPS(1e3)]) for n in (50, 10)]
    own, diverged = sd.plot.budgets(reports).axes[0].lines
    close(own.get_xydata(), [[10, reports[1][0].w2], [50, reports[0][0].w2]])
    assert np.isnan(diverged.get_ydata()).all()
