"""The speeds that the benchmark is read against: the roofline of a case and the target of a regime."""

from tritongemm.benchmark.case import Case
from tritongemm.policy.target import Target

# Torch's time over ours on an H100 or H200, as the geometric mean of a regime of the built-in suite.
OVER_TORCH = {
    "large": 1.00,
    "mid": 1.10,
    "decode": 1.25,
    "odd": 4.0,
    "skinny": 1.20,
    "batched": 4.5,
    "fp32": 2.3,
    "tf32": 1.10,
    "fused": 1.75,
    "flat": 1.25,
    "flat-lossless": 1.40,
    "flat-8bit": 1.9,
    "flat-int4": 3.0,
    "flat-prefill": 0.92,
    "fp8": 1.30,
    "int8": 1.5,
    "grouped": 1.20,
}
OVER_TORCH_BATCH_INVARIANT = {"large": 0.90, "mid": 0.90, "decode": 0.90}
OVER_RIVALS = {"odd": 1.25, "fused": 1.3}  # against the better of cuBLASLt and Inductor
SLOWEST_CASE = 0.95
SLOWEST_CASE_IN = {"flat-prefill": 0.85}

_LAUNCH_US = 1.5
# Of the 16-bit rate. An fp32 product is six bf16 products, and where bf16 reaches 800 TFLOP/s, TF32 reaches 420
# and the 8-bit types 1550.
_SHARE_OF_RATE = {"fp16": 1.0, "bf16": 1.0, "fp32": 1 / 6, "tf32": 420 / 800, "fp8": 1550 / 800, "int8": 1550 / 800}


def floor_us(case: Case, traffic: int, gpu: Target) -> float:
    """The roofline: the longest of a launch, moving `traffic` bytes, and the arithmetic."""
    arithmetic = case.problem.flops / (gpu.flops_per_us * _SHARE_OF_RATE[case.dtype])
    return max(_LAUNCH_US, traffic / gpu.bytes_per_us, arithmetic)
