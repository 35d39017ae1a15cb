"""What a fresh process sees."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output_of(code, **environment):
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", code],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_torch_is_imported_at_the_first_use_and_cuda_is_not_started():
    code = """
import sys, tritongemm as tg
print("torch" in sys.modules, "triton" in sys.modules, "matmul" in dir(tg), hasattr(tg, "nothing"))
tg.enable()
print("matmul" in vars(tg), sys.modules["torch"].cuda.is_initialized(), "torch._dynamo" in sys.modules)
"""
    assert output_of(code) == ["False", "False", "True", "False", "True", "False", "False"]


def test_without_triton_cpu_products_are_torchs():
    code = """
import sys
sys.modules["triton"] = None
import torch, tritongemm as tg
x = torch.ones(2, 4)
with tg.enabled():
    print(tg.linear(x, x, activation="relu").sum().item(), (x @ x.T).sum().item(), tg.stats()["left"]["on cpu"])
"""
    assert output_of(code) == ["16.0", "16.0", "1"]


def test_the_first_use_may_be_inside_a_compiled_function():
    code = """
import torch, tritongemm as tg
print(torch.compile(lambda x: tg.matmul(x, x), fullgraph=True, backend="eager")(torch.ones(2, 2)).sum().item())
"""
    assert output_of(code, TRITON_INTERPRET="1") == ["8.0"]
