"""Hard surroundings: tables that many processes write or that cannot be written, and little shared memory."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from support import assert_same, integers

import tritongemm as tg
from tritongemm.ops import plans, tuned
from tritongemm.runtime.device import target_of

# Stores entries as a tuner does. The first is killed in the middle of a line.
WRITER = """
import os, signal, sys
from tritongemm.policy import Config, table
from tritongemm.policy.entry import Entry
file, rank = table.new_file(sys.argv[1]), int(sys.argv[2])
for m in range(1 + rank, 25, 8):
    entry = Entry("Mx16x32 fp16 nn", m, m, m, Config(16, 16, 32, group_m=m), 1.0, 2.0)
    table.append(file, entry)
if rank == 0:
    with file.open("a") as opened:
        opened.write(entry.line()[:90])
    os.kill(os.getpid(), signal.SIGKILL)
"""
# Plans a descriptor's tile for sm89, and prints the tile and the shared memory that it takes once compiled.
FITTER = """
import sys
from tritongemm.policy import Problem, target_named
from tritongemm.policy.problem import Fusion
from tritongemm.policy.translation import config_for
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.lowering import Lowering
problem, target = Problem.dense(4096, 4096, 4096), target_named("sm89")
config = config_for(sys.argv[1], problem, target)
(call,) = Lowering(problem, Fusion(), config, target).calls
print(config.block_m * config.block_n, compiled(call, target).metadata.shared)
"""


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITONGEMM_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(plans, "_plans", {})
    tuned._tables.cache_clear()
    yield tmp_path
    tmp_path.chmod(0o700)
    tuned._tables.cache_clear()


def test_every_entry_of_eight_processes_serves_from_a_read_only_folder_though_one_was_killed(device, folder):
    gpu = tuned.gpu_of(device, target_of(device))
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, gpu, str(rank)]) for rank in range(8)]
    assert [writer.wait() for writer in writers] == [-signal.SIGKILL, *[0] * 7]
    folder.chmod(0o500)
    a, b, before = integers(24, 32, device=device), integers(32, 16, device=device), tg.stats()["table_hits"]
    with pytest.warns(UserWarning, match="damaged at line 4"):
        assert [tg.explain(a[:m], b).config.group_m for m in range(2, 25)] == list(range(2, 25))
    assert_same(tg.mm(a[:17], b), torch.mm(a[:17], b))
    assert tg.stats()["table_hits"] == before + 1


@pytest.mark.gpu
def test_where_no_table_can_be_written_tune_says_so_and_products_run(device, folder, command, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("TRITONGEMM_CACHE_DIR", str(folder / "file" / "tables"))
    assert "cannot write tables" in command("tune 16x16x32")
    a = integers(16, 16, device=device)
    assert_same(tg.mm(a, a), a @ a)


def test_a_large_tile_is_fitted_to_99_kib_of_shared_memory():
    command = [sys.executable, "-c", FITTER, "--cta_m=128 --cta_n=256 --cta_k=64 --stages=5"]
    elements, shared = map(int, subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}).split())
    assert elements == 128 * 256 and 48 * 1024 <= shared <= 99 * 1024
