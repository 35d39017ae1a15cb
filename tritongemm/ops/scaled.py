"""Products of 8-bit operands. Their routes, from the cheapest to the most general:

1. Plain tensors go straight to their plan.
2. What traces, and autograd, see the operator `tritongemm::scaled_mm`, which has no derivative.
3. torch's operators serve tensor subclasses and torch.func, and from inside the operator, the CPU.
"""

from typing import Any

import torch
from torch import Tensor

from tritongemm.ops import custom_op, modes, reference, scales
from tritongemm.ops.call import Activation, Call, tensors_of
from tritongemm.ops.modes import are_plain, need_grad, never_compiled
from tritongemm.ops.scaled_plans import Factors, checked_result, lookup, task_for
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task

_library = torch.library.Library("tritongemm", "FRAGMENT")
# Without scales it is `int_mm`.
_library.define(
    "scaled_mm(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, str? activation, "
    "ScalarType out_dtype, str? config) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)


@never_compiled
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    bias: Tensor | None = None,
    activation: Activation = None,
    out_dtype: torch.dtype = torch.bfloat16,
    config: Config | str | None = None,
) -> Tensor:
    """`activation((a * scale_a) @ (b * scale_b) + bias)` in one kernel, for fp8 or int8 [M, K] and [K, N].

    Args:
        scale_a: fp32, with one element or of shape (M, 1), (M, ceil(K / 128)) or (ceil(M / 128), ceil(K / 128)).
        scale_b: the same for `b.t()`, transposed. Any two modes go together.
        bias: one row, in fp16, bf16 or fp32.
        activation, out_dtype, config: as in `gemm`.
    """
    if are_plain(a, b, scale_a, scale_b, bias) and not need_grad(a, b, scale_a, scale_b, bias):
        launch = lookup("scaled_mm", a, b, (scale_a, scale_b), bias, None, activation, out_dtype, config)
        if not isinstance(launch, str):
            return launch(a, b, None, None, bias, 1.0, 1.0, None, scale_a, scale_b)
    return _general(Call("scaled_mm", a, b, None, bias, None, 1, 1, activation, out_dtype, config), (scale_a, scale_b))


@never_compiled
def int_mm(a: Tensor, b: Tensor, *, config: Config | str | None = None) -> Tensor:
    """int8 [M, K] @ [K, N] in int32. It is exact unless a sum overflows, which takes a K of 2^17 or more."""
    if are_plain(a, b):
        launch = lookup("int_mm", a, b, (), None, None, None, torch.int32, config)
        if not isinstance(launch, str):
            return launch(a, b, None, None, None, 1.0, 1.0)
    return _general(Call("int_mm", a, b, out_dtype=torch.int32, config=config), ())


def task_of(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    bias: Tensor | None = None,
    activation: Activation = None,
    out_dtype: torch.dtype = torch.bfloat16,
) -> Task:
    """What `scaled_mm` would plan, or `int_mm` if there are no scales. The tensors may be meta tensors."""
    call, factors = _call(a, b, scale_a, scale_b, bias, activation, out_dtype, None)
    return task_for(call, factors, checked_result(call, factors))


def _call(
    a: Tensor,
    b: Tensor,
    scale_a: Any,
    scale_b: Any,
    bias: Tensor | None,
    activation: Activation,
    out_dtype: torch.dtype,
    config: Config | str | None,
) -> tuple[Call, Factors]:
    if scale_a is None and scale_b is None:
        return Call("int_mm", a, b, out_dtype=torch.int32, config=config), ()
    return Call("scaled_mm", a, b, None, bias, None, 1, 1, activation, out_dtype, config), (scale_a, scale_b)


def _general(call: Call, factors: Factors) -> Tensor:
    modes.break_graph_for(call.activation)
    checked_result(call, factors)
    if any(modes.has_own_operators(tensor) for tensor in (*tensors_of(call), *factors)):
        return _by_torch(call, factors, "tensor subclass")
    if modes.is_transformed():
        return _by_torch(call, factors, "transformed")
    activation, config = custom_op.as_texts(call.activation, call.config)
    scale_a, scale_b = factors or (None, None)
    return torch.ops.tritongemm.scaled_mm(
        call.a, call.b, scale_a, scale_b, call.bias, activation, call.out_dtype, config
    )


def _by_torch(call: Call, factors: Factors, reason: str) -> Tensor:
    reference.leave(call.config, reason)
    if not factors:
        return torch._int_mm(call.a, call.b)
    a, b = (x.float() * scales.spread(scale, x.shape) for x, scale in zip((call.a, call.b), factors, strict=True))
    with torch.autocast(a.device.type, enabled=False):
        return reference.finish(a @ b, call, checked_result(call, factors).dtype)


def _parsed(arguments: tuple[Any, ...]) -> tuple[Call, Factors]:
    a, b, scale_a, scale_b, bias, activation, out_dtype, config = arguments
    activation, config = custom_op.from_texts(activation, config)
    return _call(a, b, scale_a, scale_b, bias, activation, out_dtype, config)


@never_compiled
def _compute(*arguments: Any) -> Tensor:
    call, factors = _parsed(arguments)
    form, a, b, _, bias, _, _, _, activation, out_dtype, config = call
    launch = lookup(form, a, b, factors, bias, None, activation, out_dtype, config)
    if not isinstance(launch, str):
        return launch(a, b, None, None, bias, 1.0, 1.0, None, *factors)
    checked_result(call, factors)
    scales.check_gpu(a.dtype, a.device)
    return _by_torch(call, factors, launch)


def _fake(*arguments: Any) -> Tensor:
    call, factors = _parsed(arguments)
    shape, dtype, _ = checked_result(call, factors)
    return call.a.new_empty(shape, dtype=dtype)


def _backward(*_: Any) -> None:
    raise NotImplementedError("scaled_mm has no derivative: call it inside a torch.autograd.Function of your own")


_library.impl("scaled_mm", _compute, "CompositeExplicitAutograd")
torch.library.register_fake("tritongemm::scaled_mm", _fake, lib=_library)
torch.library.register_autograd("tritongemm::scaled_mm", _backward, lib=_library)
