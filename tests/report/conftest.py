import pytest

from tritongemm.benchmark.measure import Result, Settings
from tritongemm.benchmark.results import ResultsFile, row_of


@pytest.fixture
def results_file(tmp_path):
    """Writes made-up results as the benchmark would. Each case has our time and torch's, or a status."""

    def results_file(name, cases):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            results = ResultsFile(file, Settings(timed=False))
            for case, outcome in cases.items():
                if isinstance(outcome, str):
                    results.add(row_of(Result(case, outcome, "a reason" * (outcome != "ok"))))
                else:
                    ours, torch = outcome
                    times = {"ours": ours, "torch": torch, "control": torch, "floor": ours / 2}
                    results.add(row_of(Result(case, "ok", times=times)))
        return tmp_path / name

    return results_file
