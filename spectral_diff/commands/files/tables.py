"""A table of numbers in a text file, as programs and spreadsheets write one."""

import csv
import itertools
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_SPREADSHEET_ERROR = re.compile(r"#[A-Z¡¿ÜÉ0-9/_]+[!?]|#N/?[ADV]\b|#{3,}(?=[,;\t]\s*-?\d)|Err:\d+")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # a fraction, or thousands


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read(path: Path) -> NDArray:
    try:
        rows = _rows(path.read_text("utf-8-sig"))
        return _numbers(_without_empty_edges(_without_labels(rows, path.name)))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not a table of numbers in UTF-8. Save it as that.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not a table of numbers: {error}.") from None


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace("−", "-").replace(",", "."))
    except ValueError:
        return None


def _rows(text: str) -> list[_Row]:
    """Without comments and blank lines."""
    lines = {}
    for number, line in enumerate(text.splitlines(), 1):
        if error := _SPREADSHEET_ERROR.search(line):
            raise ValueError(f"line {number} has the spreadsheet error {error[0]}")
        if not re.match(r'\s*"?(#|sep=)', line):
            lines[number] = line.partition("#")[0]
    runs = [list(run) for kept, run in itertools.groupby(lines.values(), _has_text) if kept]
    numeric = [[line for line in run if re.fullmatch(r"[-+−\d\seE.,;\"]+", line)] for run in runs]
    if sum(len(run) > 1 for run in numeric) > 1:
        raise ValueError("blank lines split it into several tables. Save a stack as TIFF or .npy")
    filled = {number: line for number, line in lines.items() if _has_text(line)}
    if not filled:
        raise ValueError("it is empty")
    mark = _delimiter("\n".join(itertools.chain(*numeric)) or text)
    rows = []
    for number, line in filled.items():
        spaced = " ".join(line.split()) if mark == " " else line
        (cells,) = csv.reader([spaced], delimiter=mark, skipinitialspace=True)
        rows.append(_Row(number, [cell.strip() for cell in cells]))
    return rows


def _has_text(line: str) -> bool:
    return bool(line.strip())


def _delimiter(text: str) -> str:
    """A comma is the delimiter only if nothing else stands between the numbers."""
    if ";" in text:
        return ";"
    if re.search(r'[\d."] *\t+ *["\d.+−-]', text):
        return "\t"
    return " " if re.search(r'[\d."] +["\d.+−-]', text) or "," not in text else ","


def _without_labels(rows: list[_Row], name: str) -> list[_Row]:
    """Without titles, the columns' names or numbers, and the rows' numbers."""
    width = len(rows[-1].cells)
    above: list[_Row] = []
    for row in rows:
        if not (_is_title(row.cells, width) if any(row.cells) else above):
            break
        above.append(row)
    rows = rows[len(above) :]
    if not rows:
        raise ValueError("no line holds numbers alone")
    named = any(sum(map(bool, row.cells)) >= max(width - 1, 2) for row in above)
    if named and width <= 3 and len(rows) > 3 * width:
        raise ValueError("it seems a list of records. Give a row for each row of pixels")
    if len(rows) > 1 and _numbers_columns(rows):
        above.append(rows.pop(0))
    dropped = [f"line {row.line}" for row in above if any(row.cells)]
    firsts = [row.cells[0] for row in rows]
    headed = named or bool(above and above[-1].cells[1:2] in (["0"], ["1"]))
    starts = (0, 1) if headed else (0,)
    if width > 1 and (headed or len(rows) > 2) and any(_counts(firsts, x) for x in starts):
        rows = [_Row(line, cells[1:]) for line, cells in rows]
        dropped.append("the first column")
    if dropped:
        warnings.warn(f"In {name}, these were taken as labels: {', '.join(dropped)}.", stacklevel=1)
    return rows


def _is_title(cells: list[str], width: int) -> bool:
    """A line with no number; or one that starts with a word, and is not a row of the table."""
    numbers = sum(_number(cell) is not None for cell in cells)
    starts_with_word = bool(cells[0]) and _number(cells[0]) is None
    return not numbers or (starts_with_word and sum(map(bool, cells)) != width)


def _counts(cells: list[str], start: int) -> bool:
    return cells == [str(start + i) for i in range(len(cells))]


def _numbers_columns(rows: list[_Row]) -> bool:
    """Whether the first row is a header of numbers, as pandas writes."""
    first = rows[0].cells
    if len(first) > 1 and not first[0]:
        return _counts(first[1:], 0) or _counts(first[1:], 1)
    fractions = all(not cell.isdigit() for row in rows[1:] for cell in row.cells)
    return _counts(first, 0) and (len(first) > 2 or fractions)


def _without_empty_edges(rows: list[_Row]) -> list[_Row]:
    """Empty rows and columns are dropped only around a square. Others may be lost values."""
    filled = [row for row in rows if any(row.cells)]
    used = [i for row in filled for i, cell in enumerate(row.cells) if cell]
    first = min(used, default=0)
    width = max(used, default=0) + 1 - first
    if len(filled) not in (1, width):
        return rows
    return [_Row(line, cells[first : first + width]) for line, cells in filled]


def _numbers(rows: list[_Row]) -> NDArray:
    width = len(rows[0].cells)
    for line, cells in rows:
        if len(cells) != width:
            raise ValueError(f"line {line} has {len(cells)} cells, and line {rows[0].line} {width}")
        for column, cell in enumerate(cells, 1):
            if _number(cell) is None:
                found = f"is {cell!r}" if cell else "is empty. Fill it with 0, or delete its column"
                raise ValueError(f"cell {column} of line {line} {found}")
    cells = [cell for row in rows for cell in row.cells]
    marked = [cell for cell in cells if re.search("[.,]", cell)]
    counts = any(cell.isdigit() and int(cell) > 1 for cell in cells)
    if marked and counts and all(map(_GROUPED.fullmatch, marked)):
        raise ValueError(f"{marked[0]} may be a fraction or thousands. Save it without grouping")
    if len({mark for cell in marked for mark in ".," if mark in cell}) > 1:
        raise ValueError("it has both decimal points and commas")
    if width == 2 and len(rows) > 2 and not marked and all(x.cells[0] == "0" for x in rows):
        raise ValueError("it may be one column with decimal commas. Save it with points")
    return np.reshape([_number(cell) for cell in cells], (-1, width))
