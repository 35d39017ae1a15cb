"""Compiles a `KernelCall` for a target. It needs no GPU."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.compiler.code_generator import ASTFunction
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource

from tritongemm.policy.target import Target
from tritongemm.runtime.call import (
    Constant,
    Integer,
    KernelCall,
    NextParameter,
    Pointer,
    Scalar,
    Slot,
    TensorMap,
    leaves,
    map_leaves,
    triton_name,
)

_compiled: dict[Any, Any] = {}


def compile_count() -> int:
    """How many kernels this process has compiled, or read from Triton's cache."""
    return len(_compiled)


def compiled(call: KernelCall, target: Target) -> Any:
    general = replace(call, arguments=map_leaves(_general, call.arguments), programs=0, cluster=1, dependent=False)
    key = general, target.arch
    if key not in _compiled:
        _compiled[key] = _compile(general, target)
    return _compiled[key]


def _general(leaf: Any) -> Any:
    """A leaf without what is not compiled in."""
    match leaf:
        case Constant():
            return leaf
        case Integer(bits=bits, divisor=divisor):
            return Integer(0, bits, divisor)
        case int():
            return 0
        case Pointer(dtype=dtype, alignment=alignment):
            return Pointer(Slot.A, dtype, alignment)
        case TensorMap(dtype=dtype, block=block):
            return TensorMap(Slot.A, dtype, block, block, block, False, False, 0)
    return leaf


def _compile(call: KernelCall, target: Target) -> Any:
    _mend_nested_tuples()
    types = map_leaves(_type_of, call.arguments)
    divisors = {path: divisor for path, leaf in leaves(call.arguments) if (divisor := _divisor(leaf)) > 1}
    options = {"num_warps": call.num_warps, "num_stages": call.num_stages, "enable_fp_fusion": True}
    if call.registers:
        options["maxnreg"] = call.registers
    source = (GluonASTSource if call.kernel.is_gluon() else ASTSource)(
        call.kernel,
        dict(zip(call.kernel.arg_names, (*types, "constexpr"), strict=True)),
        dict(_constants(call)) | {(len(types),): call.name},
        {path: [["tt.divisibility", divisor]] for path, divisor in divisors.items()},
    )
    return triton.compile(source, target=_triton_target(target), options=options)


@functools.cache
def _mend_nested_tuples() -> None:
    """Triton 3.6 fills a function's tuple arguments without updating the types of the tuples around them.

    After a loop it rebuilds values from those types, so a constant such as the activation would silently become None.
    """
    if not triton.__version__.startswith("3.6."):
        return
    deserialize = ASTFunction.deserialize

    def retyped(value: Any) -> Any:
        if isinstance(value, tl.tuple):
            for index, each in enumerate(value.values):
                value._setitem(index, retyped(each))
        return value

    ASTFunction.deserialize = lambda self, function: retyped(deserialize(self, function))


def _triton_target(target: Target) -> GPUTarget:
    if target.is_amd:
        return GPUTarget("hip", target.arch, target.warp_size)
    return GPUTarget("cuda", int(target.arch.removeprefix("sm")), target.warp_size)


def _type_of(leaf: Any) -> str:
    match leaf:
        case Integer(bits=bits):
            return f"i{bits}"
        case int():
            return "i32"
        case Scalar():
            return "fp32"
        case Pointer(dtype=dtype):
            return f"*{triton_name(dtype)}"
        case TensorMap(dtype=dtype, block=block):
            layout = gl.NVMMASharedLayout.get_default_for(list(block), tl.str_to_ty(triton_name(dtype), None))
            return f"tensordesc<{triton_name(dtype)}{list(block)},{layout!r}>"
    return "constexpr"


def _constants(call: KernelCall) -> Iterator[tuple[tuple[int, ...], Any]]:
    parameters = 0
    for path, leaf in leaves(call.arguments):
        match leaf:
            case None:
                yield path, None
            case Constant(value):
                yield path, value
            case NextParameter():
                yield path, parameters
            case TensorMap(shape=shape):
                parameters += 1 + 2 * len(shape)  # Triton passes a map's shape and strides after it
            case _:
                parameters += 1


def _divisor(leaf: Any) -> int:
    match leaf:
        case Integer(divisor=divisor) | Pointer(alignment=divisor):
            return divisor
    return 1
