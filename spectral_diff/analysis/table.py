"""Results that show as a table, in a terminal or a notebook, and give plain records."""

import dataclasses
import html
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from spectral_diff.engine.console import printable


@dataclass(frozen=True, eq=False, repr=False)
class Table[Row]:
    """Rows, found by position or by name.

    Attributes:
        rows: One result per sampler.
        context: What all rows share, such as `sigma` and `data_range`.
    """

    rows: tuple[Row, ...]
    context: dict[str, Any]
    columns: dict[str, str]  # heading: attribute
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __getitem__(self, key: Any) -> Row:
        if not isinstance(key, str):
            return self.rows[key]
        found = [row for row in self.rows if vars(row)["name"] == key]
        if len(found) != 1:
            raise KeyError(f"{len(found)} rows are named {key!r}. Pick one by its position.")
        return found[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.records() == other.records()

    def records(self) -> list[dict[str, Any]]:
        """A dictionary of plain values per row, as `pandas.DataFrame` takes them."""

        def plain(row: Any) -> dict[str, Any]:
            items = ((field.name, getattr(row, field.name)) for field in dataclasses.fields(row))
            return {key: x for key, x in items if isinstance(x, str | int | float | tuple)}

        return [plain(row) | self.context for row in self.rows]

    def _cells(self) -> list[list[str]]:
        return [[_cell(row, key) for key in self.columns.values()] for row in self.rows]

    def __repr__(self) -> str:
        from rich import box, table
        from rich.console import Console
        from rich.text import Text

        grid = table.Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for i, heading in enumerate(self.columns):
            grid.add_column(printable(heading), justify="right" if i else "left")
        for cells in self._cells():
            grid.add_row(*(Text(printable(cell)) for cell in cells))  # Text is never markup
        out = io.StringIO()
        console = Console(file=out, width=1000, force_jupyter=False, color_system=None)
        console.print(grid, *map(Text, self.notes), sep="\n")
        return printable("\n".join(line.rstrip() for line in out.getvalue().splitlines()))

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        body = "".join(f"<tr>{tagged('td', cells)}</tr>" for cells in self._cells())
        return (
            f"<table><tr>{tagged('th', self.columns)}</tr>{body}</table>{tagged('p', self.notes)}"
        )


def marked_name(row: Any) -> str:
    """A row's name, marked if its chain diverges or blows up."""
    if getattr(row, "diverged", False):
        return f"{row.name} (diverged)"
    return f"{row.name} (blows up)" if getattr(row, "blows_up", False) else row.name


def _cell(row: Any, key: str) -> str:
    value = getattr(row, key)
    if key == "name":
        return marked_name(row)
    if isinstance(value, tuple):
        return ", ".join(f"{x:.3g}" for x in value)
    if isinstance(value, float):
        return f"{value:.1%}" if key == "coverage" else f"{value:.{2 if key == 'abar_T' else 4}g}"
    return str(value)
