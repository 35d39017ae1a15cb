"""The flat kernels compile for each GPU, and on Hopper the weight streams to the tensor cores as designed."""

import re
import subprocess
from dataclasses import replace

import pytest
import triton

from tritongemm.policy import Config, Problem, footprint, target_named
from tritongemm.policy.choice import choose
from tritongemm.policy.flat import Layout
from tritongemm.policy.problem import Fusion, Matrix
from tritongemm.runtime.call import Slot
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.flat import unpack_call
from tritongemm.runtime.lowering import Lowering

HOPPER = target_named("sm90")
# Instructions for each weight in the mainloop. At 4.8, issuing them takes an H100 as long as reading int4 does.
MOST_INSTRUCTIONS = {"lossless": 3.2, "fp8": 3.3, "int8": 3.0, "int4": 3.4}


def layout_of(format, dtype="bf16", n=4096, k=4096):
    return Layout(format, dtype, n, k, 128 if format == "int4" else 0)


def flat_kernel(m, layout, target, activation=None, config=None):
    problem = Problem.dense(m, layout.n, layout.k, layout.dtype)
    if activation:
        problem = replace(problem, gated=True, out=Matrix.dense(layout.dtype, (), m, layout.n // 2))
    problem, fusion = problem.with_flat(layout), Fusion(activation=activation)
    config = config or choose(problem, fusion, target)
    assert footprint.decoded(config, problem)
    kernel = compiled(Lowering(problem, fusion, config, target).calls[0], target)
    assert kernel.metadata.shared <= target.shared_bytes
    if config.on_hopper:
        assert kernel.metadata.shared <= footprint.shared_bytes(config, problem, target)
    return kernel


def machine_code(kernel, folder):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    return subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", folder / "kernel.cubin"], text=True)


def mainloop(code):
    """The opcodes of the innermost loop that has tensor-core instructions."""
    loops = (code[code.index(f"{jump[1]}:") : jump.start()] for jump in re.finditer(r"BRA.*`\((\.L_x_\d+)\)", code))
    return re.findall(r"\*/\s+(?:@!?U?P\w\s+)?([A-Z0-9_]+)", min((loop for loop in loops if "HGMMA" in loop), key=len))


def assert_nothing_is_touched_before_the_wait(kernel):
    before, wait, _ = kernel.asm["ptx"].partition("griddepcontrol.wait")
    assert wait
    assert not re.search(r"ld\.global|st\.global|cp\.async", before)


@pytest.mark.parametrize(
    ("format", "dtype", "activation"),
    [
        *((format, "bf16", None) for format in MOST_INSTRUCTIONS),
        ("int4", "fp16", None),
        ("fp8", "fp16", None),
        ("int8", "bf16", "swiglu"),
    ],
)
def test_a_weight_is_decoded_in_the_lane_that_multiplies_it(format, dtype, activation, tmp_path):
    config = Config(16, 128, 256, 4, 3, "paired", swap=True, flat_b=True)
    loop = mainloop(machine_code(flat_kernel(16, layout_of(format, dtype), HOPPER, activation, config), tmp_path))
    assert not {"STS", "STSM", "SHFL", "LDL", "STL"} & set(loop)
    assert len(loop) / (config.band * config.block_k / 128) <= MOST_INSTRUCTIONS[format]


@pytest.mark.parametrize(
    ("m", "layout", "activation"),
    [
        (32, layout_of("int4", "fp16", 8192, 8192), None),
        (64, layout_of("lossless", n=1536, k=576), "swiglu"),
        (256, layout_of("int4", k=14336), None),
    ],
)
def test_larger_tiles_do_not_spill_in_the_mainloop(m, layout, activation, tmp_path):
    assert not {"LDL", "STL"} & set(mainloop(machine_code(flat_kernel(m, layout, HOPPER, activation), tmp_path)))


def test_the_portable_kernel_ends_each_step_before_it_decodes_the_next():
    """The check in conftest.py makes the point. Left running, this tile's steps give wrong sums on an H200."""
    kernel = flat_kernel(512, layout_of("int8"), HOPPER, config=Config(128, 128, 64, 4, 4, flat_b=True))
    assert "wgmma.mma_async" in kernel.asm["ptx"]
    assert_nothing_is_touched_before_the_wait(kernel)


@pytest.mark.parametrize("format", MOST_INSTRUCTIONS)
def test_unpacking_stores_sixteen_bytes_at_a_time(format):
    kernel = compiled(unpack_call(layout_of(format, k=1001), HOPPER, Slot.OUT), HOPPER)
    assert "st.global.v4" in kernel.asm["ptx"]
    assert_nothing_is_touched_before_the_wait(kernel)


@pytest.mark.parametrize(
    ("arch", "format"),
    [("sm80", "fp8"), ("sm89", "lossless"), ("sm100", "int4"), ("sm120", "int8"), ("gfx942", "int4")],
)
def test_other_gpus_use_their_tensor_cores(arch, format):
    target = target_named(arch)
    code = flat_kernel(16, layout_of(format), target).asm["amdgcn" if target.is_amd else "ptx"]
    assert re.search("tcgen05.mma|mma.sync|v_mfma", code)
