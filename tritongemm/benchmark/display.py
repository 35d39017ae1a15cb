"""What the benchmark prints. Text from a user's file is never read as rich's markup."""

import pandas as pd
from rich.table import Table
from rich.text import Text

from tritongemm.benchmark import targets
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.means import timed
from tritongemm.benchmark.measure import Settings
from tritongemm.benchmark.results import Row
from tritongemm.benchmark.suite import CASE_COLUMNS

_FIGURES = {  # a column of the results: its heading and its format
    "error": ("error", ".1e"),
    "torch_error": ("torch's", ".1e"),
    "ours_us": ("ours us", ".1f"),
    "torch_us": ("torch us", ".1f"),
    "int4pack_us": ("int4pack", ".1f"),
    "gemlite_us": ("GemLite", ".1f"),
    "tflops": ("TFLOP/s", ".1f"),
    "roofline_share": ("roofline", ".0%"),
    "ratio": ("ratio", ".2f"),
    "rival_ratio": ("vs rival", ".2f"),
    "sustained_ratio": ("sustained", ".2f"),
}
_SLOW_RATIOS = (0.90, targets.SLOWEST_CASE)
_MOST_SLOW_SHOWN = 20


class CaseLines:
    """A table that is printed a line at a time, as the results come."""

    def __init__(self, cases: list[Case], settings: Settings) -> None:
        self._regime_width = max(len("regime"), *(len(case.regime) for case in cases))
        self._case_width = max(len(str(case)) for case in cases)
        self._columns = ["error", "torch_error"]
        if settings.timed:
            self._columns = ["ours_us", "torch_us", "tflops", "roofline_share", "ratio", "rival_ratio"]
            self._columns += ["int4pack_us", "gemlite_us"] if settings.int4_rivals else []
            self._columns += ["sustained_ratio"] if settings.sustained else []

    def heading(self) -> Text:
        return Text(self._aligned("regime", "case", [_FIGURES[name][0] for name in self._columns]), style="bold")

    def line(self, case: Case, row: Row) -> Text:
        figures = [format(row[name], _FIGURES[name][1]) if name in row else "" for name in self._columns]
        line = Text(self._aligned(case.regime, str(case), figures).rstrip())
        if row["note"]:
            line.append(f"  {row['status']}: {row['note']}", style="red" if row["status"] == "wrong" else "yellow")
        return line

    def _aligned(self, regime: str, case: str, figures: list[str]) -> str:
        return f"{regime:{self._regime_width}}  {case:{self._case_width}}" + "".join(f" {each:>8}" for each in figures)


def summary(means: pd.DataFrame, settings: Settings) -> Table:
    table = Table(
        "regime",
        box=None,
        pad_edge=False,
        caption="Geometric means of the other's time over ours, with the targets for an H100 or H200 in brackets. "
        "Noise is the largest gap between two timings of torch.",
        caption_justify="left",
    )
    extras = [name for name in ("rival_ratio", "sustained_ratio") if name in means]
    for heading in ("cases", "vs torch", "slowest", "roofline", "noise", *(_FIGURES[name][0] for name in extras)):
        table.add_column(heading, justify="right", no_wrap=True)
    for regime, mean in means.iterrows():
        goals = _goals(str(regime), settings)
        table.add_row(
            Text(str(regime)),
            f"{mean['cases']:.0f}",
            *(_against(mean[name], goals.get(name)) for name in ("ratio", "slowest")),
            f"{mean['roofline_share']:.0%}",
            f"{mean['noise']:.1%}",
            *(_against(mean[name], goals.get(name)) for name in extras),
        )
    return table


def slow_cases(results: pd.DataFrame) -> list[str]:
    """How many cases are slower than torch by a margin, and the slowest of them."""
    cases = timed(results).sort_values("ratio")
    counts = [f"{(cases['ratio'] < ratio).sum()} below {ratio:.2f}" for ratio in _SLOW_RATIOS]
    slowest = cases[cases["ratio"] < max(_SLOW_RATIOS)].head(_MOST_SLOW_SHOWN)
    named = zip(slowest["ratio"], slowest[list(CASE_COLUMNS)].itertuples(index=False), strict=True)
    return [
        f"Of {len(cases)} timed cases: {', '.join(counts)}.",
        *(f"  {ratio:.2f}  {Case(*fields)}" for ratio, fields in named),
    ]


def _goals(regime: str, settings: Settings) -> dict[str, float | None]:
    if settings.batch_invariant:
        return {"ratio": targets.OVER_TORCH_BATCH_INVARIANT.get(regime)}
    return {
        "ratio": targets.OVER_TORCH.get(regime),
        "slowest": targets.SLOWEST_CASE_IN.get(regime, targets.SLOWEST_CASE),
        "rival_ratio": targets.OVER_RIVALS.get(regime) if settings.inductor else None,
    }


def _against(ratio: float, goal: float | None) -> Text:
    if pd.isna(ratio):
        return Text()
    if goal is None:
        return Text(f"{ratio:.3f}")
    sign, style = (">=", "green") if ratio >= goal else ("<", "red")
    return Text(f"{ratio:.3f} ({sign}{goal:.2f})", style=style)
