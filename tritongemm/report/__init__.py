"""The benchmark's results as pandas tables, matplotlib figures and one HTML page. It needs no torch and no GPU."""

from tritongemm.benchmark.means import by_regime
from tritongemm.report.comparison import compare, failures, worst
from tritongemm.report.figures import plot_against_m, plot_regimes, plot_roofline
from tritongemm.report.page import html
from tritongemm.report.results import load

__all__ = [
    "by_regime",
    "compare",
    "failures",
    "html",
    "load",
    "plot_against_m",
    "plot_regimes",
    "plot_roofline",
    "worst",
]
