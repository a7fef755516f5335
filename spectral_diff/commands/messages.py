"""Notes and errors, as the commands print them."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

_MISTAKES = ValueError, TypeError, OSError, MemoryError, ArithmeticError, ImportError
_REWORDED = {
    "`pedestal=0`": "--pedestal 0",
    ", or another factor or tile": ", or --crop",
    "a tile that repeats sooner, or a smaller image": "--crop",
    "the Problem a data_range": "--data-range, the data_range",
    " Give both `prior` and `sigma`.": "",
    **{f"`{x}=False`": f"--no-{x}" for x in ("adaptive", "centre", "resize", "turn")},
    **{
        f"`{x}`": f"--{x}".replace("_", "-")
        for x in ("channel_axis", "pedestal", "series", "sigma")
    },
}


def say(kind: str, message: Any) -> None:
    """Print to standard error, with Python's keywords spelled as options."""
    text = f"{kind}: {message}"
    for old, new in _REWORDED.items():
        text = text.replace(old, new)
    typer.echo(text, err=True)


@contextmanager
def plain_messages(about: str = "") -> Iterator[None]:
    """Show warnings and users' mistakes as single lines on standard error, which start `about`.

    A note that differs from an earlier one only in its numbers, as for each frame, is left out.
    """
    for name in ("tifffile", "imagecodecs"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    said = set()

    def note(message: Any, *_: Any, **__: Any) -> None:
        wording = re.sub(r"[-\d.,]+", "", str(message))
        if wording not in said:
            said.add(wording)
            say(f"{about}Note", message)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = note
        try:
            yield
        except _MISTAKES as error:
            say(f"{about}Error", error)
            raise typer.Exit(1) from None
