"""The quantizing kernels compile, and move aligned rows in wide accesses."""

import re

import pytest

from tritongemm.ops.scales import BLOCKS
from tritongemm.policy import target_named
from tritongemm.policy.problem import Matrix
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.quantize import calls_for

CASES = [("sm90", "e4m3", block, 4096) for block in BLOCKS]
CASES += [("sm90", "e5m2", "row", 28672), ("sm89", "e4m3", "1x128", 4096), ("sm80", "int8", "row", 768)]


@pytest.mark.parametrize(("arch", "dtype", "block", "k"), CASES)
def test_aligned_rows_move_in_wide_accesses(arch, dtype, block, k):
    target = target_named(arch)
    for call in calls_for(Matrix.dense("bf16", (), 1000, k), dtype, block, (1, 1000), target):
        ptx = compiled(call, target).asm["ptx"]
        accesses = set(re.findall(r"\b(ld|st)\.global\S*?(?:\.(v\d))?\.[bfu](\d+)", ptx))
        assert ("ld", "v4", "32") in accesses and not any(bits != "32" for *_, bits in accesses)
        assert "largest" in call.name or accesses & {("st", "v2", "32"), ("st", "v4", "32")}


def test_int8_rounds_the_product_before_it_rounds_to_a_whole_number():
    """As torch's operators do. One fma gives another code for one value in two thousand."""
    target = target_named("sm90")
    (call,) = calls_for(Matrix.dense("bf16", (), 1000, 768), "int8", "row", (1, 1000), target)
    assert "fma" not in compiled(call, target).asm["ptx"]


def test_an_amd_gpu_quantizes_a_transposed_tensor_to_int8():
    target = target_named("gfx942")
    (call,) = calls_for(Matrix.dense("fp16", (), 1001, 512).transposed, "int8", "row", (1, 1), target)
    assert "global_load_dwordx4" in compiled(call, target).asm["amdgcn"]
