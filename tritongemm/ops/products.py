"""The public products."""

from typing import Any

import torch
from torch import Tensor

from tritongemm.flat import FlatB
from tritongemm.ops.call import Activation
from tritongemm.ops.dispatch import product
from tritongemm.ops.flat.linear import flat_linear
from tritongemm.policy.config import Config


def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`torch.matmul`: vectors, matrices and batches that broadcast."""
    return product("matmul", input, other, None, None, out)


def mm(input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None) -> Tensor:
    """`torch.mm`: [M, K] @ [K, N]."""
    return product("mm", input, mat2, None, None, out, 1, 1, None, out_dtype)


def bmm(input: Tensor, mat2: Tensor, out_dtype: torch.dtype | None = None, *, out: Tensor | None = None) -> Tensor:
    """`torch.bmm`: [B, M, K] @ [B, K, N]."""
    return product("bmm", input, mat2, None, None, out, 1, 1, None, out_dtype)


def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.addmm`: `beta * input + alpha * mat1 @ mat2`. With `beta=0`, `input` is never read."""
    if input is None:
        raise TypeError("addmm() takes a tensor as its input, not None")
    return product("addmm", mat1, mat2, input, None, out, alpha, beta, None, out_dtype)


def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.baddbmm`: `addmm` over a batch."""
    if input is None:
        raise TypeError("baddbmm() takes a tensor as its input, not None")
    return product("baddbmm", batch1, batch2, input, None, out, alpha, beta, None, out_dtype)


def linear(
    input: Tensor,
    weight: Tensor | FlatB,
    bias: Tensor | None = None,
    *,
    activation: Activation = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    config: Config | str | None = None,
) -> Tensor:
    """`activation(input @ weight.T + bias) + residual`, in one kernel. The options are those of `gemm`."""
    if type(weight) is FlatB:  # `isinstance` takes three times as long to say no
        return flat_linear(input, weight.words, weight.layout, bias, activation, residual, out_dtype, config)
    return product("linear", input, weight, residual, bias, None, 1, 1, activation, out_dtype, config)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: Any = 1.0,
    beta: Any = 1.0,
    bias: Tensor | None = None,
    activation: Activation = None,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    config: Config | str | None = None,
) -> Tensor:
    """`activation(alpha * a @ b + beta * c + bias)`, in one kernel, with the rank rules of `matmul`.

    Args:
        activation: "relu", "gelu", "gelu_tanh", "silu", "swiglu", "geglu" or an elementwise `@triton.jit` function.
            The gated two take the first half of the N columns as the gate, and return N / 2.
        out: where to write the result. It may be `c`, and may overlap nothing else.
        out_dtype: fp16, bf16 or fp32. The epilogue works in fp32 and rounds once.
        config: a `Config`, or any text that `policy.translate` reads. It is run or refused, never replaced.
    """
    return product("gemm", a, b, c, bias, out, alpha, beta, activation, out_dtype, config)
