import math
import pickle
import random
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import numba
import numpy as np
import pytest
from cases import close
from numba.core import event

import spectral_diff as sd

SHORT = sd.Schedule.linear().respace(40)
PRELUDE = "import math, numpy as np, spectral_diff as sd\n"


def typed(source, **names):
    """The scope of code typed at a prompt, which has no file."""
    scope = {"__name__": "__main__", **names}
    exec(PRELUDE + source, scope)
    return scope


def w2(problem, sampler):
    return sd.compare(problem, sampler)[0].w2


def test_own_rules_get_everything(problem, v):
    def cgdm(lam, g, sigma2, t):
        lam_t = t.abar * lam + 1 - t.abar
        jacobian, root = math.sqrt(t.abar) * lam / lam_t, math.sqrt(1 - t.beta)
        gain = t.c * jacobian / ((1 - t.abar) * g * lam / lam_t + sigma2)
        a = (1 - t.beta * (1 / lam_t + gain * jacobian * g)) / root
        return a, t.beta * gain / root, np.sqrt(t.beta)

    weights = np.linspace(0.5, 1, 40)
    own = sd.Affine(cgdm, params={"c": weights}, schedule=SHORT, start=lambda *_: (0, 0, 0, 1))
    built_in = sd.CGDM(weight=weights, schedule=SHORT)
    assert sd.wasserstein(own.law(problem, v), built_in.law(problem, v)) < 1e-9
    close(own.run(problem, v, rng=0), built_in.run(problem, v, rng=0))
    close(*(row.curve for row in sd.compare(problem, [own, built_in], curves=True)))


def test_a_rule_is_compiled_once(problem):
    source = "def rule(lam, g, sigma2, t): return t.scale * t.u * g + sigma2"
    sampler = sd.Guided(typed(source)["rule"], params={"scale": 1})
    close(w2(problem, sampler), w2(problem, sd.PiGDM()))
    with event.install_recorder("numba:compile") as recorder:
        other = sd.Guided(typed(source)["rule"], params={"scale": np.full(40, 2)}, schedule=SHORT)
        for changed in (other, sampler.replace(scale=3, weight=0.5, solver=sd.DDIM(1))):
            assert w2(problem, changed) != w2(problem, sampler)
    assert not recorder.buffer


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("K = 10\ndef rule(lam, g, s, t): return K * s", "K = 20"),
        ("K = np.array([10.])\ndef rule(lam, g, s, t): return K[0] * s", "K[0] = 20"),
        ("def k(): return 10\ndef rule(lam, g, s, t): return k() * s", "def k(): return 20"),
        ("K = 10\n@njit\ndef k(): return K\ndef rule(lam, g, s, t): return k() * s", "K = 20"),
        ("import numba\nk = numba.vectorize(lambda x: 10 * x)\nrule = lambda lam, g, s, t: k(s)",
         "k = numba.vectorize(lambda x: 20 * x)"),
        ("K = 10\nrule = lambda lam, g, s, t: K * s\nrule.__module__ = sd.DPS.__module__",
         "K = 20"),
        ("def k(): return 10\nrule = lambda lam, g, s, t, k=k: k() * s",
         "k.__code__ = (lambda: 20).__code__"),
        ("config.K = 10\ndef rule(lam, g, s, t): return config.K * s", "config.K = 20"),
        ("def rule(lam, g, s, t, k=10): return k * s", "rule.__defaults__ = (20,)"),
        ("rule = (lambda k: lambda lam, g, s, t: k * s)(10)",
         "rule.__closure__[0].cell_contents = 20"),
        ("def rule(lam, g, s, t): return 10 * s",
         "rule.__code__ = (lambda l, g, s, t: 20 * s).__code__"),
    ],
)  # fmt: skip
def test_a_changed_rule_never_runs_stale(problem, source, change):
    scope = typed(source, njit=numba.njit, config=ModuleType("config"))
    sampler = sd.Guided(scope["rule"])
    close(w2(problem, sampler), w2(problem, sd.DPS(1 / 10)))
    exec(change, scope)
    close(w2(problem, sampler), w2(problem, sd.DPS(1 / 20)))
    close(w2(problem, pickle.loads(pickle.dumps(sampler))), w2(problem, sd.DPS(1 / 20)))


def test_a_rule_from_a_prompt_runs_in_another_process(problem):
    scope = typed("K = 2\ndef half(x): return x / K\nrule = lambda lam, g, s, t: half(t.u) * g + s")
    sampler = sd.Guided(scope["rule"])
    code = "import pickle, sys, spectral_diff as sd; print(sd.compare(*pickle.load(sys.stdin.buffer))[0].w2)"  # noqa: E501
    sent = pickle.dumps((problem, sampler))
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True)
    close(float(done.stdout), w2(problem, sampler))


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        (sd.Guided, "return open('x')", "cannot be compiled.*open"),
        (sd.Guided, "return t.alpha_bar", "alpha_bar.*t has: abar"),
        (sd.Guided, "return missing * g", "missing"),
        (sd.Guided, "return g, g", "must return"),
        (sd.Affine, "return 1.0, 2.0", "a, b, c"),
        (sd.Guided, "return (sigma2,)", "must return"),
        (sd.Guided, "return TEN[int(t.step)]", "past the end"),
        (sd.Affine, "pass", "a, b, c"),
        (sd.Guided, "return g - 0.5", "above zero"),
        (sd.Guided, "return lam", "returned 0.0 at t = 40"),
        (sd.Guided, "return -1.0 if t.step == 7 else 1.0", "at t = 7"),
        (sd.Guided, "return math.sqrt(g - 0.5)", "above zero"),
        (sd.Affine, "return 0.5, 0.0, math.sqrt(g - 0.5)", "finite"),
    ],
)
def test_a_faulty_rule_gets_a_short_error(problem, v, kind, body, message):
    scope = typed(f"def mine(lam, g, sigma2, t): {body}", TEN=np.ones(10))
    sampler = kind(scope["mine"], schedule=SHORT)
    calls = [lambda: sampler.law(problem, v), lambda: sd.compare(problem, sampler)]
    for call in calls + [lambda: sd.stability_limit(sampler, problem)] * (kind is sd.Guided):
        with pytest.raises(sd.RuleError, match=message) as caught:
            call()
        assert "`mine`" in str(caught.value)
        assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return t.u * g + sigma2 + 10**-K", "integer arithmetic"),
        ("return sigma2 + N**7 / 1e21", "integer arithmetic"),
        ("return sigma2 + (pow(10, -K) if t.step == 7 else 0)", "integer arithmetic"),
        ("return sigma2 + (twice(N**6) * 5 / 1e19 if t.step == 7 else 0)", "integer arithmetic"),
        ("return sigma2 + (1 << int(t.step) + 30) / 1e21", "integer arithmetic"),
        ("return sigma2 + abs(int(1e30 * g)) / 1e30", "integer arithmetic"),
        ("return sigma2 + abs(N // (int(t.step) - 7))", "integer arithmetic"),
        ("\n n = N\n for _ in range(7): n *= N\n return sigma2 + abs(n) / 1e24", "integer"),
        ("return sigma2 + BYTES[1] * BYTES[1]", "in Python, but"),
        ("return sigma2 + np.random.rand()", "random numbers"),
        ("return sigma2 + (draw() if t.step == 7 else 0)", "random numbers"),
        ("return sigma2 + RNG.random()", "cannot be compiled"),
        ("\n if t.step != 7: extra = t.u\n return sigma2 + extra", "UnboundLocalError.* t = 7"),
        ("return max(sigma2, math.sqrt(g - 0.5))", "raises ValueError"),
        ("return sigma2 + math.exp(math.log(abs(t.step - 7)))", "raises ValueError.* t = 7"),
        ("\n if t.step != 7: k = 1\n return sigma2 + k", "UnboundLocalError.* t = 7"),
        ("return sigma2 + (N >> int(t.step) + 60)", "integer arithmetic"),
    ],
)
def test_a_rule_that_would_differ_from_python_is_refused(problem, v, body, message):
    names = {"K": 2, "N": 1000, "BYTES": np.uint8([3, 200]), "draw": random.random}
    source = f"def twice(n): return 2 * n\ndef mine(lam, g, sigma2, t): {body}"
    scope = typed(source, RNG=np.random.default_rng(0), **names)
    sampler = sd.Guided(scope["mine"], schedule=SHORT)
    for call in (sampler.law, sampler.run):
        with pytest.raises(sd.RuleError, match=f"`mine`.*{message}"):
            call(problem, v)


def test_a_start_rule_is_held_to_python_too(problem, v):
    start = typed("K = 2\ndef mine(lam, g, sigma2, t): return 0, 0, 0, 1 + 10**-K")["mine"]
    with pytest.raises(sd.RuleError, match="start rule `mine` has integer"):
        sd.CGDM(start=start).law(problem, v)


@pytest.mark.parametrize(
    "factor",
    [
        "1 + 10.0**-K + float(N) ** 7 / 1e21",
        "2 + (-1) ** -int(t.step) + N**K // 7 % 3 + (1 << K) - round(t.u)",
        "2 + ((t.step > 5) + (t.step > 10)) - (t.step > 900)",
        "1 + math.floor(t.step / 49)",  # 49 · (1/49) is below 1
        "1 if t.step / N <= 0.7 else 9",  # 700 · (1/1000) is above 0.7
        "1 + ((1e30 * t.u + 1) - 1e30 * t.u)",
    ],
)
def test_a_rule_computes_what_python_does(problem, factor):
    rule = typed(f"def mine(lam, g, s, t): return 50 * s * ({factor})", K=2, N=1000)["mine"]
    levels = 1 - sd.Schedule.linear().abar
    steps = [SimpleNamespace(step=i + 1.0, u=u) for i, u in enumerate(levels.tolist())]
    weights = [1 / rule(0.0, 0.0, 1.0, t) for t in steps]
    close(w2(problem, sd.Guided(rule)), w2(problem, sd.DPS(weights)))


def test_annotations_are_never_evaluated(problem):
    def rule(lam: float, g: float, sigma2: float, t: OnlyForTypeCheckers) -> float:  # noqa: F821
        return t.u * g + sigma2

    own, built_in = sd.compare(problem, [pickle.loads(pickle.dumps(sd.Guided(rule))), sd.PiGDM()])
    close(own.w2, built_in.w2)


def test_malformed_rules_and_params_are_refused():
    with pytest.raises(TypeError, match="plain function"):
        sd.Guided(lambda lam, g: g)
    with pytest.raises(ValueError, match="'abar'"):
        sd.Guided(lambda *_: 1.0, params={"abar": 1})
    with pytest.raises(ValueError, match="1000 steps"):
        sd.Guided(lambda *_: 1.0, params={"k": [1, 2]})
