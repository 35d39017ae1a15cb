"""Reads a suite: a table with a case in each row."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path

from tritongemm.benchmark.case import Case, dtype_named
from tritongemm.benchmark.sheet import Cells, parse_each, rows_of, text_of, whole_number
from tritongemm.benchmark.targets import OVER_TORCH

CASE_COLUMNS = tuple(column.name for column in fields(Case))
SIZES = ("m", "n", "k")


def builtin_suite() -> Path:
    """bench/ is inside the package once that is installed, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return (package if (package / "bench").is_dir() else package.parent) / "bench" / "suite.csv"


def read_suite(path: Path, regimes: Sequence[str] = (), only: Mapping[str, str] | None = None) -> list[Case]:
    """The cases of `regimes`, or of all. `only` fills its columns where they are empty and drops rows that differ."""
    only = only or {}
    rows = dict(rows_of(path, text_of(path), SIZES, CASE_COLUMNS))
    if regimes:
        rows = _in_regimes(rows, regimes, path)
    kept = (
        (line, {**only, **row})
        for line, row in rows.items()
        if all(_as_ours(name, row.get(name, value)) == value for name, value in only.items())
    )
    if not (cases := parse_each(path, kept, case_of)):
        wanted = " and".join(f" with {name} {value!r}" for name, value in only.items())
        raise ValueError(f"{path} has no cases{wanted}{' in the chosen regimes' if regimes else ''}")
    return cases


def _as_ours(column: str, cell: str) -> str:
    return dtype_named(cell) if column == "dtype" else cell.lower()


def _in_regimes(rows: dict[int, Cells], regimes: Sequence[str], path: Path) -> dict[int, Cells]:
    regime_of = {line: row.get("regime", Case.regime).lower() for line, row in rows.items()}
    present = dict.fromkeys(regime_of.values())
    wanted = [regime.lower() for regime in regimes]
    for regime in wanted:
        if regime not in present:
            raise ValueError(f"{path} has no regime {regime!r}: choose from {', '.join(present)}")
    return {line: row for line, row in rows.items() if regime_of[line] in wanted}


def case_of(row: Cells) -> Case:
    m, n, k = (whole_number(name, row.get(name)) for name in SIZES)
    regime = row.get("regime", Case.regime)
    return Case(
        m,
        n,
        k,
        dtype_named(row.get("dtype", Case.dtype)),
        row.get("layout", Case.layout).lower(),
        whole_number("batch", row.get("batch", "1")),
        row.get("variant", "").lower(),
        regime.lower() if regime.lower() in OVER_TORCH else regime,  # the user's own label keeps its spelling
    )
