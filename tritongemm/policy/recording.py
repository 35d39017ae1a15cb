"""`TRITONGEMM_RECORD`'s file: a suite with one more column, which holds each task exactly."""

import csv
import io
import json
import warnings
from dataclasses import asdict, replace
from typing import Any

from tritongemm.policy.entry import Task
from tritongemm.policy.flat import Layout
from tritongemm.policy.problem import Fusion, Matrix, Problem, Scale

_HEADER = "m,n,k,dtype,layout,batch,variant,task\n"


def record(path: str, task: Task) -> None:
    """Add the task unless the file has it. Any number of processes may share the file, and no product fails for it."""
    import fcntl  # Windows has none, and no Triton either

    if not task.problem.flops:
        return
    line = _line(task)
    try:
        with open(path, "a+", encoding="utf-8", errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            text = file.read()
            if text and not text.startswith(_HEADER):
                raise OSError("it holds something other than a recording")
            if line not in text:
                file.write((_HEADER if not text else "" if text.endswith("\n") else "\n") + line)
    except OSError as error:
        warnings.warn(f"tritongemm cannot record to {path}: {error}", stacklevel=1)


def _line(task: Task) -> str:
    problem, fusion = task
    if callable(fusion.activation):  # the user's own function cannot be written down
        fusion = replace(fusion, activation=None)
    m, batch = (problem.m * problem.batch_count, 1) if problem.flat else (problem.m, problem.batch_count)
    exact = json.dumps([asdict(problem), asdict(fusion)], separators=(",", ":"))
    line = io.StringIO()
    cells = (m, problem.n, problem.k, task.dtype, task.layout, batch, task.variant, exact)
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue()


def parse_task(cell: str) -> Task:
    try:
        problem, fusion = map(_fields, json.loads(cell))
        problem["flat"] = problem["flat"] and Layout(*problem["flat"])
        if scales := problem.get("scales"):
            problem["scales"] = tuple(Scale(*scale) for scale in scales)
        task = Task(Problem(**problem), Fusion(**fusion))
        _ = task.name, hash(task)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError("the task cell is not as TRITONGEMM_RECORD wrote it: empty it, or record again") from None
    return task


def _fields(stored: dict[str, Any]) -> dict[str, Any]:
    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return Matrix(**_fields(value))
        return tuple(value) if isinstance(value, list) else value

    return {name: restored(value) for name, value in stored.items()}
