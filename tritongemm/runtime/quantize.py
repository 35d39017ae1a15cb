"""Runs the quantizing kernels."""

import functools
from math import gcd

import torch
from torch import Tensor

from tritongemm.kernels.epilogue import Strided
from tritongemm.kernels.quantize import largest_magnitudes, quantize
from tritongemm.policy.problem import SCALE_BLOCK, WIDEST_ACCESS, Matrix, cdiv, next_power_of_2
from tritongemm.policy.target import Target
from tritongemm.runtime.arguments import strided
from tritongemm.runtime.call import Constant, Integer, KernelCall, Pointer, Slot
from tritongemm.runtime.device import DTYPE_NAMES, target_of
from tritongemm.runtime.launch import Plan, ready

_LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "int8": 127.0}
_TILE = 4096  # elements: four warps then have four 16-byte loads a thread in flight
_WIDEST_TILE = 16384  # a longer row does not stay in registers, and is read twice
_MAXIMA = 1024  # at most so many programs look for a tensor's largest magnitude
_PROGRAMS_PER_SM = 6


def quantize_into(scale: Tensor, x: Tensor, dtype: torch.dtype, block: str) -> Tensor:
    """Fills `scale` and returns the 8-bit values, for a 2-D `x` that is not empty."""
    plan = _plan(x.shape, x.stride(), x.dtype, x.data_ptr() % WIDEST_ACCESS, x.device, dtype, block, scale.stride())
    return plan(x, x, None, None, None, 0.0, 0.0, None, scale)


def calls_for(x: Matrix, dtype: str, block: str, scale_strides: tuple[int, ...], target: Target) -> list[KernelCall]:
    rows, cols = _tile(x, block)
    long_rows = block == "row" and x.cols > cols
    programs = cdiv(x.rows, rows) * (1 if long_rows else cdiv(x.cols, cols))
    searchers = min(programs, _PROGRAMS_PER_SM * target.sms, _MAXIMA)
    maxima = Pointer(Slot.PARTIALS, "fp32", WIDEST_ACCESS) if block == "tensor" else None
    source, out = strided(x, Slot.A), strided(Matrix.dense(dtype, (), x.rows, x.cols), Slot.OUT)
    scale = Strided(Pointer(Slot.SCALE_A, "fp32", 4), (), *(Integer(each, 64, 1) for each in scale_strides or (0, 0)))
    sizes = [Integer(size, 32, gcd(size, WIDEST_ACCESS)) for size in (x.rows, x.cols)]
    tile = (sizes[0] if x.column_major else x.rows, sizes[1], Constant(rows), Constant(cols))
    mode = map(Constant, (_MAXIMA, long_rows, block == "128x128", _LARGEST[dtype]))
    last = (Constant(dtype == "int8"), Constant(target.dependent_launch))
    launch = functools.partial(
        KernelCall, num_warps=max(4 * rows * cols // _TILE, 4), dependent=target.dependent_launch
    )
    search = launch(largest_magnitudes, f"tg_largest_{x.dtype}", (source, maxima, *tile, *last), searchers)
    name = f"tg_quantize_{block}_{x.dtype}_{dtype}"
    convert = launch(quantize, name, (source, out, scale, maxima, searchers, *tile, *mode, *last), programs)
    return [search, convert] if maxima else [convert]


def _tile(x: Matrix, block: str) -> tuple[int, int]:
    if block == "128x128":
        return SCALE_BLOCK, SCALE_BLOCK
    if block == "1x128" or x.column_major:
        return _TILE // SCALE_BLOCK, SCALE_BLOCK
    if block == "tensor":
        cols = 4 * SCALE_BLOCK if x.cols % (4 * SCALE_BLOCK) == 0 else SCALE_BLOCK
    else:
        cols = min(max(next_power_of_2(x.cols), SCALE_BLOCK), _WIDEST_TILE)
    return max(_TILE // cols, 1), cols


@functools.lru_cache(maxsize=1024)
def _plan(
    shape: tuple[int, int],
    strides: tuple[int, int],
    source: torch.dtype,
    misalignment: int,
    device: torch.device,
    dtype: torch.dtype,
    block: str,
    scale_strides: tuple[int, ...],
) -> Plan:
    target = target_of(device)
    assert target is not None
    x = Matrix(DTYPE_NAMES[source], *shape, *strides, (), gcd(misalignment, WIDEST_ACCESS))
    calls = calls_for(x, DTYPE_NAMES[dtype], block, scale_strides, target)
    scratch = {Slot.PARTIALS: ("fp32", _MAXIMA)} if block == "tensor" else {}
    return ready(calls, scratch, target, torch.empty(shape, dtype=dtype, device="meta"), device)
