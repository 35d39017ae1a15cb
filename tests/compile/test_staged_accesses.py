"""The addresses that the compiled epilogue uses, as the emulator sees them."""

import numpy as np
import pytest
from emulator import emulate
from emulator.memory import Memory
from support import randn

import tritongemm as tg
from tritongemm import Config
from tritongemm.policy.layouts.banks import WARP, WarpAccess


@pytest.fixture
def accesses(monkeypatch):
    """For each memory, each warp's addresses and their width. TMA's and the tensor cores' are left out."""
    seen, locate = {"shared": [], "global": [], "parameter": []}, Memory._locate

    def recording(memory, addresses, size):
        if addresses.shape in ((4 * WARP,), (4, 4, 8)):  # an address for each thread, or for each row of a matrix
            seen[memory.name] += [(warp, size) for warp in addresses.reshape(-1, WARP)]
        return locate(memory, addresses, size)

    monkeypatch.setattr(Memory, "_locate", recording)
    return seen


@pytest.mark.parametrize(("n", "width"), [(136, None), (132, 8), (130, 4), (129, 2)])
def test_staging_has_no_bank_conflict_and_stores_are_coalesced(n, width, accesses, monkeypatch):
    emulate(monkeypatch, sms=5)
    tg.linear(randn(128, 64), randn(n, 64), config=Config(128, 128, 64, 4, 3, "pingpong"))

    assert sum(size for _, size in accesses["shared"]) * WARP >= 128 * 128 * 2
    assert not any(WarpAccess(tuple(warp.tolist()), size).conflicts for warp, size in accesses["shared"])

    assert {size for _, size in accesses["global"]} == ({width} if width else set())  # an aligned output leaves by TMA
    for warp, size in accesses["global"]:
        runs = np.split(warp, np.flatnonzero(np.diff(warp) != size) + 1)
        assert min(map(len, runs)) * size == min(WARP * size, 128)
