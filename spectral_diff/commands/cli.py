"""The `spectral-diff` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import spectral_diff as sd
from spectral_diff.commands.compare import compare
from spectral_diff.commands.deblur import deblur
from spectral_diff.engine import console

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None)
app.command()(compare)
app.command()(deblur)


def run() -> None:
    """The command. Its imports leave many objects and no garbage, so it seldom looks for any."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=console.SPELL)
    app()


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"spectral-diff {sd.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Exact errors of diffusion posterior samplers, and deblurring with error bars."""
