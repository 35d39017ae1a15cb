"""Which cases are slow: beside torch, and beside an earlier run."""

from statistics import geometric_mean

import pandas as pd

from tritongemm.benchmark.means import timed

_KEY = ["case", "batch_invariant"]


def worst(results: pd.DataFrame, count: int = 10) -> pd.DataFrame:
    """The cases with the lowest ratio of torch's time to ours."""
    columns = ["case", "regime", "ratio", "ours_us", "torch_us", "roofline_share"]
    return timed(results).nsmallest(count, "ratio")[columns]


def compare(results: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """A row for each case that the baseline timed, on each GPU of the results; the largest loss comes first.

    It compares ratios to torch, which hold from one machine to the next where times do not. `loss` is the fall of the
    ratio in percent. It is NaN where the results lack the case or did not time it, and `status` says which.
    """
    baseline = timed(baseline)
    if baseline.empty:
        raise ValueError("the baseline has no timed case: it must come from `tritongemm bench` on a GPU")
    parts = []
    for gpu, now in results.groupby("gpu", sort=False):
        same_gpu = baseline[baseline["gpu"] == gpu]
        before = _ratios(baseline if same_gpu.empty else same_gpu).rename("baseline_ratio")
        statuses = now["status"].mask((now["status"] == "ok") & now["ratio"].isna(), "not timed")
        part = before.to_frame().join(_ratios(timed(now)))
        part = part.join(statuses.groupby([now[name] for name in _KEY]).agg(_gravest))
        parts.append(part.fillna({"status": "missing"}).reset_index().assign(gpu=gpu))
    comparison = pd.concat(parts, ignore_index=True)
    comparison["loss"] = 100 * (1 - comparison["ratio"] / comparison["baseline_ratio"])
    return comparison.sort_values("loss", ascending=False, na_position="first", kind="stable", ignore_index=True)


def failures(results: pd.DataFrame, baseline: pd.DataFrame, max_regression: float) -> list[str]:
    """Why the results fail the gate, a line for each case. They pass if there is none."""
    wrong = results[results["status"] == "wrong"]
    lines = [f"{row['case']}: wrong ({row['note']})" for _, row in wrong.iterrows()]
    for _, row in compare(results, baseline).iterrows():
        if row["status"] not in ("ok", "wrong"):
            lines.append(f"{row['case']}: {row['status']}")
        elif round(row["loss"], 6) > max_regression:
            change = f"from {row['baseline_ratio']:.3f} to {row['ratio']:.3f}"
            lines.append(f"{row['case']}: its ratio to torch fell {row['loss']:.1f}%, {change}")
    return lines


def _ratios(cases: pd.DataFrame) -> pd.Series:
    """A case that was run more than once counts with its mean."""
    return cases.groupby(_KEY, sort=False)["ratio"].agg(geometric_mean).astype(float)


def _gravest(statuses: pd.Series) -> str:
    return next(status for status in ("wrong", "ok", "skipped", "not timed") if status in statuses.values)
