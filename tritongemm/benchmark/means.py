"""The means of each regime."""

from statistics import geometric_mean

import pandas as pd

ALL = "(all)"


def by_regime(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each regime, over its cases that were timed and right, and then one for them all."""
    cases = timed(results)
    groups = list(cases.groupby("regime", sort=False))
    if len(groups) > 1:
        groups.append((ALL, cases))
    return pd.DataFrame([_means(group) for _, group in groups], index=[regime for regime, _ in groups])


def timed(results: pd.DataFrame) -> pd.DataFrame:
    """The cases that were timed and right."""
    return results[(results["status"] == "ok") & results["ratio"].notna()]


def _means(cases: pd.DataFrame) -> dict[str, float]:
    means = {
        name: geometric_mean(cases[name].dropna())
        for name in ("ratio", "roofline_share", "rival_ratio", "sustained_ratio")
        if cases[name].notna().any()
    }
    noise = (cases["control_ratio"] - 1).abs().max()
    return means | {"cases": len(cases), "slowest": cases["ratio"].min(), "noise": noise}
