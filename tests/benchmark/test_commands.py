import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tritongemm.benchmark import targets
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.measure import Settings, measure
from tritongemm.benchmark.products import Product
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.benchmark.suite import read_suite
from tritongemm.policy.explanation import explain
from tritongemm.policy.problem import Problem
from tritongemm.policy.target import TARGETS


def rows_in(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_with_no_gpu_every_regime_is_checked_and_none_is_timed(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    finished = subprocess.run(
        [sys.executable, "-m", "tritongemm", "bench", "--out", tmp_path / "out.csv"],
        cwd=Path(__file__).parents[2],
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "shows no speed" in finished.stdout
    rows = rows_in(tmp_path / "out.csv")
    assert {row["regime"] for row in rows} == set(targets.OVER_TORCH)
    assert {(row["status"], row["ours_us"], row["torch"]) for row in rows} == {("ok", "", torch.__version__)}


def test_shapes_take_the_dtype_and_layout_given(command):
    assert command("bench 8x16x24 3x5x7 --dtype FP16 --layout tn") == 0
    cases = [[row[name] for name in ("m", "n", "k", "dtype", "layout")] for row in rows_in("tritongemm-bench.csv")]
    assert cases == [["8", "16", "24", "fp16", "tn"], ["3", "5", "7", "fp16", "tn"]]


def test_a_wrong_result_exits_with_1(command, monkeypatch):
    monkeypatch.setattr(Product, "ours", lambda self, a, b: -(a @ b))
    assert command("bench 8x8x8") == 1
    assert [row["status"] for row in rows_in("tritongemm-bench.csv")] == ["wrong"]


def test_a_case_that_raises_is_wrong_and_the_rest_still_run(command, monkeypatch):
    monkeypatch.setattr(Product, "ours", lambda self, a, b: (a @ b).view(8, 8))
    assert command("bench 4x8x8 8x8x8") == 1
    first, second = rows_in("tritongemm-bench.csv")
    assert (first["status"], second["status"]) == ("wrong", "ok") and first["note"].startswith("RuntimeError")


def test_random_cases_run_by_their_seed(command):
    assert command("bench --random 2 --seed 5") == 0
    assert read_suite(Path("tritongemm-bench.csv")) == [case.shrunk() for case in random_cases(2, 5)]


def test_results_serve_as_a_suite_but_never_overwrite_it(command):
    assert command("bench 8x8x8") == 0
    assert "would overwrite the suite" in command("bench --suite tritongemm-bench.csv")
    assert command("bench --suite tritongemm-bench.csv --out again.csv") == 0
    assert [row["m"] for row in rows_in("again.csv")] == ["8"]


def test_explain_prints_the_policys_explanation(command, capsys):
    assert command("explain 16x4096x1024 --dtype fp16 --layout nn --arch sm_80") == 0
    assert capsys.readouterr().out == f"{explain(Problem.dense(16, 4096, 1024, 'fp16', 'nn'), TARGETS['sm80'])}\n"


def test_explain_knows_flat_weights(command, capsys):
    assert command("explain 16x4096x4096 --format int4") == 0
    assert "flat B" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--dtype fp8 --variant block", "256x512x1024 e4m3 nt"),
        ("--dtype int8", "256x512x1024 int8 nt"),
        ("--variant grouped --batch 8 --layout tn", "8 x 256x512x1024 bf16 tn"),
    ],
)
def test_explain_knows_8_bit_and_grouped_products(command, capsys, options, problem):
    assert command(f"explain 256x512x1024 {options}") == 0
    assert problem in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bench 64x64", "'64x64' is not a shape"),
        ("explain 8x8x8 --dtype fp8 --arch sm80", "sm80 has no such fp8"),
        ("bench 0x8x8", "m must be at least 1"),
        ("bench 8x8x8 --dtype fp64", "unknown dtype 'fp64'"),
        ("bench --regime huge", "no regime 'huge': choose from large, mid"),
        ("bench --regime tf32 --dtype bf16", "no cases with dtype 'bf16'"),
        ("bench --seed 1", "say how many with --random"),
        ("bench --random 5 --regime odd", "draws from all regimes"),
        ("bench --variant row", "complete a shape"),
        ("bench --suite missing.csv", "missing.csv"),
        ("bench 8x8x8 --out missing/out.csv", "missing/out.csv"),
        ("explain 8x8x8 --layout xy", "unknown layout 'xy'"),
        ("explain 8x8x8 --arch sm10", "unknown architecture 'sm10'"),
        ("explain 8x8x9999999999", "too large"),
    ],
)
def test_bad_input_exits_with_its_cause(command, line, message):
    assert message in command(line)
    assert not Path("tritongemm-bench.csv").exists()


@pytest.mark.gpu
def test_on_a_gpu_every_contender_is_timed():
    result = measure(Case(256, 256, 256, variant="relu"), Settings(timed=True))
    assert result.status == "ok"
    assert set(result.times) == {"ours", "torch", "control", "cublaslt", "floor"}


@pytest.mark.gpu
def test_a_case_too_big_for_the_gpu_is_skipped():
    result = measure(Case(2**20, 2**20, 16), Settings(timed=True))
    assert result.status == "skipped"
    assert "2048.1 GiB" in result.note
