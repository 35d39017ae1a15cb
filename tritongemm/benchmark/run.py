"""Runs a list of cases, shows the results as they come and writes them to a file."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

import tritongemm as tg
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.display import CaseLines, slow_cases, summary
from tritongemm.benchmark.measure import Result, Settings, measure
from tritongemm.benchmark.results import ResultsFile, Row, as_frame, environment, regime_means, row_of

_NO_SPEED = (
    "This run shows no speed: that needs a GPU. The cases are cut down to small\n"
    "sizes, run through Triton's interpreter on the CPU and checked against float64."
)


def run(cases: list[Case], settings: Settings, out: Path) -> bool:
    """Whether no result was wrong."""
    console = Console(markup=False, emoji=False, highlight=False, width=120)  # at 80, rich cuts the summary short
    if not settings.timed:
        cases = list(dict.fromkeys(case.shrunk() for case in cases))
    if settings.batch_invariant:
        tg.set_batch_invariant(True)
    rows: list[Row] = []
    lines = CaseLines(cases, settings)
    with out.open("w", encoding="utf-8", newline="") as file:
        results = ResultsFile(file, settings)
        setup = "{gpu}, torch {torch}, Triton {triton}".format_map(environment(settings))
        console.print(setup if settings.timed else _NO_SPEED, end="\n\n", soft_wrap=True)
        console.print(lines.heading(), soft_wrap=True)
        try:
            with _progress(console) as progress:
                task = progress.add_task("", total=len(cases))
                for case in cases:
                    progress.update(task, description=str(case), completed=len(rows), refresh=True)
                    row = row_of(_measured(case, settings))
                    results.add(row)
                    rows.append(row)
                    console.print(lines.line(case, row), soft_wrap=True)
        finally:
            if not (means := regime_means(rows)).empty:
                console.print("", summary(means, settings))
                console.print("", *slow_cases(as_frame(rows)), sep="\n", soft_wrap=True)
            console.print(f"\n{_tally(rows, len(cases))}. The results are in {out}.", soft_wrap=True)
    return all(row["status"] != "wrong" for row in rows)


def _measured(case: Case, settings: Settings) -> Result:
    """A case that raises is wrong, and the others still run."""
    try:
        return measure(case, settings)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        return Result(case, "wrong", f"{type(error).__name__}: {reason}")


def _progress(console: Console) -> Progress:
    columns = (BarColumn(bar_width=20), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    # A thread that redraws could take the interpreter's lock between the start of a timing and its launch.
    return Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)


def _tally(rows: list[Row], planned: int) -> str:
    counts = Counter(row["status"] for row in rows)
    others = {"wrong": counts["wrong"], "skipped": counts["skipped"], "not run": planned - len(rows)}
    return f"{counts['ok']} of {planned} right" + "".join(
        f", {count} {name}" for name, count in others.items() if count
    )
