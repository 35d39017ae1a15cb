"""`tritongemm report`."""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

GATE_FAILED, ERROR = 1, 2


def report(
    results: Annotated[list[Path], typer.Argument(metavar="RESULTS.csv", help="Files that `bench` wrote.")],
    baseline: Annotated[Path | None, typer.Option(metavar="OLD.csv", help="Show the changes since this run.")] = None,
    max_regression: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="Fail if a case's ratio to torch fell by more, or is missing or wrong."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="Where the page goes.")] = Path(
        "tritongemm-report.html"
    ),
) -> None:
    """Make one HTML page of benchmark results. The exit status is 1 if the gate fails, and 2 for an error."""
    try:
        failures = _write(results, baseline, max_regression, out)
    except (ValueError, OSError) as error:
        print(f"tritongemm: {error}", file=sys.stderr)
        raise typer.Exit(ERROR) from None
    print(f"The report is in {out}.")
    if failures:
        print(f"The gate fails, with {max_regression:g}% allowed:", *failures, sep="\n  ")
        raise typer.Exit(GATE_FAILED)
    if max_regression is not None:
        print("The gate passes.")


def _write(paths: list[Path], baseline_path: Path | None, max_regression: float | None, out: Path) -> list[str]:
    """Returns the gate's failures."""
    from tritongemm.report import failures, html, load

    if max_regression is not None and not baseline_path:
        raise ValueError("--max-regression needs a run to compare with: name it with --baseline")
    if max_regression is not None and not 0 <= max_regression < math.inf:
        raise ValueError(f"--max-regression is a percentage of 0 or more, not {max_regression}")
    results, baseline = load(*paths), load(baseline_path) if baseline_path else None
    if out.exists() and any(out.samefile(path) for path in (*paths, baseline_path) if path):
        raise ValueError(f"the report would overwrite the results in {out}: name another file with --out")
    out.write_text(html(results, baseline, max_regression), encoding="utf-8")
    return [] if baseline is None or max_regression is None else failures(results, baseline, max_regression)
