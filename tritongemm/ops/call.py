"""One call of any product, and torch's rules for it. Sizes may be symbolic, so the rules serve torch.compile too."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tritongemm.policy.config import Config
from tritongemm.policy.problem import ACTIVATIONS, GATED_ACTIVATIONS
from tritongemm.runtime.device import FLOAT_DTYPES, has_triton, interpreting

Activation = str | Callable[..., Any] | None
Shape = tuple[int, ...]

FUSED_FORMS = ("gemm", "linear")  # the other forms are named after torch's function of the same meaning
DEVICE_TYPES = ("cuda", "cpu") if interpreting() else ("cuda",)
# Forms that fix their operands' ranks. They broadcast no batch.
_RANKS = {
    **dict.fromkeys(("mm", "addmm", "scaled_mm", "int_mm"), (2, 2)),
    **dict.fromkeys(("bmm", "baddbmm"), (3, 3)),
    "addmv": (2, 1),
    "dot": (1, 1),
}


class Call(NamedTuple):
    """`activation(alpha * a @ b + beta * addend + bias)`, under the rank rules of `form`.

    In the form "linear", `b` is the [N, K] weight and the addend is the residual, which is added last.
    """

    form: str
    a: Tensor
    b: Tensor
    addend: Tensor | None = None
    bias: Tensor | None = None
    out: Tensor | None = None
    alpha: Any = 1
    beta: Any = 1
    activation: Activation = None
    out_dtype: torch.dtype | None = None
    config: Config | str | None = None


class Result(NamedTuple):
    shape: Shape
    dtype: torch.dtype
    sums_shape: Shape  # before the activation, which halves the last dimension if it is gated


def surely(condition: bool) -> bool:
    """False where a traced size depends on data, as that of `x[mask]` does, and so nobody can tell."""
    if not _is_symbolic(condition):
        return condition
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # takes half a second, unless torch is tracing

    return guard_or_false(condition)


def agree(size: int, other: int) -> bool:
    """Where that depends on data they are taken to, and the graph checks it."""
    if surely(size != other):
        return False
    if _is_symbolic(size == other):
        torch._check(size == other)
    return True


def _is_symbolic(condition: object) -> bool:
    return is_dynamo_compiling() or isinstance(condition, torch.SymBool)


def tensors_of(call: Call) -> list[Tensor]:
    return [tensor for tensor in (call.a, call.b, call.addend, call.bias, call.out) if tensor is not None]


def is_gated(activation: Activation) -> bool:
    return isinstance(activation, str) and activation in GATED_ACTIVATIONS


def is_users(activation: Activation) -> bool:
    return activation is not None and not isinstance(activation, str)


def check_types(call: Call, *others: Tensor) -> None:
    for value in (call.a, call.b, *tensors_of(call), *others):
        if not isinstance(value, Tensor):
            raise TypeError(f"{call.form}() takes tensors, not {type(value).__name__}")
    if not (call.out_dtype is None or isinstance(call.out_dtype, torch.dtype)):
        raise TypeError(f"out_dtype must be a torch.dtype, not {call.out_dtype!r}")
    if not (call.config is None or isinstance(call.config, (Config, str))):
        raise TypeError(f"config must be a tritongemm.Config or a descriptor's text, not {call.config!r}")
    if not (
        _is_jit_function(call.activation) if is_users(call.activation) else call.activation in (None, *ACTIVATIONS)
    ):
        raise ValueError(
            f"unknown activation {call.activation!r}: choose from {', '.join(ACTIVATIONS)}, "
            "or pass an elementwise @triton.jit function"
        )


def _is_jit_function(value: object) -> bool:
    if not has_triton():
        return False
    from triton.runtime import KernelInterface

    return isinstance(value, KernelInterface)


def why_torchs(call: Call, dtypes: Sequence[torch.dtype] = FLOAT_DTYPES) -> str | None:
    """Why our kernels are not for this kind of tensor, or None if they are."""
    for tensor in tensors_of(call):
        if tensor.device.type not in DEVICE_TYPES:
            return f"on {tensor.device.type}"
        if tensor.dtype not in dtypes:
            return str(tensor.dtype)
        if tensor.layout != torch.strided or tensor.is_nested:
            return "not dense"
    return None


def is_fusable(call: Call) -> bool:
    """Whether one kernel can do it all: the bias is one row, and only a residual joins a gated activation."""
    if call.addend is not None and call.form != "linear" and is_gated(call.activation):
        return False
    return call.bias is None or all(size == 1 for size in call.bias.shape[: -1 if call.b.dim() > 1 else None])


def result_of(call: Call, dtype: torch.dtype | None = None) -> Result:
    """Raises RuntimeError, as torch does, where shapes, dtypes or devices do not fit together.

    A product with rules of its own for dtypes gives the result's.
    """
    sums_shape = shape = _product_shape(call)
    if is_gated(call.activation):
        if call.b.dim() == 1 or shape[-1] % 2:
            raise RuntimeError(f"{call.activation} needs an even number of columns, but the product has shape {shape}")
        shape = (*shape[:-1], shape[-1] // 2)
    if call.bias is not None:
        _check_broadcast("bias", call.bias, sums_shape)
    if call.addend is not None and call.form == "linear":
        _check_broadcast("residual", call.addend, shape)
    elif call.addend is not None:
        _check_broadcast("addend", call.addend, sums_shape)
    check_devices(*tensors_of(call))
    dtype = dtype or _result_dtype(call)
    if call.out is not None and call.out.dtype != dtype:
        raise RuntimeError(f"Expected out tensor to have dtype {dtype}, but got {call.out.dtype} instead")
    return Result(shape, dtype, sums_shape)


def check_devices(first: Tensor, *others: Tensor) -> None:
    for tensor in others:
        if tensor.device != first.device:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found {first.device} and {tensor.device}"
            )


def _product_shape(call: Call) -> Shape:
    form, a, b = call.form, tuple(call.a.shape), tuple(call.b.shape)
    if form in _RANKS and (len(a), len(b)) != _RANKS[form]:
        raise RuntimeError(f"{form} takes operands of ranks {_RANKS[form]}, not of shapes {a} and {b}")
    if not a or not b:
        raise RuntimeError(f"both operands of {form} need to be at least 1D, but have shapes {a} and {b}")
    if form == "linear":
        if len(b) > 2:
            raise RuntimeError(f"linear takes a weight of shape (N, K) or (K,), not {b}")
        b = b[::-1]
    if not agree(a[-1], b[-2] if len(b) > 1 else b[0]):
        raise RuntimeError(f"shapes {a} and {b} cannot be multiplied")
    batch = _broadcast(a[:-2], b[:-2])
    if batch is None or (form in _RANKS and len(a) == 3 and not agree(a[0], b[0])):
        raise RuntimeError(f"the batch dimensions of shapes {a} and {b} do not match")
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _broadcast(first: Sequence[int], second: Sequence[int]) -> Shape | None:
    if len(first) < len(second):
        first, second = second, first
    extra = len(first) - len(second)
    sizes = list(first[:extra])
    for left, right in zip(first[extra:], second, strict=True):
        if surely(left == 1):
            sizes.append(right)
        elif surely(right == 1) or agree(left, right):
            sizes.append(left)
        else:
            return None
    return tuple(sizes)


def _check_broadcast(name: str, tensor: Tensor, shape: Shape) -> None:
    sizes = zip(tuple(tensor.shape)[::-1], shape[::-1], strict=False)
    if tensor.dim() > len(shape) or not all(surely(size == 1) or agree(size, whole) for size, whole in sizes):
        raise RuntimeError(f"the {name} has shape {tuple(tensor.shape)}, which does not broadcast to {shape}")


def _result_dtype(call: Call) -> torch.dtype:
    operands, residual = call.a.dtype, call.addend if call.form == "linear" else None
    if call.b.dtype != operands:
        raise RuntimeError(f"expected both operands to have the same dtype, but got {operands} and {call.b.dtype}")
    dtype = operands if residual is None else torch.promote_types(operands, residual.dtype)
    if call.out_dtype is not None:
        dtype, allowed = call.out_dtype, FLOAT_DTYPES if call.form in FUSED_FORMS else (torch.float32,)
        if dtype != operands and dtype not in allowed:
            raise RuntimeError(f"out_dtype must be the operands' {operands} or one of {allowed}, not {dtype}")
    for name, tensor in (("bias", call.bias), ("addend", call.addend if residual is None else None)):
        if tensor is not None and tensor.dtype not in (operands, dtype):
            raise RuntimeError(
                f"the {name} must have the operands' dtype ({operands}) or the result's ({dtype}), not {tensor.dtype}"
            )
    return dtype
