"""Results as rows: the CSV file, and the means of each regime."""

import csv
import platform
from dataclasses import asdict
from typing import Any, TextIO

import pandas as pd
import torch
import triton

from tritongemm.benchmark.means import by_regime
from tritongemm.benchmark.measure import Result, Settings

Row = dict[str, Any]

_RIVALS = ("cublaslt", "inductor", "int4pack", "gemlite")
COLUMNS = (
    *("regime", "dtype", "batch", "m", "n", "k", "layout", "variant", "status", "note", "error", "torch_error"),
    *("ours_us", "torch_us", "ratio", "tflops", "floor_us", "roofline_share", "control_us", "control_ratio"),
    *(f"{rival}_us" for rival in _RIVALS),
    *("rival_ratio", "sustained_ours_us", "sustained_torch_us", "sustained_ratio"),
    *("batch_invariant", "gpu", "cuda", "torch", "triton", "python"),
)


def environment(settings: Settings) -> Row:
    return {
        "batch_invariant": settings.batch_invariant,
        "gpu": torch.cuda.get_device_name() if settings.timed else "none (Triton's interpreter)",
        "cuda": torch.version.cuda or torch.version.hip,
        "torch": torch.__version__,
        "triton": triton.__version__,
        "python": platform.python_version(),
    }


def row_of(result: Result) -> Row:
    """Every ratio is the other's time over ours, so more is better. The control's is torch's over torch's."""
    row = asdict(result.case) | {"status": result.status, "note": result.note}
    if result.accuracy:
        row |= {"error": result.accuracy.error, "torch_error": result.accuracy.torch_error}
    if times := result.times:
        row |= {f"{name}_us": time for name, time in times.items()}
        row["ratio"] = times["torch"] / times["ours"]
        row["tflops"] = result.case.problem.flops / times["ours"] / 1e6
        row["roofline_share"] = times["floor"] / times["ours"]
        row["control_ratio"] = times["control"] / times["torch"]
    if rival_times := [times[rival] for rival in _RIVALS if rival in times]:
        row["rival_ratio"] = min(rival_times) / times["ours"]
    if "sustained_ours" in times:
        row["sustained_ratio"] = times["sustained_torch"] / times["sustained_ours"]
    return row


class ResultsFile:
    """Each row is on disk when `add` returns, so an interrupted run keeps what it has measured."""

    def __init__(self, file: TextIO, settings: Settings) -> None:
        self._file = file
        self._environment = environment(settings)
        self._writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        self._writer.writeheader()

    def add(self, row: Row) -> None:
        self._writer.writerow({name: _cell(value) for name, value in (row | self._environment).items()})
        self._file.flush()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@")):
        return f"'{value}"  # or a spreadsheet would run it as a formula
    return value


def regime_means(rows: list[Row]) -> pd.DataFrame:
    return by_regime(as_frame(rows))


def as_frame(rows: list[Row]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(COLUMNS))
