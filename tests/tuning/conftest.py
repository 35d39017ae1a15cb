import pytest

from tritongemm.ops import plans, tuned
from tritongemm.policy import table


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """The user's tables, empty, with none shipped."""
    monkeypatch.setenv("TRITONGEMM_CACHE_DIR", str(tmp_path / "tables"))
    monkeypatch.setattr(table, "SHIPPED", tmp_path / "shipped")
    return tmp_path / "tables"


@pytest.fixture
def restart(monkeypatch):
    """Forgets the plans and the tables that were read, as a new process would."""

    def restart():
        monkeypatch.setattr(plans, "_plans", {})
        tuned._tables.cache_clear()

    restart()
    yield restart
    tuned._tables.cache_clear()
