import base64
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import tritongemm as tg
from tritongemm.benchmark.case import Case

SMALL, LARGE = Case(16, 512, 512, regime="decode"), Case(512, 512, 512, regime="mid")
FLAT = replace(SMALL, regime="flat")  # it differs from SMALL only by its regime
BASELINE = {SMALL: (2.5, 5.0), LARGE: (1000.125, 500.0625), FLAT: (1.25, 10.0)}


def test_means_and_worst_cases(results_file):
    results = tg.report.load(results_file("a.csv", BASELINE), results_file("b.csv", {Case(1, 1, 1): "wrong"}))
    means = tg.report.by_regime(results)["ratio"].to_dict()
    assert means == pytest.approx({"decode": 2, "mid": 0.5, "flat": 8, "(all)": 2}, rel=1e-4)
    assert list(tg.report.worst(results, 2)["case"]) == [str(LARGE), str(SMALL)]


def test_the_figures_place_each_case(results_file):
    results = tg.report.load(results_file("a.csv", {replace(SMALL, variant="int4"): (2.0, 6.0)}))
    flops, traffic = SMALL.problem.flops, 2 * 2 * 16 * 512 + 512 * 512 // 2

    def point(figure, axes=0):
        return list(figure.axes[axes].collections[-1].get_offsets()[0])

    assert point(tg.report.plot_regimes(results)) == [3, 0]
    assert point(tg.report.plot_roofline(results)) == pytest.approx([flops / traffic, flops / 2e6])
    assert point(tg.report.plot_against_m(results), 1) == [16, 3]


def test_a_spreadsheets_file_reads_like_the_benchmarks(results_file):
    path = results_file("a.csv", BASELINE)
    clean = tg.report.load(path)
    saved = re.sub(r"(?<=;)(\d+)\.(\d+)(?=;)", r"\1,\2", path.read_text().replace(",", ";"))
    path.write_text(f"\ufeffOur results\n\n{saved}", encoding="utf-8")
    pd.testing.assert_frame_equal(tg.report.load(path), clean)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1;1;1;1,234;5;", "line 2: ours_us is '1,234', whose comma may mark"),
        ("1;1;1;1,5;2.5;", "line 2: torch_us is '2.5', in a file that has decimal commas"),
        ("1;1;1;0;5;", "line 2: ours_us must be a positive number"),
        ("1;1;1;nan;5;", "line 2: ours_us must be a positive number"),
        ("1;1;1;4;;", "line 2: ours_us and torch_us must both be given"),
        ("1;1;1;4;5;fine", "line 2: unknown status 'fine'"),
        ("", "a header and no results"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "a.csv").write_text(f"m;n;k;ours_us;torch_us;status\n{row}\n")
    with pytest.raises(ValueError, match=message):
        tg.report.load(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("small", "failure"),
    [
        ((25.0, 50.0), None),  # a slower machine
        ((2.5, 4.75), None),  # exactly 5%
        ((2.5, 4.7), "fell 6.0%, from 2.000 to 1.880"),
        ("wrong", "wrong (a reason)"),
        ("skipped", "skipped"),
        ("ok", "not timed"),
        (None, "missing"),
    ],
)
def test_the_gate_compares_ratios_and_misses_no_case(results_file, small, failure):
    now = {case: outcome for case, outcome in (BASELINE | {SMALL: small, Case(1, 1, 1): (9.0, 1.0)}).items() if outcome}
    results, baseline = (tg.report.load(results_file(*each)) for each in (("a.csv", now), ("b.csv", BASELINE)))
    lines = tg.report.failures(results, baseline, 5)
    assert len(lines) == bool(failure)
    assert all(line.startswith(f"{SMALL}: ") and line.endswith(failure) for line in lines)


def test_each_gpu_is_compared_with_its_own_baseline(results_file):
    one = tg.report.load(results_file("a.csv", BASELINE))
    both = pd.concat([one, one.assign(gpu="faster", ratio=2 * one["ratio"])])
    assert tg.report.failures(both, both, 0) == []
    assert len(tg.report.failures(one.assign(gpu="faster"), both, 0)) == len(BASELINE)


def test_the_page_stands_alone_and_keeps_names_as_text(results_file):
    name = "_<script>$\\x^$ & co"
    results = tg.report.load(results_file("a.csv", {replace(SMALL, regime=name): (2.0, 3.0), LARGE: "skipped"}))
    page = tg.report.html(results, results, 5)
    assert "<script" not in page and "_&lt;script&gt;$\\x^$ &amp; co" in page
    assert "1.50 times" in page and "The gate passes" in page and "a reason" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 3
    for source in sources:
        svg = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert name in "".join(svg.itertext())


def test_the_exit_status_tells_a_failed_gate_from_an_error(command, results_file, capsys):
    results_file("old.csv", BASELINE)
    results_file("untimed.csv", dict.fromkeys(BASELINE, "ok"))
    assert command("report untimed.csv --baseline old.csv") == 0
    assert "No case was timed" in Path("tritongemm-report.html").read_text()
    assert command("report untimed.csv --baseline old.csv --max-regression 5") == 1
    assert f"{SMALL}: not timed" in capsys.readouterr().out
    errors = {
        "missing.csv": "missing.csv",
        "old.csv --max-regression 5": "name it with --baseline",
        "old.csv --baseline old.csv --max-regression nan": "a percentage of 0 or more",
        "old.csv --baseline untimed.csv --max-regression 5": "the baseline has no timed case",
        "old.csv --out old.csv": "would overwrite",
    }
    for line, message in errors.items():
        assert command(f"report {line}") == 2
        assert message in capsys.readouterr().err
