"""A flat weight as the kernels' argument, and the call that unpacks it."""

import functools

import torch
import triton.language as tl

from tritongemm.kernels.flat import unpack
from tritongemm.kernels.formats import DECODERS, Flat, int4_steps
from tritongemm.policy.flat import Layout
from tritongemm.policy.problem import LINE, WIDEST_ACCESS, cdiv
from tritongemm.policy.target import Target
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Slot
from tritongemm.runtime.device import DTYPES, INTERPRETER
from tritongemm.runtime.launch import Plan, ready

_UNPACKED_BLOCK = (32, 256)


def flat_weight(layout: Layout, target: Target, promoted: bool = False) -> Flat:
    """`Slot.B` is the weight's words."""
    outliers = (Integer(at, 64, 1) if layout.has_outliers else None for at in (layout.starts_at, layout.outliers_at))
    constants = (
        int4_steps if promoted else DECODERS[layout.format],
        tl.dtype(layout.dtype),
        layout.planes,
        layout.group_size,
        layout.row_scaled,
        target is not INTERPRETER and not target.is_amd,
    )
    arguments = (
        Pointer(Slot.B, "int32", WIDEST_ACCESS),
        Integer(layout.row_words, 32, 8),
        Integer(layout.n * layout.row_words, 64, 8),
        layout.groups,
        Integer(layout.table_at, 64, 8),
        cdiv(4 * (layout.words - layout.table_at), LINE),
    )
    return Flat._make((*arguments, *outliers, *map(Constant, constants)))


def unpack_call(layout: Layout, target: Target, into: Slot) -> KernelCall:
    (height, depth), dependent = _UNPACKED_BLOCK, target.dependent_launch
    out = Pointer(into, layout.dtype, WIDEST_ACCESS)
    arguments = (flat_weight(layout, target), out, layout.n, *map(Constant, (height, depth, dependent)))
    programs = cdiv(layout.n, height) * cdiv(layout.k, depth)
    return KernelCall(unpack, f"tg_unpack_{layout.format}_{layout.dtype}", arguments, programs, 4, dependent=dependent)


@functools.lru_cache(maxsize=1024)
def unpack_plan(layout: Layout, target: Target, device: torch.device) -> Plan:
    """Takes the words as both operands, and returns the weight with its rows padded."""
    call = unpack_call(layout, target, Slot.OUT)
    result = torch.empty((layout.n, layout.padded_k), dtype=DTYPES[layout.dtype], device="meta")
    return ready([call] if call.programs else [], {}, target, result, device)
