"""DDP, FSDP2 and DTensor under `enable()`: two gloo processes on the loopback, through the interpreter."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def report(device, tmp_path_factory):
    if device.type != "cpu":
        pytest.skip("runs on the CPU, where it takes no GPU time")
    environment = {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", f"--log-dir={tmp_path_factory.mktemp('ranks')}"]
    command += [ROOT / "examples" / "distributed.py"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "tp"])
def test_two_ranks_on_our_kernels_train_as_one_process_on_torchs(report, strategy):
    line = re.search(rf"{strategy}: loss (\S+), one process on torch (\S+), (\d+) products", report)
    assert float(line[1]) == pytest.approx(float(line[2]), rel=1e-5)
    assert int(line[3]) == 5 * 5  # each step has two products forward and three backward
