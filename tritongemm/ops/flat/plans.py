"""What runs a product with a flat weight. A call holds the weight's words as `b`, and its layout goes beside it."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.flat import FlatB
from tritongemm.ops import plans, tuned
from tritongemm.ops.call import Call, check_types, is_fusable, result_of, why_torchs
from tritongemm.ops.plans import UNFUSABLE, Launch
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task
from tritongemm.policy.flat import CHUNK, Layout, check_flat, choose_flat, runs_flat
from tritongemm.policy.problem import Fusion, Matrix, Problem
from tritongemm.policy.target import Target
from tritongemm.runtime.device import DTYPES, target_of


def as_dense(call: Call, layout: Layout) -> Call:
    """The call with a stand-in for the weight, which has its shape, dtype and device but no values."""
    if call.a.dim() and call.a.shape[-1] != layout.k:
        raise RuntimeError(
            f"the input has shape {tuple(call.a.shape)}, and the flat weight takes rows of K = {layout.k}"
        )
    return call._replace(b=call.b.new_empty((), dtype=DTYPES[layout.dtype]).expand(layout.n, layout.k))


def lookup(call: Call, layout: Layout, keeps_sums: bool) -> Launch | str:
    """What runs this call, or the reason why no one plan does. Raises if the call is invalid."""
    _, a, words, residual, bias, _, _, _, activation, out_dtype, config = call
    tensors = (plans.layout_of(a), words.device, plans.layout_of(residual), plans.layout_of(bias))
    key = (layout, tensors, activation, out_dtype, config, keeps_sums)
    return plans.cached(key, DTYPES[layout.dtype], _prepare, call, layout, keeps_sums)


def unpack(words: Tensor, layout: Layout) -> Tensor:
    """The [N, K] weight, with its rows padded to whole chunks."""
    target = target_of(words.device)
    if target is None:
        return F.pad(FlatB(words, layout).unshuffle(), (0, -layout.k % CHUNK))
    return _unpack_plan(layout, target, words.device)(words, words, None, None, None, 0.0, 0.0)


def _unpack_plan(layout: Layout, target: Target, device: torch.device) -> Launch:
    from tritongemm.runtime.flat import unpack_plan  # needs Triton

    return unpack_plan(layout, target, device)


def _prepare(call: Call, layout: Layout, keeps_sums: bool) -> Launch | str:
    check_types(call)
    call = as_dense(call, layout)
    result, device = result_of(call), call.a.device
    if reason := why_torchs(call):
        return reason
    if not is_fusable(call):
        return UNFUSABLE
    target = target_of(device)
    assert target is not None
    from tritongemm.runtime.flat import FlatLowering, flat_plan  # needs Triton

    task = task_of(*plans.describe(call, result), layout, keeps_sums)
    problem, fusion, _ = task

    def plan_for(tuned_config: Config | None) -> Launch:
        config = _config(tuned_config or call.config, problem, layout, target)
        if config is not None and runs_flat(config):
            return flat_plan(FlatLowering(problem, fusion, config, target, layout), result.shape, device)
        dense = plans.dense_plan(call._replace(config=config), problem, fusion, result)
        return _unpacking(dense, _unpack_plan(layout, target, device))

    tuned.note(task)
    launch = tuned.planned(plan_for, tuned.entry_for(task, device) if call.config is None else None)
    return plans.keeping_sums(launch, result) if keeps_sums else launch


def task_of(problem: Problem, fusion: Fusion, layout: Layout, keeps_sums: bool = False) -> Task:
    """The product with B as the weight would lie once unpacked."""
    unpacked = Matrix.dense(layout.dtype, (), layout.n, layout.k, layout.chunks * CHUNK).transposed
    problem = replace(problem, b=replace(unpacked, batch_strides=problem.b.batch_strides))
    return Task(problem, replace(fusion, keeps_sums=keeps_sums), layout)


def _config(given: Config | str | None, problem: Problem, layout: Layout, target: Target) -> Config | None:
    if given is None:
        return choose_flat(problem, layout, target)
    if isinstance(given, Config) and runs_flat(given):
        check_flat(given, problem, target)
        return given
    return plans.given_config(given, problem, target)


def _unpacking(dense: Launch, unpack: Launch) -> Launch:
    """The unpacked weight is freed on return, and its memory is reused in stream order."""
    return lambda a, words, *rest: dense(a, unpack(words, words, None, None, None, 0.0, 0.0), *rest)
