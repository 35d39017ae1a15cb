"""The emulator and the check of loops report the faults that they are there to find."""

import numpy as np
import pytest
import triton
import triton.language as tl
from emulator import Fault
from emulator.grid import Grid
from emulator.memory import Memory
from emulator.ptx import Kernel
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompilationError

BARRIER = "mbarrier.init.shared.b64 [global_smem], 1;"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("add.sat.s32 %r1, %r1, 1;", "unknown instruction add.sat.s32"),
        (f"{BARRIER} mbarrier.try_wait.parity.shared.b64 %p1, [global_smem], 0;", "deadlock:\n.*try_wait"),
        ("griddepcontrol.wait; ld.global.b32 %r1, [4096+64];", "out of bounds: .* global"),
        ("st.shared.b32 [global_smem+64], 0;", "out of bounds: .* shared"),
        ("st.shared.b32 [global_smem+2], 0;", "misaligned"),
        ("ld.global.b32 %r1, [4096];", "before it waits"),
    ],
)
def test_a_fault_is_named(code, message):
    memory = Memory("global", {4096: np.zeros(64, np.uint8)})
    with pytest.raises(Fault, match=message):
        kernel = Kernel(f".entry faulty() .reqntid 32 {{ {code} ret;\n}}")
        Grid(kernel, [], memory, programs=1, shared_bytes=64, dependent=True).run(cluster_size=1)


@triton.jit
def one_behind(out, steps):
    stage = tl.program_id(0)
    held = stage
    for _ in range(steps):
        tl.store(out + stage, held)
        held = stage
        stage += 1


def test_a_value_that_a_loop_drops_fails_the_compile():
    source = ASTSource(one_behind, {"out": "*i32", "steps": "i32"})
    with pytest.raises(CompilationError, match=r"assigns \['held'\]"):
        triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"enable_fp_fusion": True})
