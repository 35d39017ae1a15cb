"""`linear` with a flat weight. Its routes, from the cheapest to the most general:

1. Plain tensors that need no gradient go straight to their plan.
2. Autograd, and whatever traces, see the operator `tritongemm::flat_linear`.
3. All else unpacks the weight for the dense `linear`: torch.func, tensor subclasses, the CPU, a bias of many rows, and
   autocast to the other 16-bit dtype.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled

from tritongemm.ops import custom_op, gradients, modes
from tritongemm.ops.call import Activation, Call, check_types, is_fusable, result_of, tensors_of, why_torchs
from tritongemm.ops.dispatch import product
from tritongemm.ops.flat import plans
from tritongemm.ops.modes import are_plain, autocast, need_grad, never_compiled
from tritongemm.policy.config import Config
from tritongemm.policy.flat import Layout
from tritongemm.runtime.device import DTYPES

_library = torch.library.Library("tritongemm", "FRAGMENT")
_LAYOUT = "str format, str dtype, int n, int k, int group_size"
_library.define(
    "flat_linear(Tensor a, Tensor words, Tensor? residual, Tensor? bias, str? activation, ScalarType? out_dtype, "
    f"str? config, bool keeps_sums, {_LAYOUT}) -> (Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_library.define(f"unpack(Tensor words, {_LAYOUT}) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))


@never_compiled
def flat_linear(
    a: Tensor,
    words: Tensor,
    layout: Layout,
    bias: Tensor | None = None,
    activation: Activation = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    config: Config | str | None = None,
) -> Tensor:
    call = Call("linear", a, words, residual, bias, None, 1, 1, activation, out_dtype, config)
    if (
        are_plain(a, words, residual, bias)
        and a is not None
        and not (_is_any_autocast_enabled() or need_grad(a, residual, bias))
    ):
        try:
            launch = plans.lookup(call, layout, False)
        except (TypeError, RuntimeError):  # an option has no hash, a tensor has no storage, or the call is invalid
            return _general(call, layout)
        if not isinstance(launch, str):
            return launch(a, words, None, residual, bias, 1, 1)
    return _general(call, layout)


def unpacked(words: Tensor, layout: Layout) -> Tensor:
    """The [N, K] weight, by a kernel where the device has ours."""
    return torch.ops.tritongemm.unpack(words, *_pinned(layout))[:, : layout.k]


def _pinned(layout: Layout) -> tuple[Any, ...]:
    """Under dynamic shapes Dynamo makes the integers symbolic, and `index` pins them again."""
    return layout.format, layout.dtype, *[operator.index(each) for each in layout[2:]]


def _general(call: Call, layout: Layout) -> Tensor:
    modes.break_graph_for(call.activation)
    check_types(call)
    call = call._replace(a=autocast(call.a), bias=autocast(call.bias))
    dense = plans.as_dense(call, layout)
    recast = autocast(dense.b.new_empty(0)).dtype != dense.b.dtype
    if not recast:
        result_of(dense)
    if (
        recast
        or why_torchs(dense)
        or any(modes.has_own_operators(tensor) for tensor in tensors_of(call))
        or modes.is_transformed()
        or not is_fusable(dense)
    ):
        return product(*call._replace(b=unpacked(call.b, layout)))
    activation, config = custom_op.as_texts(call.activation, call.config)
    keeps_sums = need_grad(*tensors_of(call)) and isinstance(call.activation, str)
    tensors = (call.a, call.b, call.addend, call.bias)
    return torch.ops.tritongemm.flat_linear(*tensors, activation, call.out_dtype, config, keeps_sums, *_pinned(layout))[
        0
    ]


def _parsed(arguments: tuple[Any, ...]) -> tuple[Call, Layout, bool]:
    a, words, residual, bias, activation, out_dtype, config, keeps_sums, *layout = arguments
    call = custom_op.call_of(("linear", a, words, residual, bias, 1, 1, activation, out_dtype, config, keeps_sums))
    return call, Layout(*layout), keeps_sums


@never_compiled
def _compute(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, layout, keeps_sums = _parsed(arguments)
    return custom_op.results_of(plans.lookup(call, layout, keeps_sums), call, keeps_sums)


def _fake(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, layout, keeps_sums = _parsed(arguments)
    return custom_op.empty_results(plans.as_dense(call, layout), keeps_sums)


def _under_transforms(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, layout, _ = _parsed(arguments)
    result = product(*call._replace(b=unpacked(call.b, layout)))
    return result, result.new_empty(0)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    """It keeps the words, and unpacks them again for the input's gradient."""
    call, ctx.layout, keeps_sums = _parsed(inputs)
    gradients.save(ctx, call, output[1] if keeps_sums else None)
    ctx.b_shape = (ctx.layout.n, ctx.layout.k)
    if not keeps_sums:
        ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor | None, second: Tensor | None) -> tuple[Tensor | None, ...]:
    def by_weight(grad: Tensor, words: Tensor) -> Tensor:
        return product("matmul", grad, unpacked(words, ctx.layout))

    return *gradients.backward(ctx, grad, second, by_weight), *[None] * 9


@never_compiled
def _unpack(words: Tensor, *layout: Any) -> Tensor:
    return plans.unpack(words, Layout(*layout))


def _fake_unpack(words: Tensor, *fields: Any) -> Tensor:
    layout = Layout(*fields)
    return words.new_empty((layout.n, layout.padded_k), dtype=DTYPES[layout.dtype])


_library.impl("flat_linear", _compute, "CompositeExplicitAutograd")
_library.impl("flat_linear", _under_transforms, "FuncTorchDynamicLayerFrontMode")
_library.impl("unpack", _unpack, "CompositeExplicitAutograd")
torch.library.register_fake("tritongemm::flat_linear", _fake, lib=_library)
torch.library.register_fake("tritongemm::unpack", _fake_unpack, lib=_library)
torch.library.register_autograd("tritongemm::flat_linear", _backward, setup_context=_setup_context, lib=_library)
