"""The means of each regime."""

from statistics import geometric_mean

import pandas as pd

ALL = "(all)"
REFUSED = "torch refuses it"  # begins the note of a case whose ratio is to a stand-in, and would flatter a mean


def by_regime(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each regime, over its cases that were timed and right, and then one for them all."""
    cases = timed(results)
    groups = list(cases.groupby("regime", sort=False))
    if len(groups) > 1:
        groups.append((ALL, cases))
    return pd.DataFrame([_means(group) for _, group in groups], index=[regime for regime, _ in groups])


def timed(results: pd.DataFrame) -> pd.DataFrame:
    """The cases that were right, and timed beside torch's own call."""
    refused = results["note"].astype(str).str.startswith(REFUSED)
    return results[(results["status"] == "ok") & results["ratio"].notna() & ~refused]


def _means(cases: pd.DataFrame) -> dict[str, float]:
    means = {
        name: geometric_mean(cases[name].dropna())
        for name in ("ratio", "roofline_share", "rival_ratio", "sustained_ratio")
        if cases[name].notna().any()
    }
    noise = (cases["control_ratio"] - 1).abs().max()
    return means | {"cases": len(cases), "slowest": cases["ratio"].min(), "noise": noise}
