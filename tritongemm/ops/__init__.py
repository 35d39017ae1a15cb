"""torch's rules for products: ranks, broadcasting, autograd, autocast, compile and the aten overrides.

products, override ──> dispatch ──> plans ──> geometry ──> the policy and the runtime
                          └──> reference, for what stays with torch
"""

from tritongemm.ops.override import disable, enable, enabled
from tritongemm.ops.plans import set_batch_invariant, stats
from tritongemm.ops.products import addmm, baddbmm, bmm, explain, gemm, linear, matmul, mm

__all__ = [
    "addmm",
    "baddbmm",
    "bmm",
    "disable",
    "enable",
    "enabled",
    "explain",
    "gemm",
    "linear",
    "matmul",
    "mm",
    "set_batch_invariant",
    "stats",
]
