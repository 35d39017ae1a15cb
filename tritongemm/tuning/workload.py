"""Reads the products in a file: a suite, a recording, or the results of CUTLASS's profiler, AITER or TunableOp."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tritongemm.benchmark.case import DTYPES, EIGHT_BIT_DTYPES, Case, dtype_named
from tritongemm.benchmark.sheet import Cells, parse_each, rows_of, text_of, whole_number
from tritongemm.benchmark.suite import CASE_COLUMNS, SIZES, case_of
from tritongemm.policy.elements import element_named
from tritongemm.policy.recording import parse_task
from tritongemm.tuning.job import Hint, Job, merged

_PROFILERS = ("operation", "a", "b", "batch_count", "split_k_slices")
_AITERS = ("kernelname", "q_dtype_w", "libtype", "splitk")
_COLUMNS = {*CASE_COLUMNS, "task", *_PROFILERS, *_AITERS}
_LETTERS = {"row": "n", "column": "t"}
_TUNABLE_OP = re.compile(r"(\w*)tunableop_(.+)_[nt]{2}")
_TUNABLE_OP_ROW = re.compile(r'^[ \t",;]*\w*tunableop_', re.IGNORECASE | re.MULTILINE)
_OPENING = 10_000  # characters: room for a title and the validators
_SIGNATURE = re.compile(r"([nt])([nt])_(\d+)_(\d+)_(\d+)(?:_b_(\d+))?(?:_.*)?")
_SCALED_OPERAND = re.compile(r"float8_e[45]m[32]")
_LARGEST_LOG2 = 12


class Workload(NamedTuple):
    jobs: list[Job]
    notes: list[str]


def read_workload(path: Path, defaults: Mapping[str, str] | None = None) -> Workload:
    """`defaults` fills the cells that a row leaves empty."""
    text = text_of(path)
    if _TUNABLE_OP_ROW.search(text, endpos=_OPENING):
        parsed = parse_each(path, _tunable_op_rows(text), _tunable_op)
    else:
        parsed = parse_each(path, rows_of(path, text, SIZES, _COLUMNS), functools.partial(_row, defaults or {}))
    reasons = Counter(each for each in parsed if isinstance(each, str))
    notes = [f"{path}: {count} of {len(parsed)} rows left out, as {reason}" for reason, count in reasons.items()]
    if not (jobs := merged(each for each in parsed if isinstance(each, Job))):
        raise ValueError("\n".join(notes) or f"{path} has no products")
    return Workload(jobs, notes)


def _row(defaults: Mapping[str, str], cells: Cells) -> Job | str:
    """A job, or why a sound row has none."""
    row = {**defaults, **cells}
    if ":" in row.get("a", ""):
        return _profiler(row)
    if "kernelname" in row or "q_dtype_w" in row:
        return _aiter(row)
    spelling = row.get("dtype", Case.dtype)
    if dtype_named(spelling) not in DTYPES and element_named(spelling):
        return f"no kernel here takes {spelling}"
    case = case_of(row)
    if case.regime != Case.regime:
        case = replace(case, variant=case.kind, regime=Case.regime)
    return Job(case, recorded=(parse_task(row["task"]),) if "task" in row else ())


def _profiler(row: Cells) -> Job | str:
    (a_type, _, a_order), (b_type, _, b_order) = (row.get(name, "").lower().partition(":") for name in "ab")
    dtype = dtype_named(a_type)
    if dtype not in DTYPES or dtype_named(b_type) != dtype:
        return f"no kernel here multiplies {a_type} by {b_type}"
    if not {a_order, b_order} <= _LETTERS.keys():
        raise ValueError(f"A and B must each be row or column, not {a_order!r} and {b_order!r}")
    layout = _LETTERS[a_order] + _LETTERS[b_order]
    batch = whole_number("batch_count", row.get("batch_count", "1"))
    if batch > 1 and dtype in EIGHT_BIT_DTYPES:
        return f"no kernel here takes a batch of {a_type}"
    case = Case(*_sizes(row), dtype, layout, batch, "tensor" if dtype == "fp8" else "")
    parts = whole_number("split_k_slices", row.get("split_k_slices", "1"))
    return Job(case, (Hint(row["operation"], parts),) if "operation" in row else ())


def _aiter(row: Cells) -> Job | str:
    """Its preshuffled 8-bit weight becomes our flat one, or with an 8-bit dtype an operand that is scaled by row."""
    weight = row.get("q_dtype_w", "").lower().removeprefix("torch.")
    variant = "int8" if weight == "int8" else "fp8" if weight.startswith(("float8", "fp8")) else ""
    if weight and not variant:
        return f"no flat format stands for {weight}"
    if (dtype := dtype_named(row.get("dtype", Case.dtype))) not in DTYPES:
        return f"no kernel here takes {row['dtype']}"
    if dtype in EIGHT_BIT_DTYPES:
        dtype, variant = variant or dtype, "row"
    case = Case(*_sizes(row), dtype, "nt", variant=variant)
    split = whole_number("splitK", row.get("splitk", "0"))
    parts = max(split, 1) if row.get("libtype", "").lower() == "asm" else 1 << min(split, _LARGEST_LOG2)
    return Job(case, (Hint(row["kernelname"], parts),) if "kernelname" in row else ())


def _tunable_op_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """It has no header. Its validators, and any title above them, name no product."""
    started = False
    for line, row in enumerate(text.lower().split("\n"), start=1):
        cells = [cell for each in re.split("[,;\t]", row) if (cell := each.strip('" '))]
        started = started or bool(cells and "tunableop_" in cells[0])
        if started and cells and cells[0] != "validator":
            yield line, cells


def _tunable_op(cells: list[str]) -> Job | str:
    """Its signatures are column-major, so their operands are torch's, swapped."""
    operator, signature = _TUNABLE_OP.fullmatch(cells[0]), _SIGNATURE.fullmatch("".join(cells[1:2]))
    if not operator or not signature:
        raise ValueError(f"expected an operator and a signature, as in GemmTunableOp_Half_TN,tn_64_1_32: {cells[:2]}")
    if (dtype := "fp8" if _SCALED_OPERAND.match(operator[2]) else dtype_named(operator[2])) not in DTYPES:
        return f"no kernel here takes {operator[2]}"
    variant = "" if dtype != "fp8" else "row" if "_rw_1" in signature[0] else "tensor"
    b_letter, a_letter, n, m, k, batch = signature.groups("1")
    return Job(Case(int(m), int(n), int(k), dtype, a_letter + b_letter, int(batch), variant))


def _sizes(row: Cells) -> tuple[int, int, int]:
    m, n, k = (whole_number(name, row.get(name)) for name in SIZES)
    return m, n, k
