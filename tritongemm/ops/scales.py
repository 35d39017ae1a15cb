"""The scales of an 8-bit operand: which shapes they may have, and what each means. Operands are seen as [rows, K]."""

import torch
from torch import Tensor

from tritongemm.ops.call import Shape, surely
from tritongemm.policy.problem import SCALE_BLOCK, Scale, cdiv
from tritongemm.runtime.device import DTYPES, INTERPRETER, target_of

FP8_DTYPES = (DTYPES["e4m3"], DTYPES["e5m2"])
EIGHT_BIT_DTYPES = (*FP8_DTYPES, torch.int8)
BLOCKS = ("tensor", "row", "1x128", "128x128")  # what shares one factor


def scale_shape(block: str, rows: int, k: int) -> Shape:
    if block == "tensor":
        return ()
    if block == "row":
        return rows, 1
    return cdiv(rows, SCALE_BLOCK) if block == "128x128" else rows, cdiv(k, SCALE_BLOCK)


def check_scale(name: str, scale: Tensor, operand: Tensor) -> None:
    """`name` is "a" or "b". The scale of `b` lies as `b` does, with K first."""
    if scale.dtype != torch.float32:
        raise RuntimeError(f"scale_{name} must be torch.float32, not {scale.dtype}")
    step = 1 if name == "a" else -1
    shapes = {block: scale_shape(block, *tuple(operand.shape)[::step])[::step] for block in BLOCKS[1:]}
    fits = (surely(scale.shape[0] == first) and surely(scale.shape[1] == second) for first, second in shapes.values())
    if not (surely(scale.numel() == 1) or (scale.dim() == 2 and any(fits))):
        raise RuntimeError(
            f"scale_{name} has shape {tuple(scale.shape)}, which fits no mode. For {name} of shape "
            f"{tuple(operand.shape)} it takes one element for the whole tensor, {shapes['row']} for each "
            f"{'row' if name == 'a' else 'column'}, {shapes['1x128']} for 1x128 blocks, or {shapes['128x128']} for "
            "128x128 blocks"
        )


def described(scale: Tensor, rows: int, transposed: bool) -> Scale:
    """A valid scale of an operand with so many rows. Where a shape fits two modes, they mean the same."""
    if scale.numel() == 1:
        return Scale()
    step = -1 if transposed else 1
    (count, blocks), (row_stride, depth_stride) = scale.shape[::step], scale.stride()[::step]
    row_stride = row_stride if count > 1 else 0
    return Scale(row_stride, depth_stride if blocks > 1 else 0, SCALE_BLOCK if row_stride and count != rows else 1)


def spread(scale: Tensor, shape: Shape) -> Tensor:
    """A valid scale, repeated so that it broadcasts over an operand of this shape."""
    if scale.numel() == 1:
        return scale.reshape(1, 1)
    for dim, size in enumerate(shape):
        if scale.shape[dim] not in (1, size):
            scale = scale.repeat_interleave(SCALE_BLOCK, dim).narrow(dim, 0, size)
    return scale


def check_gpu(dtype: torch.dtype, device: torch.device) -> None:
    target = target_of(device) if dtype in FP8_DTYPES else None
    if target and target is not INTERPRETER:
        target.require_fp8()
