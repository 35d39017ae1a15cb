"""Reads a table from a CSV file, as a program writes it or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

Cells = dict[str, str]
Row = TypeVar("Row")
Value = TypeVar("Value")

_MOST_FAULTS_SHOWN = 10
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]00?")


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"cannot read {path} ({error}): save it as CSV in UTF-8") from None


def rows_of(path: Path, text: str, required: Collection[str], columns: Collection[str]) -> Iterator[tuple[int, Cells]]:
    """Each row that is not blank, by its line, as the cells that are not empty under `columns`."""
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            if header := _header(reader, path, required, columns):
                places = [(name, place) for place, name in enumerate(header) if name]
                for cells in reader:
                    if not "".join(cells).strip():
                        continue
                    if "".join(cells[len(header) :]).strip():
                        raise ValueError(f"{path}, line {reader.line_num}: the row has more cells than the header")
                    if cells[0].strip().lower() == "total":
                        raise ValueError(f"{path}, line {reader.line_num}: a row of totals is no product: delete it")
                    cells += [""] * (len(header) - len(cells))
                    yield reader.line_num, {name: cell for name, place in places if (cell := cells[place].strip())}
                return
        except csv.Error as error:
            raise ValueError(f"cannot read {path}, line {reader.line_num}: {error}") from None
    *others, last = required
    raise ValueError(f"{path} has no header: one line must name the columns {', '.join(others)} and {last}")


def _header(table: Iterator[list[str]], path: Path, required: Collection[str], columns: Collection[str]) -> list[str]:
    """Reads up to the first row that names the required columns, past any title. Other columns' names are empty."""
    spellings = {name.replace("_", ""): name for name in columns}
    for cells in table:
        names = [spellings.get(re.sub(r"[\s_-]", "", cell.lower()), "") for cell in cells]
        if all(name in names for name in required):
            if repeated := sorted(name for name in columns if names.count(name) > 1):
                raise ValueError(f"{path} has more than one column named {repeated[0]}")
            return names
    return []


def parse_each(path: Path, rows: Iterable[tuple[int, Row]], parse: Callable[[Row], Value]) -> list[Value]:
    """Every row, parsed. The rows for which `parse` raises ValueError are reported together, by line."""
    values, faults = [], []
    for line, row in rows:
        try:
            values.append(parse(row))
        except ValueError as error:
            faults.append(f"\n  line {line}: {error}")
    if faults:
        hidden = len(faults) - _MOST_FAULTS_SHOWN
        rest = f"\n  and {hidden} more" if hidden > 0 else ""
        raise ValueError(f"{path} has rows that cannot be used:{''.join(faults[:_MOST_FAULTS_SHOWN])}{rest}")
    return values


def whole_number(name: str, cell: str | None) -> int:
    """A spreadsheet may add decimals. Three are refused, because `1.000` may be one or a thousand."""
    if cell is None:
        raise ValueError(f"{name} is missing")
    if cell.isdecimal():
        return int(cell)
    if not (match := _WHOLE_NUMBER.fullmatch(cell)):
        raise ValueError(f"{name} must be a positive whole number in plain digits, not {cell!r}")
    return int(match[1])
