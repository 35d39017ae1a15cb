"""`tritongemm::product`, the operator that stands for a call in a traced graph."""

import ast
import functools
import operator
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from tritongemm.ops import gradients
from tritongemm.ops.call import Activation, Call, result_of
from tritongemm.ops.modes import never_compiled
from tritongemm.ops.plans import Launch, lookup
from tritongemm.policy.config import Config

_NAME = "tritongemm::product"
_library = torch.library.Library("tritongemm", "FRAGMENT")
# The second result is the sums before the activation, or empty unless they are kept.
_library.define(
    "product(str form, Tensor a, Tensor b, Tensor? addend, Tensor? bias, Scalar alpha, Scalar beta, str? activation, "
    "ScalarType? out_dtype, str? config, bool keeps_sums) -> (Tensor, Tensor)",
    tags=(torch.Tag.pt2_compliant_tag,),
)
_product = torch.ops.tritongemm.product.default

# An operator takes no Python objects, so a user's function goes by a name, and a Config by its fields.
_users_functions: dict[str, Activation] = {}
_CONFIG_FIELDS = tuple(field.name for field in fields(Config))
_CONFIG_MARK = "tritongemm.Config"


def run(call: Call, keeps_sums: bool) -> Tensor:
    """The result of a valid, fusable call. `call.out` is not used."""
    form, a, b, addend, bias, _, alpha, beta, activation, out_dtype, config = call
    activation, config = as_texts(activation, config)
    return _product(form, a, b, addend, bias, alpha, beta, activation, out_dtype, config, keeps_sums)[0]


def as_texts(activation: Activation, config: Config | str | None) -> tuple[str | None, str | None]:
    if callable(activation):
        name = f"{activation.__name__}@{id(activation):x}"
        _users_functions[name], activation = activation, name
    if isinstance(config, Config):
        values = [getattr(config, name) for name in _CONFIG_FIELDS]
        # Under dynamic shapes Dynamo makes the integers symbolic, and `index` pins them again.
        config = _CONFIG_MARK + repr(tuple([operator.index(each) if type(each) is int else each for each in values]))
    return activation, config


def from_texts(activation: str | None, config: str | None) -> tuple[Activation, Config | str | None]:
    return activation and _users_functions.get(activation, activation), config and _config_of(config)


def call_of(arguments: tuple[Any, ...]) -> Call:
    form, a, b, addend, bias, alpha, beta, activation, out_dtype, config, _ = arguments
    activation, config = from_texts(activation, config)
    return Call(form, a, b, addend, bias, None, alpha, beta, activation, out_dtype, config)


@functools.lru_cache(maxsize=256)
def _config_of(text: str) -> Config | str:
    return Config(*ast.literal_eval(text.removeprefix(_CONFIG_MARK))) if text.startswith(_CONFIG_MARK) else text


@never_compiled
def _compute(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, keeps_sums = call_of(arguments), arguments[-1]
    launch = lookup(*call, keeps_sums)
    if isinstance(launch, str):
        result_of(call)  # raises the cause, if the call is invalid
    return results_of(launch, call, keeps_sums)


def results_of(launch: Launch | str, call: Call, keeps_sums: bool) -> tuple[Tensor, Tensor]:
    if isinstance(launch, str):
        raise RuntimeError(f"{_NAME} cannot run this product: {launch}")
    results = launch(call.a, call.b, None, call.addend, call.bias, call.alpha, call.beta)
    return results if keeps_sums else (results, results.new_empty(0))


def _fake(*arguments: Any) -> tuple[Tensor, Tensor]:
    return empty_results(call_of(arguments), arguments[-1])


def empty_results(call: Call, keeps_sums: bool) -> tuple[Tensor, Tensor]:
    shape, dtype, sums_shape = result_of(call)
    return call.a.new_empty(shape, dtype=dtype), call.a.new_empty(sums_shape if keeps_sums else 0, dtype=dtype)


_library.impl("product", _compute, "CompositeExplicitAutograd")
torch.library.register_fake(_NAME, _fake, lib=_library)


def register_transforms(matmul: gradients.Matmul, composed: Callable[[Call], Tensor]) -> None:
    """Register the derivative, whose products go through `matmul`, and what stands for the operator under torch.func.

    torch.func cannot differentiate a custom operator, so `composed` takes the call before any transform sees it.
    """

    def under_transforms(*arguments: Any) -> tuple[Tensor, Tensor]:
        result = composed(call_of(arguments))
        return result, result.new_empty(0)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        gradients.save(ctx, call_of(inputs), output[1] if inputs[-1] else None)
        if not inputs[-1]:
            ctx.mark_non_differentiable(output[1])

    def backward(ctx: Any, grad: Tensor | None, second: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *gradients.backward(ctx, grad, second, matmul), *[None] * 6

    _library.impl("product", under_transforms, "FuncTorchDynamicLayerFrontMode")
    torch.library.register_autograd(_NAME, backward, setup_context=setup_context, lib=_library)
