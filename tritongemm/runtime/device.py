"""Where a tensor's products run: on a GPU, in Triton's interpreter, or not with us."""

import functools
import importlib.util
from dataclasses import replace

import torch

from tritongemm.policy.problem import FLOATS
from tritongemm.policy.target import TARGETS, Target

DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "int8": torch.int8,
    "int32": torch.int32,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
FLOAT_DTYPES = tuple(DTYPES[name] for name in FLOATS)

# The interpreter is planned for as a small GPU with no Hopper instructions, so small products fill it and split K too.
INTERPRETER = replace(TARGETS["sm80"], sms=4)
_REACHABLE_BANDWIDTH = 0.915  # of the memory's nominal rate: 3.07 TB/s on an H100, 4.4 on an H200


def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def interpreting() -> bool:
    if not has_triton():
        return False
    import triton

    return bool(triton.knobs.runtime.interpret)


@functools.cache
def target_of(device: torch.device) -> Target | None:
    """None for a device whose products are torch's."""
    if device.type in ("cpu", "cuda") and interpreting():
        return INTERPRETER
    if device.type != "cuda":
        return None
    if not has_triton():
        raise RuntimeError("tritongemm's kernels need Triton, which is not installed; it has wheels for Linux only")
    return describe_gpu(torch.cuda.get_device_properties(device))


def describe_gpu(gpu: "torch._C._CudaDeviceProperties") -> Target:
    if torch.version.hip:
        arch = gpu.gcnArchName.split(":")[0]
        return replace(TARGETS["gfx942"], arch=arch, sms=gpu.multi_processor_count)
    if gpu.major < 8:
        raise RuntimeError(
            f"tritongemm needs a GPU of compute capability 8.0 (Ampere) or later, and {gpu.name} has "
            f"{gpu.major}.{gpu.minor}: use torch's own matmul on it"
        )
    arch = f"sm{gpu.major}{gpu.minor}"
    typical = TARGETS.get(arch) or TARGETS.get(f"sm{gpu.major}0") or TARGETS["sm120"]
    nominal_bytes_per_us = gpu.memory_clock_rate * 2 * gpu.memory_bus_width / 8 / 1000  # the clock is in kHz
    return Target(
        arch,
        gpu.multi_processor_count,
        gpu.shared_memory_per_block_optin,  # type: ignore[attr-defined]
        nominal_bytes_per_us * _REACHABLE_BANDWIDTH or typical.bytes_per_us,
        typical.flops_per_us * gpu.multi_processor_count / typical.sms,
    )
