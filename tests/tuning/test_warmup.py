import os
import subprocess
import sys
from pathlib import Path

import pytest

from tritongemm.benchmark.case import Case
from tritongemm.policy import Config, table, target_named
from tritongemm.policy.entry import Entry
from tritongemm.tuning.compiling import compile_as_run
from tritongemm.tuning.tasks import task_of

# Plans a call as a GPU would, up to the launch.
PLAN = """
import torch, triton, tritongemm as tg
from tritongemm.ops import plans, tuned
from tritongemm.policy import target_named
from tritongemm.runtime import plan
plans.target_of = tuned.target_of = lambda device: target_named("sm80")
plans.why_torchs, tuned.gpu_of = lambda call: None, lambda device, target: "sm80-test"
plan.ready = lambda *_: lambda *_: None
triton.knobs.compilation.listener = lambda cache_hit, **_: print(cache_hit)
for m in (16, 40):
    tg.linear(torch.empty(m, 64).half(), torch.empty(32, 64).half(), torch.empty(32).half())
print(tg.stats()["table_hits"])
"""


def test_after_warmup_a_call_finds_every_kernel_in_the_cache(tmp_path):
    def python(*arguments):
        environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "triton"), "TRITON_INTERPRET": "0"}
        root = Path(__file__).parents[2]
        done = subprocess.run([sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    table.append(table.new_file("sm80-test"), Entry("Mx32x64 fp16 nt", 40, 40, 40, Config(16, 16, 16), 1.0, 2.0))
    python("-m", "tritongemm", "warmup", "16x32x64", "40x32x64", "--dtype", "fp16", "--arch", "sm80")
    assert python("-c", PLAN).split() == ["True", "True", "1"]


def test_fp8_fails_with_its_cause_where_the_gpu_has_none():
    with pytest.raises(RuntimeError, match="sm80 has no such fp8"):
        compile_as_run(task_of(Case(16, 64, 64, "fp8", variant="row")), None, target_named("sm80"))
