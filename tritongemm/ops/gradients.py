"""The derivative of a call. It is made of further products, so it runs on our kernels and can be differentiated."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from tritongemm.ops import modes, reference
from tritongemm.ops.call import Call, Shape, is_users, surely

Matmul = Callable[[Tensor, Tensor], Tensor]

_MANY_TO_ADD, _WIDE = 2**22, 128  # a smaller sum is not worth our kernel's host time


def save(ctx: Any, call: Call, sums: Tensor | None) -> None:
    """Keep what `backward` needs. Like torch, keep an operand only for the other's gradient."""
    a, b = call.a, call.b
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, sums)
    ctx.is_linear, ctx.alpha, ctx.beta, ctx.activation = call.form == "linear", call.alpha, call.beta, call.activation
    ctx.dtype, ctx.a_shape, ctx.b_shape = a.dtype, a.shape, b.shape
    ctx.b_is_transposed = b.dim() == 2 and b.stride(0) == 1
    ctx.addend_shape, ctx.bias_shape = (
        tensor.shape if tensor is not None and tensor.requires_grad else None for tensor in (call.addend, call.bias)
    )


def backward(ctx: Any, grad: Tensor | None, second: Tensor | None, matmul: Matmul) -> tuple[Tensor | None, ...]:
    """The gradients of a, b, the addend and the bias. `second` is that of the kept sums, in a double backward."""
    a, b, sums = ctx.saved_tensors
    grad_addend = grad_bias = None
    addend_shape, bias_shape = ctx.addend_shape, ctx.bias_shape
    if ctx.is_linear and addend_shape is not None:
        grad_addend, addend_shape = None if grad is None else _reduced(grad, addend_shape), None
    if a is None and b is None and addend_shape is None and bias_shape is None:
        return None, None, grad_addend, None

    if grad is not None and ctx.activation is not None:
        for_bias = bias_shape is not None and len(bias_shape) == 1 and second is None
        grad, grad_bias = _through_activation(grad, sums, ctx.activation, for_bias)
    if second is not None and ctx.activation is not None:
        grad = second if grad is None else grad + second
    if grad is None:
        return None, None, grad_addend, None

    if addend_shape is not None:
        grad_addend = _scaled(_reduced(grad, addend_shape), ctx.beta)
    if bias_shape is not None:
        grad_bias = _of_bias(grad, bias_shape) if grad_bias is None else _reduced(grad_bias, bias_shape)
    grad_a, grad_b = _of_operands(ctx, grad if grad.dtype == ctx.dtype else grad.to(ctx.dtype), a, b, matmul)
    return _scaled(grad_a, ctx.alpha), _scaled(grad_b, ctx.alpha), grad_addend, grad_bias


def _scaled(grad: Tensor | None, factor: float) -> Tensor | None:
    return grad if grad is None or factor == 1 else grad * factor


def _through_activation(grad: Tensor, sums: Tensor, activation: Any, for_bias: bool) -> tuple[Tensor, Tensor | None]:
    """The gradient of the sums, and its sum over the rows where the same kernel can give that too."""
    if is_users(activation):
        raise NotImplementedError(
            f"the activation {activation.fn.__name__} has no derivative: use a built-in one, or apply it in torch"
        )
    if not _fits_a_kernel(grad, sums):
        return reference.activation_backward(grad.float(), sums.float(), activation).to(sums.dtype), None
    from tritongemm.runtime.gradient import activation_backward  # needs Triton

    grad_sums, grad_bias = activation_backward(_as_rows(grad), _as_rows(sums), activation, for_bias)
    return grad_sums if sums.dim() == 2 else grad_sums.view(sums.shape), grad_bias


def _as_rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(prod(x.shape[:-1]), x.shape[-1])


def _of_bias(grad: Tensor, shape: Shape) -> Tensor:
    """On an H100, torch's sum over 8192 rows of 768 takes five times as long as reading them."""
    if _fits_a_kernel(grad) and shape == grad.shape[-1:] and shape[0] >= _WIDE and grad.numel() >= _MANY_TO_ADD:
        from tritongemm.runtime.gradient import sum_of_rows  # needs Triton

        return sum_of_rows(_as_rows(grad))
    return _reduced(grad, shape)


def _fits_a_kernel(*tensors: Tensor) -> bool:
    """The gradients of `is_grads_batched` look plain, but have no storage."""
    in_memory = modes.are_plain(*tensors) and torch._C._has_storage(tensors[0])
    return in_memory and not torch.is_grad_enabled() and tensors[0].dim() > 0


def _of_operands(
    ctx: Any, grad: Tensor, a: Tensor | None, b: Tensor | None, matmul: Matmul
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of `a @ b`. Each needs the other operand, and is None where that is."""
    a_shape, b_shape = ctx.a_shape, ctx.b_shape
    is_weight = ctx.is_linear and len(b_shape) == 2
    if len(b_shape) == 1:
        grad, b, b_shape = grad.unsqueeze(-1), None if b is None else b.unsqueeze(-1), (*b_shape, 1)
    if len(a_shape) == 1:
        grad, a, a_shape = grad.unsqueeze(-2), None if a is None else a.unsqueeze(0), (1, *a_shape)

    grad_a = grad_b = None
    if b is not None:
        if len(a_shape) == 2 and len(b_shape) > 2:
            grad_a = _summed(grad.mT, b.mT, a_shape, matmul)
        else:
            grad_a = _reduced(matmul(grad, b if is_weight else b.mT), a_shape)
    if a is not None:
        if is_weight:
            grad_b = _summed(grad, a, b_shape, matmul)
        elif ctx.b_is_transposed:  # give it b's layout, which saves autograd a copy
            grad_b = _summed(grad, a, b_shape[::-1], matmul).mT
        else:
            grad_b = _summed(a, grad, b_shape, matmul)
    if grad_a is not None and len(ctx.a_shape) == 1:
        grad_a = grad_a.squeeze(0)
    if grad_b is not None and len(ctx.b_shape) == 1:
        grad_b = grad_b.squeeze(1)
    return grad_a, grad_b


def _summed(x: Tensor, y: Tensor, shape: Shape, matmul: Matmul) -> Tensor:
    """`x.mT @ y`, summed to `shape`. If that is one matrix the batch folds into K, and is summed in fp32."""
    if len(shape) == 2:
        return matmul(_as_rows(x).t(), _as_rows(y))
    return _reduced(matmul(x.mT, y), shape)


def _reduced(grad: Tensor, shape: Shape) -> Tensor:
    """`sum_to_size` takes half the host time, but cannot be traced with a size that depends on data."""
    if type(grad) is Tensor:
        return grad if grad.shape == shape else grad.sum_to_size(shape)
    dims = [dim for dim in range(-grad.dim(), 0) if dim < -len(shape) or _is_broadcast(shape[dim], grad.shape[dim])]
    return grad.sum(dims).view(shape) if dims else grad


def _is_broadcast(size: int, to: int) -> bool:
    return surely(size == 1) and not surely(to == 1)
