"""`explain`, for the arguments of every kind of product."""

import torch
from torch import Tensor

from tritongemm.flat import FlatB
from tritongemm.ops import grouped, plans, scaled, tuned
from tritongemm.ops.call import Call, check_types, result_of
from tritongemm.ops.flat.plans import as_dense
from tritongemm.ops.scales import FP8_DTYPES, check_gpu
from tritongemm.policy import explanation
from tritongemm.policy.entry import Task
from tritongemm.policy.target import target_named
from tritongemm.runtime.device import FLOAT_DTYPES, target_of


def explain(
    a: Tensor,
    b: Tensor | FlatB,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    *,
    offs: Tensor | None = None,
) -> explanation.Explanation:
    """What a product of these arguments would run, and why. Where they are on no GPU, it answers for an H100.

    The product is `matmul`; `linear` for a `FlatB`; `grouped_mm` with `offs`; `scaled_mm` with scales, or for fp8,
    which then has one scale a tensor; and `int_mm` for int8 without scales.
    """
    task = _task(a, b, scale_a, scale_b, offs)
    check_gpu(a.dtype, a.device)
    target = target_of(a.device) or target_named("sm90")
    return explanation.explain(task.problem, target, tuned.entry_for(task, a.device))


def _task(a: Tensor, b: Tensor | FlatB, scale_a: Tensor | None, scale_b: Tensor | None, offs: Tensor | None) -> Task:
    call = Call("linear", a, b.words) if isinstance(b, FlatB) else Call("matmul", a, b)
    check_types(call)
    if a.layout != torch.strided or call.b.layout != torch.strided:
        raise ValueError("only dense products run our kernels; torch runs this one")
    if a.dtype in FP8_DTYPES and scale_a is None and scale_b is None:
        scale_a = scale_b = a.new_empty((), dtype=torch.float32)
    if a.dtype == torch.int8 or scale_a is not None or scale_b is not None:
        return scaled.task_of(a, call.b, scale_a, scale_b)
    if a.dtype not in FLOAT_DTYPES:
        raise ValueError("only fp16, bf16, fp32, fp8 and int8 products run our kernels; torch runs this one")
    if offs is not None:
        return grouped.task_of(a, call.b, offs)
    layout = b.layout if isinstance(b, FlatB) else None
    call = as_dense(call, layout) if layout else call
    problem, fusion = plans.describe(call, result_of(call))
    return Task(problem.with_flat(layout), fusion)
