"""The flat kernels compile for each GPU, and on Hopper the weight streams to the tensor cores as designed."""

import re
import subprocess
from dataclasses import replace

import pytest
import triton

from tritongemm.policy import Problem, target_named
from tritongemm.policy.flat import BITS, Layout, choose_flat
from tritongemm.policy.problem import Fusion, Matrix
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.flat import FlatLowering, unpack_call

HOPPER = target_named("sm90")
# Instructions for each weight in the mainloop. At 4.8, issuing them takes an H100 as long as reading int4 does.
MOST_INSTRUCTIONS = {"plain": 2.0, "lossless": 3.5, "fp8": 3.8, "int8": 3.3, "int4": 3.6}


def layout_of(format, dtype="bf16", n=4096, k=4096):
    return Layout(format, dtype, n, k, 128 if format == "int4" else 0)


def chosen_kernel(m, layout, target, activation=None):
    problem = Problem.dense(m, layout.n, layout.k, layout.dtype)
    if activation:
        problem = replace(problem, gated=True, out=Matrix.dense(layout.dtype, (), m, layout.n // 2))
    config = choose_flat(problem, layout, target)
    kernel = compiled(FlatLowering(problem, Fusion(activation=activation), config, target, layout).calls[0], target)
    assert kernel.metadata.shared <= target.shared_bytes
    return kernel, config


def machine_code(kernel, folder):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    return subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", folder / "kernel.cubin"], text=True)


def mainloop(code):
    """The opcodes of the loop that has the most tensor-core instructions."""
    loops = (code[code.index(f"{jump[1]}:") : jump.start()] for jump in re.finditer(r"BRA.*`\((\.L_x_\d+)\)", code))
    return re.findall(r"\*/\s+(?:@!?U?P\w\s+)?([A-Z0-9_]+)", max(loops, key=lambda loop: loop.count("HGMMA")))


def assert_nothing_is_touched_before_the_wait(kernel):
    before, wait, _ = kernel.asm["ptx"].partition("griddepcontrol.wait")
    assert wait
    assert not re.search(r"ld\.global|st\.global|cp\.async", before)


@pytest.mark.parametrize(
    ("format", "dtype"), [*((format, "bf16") for format in BITS), ("int4", "fp16"), ("fp8", "fp16")]
)
def test_a_weight_is_decoded_in_the_lane_that_multiplies_it(format, dtype, tmp_path):
    kernel, config = chosen_kernel(16, layout_of(format, dtype), HOPPER)
    loop = mainloop(machine_code(kernel, tmp_path))
    assert {"HGMMA", "LDGSTS"} <= set(loop)
    assert not {"LDG", "STS", "STSM", "SHFL", "LDL", "STL"} & set(loop)
    assert len(loop) / (config.block_n * config.block_k / 128) <= MOST_INSTRUCTIONS[format]
    assert "prefetch.global.L2" in kernel.asm["ptx"]
    assert_nothing_is_touched_before_the_wait(kernel)


@pytest.mark.parametrize(
    ("m", "layout", "activation"),
    [
        (32, layout_of("int4", "fp16", 8192, 8192), None),
        (64, layout_of("lossless", n=1536, k=576), "swiglu"),
        (256, layout_of("int4", k=14336), None),
        (512, layout_of("int8", n=14336), None),
    ],
)
def test_larger_tiles_do_not_spill(m, layout, activation, tmp_path):
    assert "STL" not in machine_code(chosen_kernel(m, layout, HOPPER, activation)[0], tmp_path)


@pytest.mark.parametrize("format", BITS)
def test_unpacking_stores_sixteen_bytes_at_a_time(format):
    kernel = compiled(unpack_call(layout_of(format, k=1001), HOPPER), HOPPER)
    assert "st.global.v4" in kernel.asm["ptx"]
    assert_nothing_is_touched_before_the_wait(kernel)


@pytest.mark.parametrize(
    ("arch", "format"),
    [
        ("sm80", "fp8"),
        ("sm80", "int4"),
        ("sm89", "lossless"),
        ("sm100", "int4"),
        ("sm120", "plain"),
        ("gfx942", "int4"),
    ],
)
def test_other_gpus_use_their_tensor_cores(arch, format):
    target = target_named(arch)
    kernel, _ = chosen_kernel(16, layout_of(format), target)
    assert re.search("tcgen05.mma|mma.sync|v_mfma", kernel.asm["amdgcn" if target.is_amd else "ptx"])
