"""Notes and errors, as the commands print them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer


def say(kind: str, message: Any) -> None:
    """Print to standard error, with Python's keywords spelled as options."""
    text = (
        str(message)
        .replace("`pedestal=0`", "--pedestal 0")
        .replace(", or another factor or tile", ", or --crop")
        .replace("a tile that repeats sooner, or a smaller image", "--crop")
    )
    for name in ("adaptive", "centre", "resize", "turn"):
        text = text.replace(f"`{name}=False`", f"--no-{name}")
    for name in ("pedestal", "channel_axis", "sigma"):
        text = text.replace(f"`{name}`", "--" + name.replace("_", "-"))
    typer.echo(
        f"{kind}: {text}".replace("the Problem a data_range", "--data-range, the data_range"),
        err=True,
    )


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings and users' mistakes as single lines on standard error."""
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say("Note", message)
        try:
            yield
        except (ValueError, TypeError, OSError, MemoryError, ArithmeticError, ImportError) as error:
            say("Error", error)
            raise typer.Exit(1) from None
