"""Runs the tuner and shows its outcomes as they come."""

from collections import Counter
from contextlib import closing
from dataclasses import asdict
from statistics import geometric_mean
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from tritongemm.policy.table import users_folder
from tritongemm.tuning.job import Job
from tritongemm.tuning.tuner import Gpu, Outcome, Settings, tune

_STYLES = {"skipped": "yellow", "failed": "red"}


def progress_on(console: Console) -> Progress:
    columns = (BarColumn(bar_width=20), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def tune_and_show(jobs: list[Job], gpu: Gpu, settings: Settings, console: Console) -> list[Outcome]:
    outcomes: list[Outcome] = []
    width = max(len(str(job.case)) for job in jobs)
    console.print(f"{'product':{width}}  {'us':>9} {'vs untuned':>10} {'vs torch':>8}  config", style="bold")
    try:
        with progress_on(console) as progress, closing(tune(jobs, gpu, settings)) as tuning:
            for outcome in progress.track(tuning, total=len(jobs)):
                outcomes.append(outcome)
                console.print(f"{outcome.case!s:{width}}  {_figures(outcome)}", style=_STYLES.get(outcome.status))
                for config, reason in outcome.rejected.items():
                    console.print(f"  dropped {config}: {reason}", style="yellow")
    finally:
        console.print("", *_summary(outcomes, len(jobs)), sep="\n")
    return outcomes


def as_dict(outcome: Outcome) -> dict[str, Any]:
    return {
        "status": outcome.status,
        "note": outcome.note,
        "entry": outcome.entry and asdict(outcome.entry),
        "rejected": [{"config": asdict(config), "reason": reason} for config, reason in outcome.rejected.items()],
    }


def _figures(outcome: Outcome) -> str:
    if not (entry := outcome.entry):
        return f"{outcome.status}: {outcome.note}"
    gain = f"{entry.untuned_us / entry.us:.2f}" if entry.untuned_us else ""
    serves = f"M {entry.m_from} to {entry.m_to}" + ", tuned before" * (outcome.status == "kept")
    return f"{entry.us:9.1f} {gain:>10} {entry.torch_us / entry.us:8.2f}  {entry.config} ({serves})"


def _summary(outcomes: list[Outcome], planned: int) -> list[str]:
    counts = Counter(outcome.status for outcome in outcomes)
    others = {"tuned before": counts["kept"], "skipped": counts["skipped"], "failed": counts["failed"]}
    tally = "".join(f", {count} {name}" for name, count in others.items() if count)
    lines = [f"{counts['tuned']} of {planned} tuned{tally}. The tables are in {users_folder()}."]
    if entries := [outcome.entry for outcome in outcomes if outcome.entry]:
        over_torch = geometric_mean(entry.torch_us / entry.us for entry in entries)
        lines.append(f"Torch's time over ours is {over_torch:.3f}, as a geometric mean.")
    if gains := [entry.untuned_us / entry.us for entry in entries if entry.untuned_us]:
        lines.append(f"The untuned time over the tuned is {geometric_mean(gains):.3f}, and at most {max(gains):.3f}.")
    if left := planned - len(outcomes):
        lines.append(f"{left} not reached: the same command goes on from here, unless it has --retune.")
    return lines
