"""Every shipped sampler's exact error, by task and by budget, with its defaults and tuned."""

import contextlib
import itertools
import math
import sys
from concurrent.futures import ProcessPoolExecutor

import matplotlib.pyplot as plt
from skimage import data

import spectral_diff as sd
from bench.blocks import SIGMA, shrink, tile
from bench.common import estimate, figure, table, texture
from bench.pictures import FOLDER
from spectral_diff.commands.samplers import SAMPLERS

SIDE = 32
BUDGETS = 20, 100, 1000
TRAINED = 0.01, 158  # the levels that the usual networks know
TASKS = {
    "deblurring": sd.ops.Blur(sd.psf.gaussian(1.5)),
    "super-resolution": shrink(4),
    "inpainting": tile(0.7, 4),
    "colourisation": sd.ops.Mix([0.299, 0.587, 0.114]),
}


def problem_of(task):
    """The problem on [−1, 1], and an observation."""
    if task == "colourisation":
        image = data.chelsea()[100 : 100 + SIDE, 160 : 160 + SIDE] / 255
        prior = sd.Gaussian.from_texture(image, -1, smoothing=2)
    else:
        prior = sd.Gaussian.from_texture(texture((SIDE, SIDE)))
    problem = sd.Problem.from_operator(prior, TASKS[task], SIGMA)
    v = problem.observe(prior.sample(rng=0), rng=1)
    return sd.convert(problem, v, source=(0, 1), target=(-1, 1))


def ranges(default):
    """Each real parameter's limits, cut down to a factor of 300 from its default.

    Far beyond that lie corners, such as a step of 1e-20, in which a search is trapped.
    """
    found = {}
    for name, (value, (low, high)) in default.tunable().items():
        near = high == math.inf and not isinstance(default, sd.DPS)
        found[name] = (value / 300, value * 300) if near else (low, high)
    return found


def tuned(default, earlier, problem, budget):
    """The best that is met on the way: its parameters are tuned, then its levels, then those again.

    Where the defaults are unusable, the levels also go first. They are not tuned at the largest
    budget, where each try is slow.
    """
    start = default.replace(solver=sd.DDIM(1)) if isinstance(default, sd.Guided) else default

    def parameters(x):
        return sd.tune(x, problem, ranges(start))

    def levels(x):
        return sd.tune_schedule(x, problem, len(x.schedule), sigma_range=TRAINED)

    def after(stage, x):
        with contextlib.suppress(sd.DivergenceError):  # no safe setting: a later stage may find one
            x = stage(x)
        return x.with_budget(budget) if isinstance(x, sd.zoo.PnPDM) else x  # its count has changed

    def cost(x):
        (row,) = sd.compare(problem, x)
        return row.diverged or row.blows_up, row.w2

    found = [after(parameters, x) for x in (start, *earlier)]
    if budget < BUDGETS[-1]:
        unusable = cost(start)[0] or cost(start)[1] > problem.prior.mean.size**0.5 / 4
        for x in [min(found, key=cost), *[start] * unusable]:
            found.append(after(levels, x))
            found.append(after(parameters, found[-1]))
    return min([default, *earlier, *found], key=cost)


def rows_of(task, name):
    """For each budget, the results with the defaults and tuned."""
    sd.set_threads(1)
    problem, _ = problem_of(task)
    rows, best = [], None
    for budget in BUDGETS:
        default = SAMPLERS[name]().with_budget(budget)
        best = tuned(default, [best.with_budget(budget)] if best else [], problem, budget)
        rows.append(sd.compare(problem, [default, best], calibration=True))
        print(task, budget, best, [x.w2 for x in rows[-1]], file=sys.stderr, flush=True)
    return rows


def released_dps(task):
    """It has no law, so its error for one observation is estimated from runs."""
    sd.set_threads(1)
    problem, v = problem_of(task)
    cells = ["Released DPS"]
    for budget in BUDGETS:
        sampler = sd.ReleasedDPS().with_budget(budget)
        found = sd.audit(problem, v, (sampler.run(problem, v, rng=seed) for seed in range(16)))
        cells += [estimate(found, 1000 / problem.prior.mean.size**0.5), "–"]
    return cells


def cell(row):
    if row.diverged:
        return "diverges"
    return f"{figure(1000 * row.w2_per_pixel)}{'†' * row.blows_up} ({row.coverage:.0%})"


def draw(results):
    picture, axes = plt.subplots(
        len(TASKS), 2, figsize=(11, 14), sharey="row", layout="constrained"
    )
    for (task, by_sampler), pair in zip(results.items(), axes, strict=True):
        for i, (axis, kind) in enumerate(zip(pair, ("defaults", "tuned"), strict=True)):
            sd.plot.budgets([report[i] for reports in by_sampler for report in reports], ax=axis)
            axis.set_title(f"{task}: {kind}")
            axis.get_legend().remove()
    names = [reports[0][0].name for reports in by_sampler]
    picture.legend(axis.lines, names, loc="outside upper center", ncols=5, frameon=False)
    picture.savefig(FOLDER / "ranking.png", dpi=85, bbox_inches="tight")


def measure():
    with ProcessPoolExecutor() as pool:
        cases = itertools.product(TASKS, SAMPLERS)
        found = pool.map(rows_of, *zip(*cases, strict=True))
        estimates = dict(zip(TASKS, pool.map(released_dps, TASKS), strict=True))
        results = {task: list(itertools.islice(found, len(SAMPLERS))) for task in TASKS}
    draw(results)
    headings = ["Sampler", *(f"{n}{kind}" for n in BUDGETS for kind in ("", ", tuned"))]
    for task, by_sampler in results.items():
        by_sampler.sort(key=lambda reports: reports[1][1].w2)
        rows = [[x[0][0].name, *(cell(row) for report in x for row in report)] for x in by_sampler]
        yield f"ranking-{task}", table(headings, [*rows, estimates[task]])
