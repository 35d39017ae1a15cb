"""The report as one HTML page, which needs no other file, no network and no script."""

import base64
import io
import warnings
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from tritongemm.benchmark.means import by_regime, timed
from tritongemm.report.comparison import compare, failures, worst
from tritongemm.report.figures import plot_against_m, plot_regimes, plot_roofline

_NOISE = 2.0  # percent; a smaller change is not coloured


def html(results: pd.DataFrame, baseline: pd.DataFrame | None = None, max_regression: float | None = None) -> str:
    """A section for each GPU. A baseline adds the changes since, and `max_regression` the gate's verdict."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tritongemm.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["figure"] = lambda value, spec: "" if pd.isna(value) else format(value, spec)
    return environment.get_template("page.html").render(
        sections=[_section(str(setup), part) for setup, part in results.groupby("setup", sort=False)],
        comparison=None if baseline is None else compare(results, baseline).to_dict("records"),
        failures=None if baseline is None or max_regression is None else failures(results, baseline, max_regression),
        max_regression=max_regression,
        noise=_NOISE,
    )


def _section(setup: str, results: pd.DataFrame) -> dict[str, Any]:
    is_timed = not timed(results).empty
    plots = {"regimes": plot_regimes, "roofline": plot_roofline, "against_m": plot_against_m}
    versions = {name: ", ".join(filter(None, results[name.lower()].unique())) for name in ("torch", "Triton")}
    return {
        "setup": setup,
        "versions": "; ".join(f"{name} {version}" for name, version in versions.items() if version),
        "means": by_regime(results).rename_axis("regime").reset_index().to_dict("records") if is_timed else [],
        "figures": {name: _data_uri(plot(results)) for name, plot in plots.items() if is_timed},
        "worst": worst(results).to_dict("records"),
        "troubled": results[results["status"] != "ok"].to_dict("records"),
        "cases": results.to_dict("records"),
    }


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    # The browser draws the text, so matplotlib's own font need not have a label's letters.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tritongemm"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
