"""The plan cache. A repeated call costs one key and one look-up; all checking and choosing happens on a miss."""

import functools
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tritongemm.ops import geometry, outputs, tuned
from tritongemm.ops.call import Activation, Call, Result, Shape, check_types, is_fusable, result_of, why_torchs
from tritongemm.policy import limits
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.target import Target
from tritongemm.policy.translation import config_for
from tritongemm.runtime.device import INTERPRETER, target_of

# Takes (a, b, out, addend, bias, alpha, beta). Returns the result, or (result, sums) if it keeps the sums.
Launch = Callable[..., Any]

MOST_PLANS = 4096
INVALID, UNFUSABLE = "invalid", "unfusable"

# The one global flag that bears on each dtype. torch.backends' attributes for them take eight times as long to read.
_FLAG: dict[torch.dtype, Callable[[], Any]] = {
    torch.float32: functools.partial(torch._C._get_fp32_precision_getter, "cuda", "matmul"),
    torch.float16: torch._C._get_cublas_allow_fp16_reduced_precision_reduction,
    torch.bfloat16: torch._C._get_cublas_allow_bf16_reduced_precision_reduction,
}

_plans: dict[tuple[Any, ...], Launch | str] = {}
_lock = threading.Lock()  # for writers; a reader needs none
_batch_invariant = False
_taken = 0
_left: Counter[str] = Counter()


class Stats(TypedDict):
    taken: int
    left: dict[str, int]
    plans: int
    table_hits: int
    compiles: int


def stats() -> Stats:
    """So far: calls taken, calls left to torch by reason, plans made from a table, and compiles. And plans cached."""
    compiler = sys.modules.get("tritongemm.runtime.compiler")  # it needs Triton, and has done nothing if not yet loaded
    plans = sum(not isinstance(launch, str) for launch in list(_plans.values()))
    compiles = compiler.compile_count() if compiler else 0
    return Stats(taken=_taken, left=dict(_left), plans=plans, table_hits=tuned.hits(), compiles=compiles)


def count_left(reason: str) -> None:
    if not is_dynamo_compiling():
        _left[reason] += 1


def set_batch_invariant(on: bool = True) -> None:
    """Make each row of a result depend, bit for bit, only on its own row of the left operand. Process-wide."""
    global _batch_invariant
    _batch_invariant = bool(on)


def lookup(
    form: str,
    a: Tensor,
    b: Tensor,
    addend: Tensor | None,
    bias: Tensor | None,
    out: Tensor | None,
    alpha: float,
    beta: float,
    activation: Activation,
    out_dtype: torch.dtype | None,
    config: Config | str | None,
    keeps_sums: bool = False,
    measured_only: bool = False,
) -> Launch | str:
    """What runs this call, or the reason why no one kernel does. It starts with the fields of `Call`."""
    global _taken
    dtype = a.dtype
    try:
        # `layout_of` is written out for the operands, which every call has, to save two frames.
        key: tuple[Any, ...] = (
            form, a.shape, a.stride(), dtype, a.device, a.data_ptr() & 15,
            b.shape, b.stride(), b.dtype, b.device, b.data_ptr() & 15,
            _FLAG[dtype](), _batch_invariant, measured_only,
            alpha == 1, activation, out_dtype, config, keeps_sums,
        )  # fmt: skip
        if addend is not None or bias is not None or out is not None:
            key += (beta == 0, beta == 1, layout_of(addend), layout_of(bias), layout_of(out))
        launch = _plans.get(key)
    except KeyError:
        return str(dtype)
    except RuntimeError:  # it has no strides or no storage
        return "not dense"
    except TypeError:  # an argument cannot be hashed
        return INVALID
    if launch is None:
        call = Call(form, a, b, addend, bias, out, alpha, beta, activation, out_dtype, config)
        launch = _remember(key, _prepare(call, keeps_sums, measured_only))
    if type(launch) is not str:
        _taken += 1
    return launch


def cached(key: tuple[Any, ...], dtype: Any, prepare: Callable[..., Launch | str], *call: Any) -> Launch | str:
    """`lookup` for another kind of product, which brings its own key and is prepared from `call` on a miss.

    `dtype` is the one whose flag bears on the product, if any does.
    """
    global _taken
    key = (key, _FLAG[dtype]() if dtype in _FLAG else None, _batch_invariant)
    try:
        launch = _plans.get(key)
    except TypeError:  # an argument cannot be hashed
        return INVALID
    if launch is None:
        launch = _remember(key, prepare(*call))
    if type(launch) is not str:
        _taken += 1
    return launch


def _remember(key: tuple[Any, ...], launch: Launch | str) -> Launch | str:
    with _lock:
        if len(_plans) >= MOST_PLANS and key not in _plans:  # another thread may have made the same plan
            del _plans[next(iter(_plans))]
        _plans[key] = launch
    return launch


def layout_of(tensor: Tensor | None) -> tuple[Any, ...] | None:
    if tensor is None:
        return None
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.data_ptr() & 15


def describe(call: Call, result: Result) -> tuple[Problem, Fusion]:
    """The call's geometry under the present flags."""
    problem, fusion = geometry.describe(call, result)
    return under_flags(problem, call.a.dtype), fusion


def under_flags(problem: Problem, dtype: torch.dtype) -> Problem:
    if dtype == torch.float32:
        problem = replace(problem, tf32=_FLAG[dtype]() == "tf32")
    elif dtype in _FLAG:
        problem = replace(problem, may_split_k=_FLAG[dtype]()[1])
    return replace(problem, batch_invariant=_batch_invariant)


def _prepare(call: Call, keeps_sums: bool, measured_only: bool) -> Launch | str:
    check_types(call)
    if reason := why_torchs(call):
        return reason
    try:
        result = result_of(call)
    except RuntimeError:
        return INVALID
    if not is_fusable(call):
        return UNFUSABLE
    try:
        problem, fusion = describe(with_usable_out(call, result), result)
    except ValueError as error:
        return str(error)
    launch = launch_for(call, problem, replace(fusion, keeps_sums=keeps_sums), result, measured_only)
    return launch if isinstance(launch, str) else writing_out(launch, call, result)


def task_of(call: Call, problem: Problem, fusion: Fusion) -> Task:
    """The call as it runs, with an addend of one row as a bias."""
    return Task(problem, (geometry.addend_as_bias(fusion) if call.beta == 1 else None) or fusion)


def launch_for(call: Call, problem: Problem, fusion: Fusion, result: Result, measured_only: bool) -> Launch | str:
    task = task_of(call, problem, fusion)
    plan = plan_for(task, call.config, result.shape, call.a.device, measured_only)
    if isinstance(plan, str):
        return plan
    if not problem.k:
        plan = _without_product(plan)
    if task.fusion is not fusion:
        plan = _with_addend_as_bias(plan)
    return _keeping_sums(plan, result) if fusion.keeps_sums else plan


def plan_for(
    task: Task, config: Config | str | None, shape: Shape, device: torch.device, measured_only: bool
) -> Launch | str:
    """Records the task, and plans it with the user's config, a table's or the policy's."""
    tuned.note(task)
    entry = tuned.entry_for(task, device) if config is None else None
    if measured_only and not (entry and entry.beats_torch) and not _is_measured(device):
        return "unmeasured GPU"
    target = target_of(device)
    assert target is not None
    from tritongemm.runtime.plan import make_plan  # needs Triton

    return tuned.planned(
        lambda stored: make_plan(*task, given_config(stored or config, task.problem, target), target, shape, device),
        entry,
    )


def _with_addend_as_bias(plan: Launch) -> Launch:
    """An `out` of one row may be the addend. Tiles that overlap would then read a bias that is already overwritten."""

    def launch(a: Tensor, b: Tensor, out: Tensor | None, addend: Tensor, _: None, *rest: Any) -> Any:
        if out is not None and out.data_ptr() == addend.data_ptr():
            addend = addend.new_empty_strided(addend.shape, addend.stride()).copy_(addend.detach())
        return plan(a, b, out, None, addend, *rest)

    return launch


def _without_product(plan: Launch) -> Launch:
    """torch leaves an empty sum out, so an infinite alpha makes no NaN of it."""
    return lambda a, b, out, addend, bias, _, *rest: plan(a, b, out, addend, bias, 0.0, *rest)


def given_config(config: Config | str | None, problem: Problem, target: Target) -> Config | None:
    if isinstance(config, str):
        return config_for(config, problem, target)
    if config is not None:
        limits.check(config, problem, target)
    return config


def _keeping_sums(plan: Launch, result: Result) -> Launch:
    def launch(a: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        sums = a.new_empty(result.sums_shape, dtype=result.dtype)
        return plan(a, *rest, sums if result.sums_shape else sums.view(1)), sums

    return launch


def with_usable_out(call: Call, result: Result) -> Call:
    """The call without an `out` that has to be resized, which the kernel cannot write."""
    if call.out is None or call.out.shape != result.shape:
        return call._replace(out=None)
    outputs.refuse_self_overlap(call.out)
    return call


def writing_out(plan: Launch, call: Call, result: Result) -> Launch:
    """The plan for `with_usable_out(call)` as one for `call`."""
    if call.out is None:
        return plan
    if call.out.shape != result.shape:
        return lambda a, b, out, *rest: outputs.deliver(plan(a, b, None, *rest), out)
    return _guarding_out(plan, call)


def _guarding_out(plan: Launch, call: Call) -> Launch:
    """Overlap depends on the addresses, so it is checked on each call: by ranges, and exactly only where they meet."""
    out_span = outputs.span(call.out)
    inputs = (call.a, call.b, call.addend if call.beta != 0 else None, call.bias)
    spans = [(index, span) for index, tensor in enumerate(inputs) if out_span and (span := outputs.span(tensor))]

    def launch(a: Tensor, b: Tensor, out: Tensor, addend: Tensor, bias: Tensor, *rest: Any) -> Tensor:
        inputs, start = (a, b, None if addend is out else addend, bias), out.data_ptr()
        for index, span in spans:
            tensor = inputs[index]
            if tensor is not None and -span < tensor.data_ptr() - start < out_span:
                outputs.refuse_overlap(out, tensor, is_addend=index == 2)
        return plan(a, b, out, addend, bias, *rest)

    return launch


@functools.cache
def _is_measured(device: torch.device) -> bool:
    """Whether we know that our kernels are the faster on this device. If not, it says so once."""
    try:
        target = target_of(device)
    except RuntimeError as error:
        warnings.warn(f"tritongemm.enable() leaves the products on {device} to torch: {error}", stacklevel=2)
        return False
    if target is INTERPRETER or (target is not None and target.is_hopper):
        return True
    warnings.warn(
        f"tritongemm has not been measured on the GPU of {device}, so enable() takes only the products that "
        "`tritongemm tune` has found faster than torch. enable(force=True) takes them all.",
        stacklevel=2,
    )
    return False
