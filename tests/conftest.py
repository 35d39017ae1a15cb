"""The same tests run on a GPU where there is one, and otherwise on the CPU through Triton's interpreter."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads it once, when it is imported

from tritongemm.cli import main  # noqa: E402
from tritongemm.runtime.device import interpreting  # noqa: E402

ON_GPU = HAS_GPU and not interpreting()

# A process that interprets cannot compile: run these with TRITON_INTERPRET=0.
collect_ignore = ["compile"] if interpreting() else []

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("needs a GPU")
    if item.get_closest_marker("hopper") and not (ON_GPU and torch.cuda.get_device_capability() == (9, 0)):
        pytest.skip("needs an H100 or H200")


@pytest.fixture(scope="session")
def device() -> torch.device:
    """Where our kernels run. A test that runs one asks for this, and so is skipped where none can."""
    if ON_GPU:
        return torch.device("cuda", torch.cuda.current_device())
    if not interpreting():
        pytest.skip("needs a GPU or TRITON_INTERPRET=1")
    return torch.device("cpu")


@pytest.fixture(scope="session", autouse=True)
def no_users_tables(tmp_path_factory: pytest.TempPathFactory) -> None:
    os.environ["TRITONGEMM_CACHE_DIR"] = str(tmp_path_factory.mktemp("tables"))
    os.environ.pop("TRITONGEMM_RECORD", None)


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)


@pytest.fixture
def command(monkeypatch: pytest.MonkeyPatch, tmp_path: Path, device: torch.device) -> Callable[[str], object]:
    """Runs a command line in an empty folder, and returns its exit status or the message that it exits with."""
    monkeypatch.chdir(tmp_path)

    def command(line: str) -> object:
        monkeypatch.setattr(sys, "argv", ["tritongemm", *line.split()])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code

    return command
