"""Reads a suite: a table with a case in each row, as a program writes it or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import product_of
from tritongemm.benchmark.targets import OVER_TORCH

_COLUMNS = {column.name for column in fields(Case)}
_REQUIRED = ("m", "n", "k")
_MOST_FAULTS_SHOWN = 10


def builtin_suite() -> Path:
    """bench/ is inside the package once that is installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "bench").is_dir() else package.parent) / "bench" / "suite.csv"


def read_suite(path: Path, regimes: Sequence[str] = (), only: Mapping[str, str] | None = None) -> list[Case]:
    """The cases of `regimes`, or of all. `only` fills its columns where they are empty and drops rows that differ."""
    only = only or {}
    rows = dict(_rows(path))
    if regimes:
        rows = _in_regimes(rows, regimes, path)
    cases, faults = [], []
    for line, row in rows.items():
        try:
            if all(row.get(name, value).lower() == value for name, value in only.items()):
                cases.append(_case({**only, **row}))
        except ValueError as error:
            faults.append(f"\n  line {line}: {error}")
    if faults:
        hidden = len(faults) - _MOST_FAULTS_SHOWN
        rest = f"\n  and {hidden} more" if hidden > 0 else ""
        raise ValueError(f"{path} has rows that cannot run:{''.join(faults[:_MOST_FAULTS_SHOWN])}{rest}")
    if not cases:
        wanted = " and".join(f" with {name} {value!r}" for name, value in only.items())
        raise ValueError(f"{path} has no cases{wanted}{' in the chosen regimes' if regimes else ''}")
    return cases


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not blank, by its line, as the cells that are not empty under the columns that we know."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            table = ([cell.strip() for cell in row] for row in reader)
            if header := _header(table, path):
                for cells in filter(any, table):
                    if any(cells[len(header) :]):
                        raise ValueError(f"{path}, line {reader.line_num}: the row has more cells than the header")
                    named = zip(header, cells, strict=False)
                    yield reader.line_num, {name: cell for name, cell in named if cell and name in _COLUMNS}
                return
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"cannot read {path} ({error}): save it as CSV in UTF-8") from None
    raise ValueError(f"{path} has no header: one line must name the columns m, n and k")


def _header(table: Iterator[list[str]], path: Path) -> list[str]:
    """Reads up to the first row that names the required columns, past any title."""
    for cells in table:
        names = [cell.lower() for cell in cells]
        if set(_REQUIRED) <= set(names):
            if repeated := sorted(name for name in _COLUMNS if names.count(name) > 1):
                raise ValueError(f"{path} has more than one column named {repeated[0]}")
            return names
    return []


def _in_regimes(rows: dict[int, dict[str, str]], regimes: Sequence[str], path: Path) -> dict[int, dict[str, str]]:
    regime_of = {line: row.get("regime", Case.regime).lower() for line, row in rows.items()}
    present = dict.fromkeys(regime_of.values())
    wanted = [regime.lower() for regime in regimes]
    for regime in wanted:
        if regime not in present:
            raise ValueError(f"{path} has no regime {regime!r}: choose from {', '.join(present)}")
    return {line: row for line, row in rows.items() if regime_of[line] in wanted}


def _case(row: dict[str, str]) -> Case:
    values: dict[str, Any] = {name: cell.lower() for name, cell in row.items()}
    for name in _REQUIRED:
        if name not in row:
            raise ValueError(f"{name} is missing")
    for name in (*_REQUIRED, "batch"):
        values[name] = _whole_number(name, row.get(name, "1"))
    if "regime" in row and values["regime"] not in OVER_TORCH:
        values["regime"] = row["regime"]  # the user's own label keeps its spelling
    case = Case(**values)
    product_of(case)
    return case


def _whole_number(name: str, cell: str) -> int:
    """A spreadsheet may add decimals. Three are refused, because `1.000` may be one or a thousand."""
    if not (match := re.fullmatch(r"(\d+)([.,]00?)?", cell)):
        raise ValueError(f"{name} must be a positive whole number in plain digits, not {cell!r}")
    return int(match[1])
