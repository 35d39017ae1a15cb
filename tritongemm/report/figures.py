"""The report's figures. Each takes the results of one GPU, and shows the cases that were timed and right."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator, StrMethodFormatter

from tritongemm.benchmark.means import by_regime, timed

_WIDTH = 9.0
_RATIO = "torch's time over ours"
_GREY = "#6b7280"


def plot_regimes(results: pd.DataFrame) -> Figure:
    """Each regime's geometric mean as a bar from parity with torch, and its cases as dots."""
    cases, means = _cases(results), by_regime(results)["ratio"]
    figure, (axes,) = _figure(1.1 + 0.3 * len(means))
    places = pd.Series(range(len(means)), index=means.index)
    colours = np.where(means >= 1, "#93c5fd", "#fca5a5")
    axes.barh(places, means - 1, left=1, color=colours, height=0.65)
    axes.scatter(cases["ratio"], places[cases["regime"]], s=12, color="#1f2937", zorder=3)
    axes.axvline(1, color=_GREY, linewidth=1)
    labels = [f"{_label(regime)}  {mean:.2f}" for regime, mean in means.items()]
    axes.set_yticks(places, labels, parse_math=False)
    axes.set(xscale="log", xlabel=f"{_RATIO} (bars are geometric means, dots are cases)", ylim=(len(means) - 0.4, -0.6))
    axes.use_sticky_edges = False
    _ratio_ticks(axes.xaxis, cases["ratio"])
    return figure


def plot_roofline(results: pd.DataFrame) -> Figure:
    """Speed against arithmetic intensity. A grey dash is a case's own limit, which may lie below the roof."""
    cases = _cases(results)
    cases = cases.assign(intensity=cases["flops"] / cases["bytes"], limit=cases["flops"] / cases["floor_us"] / 1e6)
    figure, (axes,) = _figure(4.6)
    roof = cases.dropna(subset="limit").sort_values("intensity")
    bandwidth, peak = (roof["limit"] / roof["intensity"]).max(), roof["limit"].max()  # the least that the limits imply
    corners = np.array([roof["intensity"].min(), peak / bandwidth, roof["intensity"].max()])
    axes.plot(corners, np.minimum(bandwidth * corners, peak), color=_GREY, linewidth=1)
    axes.vlines(roof["intensity"], roof["tflops"], roof["limit"], color="#d1d5db", linewidth=0.8, zorder=1)
    axes.scatter(roof["intensity"], roof["limit"], marker="_", color=_GREY)
    marks = {regime: axes.scatter(part["intensity"], part["tflops"], **style) for regime, part, style in _styled(cases)}
    axes.set(xscale="log", yscale="log", xlabel="FLOP for each byte of operands and result", ylabel="TFLOP/s")
    _legend(figure, marks)
    return figure


def plot_against_m(results: pd.DataFrame) -> Figure:
    """Speed, and the ratio to torch, against M. A line joins cases that differ in M alone."""
    cases = _cases(results).sort_values("m", kind="stable")
    figure, (speed, ratio) = _figure(4.2, columns=2)
    marks = {}
    for axes, column, label in ((speed, "tflops", "TFLOP/s"), (ratio, "ratio", _RATIO)):
        for _, sweep in cases.groupby(["batch", "n", "k", "dtype", "layout", "variant"]):
            axes.plot(sweep["m"], sweep[column], color="#d1d5db", linewidth=1, zorder=1)
        for regime, part, style in _styled(_cases(results)):
            marks[regime] = axes.scatter(part["m"], part[column], **style)
        axes.set_xscale("log", base=16)
        axes.set(yscale="log", xlabel="M", ylabel=label)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:.10g}"))
        axes.xaxis.set_minor_locator(NullLocator())
    ratio.axhline(1, color=_GREY, linewidth=1)
    _ratio_ticks(ratio.yaxis, cases["ratio"])
    _legend(figure, marks)
    return figure


def _cases(results: pd.DataFrame) -> pd.DataFrame:
    if (cases := timed(results)).empty:
        raise ValueError("no case was timed, so there is nothing to draw: run `tritongemm bench` on a GPU")
    return cases


def _figure(height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    for axes in figure.subplots(1, columns, squeeze=False).flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#f0f1f3")
        axes.set_axisbelow(True)
    return figure, figure.axes


def _ratio_ticks(axis: Any, ratios: pd.Series) -> None:
    """Plain numbers on a logarithmic axis, more of them the narrower it is."""
    span = max(ratios.max(), 1) / min(ratios.min(), 1)
    steps = (1, 2, 5) if span > 8 else (1, 1.5, 2, 3, 5, 7) if span > 1.8 else (1, 1.1, 1.25, 1.5, 1.75, 6, 7, 8, 9)
    axis.set_major_locator(LogLocator(subs=steps, numticks=99))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _styled(cases: pd.DataFrame) -> Iterator[tuple[object, pd.DataFrame, dict[str, Any]]]:
    styles = (
        {"color": colormaps["tab10"](index), "marker": marker, "s": 24} for marker in "o^sD" for index in range(10)
    )
    for (regime, part), style in zip(cases.groupby("regime", sort=False), cycle(styles), strict=False):
        yield regime, part, style


def _legend(figure: Figure, marks: dict[object, Any]) -> None:
    shown = dict(list(marks.items())[:20])  # more would not fit beside the axes
    legend = figure.legend(shown.values(), map(_label, shown), loc="outside right upper", frameon=False, fontsize=8)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _label(regime: object) -> str:
    text = str(regime)
    return text if len(text) <= 28 else f"{text[:25]}..."
