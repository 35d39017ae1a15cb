"""The Python examples of the README and the docs run, each page's in order."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from support import randn

import tritongemm as tg

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: code
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if (code := "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text())))
}


def names_taken_for_granted(device):
    shapes = {"x": (8, 128), "r": (8, 64), "bias": (128,), "gate_and_up": (256, 128)}
    shapes |= dict.fromkeys(("a", "b", "c", "weight", "down"), (128, 128))
    tensors = {name: randn(*shape, device=device) for name, shape in shapes.items()}
    return {"torch": torch, "triton": triton, "tl": tl, "tg": tg, **tensors}


def for_the_interpreter(code):
    """On the CPU, with small tensors and the portable schedule."""
    code = re.sub(r"randn\(.*", lambda line: re.sub(r"\b(512|1024|2048|4096)\b", "128", line[0]), code)
    code = code.replace("config=name", "config=tg.policy.translate(name, 'sm80').config")
    code = code.replace('load("packed"', 'load("packed", device="cpu"')
    return (
        code.replace('"cuda"', '"cpu"').replace(', schedule="cooperative"', "").replace("num_stages=4", "num_stages=2")
    )


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples(page, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "bench/results/h200.csv", "new.csv")
    code = EXAMPLES[page] if device.type == "cuda" else for_the_interpreter(EXAMPLES[page])
    Path("example.py").write_text(code)
    names, before = names_taken_for_granted(device), tg.stats()["taken"]
    if "model" in code:
        from tests.flat.test_hugging_face import tiny

        names |= {"model": tiny("llama").to(device), "peft": pytest.importorskip("peft")}
    try:
        runpy.run_path("example.py", names)
    finally:
        tg.disable()
        tg.set_batch_invariant(False)
    assert (tg.stats()["taken"] > before) == bool(re.search(r"tg\.(linear|gemm|matmul|\w+_mm)\(", code))
