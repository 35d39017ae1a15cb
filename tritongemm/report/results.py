"""Reads the benchmark's CSV files, as it wrote them or as a spreadsheet saved them again."""

import math
import re
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.experts import idle_bytes
from tritongemm.benchmark.sheet import Cells, parse_each, rows_of, text_of
from tritongemm.benchmark.suite import CASE_COLUMNS, SIZES, case_of

_TIMES = ("ours_us", "torch_us", "floor_us", "control_us")
_NUMBERS = (*_TIMES, "rival_ratio", "sustained_ratio")
_TEXTS = ("note", "gpu", "torch", "triton")
_COLUMNS = (*CASE_COLUMNS, *_NUMBERS, *_TEXTS, "status", "batch_invariant")
_STATUSES = ("ok", "wrong", "skipped")
_DECIMAL_COMMA = re.compile(r"^0,|\d{4},|,(\d{1,2}|\d{4,})(?!\d)")  # one that cannot stand between thousands


def load(*paths: str | Path) -> pd.DataFrame:
    """A row for each case. Ratios are worked out from the times; `setup` names the GPU and the mode."""
    if not paths:
        raise ValueError("name at least one file of results; `tritongemm bench` writes them")
    results = pd.DataFrame([row for path in paths for row in _rows(Path(path))])
    ours = results["ours_us"]
    return results.assign(
        ratio=results["torch_us"] / ours,
        tflops=results["flops"] / ours / 1e6,
        roofline_share=results["floor_us"] / ours,
        control_ratio=results["control_us"] / results["torch_us"],
    )


def _rows(path: Path) -> list[dict[str, Any]]:
    rows = list(rows_of(path, text_of(path), (*SIZES, "ours_us", "torch_us"), _COLUMNS))
    if not rows:
        raise ValueError(f"{path} has a header and no results")
    numbers = [row[name] for _, row in rows for name in _NUMBERS if name in row]
    mark = "," if any(map(_DECIMAL_COMMA.search, numbers)) else "." if any("." in each for each in numbers) else ""
    return parse_each(path, rows, partial(_row, mark))


def _row(decimal_mark: str, cells: Cells) -> dict[str, Any]:
    case = case_of(cells)
    case = replace(case, variant=case.kind)
    status = cells.get("status", "ok").lower()
    if status not in _STATUSES:
        raise ValueError(f"unknown status {status!r}: it must be one of {', '.join(_STATUSES)}")
    if ("ours_us" in cells) != ("torch_us" in cells):
        raise ValueError("ours_us and torch_us must both be given, or neither")
    invariant = cells.get("batch_invariant", "").lower() in ("true", "1")
    return {
        "case": str(case),
        **asdict(case),
        "status": status,
        **{name: _number(name, cells.get(name), decimal_mark) for name in _NUMBERS},
        **{name: cells.get(name, "") for name in _TEXTS},
        "batch_invariant": invariant,
        "setup": cells.get("gpu", "unnamed GPU") + ", batch-invariant" * invariant,
        "flops": float(case.problem.flops),
        "bytes": _traffic(case),
    }


def _number(name: str, cell: str | None, decimal_mark: str) -> float:
    """`decimal_mark` is empty where nothing in the file shows which it is."""
    if cell is None:
        return math.nan
    if "," in cell and not decimal_mark:
        raise ValueError(f"{name} is {cell!r}, whose comma may mark decimals or thousands: write it with a point")
    if decimal_mark == "," and "." in cell and "," not in cell:
        raise ValueError(f"{name} is {cell!r}, in a file that has decimal commas: use one kind of mark")
    try:
        number = float(cell.replace(".", "").replace(",", ".") if decimal_mark == "," else cell.replace(",", ""))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be a positive number, not {cell!r}")
    return number


def _traffic(case: Case) -> float:
    """The operands and the result, with a flat weight at its own width and no expert that has no tokens."""
    problem = case.problem
    saved = 1 - case.flat.bits / 16 if case.flat else 0
    return problem.bytes - saved * problem.bytes_of(problem.b) - idle_bytes(case)
