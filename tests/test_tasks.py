"""`spectral-diff compare --task`."""

import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
from cases import close
from files import run
from typer.testing import CliRunner

import spectral_diff as sd
from spectral_diff.commands import tasks
from spectral_diff.commands.cli import app


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", ["sr:4", "inpaint:0.7", "box:4", "colourise", "demosaic"])
def test_each_task_writes_the_tables_and_pictures(task):
    printed = run(
        f"compare --task {task} --crop {8 if 'box' in task else 16} --steps 20 --out study"
    )
    assert len(list(Path("study").iterdir())) == 10
    rows = json.loads(Path("study/report.json").read_text("utf-8"))
    assert [row["name"] for row in rows] == ["DPS", "PiGDM", "CGDM"]
    assert rows[0]["operator"] in printed
    assert not rows[0]["diverged"]


def test_super_resolution_is_bicubic_and_exact(grass):
    run("compare --task sr:2 --crop 32 --steps 50 --alpha 0.01 --average --out study")
    prior = sd.Gaussian.from_texture(grass[240:272, 240:272])
    operator = sd.ops.Decimate(2) @ sd.ops.Blur(sd.psf.bicubic(2))
    sampler = sd.PiGDM(schedule=sd.Schedule.linear().respace(50))
    (expected,) = sd.compare(sd.Problem.from_operator(prior, operator, 0.04), sampler)
    close(json.loads(Path("study/report.json").read_text("utf-8"))[1]["w2"], expected.w2)


def test_a_crop_of_the_shipped_texture_is_told(monkeypatch):
    monkeypatch.setattr(tasks, "PATIENCE", 0.01)
    result = CliRunner().invoke(app, ["compare", "--task", "box:6"])
    assert "a 12×12 crop (--crop) and 100 steps" in result.stderr
    assert "12×12, σ" in result.stdout


def test_mistakes_are_explained():
    iio.imwrite("odd.png", np.random.default_rng(0).integers(0, 255, (30, 45), np.uint8))
    run("compare odd.png --task sr:4", error="28×44 or 32×48")
    run("compare odd.png --task colourise", error="needs an RGB image")
    run("compare odd.png --task box:30", error="wider than the box")
    run("compare --task box:16 --crop 512", error="Use --crop")
    for task in ("sr", "sr:2.5", "sharpen", "deblur:2"):
        run(f"compare --task {task}", error="such as sr:4")
    run("compare --task inpaint:70", error="from 0.015625 to 0.984375")


def test_samplers_are_chosen_by_name():
    run("compare --task sr:2 --crop 16 --samplers DDNM+,heun --samplers daps --nfe 20 --out study")
    rows = json.loads(Path("study/report.json").read_text("utf-8"))
    assert [(x["name"], x["nfe"]) for x in rows] == [
        ("DDNM+", 20),
        ("Heun (CGDM)", 19),
        ("DAPS", 20),
    ]
    assert "PnP-Flow" in run("compare --crop 16 --samplers all --steps 5")
    run("compare --samplers ddrm,mine", error="or all; got 'mine'")
    run("compare --samplers ddrm --alpha 1", error="does not name dps")
    run("compare --steps 5 --nfe 5", error="Pass one")
