"""What the policy chooses compiles for each GPU, fits its shared memory, uses its tensor cores and does not spill."""

import re
import subprocess
from dataclasses import replace

import pytest
import triton

from tritongemm.policy import Config, Problem, footprint, target_named
from tritongemm.policy.choice import choose
from tritongemm.policy.problem import Fusion, Matrix, Scale
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.lowering import Lowering

HOPPER = target_named("sm90")
TENSOR_CORES = {"sm90": "wgmma|mma.sync", "sm100": "tcgen05.mma|mma.sync", "gfx942": "v_mfma"}
# Triton keeps some of a warp-specialized kernel's arguments on the stack, outside its mainloop.
ARGUMENT_BYTES = 128


def layer(m, n, k, activation, dtype="bf16", **options):
    problem = Problem.dense(m, n, k, dtype)
    if activation == "swiglu":
        problem = replace(problem, gated=True, out=Matrix.dense(dtype, (), m, n // 2))
    bias = Matrix(dtype, m, n, 0, 1)
    addend = problem.out if options.get("residual") else None
    return problem, Fusion(addend=addend, bias=bias, activation=activation, **options)


def plain(*arguments):
    return Problem.dense(*arguments), Fusion()


def scaled(m, n, k, dtype, *scales):
    problem = Problem.dense(m, n, k, dtype)
    return replace(problem, scales=scales, out=Matrix.dense("bf16", (), m, n)), Fusion()


def grouped(m, n, k, experts):
    problem = Problem.dense(m, n, k, batch=experts)
    a, out = (replace(matrix, batch_strides=(0,)) for matrix in (problem.a, problem.out))
    return replace(problem, a=a, out=out, ragged="m"), Fusion()


EVERYWHERE = {
    "large": plain(4096, 4096, 4096),
    "decode": plain(16, 1024, 8192, "fp16"),
    "fp32": plain(4096, 4096, 4096, "fp32", "nn"),
}
ON_SOME = {
    "fp8": scaled(4096, 7168, 2048, "e4m3", Scale(1, 4096), Scale(16, 1, 128)),
    "int8": scaled(32, 4096, 4096, "int8", Scale(1), Scale(1)),
    "grouped": grouped(8192, 2048, 1024, 64),
}
ON_HOPPER = {
    "mid": plain(1024, 1024, 1024, "fp16", "tn"),
    "odd": plain(4097, 4097, 4097, "bf16", "nn"),
    "few rows": plain(8, 1024, 4096),
    "skinny": plain(64, 64, 262144, "bf16", "tn"),
    "attention": plain(1024, 64, 1024, "bf16", "nn", 96),
    "stacks": plain(16, 16, 16, "bf16", "nn", 16384),
    "fp32 decode": plain(16, 4096, 4096, "fp32"),
    "tf32": plain(4096, 4096, 4096, "tf32", "nn"),
    "gelu": layer(8192, 3072, 768, "gelu", keeps_sums=True),
    "residual": layer(8192, 768, 3072, "relu", residual=True),
    "swiglu": layer(8192, 3072, 768, "swiglu"),
    "swiglu decode": layer(16, 8192, 2048, "swiglu"),
}
CASES = [("sm90", name) for name in ON_HOPPER]
CASES += [(arch, name) for arch in ("sm90", "sm80", "sm89", "sm100", "sm120", "gfx942") for name in EVERYWHERE]
CASES += [(arch, name) for arch in ("sm90", "sm89", "sm100") for name in ON_SOME]
CASES += [(arch, name) for arch in ("sm80", "gfx942") for name in ("int8", "grouped")]


def dumped(kernel, folder, what):
    (folder / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    return subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, what, folder / "kernel.cubin"], text=True)


def stack_bytes(kernel, folder):
    return int(re.search(r"STACK:(\d+)", dumped(kernel, folder, "-res-usage"))[1])


def main_kernel(problem, fusion, config, target):
    calls = Lowering(problem, fusion, config, target).calls
    kernels = {call.name: compiled(call, target) for call in calls}
    assert all(kernel.metadata.shared <= target.shared_bytes for kernel in kernels.values())
    return next(kernel for name, kernel in kernels.items() if config.schedule in name)


@pytest.mark.parametrize(("arch", "name"), CASES)
def test_the_chosen_kernel(arch, name, tmp_path):
    target, (problem, fusion) = target_named(arch), (EVERYWHERE | ON_HOPPER | ON_SOME)[name]
    config = choose(problem, fusion, target)
    kernel = main_kernel(problem, fusion, config, target)
    if target.splits_fp32 or not problem.exact_fp32:
        assert re.search(TENSOR_CORES.get(arch, "mma.sync"), kernel.asm["amdgcn" if target.is_amd else "ptx"])
    if config.on_hopper:
        assert kernel.metadata.shared <= footprint.shared_bytes(config, problem, target)
        assert "BRA.U.ANY" not in dumped(kernel, tmp_path, "-sass")  # a loop over lanes, which are taken to differ
    if not target.is_amd:
        assert stack_bytes(kernel, tmp_path) <= ARGUMENT_BYTES


def test_two_teams_that_prefetch_stay_in_uniform_registers(tmp_path):
    config = Config(32, 128, 64, 4, 4, "paired", swap=True)
    assert "BRA.U.ANY" not in dumped(main_kernel(*plain(52, 5232, 720, "fp32"), config, HOPPER), tmp_path, "-sass")


def test_an_activation_after_a_scale_is_compiled_in():
    """Triton 3.6 loses constants that lie deep in a tuple, unless the runtime mends it."""
    problem, _ = plain(256, 256, 256)
    config = Config(64, 64, 64, 4, 4, "cooperative")
    ptx = main_kernel(problem, Fusion(scaled=True, activation="silu"), config, HOPPER).asm["ptx"]
    assert ptx.count("ex2.approx") >= 64 * 64 // 128


def test_an_aligned_operand_is_read_sixteen_bytes_at_a_time():
    problem, fusion = plain(1000, 1000, 1000)
    ptx = main_kernel(problem, fusion, Config(64, 64, 64), target_named("sm80")).asm["ptx"]
    assert set(re.findall(r"cp\.async\.c[ag]\.shared\.global.*?\], (\w+)", ptx)) == {"0x10"}


@pytest.mark.parametrize("fast", [False, True])
def test_fp8_sums_are_promoted_unless_the_caller_lets_them_run(fast):
    problem, fusion = scaled(256, 256, 1024, "e4m3", Scale(), Scale())
    config = Config(64, 64, 128, 4, 4, "cooperative")
    ptx = main_kernel(replace(problem, fast_sums=fast), fusion, config, HOPPER).asm["ptx"]
    assert ("wgmma.wait_group.sync.aligned 1" in ptx) == fast  # a step runs on into the next
