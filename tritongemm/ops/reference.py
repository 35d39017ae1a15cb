"""Products and epilogues in torch's own operators: for tensors that are not ours, and for torch's own errors."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.ops import outputs
from tritongemm.ops.call import FUSED_FORMS, Activation, Call, result_of
from tritongemm.ops.plans import count_left
from tritongemm.policy.config import Config, ConfigError

_GATES = {"swiglu": "silu", "geglu": "gelu"}


def by_torch(call: Call, reason: str) -> Tensor:
    if call.form in FUSED_FORMS:
        return _fused_by_torch(call, reason)
    function = getattr(torch, call.form)
    if call.form in ("addmm", "baddbmm"):
        function = functools.partial(function, call.addend, alpha=call.alpha, beta=call.beta)
    operands = (call.a, call.b) if call.out_dtype is None else (call.a, call.b, call.out_dtype)
    return function(*operands) if call.out is None else function(*operands, out=call.out)


def _fused_by_torch(call: Call, reason: str) -> Tensor:
    if call.form == "linear" and all(
        each is None for each in (call.activation, call.addend, call.out_dtype, call.config)
    ):
        return F.linear(call.a, call.b, call.bias)
    dtype = result_of(call).dtype
    _refuse_config(call.config, reason)
    wide = torch.promote_types(call.a.dtype, dtype)
    a, b = (call.a, call.b) if call.out_dtype is None else (call.a.to(wide), call.b.to(wide))
    return finish(F.linear(a, b) if call.form == "linear" else torch.matmul(a, b), call, dtype)


def leave(config: Config | str | None, reason: str) -> None:
    """Count a call that torch is about to run."""
    _refuse_config(config, reason)
    count_left(reason)


def _refuse_config(config: Config | str | None, reason: str) -> None:
    if config is not None:
        raise ConfigError(f"cannot run {config}: this product ({reason}) is torch's, which takes no config")


def finish(sums: Tensor, call: Call, dtype: torch.dtype) -> Tensor:
    """The epilogue of a valid call."""
    residual = call.form == "linear"
    x = sums if call.alpha == 1 else sums * call.alpha
    if call.addend is not None and not residual and call.beta != 0:
        x = torch.add(x, call.addend, alpha=call.beta)
    if call.bias is not None:
        x = x + call.bias
    x = activate(x, call.activation)
    if call.addend is not None and residual:
        x = x + call.addend
    return x.to(dtype) if call.out is None else outputs.deliver(x, call.out)


def activate(x: Tensor, activation: Activation) -> Tensor:
    if activation is None:
        return x
    if not isinstance(activation, str):
        raise NotImplementedError(
            "a @triton.jit activation runs only inside the kernel, so it needs dense fp16, bf16 or fp32 tensors on a "
            "GPU, a bias of one row, and no torch.func transform or forward-mode AD"
        )
    if activation in _GATES:
        gate, up = x.chunk(2, -1)
        return activate(gate, _GATES[activation]) * up
    return _FUNCTIONS[activation](x)


def activation_backward(grad: Tensor, sums: Tensor, activation: str) -> Tensor:
    """The gradient of the sums, in operators that can be traced and differentiated again."""
    if activation in _GATES:
        gate, up = sums.chunk(2, -1)
        name = _GATES[activation]
        return torch.cat((activation_backward(grad * up, gate, name), grad * activate(gate, name)), -1)
    return _DERIVATIVES[activation](grad, sums)


def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    sigmoid = torch.sigmoid(x)
    return grad * sigmoid * (1 + x * (1 - sigmoid))


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": functools.partial(torch.ops.aten.threshold_backward, threshold=0),
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": functools.partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    "silu": _silu_backward,  # aten's has no derivative
}
