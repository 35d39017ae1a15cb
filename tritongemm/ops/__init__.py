"""torch's rules for products: ranks, broadcasting, autograd, autocast, compile and the aten overrides.

products, override ──> dispatch ──> plans ──> geometry ──> the policy and the runtime
                          └──> reference, for what stays with torch

`flat`, `scaled` and `grouped` each have rules and routes of their own, and join at `plans`.
"""

from tritongemm.flat import FlatB, preshuffle
from tritongemm.ops.explaining import explain
from tritongemm.ops.flat.convert import convert, coverage, unconvert
from tritongemm.ops.flat.layers import FlatLinear
from tritongemm.ops.flat.load import load
from tritongemm.ops.grouped import grouped_mm
from tritongemm.ops.override import disable, enable, enabled
from tritongemm.ops.plans import set_batch_invariant, stats
from tritongemm.ops.products import addmm, baddbmm, bmm, gemm, linear, matmul, mm
from tritongemm.ops.quantization import quantize
from tritongemm.ops.scaled import int_mm, scaled_mm

__all__ = [
    "FlatB",
    "FlatLinear",
    "addmm",
    "baddbmm",
    "bmm",
    "convert",
    "coverage",
    "disable",
    "enable",
    "enabled",
    "explain",
    "gemm",
    "grouped_mm",
    "int_mm",
    "linear",
    "load",
    "matmul",
    "mm",
    "preshuffle",
    "quantize",
    "scaled_mm",
    "set_batch_invariant",
    "stats",
    "unconvert",
]
