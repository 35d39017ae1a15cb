"""Draws a layout model: which thread touches which element, and which banks a warp's accesses meet."""

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tritongemm.policy.layouts.banks import BANKS, WarpAccess
from tritongemm.policy.layouts.model import Drawable, Run

CORNER_ROWS, CORNER_RUNS = 16, 32  # as much as has room for the threads' numbers
COLOURS = "tab20"
_SERVED, _CONFLICT = "#9ecae1", "#fc9272"


def draw(layout: Drawable, path: Path) -> None:
    runs, accesses = list(layout.runs()), layout.accesses()
    heights = [3.5, 3.5, *(1.2 + 0.13 * access.passes for access in accesses.values())]
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    whole, corner, *others = figure.subplots(len(heights), height_ratios=heights)
    _draw_runs(whole, runs, layout.warp_size)
    whole.set_title(f"{layout.caption}: a colour for each warp")
    first = [run for run in runs if run.row < runs[0].row + CORNER_ROWS]
    first = [run for run in first if run.column < runs[0].column + CORNER_RUNS * run.length]
    _draw_runs(corner, first, layout.warp_size)
    _number_threads(corner, first)
    corner.set_title("its first elements: a box for each access, with the thread's number")
    for axes, (name, access) in zip(others, accesses.items(), strict=True):
        _draw_banks(axes, access)
        axes.set_title(f"{name}, {access.width} bytes a lane: {access.conflicts} bank conflicts")
    figure.savefig(path, format=path.suffix.removeprefix(".") or "png")


def _draw_runs(axes: Axes, runs: list[Run], warp_size: int) -> None:
    top, left = min(run.row for run in runs), min(run.column for run in runs)
    bottom, right = max(run.row for run in runs) + 1, max(run.column + run.length for run in runs)
    warps = np.full((bottom - top, right - left), np.nan)
    for thread, row, column, length in runs:
        warps[row - top, column - left : column - left + length] = thread // warp_size % 20
    extent = (left, right, bottom, top)
    axes.imshow(warps, cmap=COLOURS, vmin=0, vmax=20, alpha=0.7, aspect="auto", interpolation="nearest", extent=extent)
    axes.set(xlabel="column", ylabel="row")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _number_threads(axes: Axes, runs: list[Run]) -> None:
    threads, rows, columns, lengths = zip(*runs, strict=True)
    axes.barh(rows, lengths, 1, columns, align="edge", fill=False, edgecolor="white")
    for thread, row, column, length in zip(threads, rows, columns, lengths, strict=True):
        axes.text(column + length / 2, row + 0.5, str(thread), ha="center", va="center", fontsize=7)


def _draw_banks(axes: Axes, access: WarpAccess) -> None:
    """A row for each pass, in which each bank serves one word. It shows the first lane that wants that word."""
    start = 0
    for phase in access.phases:
        served: Counter[int] = Counter()
        lanes = {word: lane for lane in reversed(phase) for word in access.words(lane)}
        for word, lane in sorted(lanes.items()):
            bank = word % BANKS
            row = start + served[bank]
            axes.barh(row, 1, 1, bank - 0.5, color=_CONFLICT if served[bank] else _SERVED, edgecolor="white")
            axes.text(bank, row, str(lane), ha="center", va="center", fontsize=7)
            served[bank] += 1
        start += max(served.values())
    axes.set(xlabel="bank", ylabel="pass", xlim=(-0.5, BANKS - 0.5), ylim=(start - 0.5, -0.5))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
