"""Text that can be printed, whatever the encoding of standard output."""

import codecs
import sys
import unicodedata
from typing import Any

SPELL = "spectral_diff.spell"  # an `errors` handler for any encoder
_SPELLINGS = {
    "ᾱ": "abar",
    "α": "alpha",
    "β": "beta",
    "λ": "lambda",
    "σ": "sigma",
    "Π": "Pi",
    "≈": "~",
    "≥": ">=",
    "×": "x",
    "−": "-",
    "–": "-",
    "─": "-",
}


def printable(text: str) -> str:
    """`text`, with the characters that standard output lacks spelled out."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELL).decode(encoding)


def _spell(error: Any) -> tuple[str, int]:
    lacking = error.object[error.start : error.end]
    spelled = "".join(_SPELLINGS.get(character, character) for character in lacking)
    plain = unicodedata.normalize("NFKC", spelled)  # W₂ becomes W2
    return plain.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(SPELL, _spell)
