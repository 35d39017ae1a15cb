"""The rules of `scaled_mm` and `int_mm`, and what runs them. A call's two scales, or none, go beside it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tritongemm.ops import plans, scales
from tritongemm.ops.call import Activation, Call, Result, check_devices, check_types, is_fusable, result_of, why_torchs
from tritongemm.ops.plans import INVALID, Launch, layout_of
from tritongemm.ops.scales import EIGHT_BIT_DTYPES, FP8_DTYPES
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task
from tritongemm.policy.problem import Problem
from tritongemm.runtime.device import FLOAT_DTYPES

Factors = tuple[Tensor, ...]

_DTYPES = (*EIGHT_BIT_DTYPES, *FLOAT_DTYPES, torch.int32)


def lookup(
    form: str,
    a: Tensor,
    b: Tensor,
    factors: Factors,
    bias: Tensor | None,
    out: Tensor | None,
    activation: Activation,
    out_dtype: torch.dtype | None,
    config: Config | str | None,
    measured_only: bool = False,
    fast_sums: bool = False,
) -> Launch | str:
    """What runs this call, or the reason why no kernel of ours does."""
    try:
        options = (activation, out_dtype, config, measured_only, fast_sums)
        key: tuple[Any, ...] = (form, layout_of(a), layout_of(b), options)
        for scale in factors:  # no kernel counts on a scale's alignment
            key += (scale.shape, scale.stride(), scale.dtype, scale.device)
        if bias is not None or out is not None:
            key += (layout_of(bias), layout_of(out))
    except RuntimeError:  # a tensor has no strides or no storage
        return "not dense"
    except AttributeError:  # a scale is None
        return INVALID
    return plans.cached(key, None, _prepare, form, a, b, factors, bias, out, options)


def checked_result(call: Call, factors: Factors) -> Result:
    """Raises where the arguments do not fit together."""
    check_types(call, *factors)
    dtypes = call.a.dtype, call.b.dtype
    if dtypes != (torch.int8, torch.int8) and not (factors and all(dtype in FP8_DTYPES for dtype in dtypes)):
        either = f", or two of {FP8_DTYPES[0]} and {FP8_DTYPES[1]}" if factors else ""
        raise RuntimeError(f"{call.form} takes two torch.int8 operands{either}, not {dtypes[0]} and {dtypes[1]}")
    if not factors:
        return result_of(call, torch.int32)
    if call.out_dtype not in FLOAT_DTYPES:
        raise RuntimeError(f"out_dtype must be one of {FLOAT_DTYPES}, not {call.out_dtype}")
    result = result_of(call, call.out_dtype)
    if call.bias is not None and not (is_fusable(call) and call.bias.dtype in FLOAT_DTYPES):
        raise RuntimeError(
            f"the bias must be one row of fp16, bf16 or fp32, not {call.bias.dtype} of shape {tuple(call.bias.shape)}"
        )
    check_devices(call.a, *factors)
    scales.check_scale("a", factors[0], call.a)
    scales.check_scale("b", factors[1], call.b)
    return result


def task_for(call: Call, factors: Factors, result: Result) -> Task:
    problem, fusion = plans.describe(call, result)
    if not factors:
        return Task(problem, fusion)
    if not problem.k:  # only the epilogue is left, and block scales have no element to read
        empty = Problem.dense(problem.m, problem.n, 0)
        return Task(replace(problem, a=empty.a, b=empty.b), fusion)
    described = scales.described(factors[0], problem.m, False), scales.described(factors[1], problem.n, True)
    return Task(replace(problem, scales=described), fusion)


def _prepare(
    form: str,
    a: Tensor,
    b: Tensor,
    factors: Factors,
    bias: Tensor | None,
    out: Tensor | None,
    options: tuple[Any, ...],
) -> Launch | str:
    activation, out_dtype, config, measured_only, fast_sums = options
    call = Call(form, a, b, None, bias, out, 1, 1, activation, out_dtype, config)
    check_types(call, *factors)
    if reason := why_torchs(call, _DTYPES):
        return reason
    try:
        result = checked_result(call, factors)
        scales.check_gpu(a.dtype, a.device)
    except RuntimeError:
        return INVALID
    try:
        task = task_for(plans.with_usable_out(call, result), factors, result)
    except ValueError as error:
        return str(error)
    task = task._replace(problem=replace(task.problem, fast_sums=fast_sums))
    plan = plans.plan_for(task, config, result.shape, a.device, measured_only)
    return plan if isinstance(plan, str) else plans.writing_out(plan, call, result)
