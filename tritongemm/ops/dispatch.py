"""The routes that a call can take, from the cheapest to the most general.

1. Plain tensors go straight to their plan, inside `_Eager` if they need gradients.
2. What traces (torch.compile, fake tensors, dispatch modes) sees the operator `tritongemm::product`.
3. torch.func and forward-mode AD get `_Transformed`, a bare product, and torch's operators do the epilogue. So does an
   epilogue that no one kernel can do.
4. What is not ours, or not valid, goes to torch.
"""

import functools
from numbers import Real
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

from tritongemm.ops import custom_op, gradients, modes, outputs, reference
from tritongemm.ops.call import (
    FUSED_FORMS,
    Activation,
    Call,
    check_types,
    is_fusable,
    result_of,
    tensors_of,
    why_torchs,
)
from tritongemm.ops.modes import are_plain, autocast, never_compiled
from tritongemm.ops.plans import UNFUSABLE, Launch, count_left, lookup
from tritongemm.policy.config import Config

_NUMBERS = (int, float)


@never_compiled
def product(
    form: str,
    a: Tensor,
    b: Tensor,
    addend: Tensor | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    alpha: Any = 1,
    beta: Any = 1,
    activation: Activation = None,
    out_dtype: torch.dtype | None = None,
    config: Config | str | None = None,
) -> Tensor:
    """Takes the fields of `Call` one by one, because building one would add a twentieth to a small product's time."""
    if (
        (is_dynamo_compiling() or _is_any_autocast_enabled())
        and out is None
        and (out_dtype is None or form in FUSED_FORMS)
    ):
        a, b, bias = autocast(a), autocast(b), autocast(bias)
        if form != "linear":  # a residual keeps its dtype, as it does in `linear(...) + residual`
            addend = autocast(addend)
    launch = None
    if (
        are_plain(a, b, addend, bias, out)
        and a is not None
        and b is not None
        and type(alpha) in _NUMBERS
        and type(beta) in _NUMBERS
    ):
        if not is_grad_enabled() or not (
            a.requires_grad
            or b.requires_grad
            or (addend is not None and addend.requires_grad)
            or (bias is not None and bias.requires_grad)
            or (out is not None and out.requires_grad)
        ):
            launch = lookup(form, a, b, addend, bias, out, alpha, beta, activation, out_dtype, config)
            if not isinstance(launch, str):
                if out is not None:
                    outputs.announce_write(out)
                return launch(a, b, out, addend, bias, alpha, beta)
        elif out is None:
            keeps_sums = type(activation) is str
            launch = lookup(form, a, b, addend, bias, None, alpha, beta, activation, out_dtype, config, keeps_sums)
            if not isinstance(launch, str):
                call = Call(form, a, b, addend, bias, None, alpha, beta, activation)
                results = _apply_eager(a, b, addend, bias, call, launch)
                return results[0] if keeps_sums else results
    call = Call(form, a, b, addend, bias, out, alpha, beta, activation, out_dtype, config)
    return _general(call, launch if isinstance(launch, str) and launch != UNFUSABLE else None)


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return product("matmul", a, b)


class _Eager(torch.autograd.Function):
    """Without `setup_context`, for which torch would inspect the signature on every call."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, addend: Tensor, bias: Tensor, call: Call, launch: Launch) -> Any:
        results = launch(a, b, None, addend, bias, call.alpha, call.beta)
        gradients.save(ctx, call, results[1] if isinstance(results, tuple) else None)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, second: Tensor | None = None) -> tuple[Tensor | None, ...]:
        return *gradients.backward(ctx, grad, second, _matmul), None, None


_apply_eager = modes.plain_apply(_Eager)


def _general(call: Call, reason: str | None) -> Tensor:
    """`reason` is why the call is torch's, where that is already known."""
    modes.break_graph_for(call.activation)
    check_types(call)
    tensors = tensors_of(call)
    reason = reason or why_torchs(call)
    if reason is None and any(modes.has_own_operators(tensor) for tensor in tensors):
        reason = "tensor subclass"
    if reason is not None:
        count_left(reason)
        return reference.by_torch(call, reason)

    call = call._replace(alpha=_real("alpha", call.alpha), beta=_real("beta", call.beta))
    dtype = result_of(call).dtype
    needs_grad = modes.need_grad(*tensors)
    if call.out is not None and needs_grad:
        raise RuntimeError(
            f"{call.form}(): functions with out=... arguments don't support automatic differentiation, but one of the "
            "arguments requires grad."
        )
    if modes.is_transformed() or not is_fusable(call):
        return _composed(call, dtype)
    result = custom_op.run(call, keeps_sums=needs_grad and isinstance(call.activation, str))
    return result if call.out is None else outputs.deliver(result, call.out)


def _real(name: str, value: Any) -> Any:
    """torch takes any real number for a factor, and a 0-D tensor that needs no gradient."""
    if isinstance(value, (int, float, torch.SymInt, torch.SymFloat)):
        return value
    if isinstance(value, Real) or (isinstance(value, Tensor) and value.dim() == 0 and not value.requires_grad):
        return float(value)
    if isinstance(value, complex):
        raise RuntimeError(f"{name} must not be a complex number where the tensors are real")
    raise TypeError(f"{name} must be a number or a 0-D tensor that requires no grad, not {type(value).__name__}")


def _composed(call: Call, dtype: torch.dtype) -> Tensor:
    """A bare product, and the epilogue in torch. The sums stay in fp32 between them, so the result is rounded once."""
    bare = call.addend is None and call.bias is None and call.activation is None and call.alpha == 1
    b = call.b.t() if call.form == "linear" else call.b
    sums = Call("gemm", call.a, b, out_dtype=dtype if bare else torch.float32, config=call.config)
    if modes.is_transformed():
        return reference.finish(_Transformed.apply(sums.a, sums.b, sums.out_dtype, sums.config), call, dtype)
    return reference.finish(product(*sums), call, dtype)


class _Transformed(torch.autograd.Function):
    """`matmul` with every rule that torch.func and forward-mode AD ask for."""

    @staticmethod
    def forward(a: Tensor, b: Tensor, dtype: torch.dtype, config: Config | str | None) -> Tensor:
        return custom_op.run(Call("gemm", a, b, out_dtype=dtype, config=config), keeps_sums=False)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        gradients.save(ctx, Call("gemm", *inputs[:2]), None)
        ctx.save_for_forward(*inputs[:2])
        ctx.out_dtype = output.dtype

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        return gradients.backward(ctx, grad, None, _matmul)

    @staticmethod
    def jvp(ctx: Any, a_tangent: Tensor | None, b_tangent: Tensor | None, *_: None) -> Tensor:
        a, b = ctx.saved_tensors
        pairs = [pair for pair in ((a_tangent, b), (a, b_tangent)) if pair[0] is not None and pair[1] is not None]
        return functools.reduce(torch.add, [_Transformed.apply(*pair, ctx.out_dtype, None) for pair in pairs])

    @staticmethod
    def vmap(_: Any, dims: tuple[int | None, ...], a: Tensor, b: Tensor, *options: Any) -> tuple[Tensor, int]:
        """The mapped dimension becomes the outermost batch dimension of both operands."""
        a, b = (x.unsqueeze(0) if dim is None else x.movedim(dim, 0) for x, dim in zip((a, b), dims, strict=False))
        vectors = [dim for dim, x in ((-2, a), (-1, b)) if x.dim() == 2]
        a, b = a.unsqueeze(1) if a.dim() == 2 else a, b.unsqueeze(2) if b.dim() == 2 else b
        rank = max(a.dim(), b.dim())
        a, b = (x[(slice(None), *[None] * (rank - x.dim()))] for x in (a, b))
        return _Transformed.apply(a, b, *options).squeeze(vectors), 0


custom_op.register_transforms(_matmul, lambda call: _composed(call, result_of(call).dtype))
