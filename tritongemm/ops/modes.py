"""What torch is doing around a call. Most of its private interfaces that we use are here."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _are_functorch_transforms_active as functorch_is_on
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack
from torch._C._dynamo import eval_frame
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from tritongemm.ops.call import is_users

Function = TypeVar("Function", bound=Callable[..., Any])


def are_plain(*tensors: Any) -> bool:
    """Whether each is None or a tensor whose memory holds its values, and nothing is tracing or transforming them."""
    if (
        is_dynamo_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or functorch_is_on()
        or forward_ad._current_level >= 0
        or _is_tracing()
    ):
        return False
    for tensor in tensors:
        if tensor is not None:
            kind = type(tensor)
            if (kind is not Tensor and kind is not Parameter) or tensor.is_neg() or tensor._is_zerotensor():
                return False
    return True


def need_grad(*tensors: Tensor | None) -> bool:
    if is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def is_transformed() -> bool:
    """Under torch.func or forward-mode AD, outside Dynamo, which would skip the rules that we give them."""
    return not is_dynamo_compiling() and (functorch_is_on() or forward_ad._current_level >= 0)


def _has_bare_duals() -> bool:
    """Under forward-mode AD without torch.func, where a custom operator would lose the tangents."""
    return forward_ad._current_level >= 0 and not functorch_is_on()


def break_graph_for(activation: Any) -> None:
    """A graph can hold neither a user's function nor a bare dual tensor, so such a call runs eagerly."""
    if is_dynamo_compiling() and (is_users(activation) or _has_bare_duals()):
        torch._dynamo.graph_break()


def has_own_operators(tensor: Tensor) -> bool:
    """True of subclasses such as DTensor, which give meaning to torch's operators and know nothing of ours."""
    kind = type(tensor)
    if kind in (Tensor, Parameter, FakeTensor, FunctionalTensor):
        return False
    return kind.__torch_dispatch__ is not Tensor.__torch_dispatch__


def autocast(tensor: Any) -> Any:
    """The tensor as autocast would hand it to a product."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point() or tensor.dtype == torch.float64:
        return tensor
    device = "cuda" if tensor.is_cuda else tensor.device.type
    if device in ("cuda", "cpu") and torch.is_autocast_enabled(device):
        return tensor.to(torch.get_autocast_dtype(device))
    return tensor


def plain_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` without its search for torch.func's transforms, which `are_plain` has ruled out."""
    return super(torch.autograd.Function, function).apply


def never_compiled(function: Function) -> Function:
    """Keep Dynamo from capturing a frame that eager code enters, and all below it. It may still inline the function.

    torch.compiler.disable would do, but it adds a microsecond to each call and imports all of Dynamo.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
