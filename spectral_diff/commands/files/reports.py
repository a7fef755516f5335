"""Tables and figures, as the content of files."""

import csv
import io
import json
import math
from typing import Any


def encode_figure(figure: Any) -> bytes:
    """A matplotlib figure as a PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def encode_json(records: list[dict[str, Any]]) -> bytes:
    """JSON has no inf, so an overflow is null."""

    def value(x: Any) -> Any:
        return None if isinstance(x, float) and not math.isfinite(x) else x

    rows = [{key: value(x) for key, x in record.items()} for record in records]
    return (json.dumps(rows, indent=2, ensure_ascii=False) + "\n").encode()


def encode_csv(records: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]) if records else [])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode("utf-8-sig")
