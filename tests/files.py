"""Running the command, and reading what it wrote."""

from pathlib import Path

import imagecodecs
import numpy as np
from typer.testing import CliRunner

from spectral_diff.commands.cli import app
from spectral_diff.commands.files import formats


def invoked(line, code=0):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def run(line, error=None):
    result = invoked(line, 1 if error else 0)
    if error:
        assert error in result.stderr
        assert not result.stdout
    return result.stdout


def notes(line):
    return invoked(line).stderr


def pixels_of(name):
    return formats.read(Path(name)).pixels.whole()


def png(path, pixels):
    Path(path).write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
