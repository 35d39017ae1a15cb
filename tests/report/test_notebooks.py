"""The notebooks run from top to bottom with no GPU."""

from pathlib import Path

import pytest

from tritongemm.benchmark.case import Case

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
BENCH = Path(__file__).parents[2] / "bench"


@pytest.fixture
def outputs_of(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", str(BENCH.parent))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))

    def outputs_of(name, folder=BENCH):
        notebook = nbformat.read(BENCH / f"{name}.ipynb", as_version=4)
        nbclient.execute(notebook, cwd=folder)
        return [output for cell in notebook.cells for output in cell.get("outputs", ())]

    return outputs_of


def figures_in(outputs):
    return sum("image/png" in output.get("data", ()) for output in outputs)


def test_the_report_shows_the_committed_results_or_says_that_there_are_none(outputs_of):
    outputs = outputs_of("report")
    assert figures_in(outputs) if any(BENCH.glob("results/*.csv")) else "no measured results" in str(outputs)


def test_the_report_draws_the_results_that_it_finds(outputs_of, results_file, tmp_path):
    (tmp_path / "results").mkdir()
    results_file("results/made-up.csv", {Case(8, 64, 64): (2.0, 3.0)})
    assert figures_in(outputs_of("report", tmp_path)) == 3


def test_tuning_lists_the_model_and_asks_for_a_gpu(outputs_of):
    shown = str(outputs_of("tune_your_model"))
    assert "4096x1792x4096 bf16 nt" in shown and "it needs a GPU" in shown and shown.count("tritongemm: ") == 1


def test_a_translated_name_is_as_accurate_as_torch(outputs_of):
    lines = outputs_of("translate")[-1]["data"]["text/plain"].splitlines()[:-1]
    errors = {name: float(error) for name, error in map(str.split, lines)}
    assert max(errors["CUTLASS"], errors["CK"]) <= 1.1 * errors["torch"]
