"""Kernel calls made ready to run. They hold no tensor, so they serve every call with the same shapes and strides."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from tritongemm.policy.problem import ITEMSIZE, LINE, cdiv
from tritongemm.policy.target import Target
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Scalar, Slot, map_leaves
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.cuda import CudaLauncher
from tritongemm.runtime.device import DTYPES, INTERPRETER
from tritongemm.runtime.interpreter import interpret

_SCRATCH = (Slot.PACKED_A, Slot.PACKED_B, Slot.PARTIALS)
# Takes (a, b, out or None, addend, bias, alpha, beta[, sums, scale_a, scale_b, offsets]) by position. Returns `out`.
Plan = Callable[..., Tensor]
Scratch = Mapping[Slot, tuple[str, int]]  # a dtype and a count


def ready(calls: Sequence[KernelCall], scratch: Scratch, target: Target, result: Tensor, device: torch.device) -> Plan:
    """`result` is a meta tensor like the output to allocate."""
    if target is INTERPRETER or target.is_amd:
        return _through_triton(calls, scratch, target, result, device)
    return _through_driver(calls, scratch, target, result, device.index)


def _through_triton(
    calls: Sequence[KernelCall], scratch: Scratch, target: Target, result: Tensor, device: torch.device
) -> Plan:
    def plan(
        a: Tensor,
        b: Tensor,
        out: Tensor | None,
        addend: Tensor | None,
        bias: Tensor | None,
        alpha: float,
        beta: float,
        sums: Tensor | None = None,
        *sides: Tensor | None,
    ) -> Tensor:
        if out is None:
            out = torch.empty_like(result, device=device)
        up = None if sums is None else sums.view(-1)[sums.shape[-1] // 2 :]
        values = [alpha, beta, a, b, out, addend, bias, sums, up, *sides]
        values += [None] * (len(Slot) - len(values))
        for slot, (dtype, count) in scratch.items():
            values[slot] = torch.empty(count, dtype=DTYPES[dtype], device=device)
        if target is INTERPRETER:
            interpret(calls, values)
        else:
            with torch.cuda.device(device):
                for call in calls:
                    _launch(call, target, values)
        return out

    return plan


def _launch(call: KernelCall, target: Target, values: Sequence[Any]) -> None:
    def argument(leaf: Any) -> Any:
        match leaf:
            case Pointer(slot) | Scalar(slot):
                return values[slot]
            case Integer(value) | Constant(value):
                return value
        return leaf

    compiled(call, target)[call.programs, 1, 1](*map_leaves(argument, call.arguments), call.name)


def _through_driver(calls: Sequence[KernelCall], scratch: Scratch, target: Target, result: Tensor, index: int) -> Plan:
    shape, strides, dtype = tuple(result.shape), result.stride(), result.dtype
    sizes = (ITEMSIZE[scratch[slot][0]] * scratch[slot][1] if slot in scratch else 0 for slot in _SCRATCH)
    packed_b, partials, scratch_bytes = accumulate(cdiv(size, LINE) * LINE for size in sizes)
    # What Inductor's generated code calls: the same allocator and stream, without the dispatcher's microsecond.
    empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    allocate, free = torch._C._cuda_cudaCachingAllocator_raw_alloc, torch._C._cuda_cudaCachingAllocator_raw_delete
    current_stream, current_device = torch._C._cuda_getCurrentRawStream, torch._C._cuda_getDevice
    with torch.cuda.device(index):
        launch = CudaLauncher(calls, target, index).launch

    def plan(
        a: Tensor,
        b: Tensor,
        out: Tensor | None,
        addend: Tensor | None,
        bias: Tensor | None,
        alpha: float,
        beta: float,
        sums: Tensor | None = None,
        scale_a: Tensor | None = None,
        scale_b: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        if current_device() != index:
            with torch.cuda.device(index):
                return plan(a, b, out, addend, bias, alpha, beta, sums, scale_a, scale_b, offsets)
        if out is None:
            out = empty(shape, strides, dtype)
        gate = up = 0
        if sums is not None:
            gate = sums.data_ptr()
            up = gate + sums.shape[-1] // 2 * sums.element_size()
        stream = current_stream(index)
        base = allocate(scratch_bytes, stream) if scratch_bytes else 0
        try:
            launch(
                stream,
                alpha,
                beta,
                a.data_ptr(),
                b.data_ptr(),
                out.data_ptr(),
                0 if addend is None else addend.data_ptr(),
                0 if bias is None else bias.data_ptr(),
                gate,
                up,
                0 if scale_a is None else scale_a.data_ptr(),
                0 if scale_b is None else scale_b.data_ptr(),
                0 if offsets is None else offsets.data_ptr(),
                base,
                base + packed_b,
                base + partials,
            )
        finally:
            if base:
                free(base)  # it is reused in stream order
        return out

    return plan
