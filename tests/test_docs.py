import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from typer.testing import CliRunner

import spectral_diff as sd
from spectral_diff.commands.cli import app

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(f"(?s)```{language}\n(.*?)```", page.read_text("utf-8"))


PAGES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.clients] * (page.stem == "clients"))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if blocks(page, "python")
]


@pytest.mark.parametrize("page", PAGES)
def test_examples_run(page, capsys):
    plt.switch_backend("agg")
    code = "\n".join(blocks(page, "python"))
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    plt.close("all")
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) >= code.count("print(")
    assert not re.search(r"\b(nan|inf)\b| object at 0x", printed)


def test_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/data/chelsea.png", "photo.png")
    for line in "".join(blocks(ROOT / "docs/commands.md", "console")).splitlines():
        result = CliRunner().invoke(app, line.split()[1:])
        assert result.exit_code == 0, result.output


def test_the_reference_and_the_version_are_complete():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in sd.__all__ if f"::: spectral_diff.{name}\n" not in reference] == []
    assert f"version: {sd.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
