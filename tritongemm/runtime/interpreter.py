"""Runs kernels in Triton's interpreter, after mending what it gets wrong.

Unmended, it treats bf16 as the integers that store it, truncates where the GPU rounds, loses fp8's special values,
gives a comparison the type of its operands, which Triton 3.9 then refuses as a mask, and on Triton 3.6 with numpy 2.4
cannot loop to a run-time bound.
"""

import functools
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton import reinterpret
from triton.runtime import interpreter

from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Scalar, map_leaves, triton_name

# The types that numpy lacks, whose bits the interpreter keeps in integers.
_EMULATED = {tl.bfloat16: torch.bfloat16, tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}
_lock = threading.Lock()  # the interpreter patches `tl` for the length of a launch
_patched: set[str] = set()  # the modules for whose functions it has done so


def interpret(calls: Sequence[KernelCall], values: Sequence[Any]) -> None:
    def argument(leaf: Any) -> Any:
        match leaf:
            case Pointer(slot, dtype):  # a plain flat weight's words are read as its values
                element = tl.str_to_ty(triton_name(dtype), None)
                return torch.empty(0) if values[slot] is None else reinterpret(values[slot].detach(), element)
            case Scalar(slot):
                return _scalar(values[slot], np.float32, tl.float32)
            case Integer(value, 64):
                return _scalar(value, np.int64, tl.int64)
            case Integer(value):
                return value
            case Constant(value):
                return value if callable(value) or isinstance(value, tl.dtype | None) else tl.constexpr(value)
        return leaf

    with _lock, np.errstate(all="ignore"):
        _mend()
        for call in calls:
            _patched.clear()
            call.kernel[(call.programs,)](*map_leaves(argument, call.arguments), call.name)


def _scalar(value: float, numpy_type: type, triton_type: tl.dtype) -> tl.tensor:
    return tl.tensor(interpreter.TensorHandle(np.array([value], numpy_type), triton_type), triton_type)


def _widen(handle: Any) -> Any:
    if handle.dtype.scalar not in _EMULATED:
        return handle
    values = torch.from_numpy(handle.data.copy()).view(_EMULATED[handle.dtype.scalar])
    return interpreter.TensorHandle(values.float().numpy(), tl.float32)


@functools.cache
def _mend() -> None:
    builder = interpreter.InterpreterBuilder
    plain_cast, plain_binary, plain_dot = builder.cast_impl, builder.binary_op, builder.create_dot
    plain_patch = interpreter._patch_lang_tensor

    def cast(self: Any, handle: Any, to: tl.dtype) -> Any:
        handle = _widen(handle)
        if to.scalar not in _EMULATED:
            return plain_cast(self, handle, to)
        values, dtype = torch.from_numpy(handle.data.astype(np.float32)), _EMULATED[to.scalar]
        if dtype.itemsize == 2:
            return interpreter.TensorHandle(values.to(dtype).view(torch.uint16).numpy(), to.scalar)
        saturated = values.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)  # as the GPU's conversion is
        return interpreter.TensorHandle(saturated.to(dtype).view(torch.uint8).numpy(), to.scalar)

    def dot(self: Any, a: Any, b: Any, sums: Any, *rest: Any) -> Any:
        """In fp32, numpy's sums depend on where a row lies in its tile, and a GPU's do not. fp64 hides that."""
        wide = cast(self, sums, tl.int64 if sums.dtype.scalar.is_int() else tl.float64)
        return cast(self, plain_dot(self, _widen(a), _widen(b), wide, *rest), sums.dtype)

    def binary(self: Any, left: Any, right: Any, operation: Any) -> Any:
        result = plain_binary(self, _widen(left), _widen(right), operation)
        if result.data.dtype == bool:
            return interpreter.TensorHandle(result.data, tl.int1)
        return cast(self, result, left.dtype) if left.dtype.scalar == tl.bfloat16 else result

    def patch(tensor: Any, scope: Any) -> None:
        plain_patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda value: int(value.handle.data.item()))

    def call(self: Any, *arguments: Any, **options: Any) -> Any:
        """Triton patches all of `tl` again for each call inside a kernel, which is a third of its time."""
        if self.fn.__module__ not in _patched:
            _patched.add(self.fn.__module__)
            interpreter._patch_lang(self.fn)
        return self.rewrite()(*arguments, **options)

    interpreter.InterpretedFunction.__call__ = call
    # The test for overflow is worked out at each integer operation, and then dropped unless `debug` is on.
    options = interpreter.interpreter_builder.options
    interpreter.interpreter_builder.options = replace(options, sanitize_overflow=False)
    builder.cast_impl, builder.binary_op, builder.create_dot = cast, binary, dot
    builder.create_fp_to_fp = lambda self, handle, to, rounding: cast(self, handle, to)
    builder.get_bf16 = lambda self, value: cast(self, self.get_fp32(value), tl.bfloat16)
    interpreter._patch_lang_tensor = patch
