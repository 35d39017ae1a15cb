"""From times to rows, means and the screen. The times are made up, so that the right answers are plain."""

import csv
from dataclasses import replace

import pytest

from tritongemm.benchmark import run
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.means import REFUSED
from tritongemm.benchmark.measure import Result, Settings
from tritongemm.benchmark.results import regime_means, row_of
from tritongemm.benchmark.targets import floor_us
from tritongemm.policy.target import TARGETS


def timed(regime, ours, status="ok", **others):
    times = {"ours": ours, "torch": 8.0, "control": 8.08, "floor": 1.0, **others}
    return Result(Case(100, 100, 100, regime=regime), status, times=times)


@pytest.fixture
def report(monkeypatch, tmp_path, capsys):
    """Runs the benchmark over given results: whether it passed, what it printed and the rows of its file."""
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "Some GPU")

    def report(results, **settings):
        coming = iter(results)
        monkeypatch.setattr(run, "measure", lambda case, settings: next(coming))
        passed = run.run([result.case for result in results], Settings(timed=True, **settings), tmp_path / "out.csv")
        return passed, capsys.readouterr().out, rows_in(tmp_path / "out.csv")

    return report


def rows_in(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_ratios_are_the_others_time_over_ours():
    row = row_of(timed("fused", 2.0, cublaslt=5.0, inductor=3.0, sustained_ours=4.0, sustained_torch=10.0))
    expected = {"ratio": 4, "tflops": 1, "roofline_share": 0.5, "rival_ratio": 1.5, "sustained_ratio": 2.5}
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_means_are_geometric_and_leave_out_wrong_and_skipped_cases():
    results = [timed("mid", 1.0), timed("mid", 4.0), timed("mid", 0.1, "wrong"), timed("odd", 16.0, inductor=32.0)]
    means = regime_means([*map(row_of, results), row_of(Result(Case(1, 1, 1), "skipped"))])
    assert means["ratio"].to_dict() == pytest.approx({"mid": 4, "odd": 0.5, "(all)": 2})
    assert means.loc["mid", ["cases", "slowest", "noise"]].tolist() == pytest.approx([2, 2, 0.01])
    assert means["rival_ratio"].dropna().to_dict() == pytest.approx({"odd": 2, "(all)": 2})


def test_each_regime_stands_beside_its_target(report):
    passed, printed, rows = report([timed("mid", 4.0), timed("odd", 4.0, inductor=4.0)], inductor=True)
    assert passed
    for text in ("2.000 (>=1.10)", "2.000 (<4.00)", "1.000 (<1.25)", "2 of 2 right"):
        assert text in printed
    assert [(row["regime"], row["ratio"], row["gpu"]) for row in rows] == [
        ("mid", "2", "Some GPU"),
        ("odd", "2", "Some GPU"),
    ]


def test_slow_cases_are_counted_and_named_and_a_stand_ins_ratio_counts_nowhere(report):
    refused = replace(timed("fp8", 80.0), note=f"{REFUSED}: K is odd")
    _, printed, _ = report([timed("mid", 4.0), timed("mid", 8.6), timed("mid", 10.0), refused])
    assert "Of 3 timed cases: 1 below 0.90, 2 below 0.95.\n  0.80  100x100x100 bf16 nt\n  0.93  " in printed
    assert "torch refuses it: K is odd" in printed


def test_a_wrong_result_fails_the_run_and_a_skipped_one_does_not(report):
    skipped = Result(Case(1, 1, 1), "skipped", "out of memory")
    passed, printed, _ = report([skipped])
    assert passed
    assert "skipped: out of memory" in printed
    passed, printed, _ = report([timed("mid", 1.0, "wrong"), timed("mid", 1.0), skipped])
    assert not passed
    assert "1 of 3 right, 1 wrong, 1 skipped" in printed


def test_a_users_label_is_neither_markup_nor_a_formula(report):
    _, printed, rows = report([timed("[/bold] :smile:", 1.0), timed("=1+1", 1.0)])
    assert printed.count("[/bold] :smile:") == 2
    assert [row["regime"] for row in rows] == ["[/bold] :smile:", "'=1+1"]


def test_an_interrupted_run_keeps_its_results(monkeypatch, tmp_path, capsys):
    def measure(case, settings):
        if case.m == 2:
            raise KeyboardInterrupt
        return Result(case, "ok")

    monkeypatch.setattr(run, "measure", measure)
    with pytest.raises(KeyboardInterrupt):
        run.run([Case(m, 1, 1) for m in (1, 2, 3)], Settings(timed=False), tmp_path / "out.csv")
    assert [row["m"] for row in rows_in(tmp_path / "out.csv")] == ["1"]
    assert "1 of 3 right, 2 not run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Case(256, 256, 256), 1.5),
        (Case(1, 4096, 4096), 7.6),
        (Case(4096, 4096, 4096), 171.8),
        (Case(4096, 4096, 4096, "tf32"), 327.2),
        (Case(4096, 4096, 4096, "fp32"), 1033.4),
    ],
    ids=str,
)
def test_the_roofline_of_an_h200(case, expected):
    h200 = replace(TARGETS["sm90"], bytes_per_us=4.4e6)
    assert floor_us(case, case.problem.bytes, h200) == pytest.approx(expected, rel=0.01)
