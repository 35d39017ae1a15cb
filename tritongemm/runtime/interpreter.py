"""Runs kernels in Triton's interpreter, after mending what it gets wrong.

Unmended, it treats bf16 as the integers that store it, truncates where the GPU rounds, and on Triton 3.6 with numpy 2.4
cannot loop to a run-time bound.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton import reinterpret
from triton.runtime import interpreter

from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Scalar, map_leaves

_TYPES = {"fp16": tl.float16, "bf16": tl.bfloat16, "fp32": tl.float32, "i32": tl.int32}
_lock = threading.Lock()  # the interpreter patches `tl` for the length of a launch


def interpret(calls: Sequence[KernelCall], values: Sequence[Any]) -> None:
    def argument(leaf: Any) -> Any:
        match leaf:
            case Pointer(slot, dtype):  # a plain flat weight's words are read as its values
                return torch.empty(0) if values[slot] is None else reinterpret(values[slot].detach(), _TYPES[dtype])
            case Scalar(slot):
                return _scalar(values[slot], np.float32, tl.float32)
            case Integer(value, 64):
                return _scalar(value, np.int64, tl.int64)
            case Integer(value):
                return value
            case Constant(value):
                return value if callable(value) or isinstance(value, tl.dtype) else tl.constexpr(value)
        return leaf

    with _lock, np.errstate(all="ignore"):
        _mend()
        for call in calls:
            call.kernel[(call.programs,)](*map_leaves(argument, call.arguments), call.name)


def _scalar(value: float, numpy_type: type, triton_type: tl.dtype) -> tl.tensor:
    return tl.tensor(interpreter.TensorHandle(np.array([value], numpy_type), triton_type), triton_type)


def _widen(handle: Any) -> Any:
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


@functools.cache
def _mend() -> None:
    builder = interpreter.InterpreterBuilder
    plain_cast, plain_binary, plain_dot = builder.cast_impl, builder.binary_op, builder.create_dot
    plain_patch = interpreter._patch_lang_tensor

    def cast(self: Any, handle: Any, to: tl.dtype) -> Any:
        handle = _widen(handle)
        if to.scalar != tl.bfloat16:
            return plain_cast(self, handle, to)
        rounded = torch.from_numpy(handle.data.astype(np.float32)).bfloat16()
        return interpreter.TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    def binary(self: Any, left: Any, right: Any, operation: Any) -> Any:
        result = plain_binary(self, _widen(left), _widen(right), operation)
        narrow = left.dtype.scalar == tl.bfloat16 and result.data.dtype != bool
        return cast(self, result, left.dtype) if narrow else result

    def patch(tensor: Any, scope: Any) -> None:
        plain_patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda value: int(value.handle.data.item()))

    builder.cast_impl, builder.binary_op = cast, binary
    # In fp32, numpy's sums depend on where a row lies in its tile, and a GPU's do not. In fp64 that does not show.
    builder.create_dot = lambda self, a, b, sums, *rest: cast(
        self, plain_dot(self, _widen(a), _widen(b), cast(self, sums, tl.float64), *rest), sums.dtype
    )
    builder.get_bf16 = lambda self, value: cast(self, self.get_fp32(value), tl.bfloat16)
    interpreter._patch_lang_tensor = patch
