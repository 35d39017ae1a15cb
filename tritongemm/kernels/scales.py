"""The fp32 factors of 8-bit operands. Nothing here makes a new tensor, so Gluon kernels call it too."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels.schedule import Tile, Tiling, Work, b_columns
from tritongemm.policy import problem

SCALE_BLOCK = tl.constexpr(problem.SCALE_BLOCK)


class Factors(NamedTuple):
    """The policy's `Scale` in memory."""

    base: Any
    row_stride: Any
    depth_stride: Any
    rows: Any  # that share a factor, or 0 if all do
    blocks: Any  # each block of K has its own


@triton.jit
def factor_pointers(
    factors: Factors, work: Work, tile: Tile, places: tl.tensor, depth: tl.tensor, tiling: Tiling, OF_B: tl.constexpr
) -> tl.tensor:
    """For these rows of a tile, or with `OF_B` these columns. A place past an edge gets one that exists."""
    pointers = factors.base
    if factors.rows > 0:
        if OF_B:
            rows, inside = b_columns(work, tile, places, tiling)
        else:
            rows, inside = tile.row + places, tile.row + places < work.m
        pointers += tl.where(inside, rows, 0) // factors.rows * factors.row_stride
    if factors.blocks:
        pointers += tl.minimum(depth, work.k - 1).to(tl.uint32) // SCALE_BLOCK * factors.depth_stride
    return pointers


@triton.jit
def load_factors(
    scales: tl.tuple,
    work: Work,
    tile: Tile,
    down: tl.tensor,
    across: tl.tensor,
    depth: tl.tensor,
    tiling: Tiling,
    OF_BLOCKS: tl.constexpr,
) -> tl.tuple:
    """The factors that change from one block of K to the next, or else the others."""
    factors = ()  # type: tl.tuple
    for side in tl.static_range(len(scales)):
        if scales[side].blocks == OF_BLOCKS:
            places = across if side else down
            factors += (tl.load(factor_pointers(scales[side], work, tile, places, depth, tiling, side)),)
    return factors


@triton.jit
def promote(sums: tl.tensor, step: tl.tensor, factors: tl.tuple) -> tl.tensor:
    """Add one block's product in fp32. The tensor core keeps only about 14 bits of an fp8 sum.

    It joins by `fma`, because Triton would fold a plain `+` back into the dot.
    """
    if len(factors) == 0:
        return tl.fma(step.to(tl.float32), 1.0, sums)
    else:
        return tl.fma(step.to(tl.float32), factors[0] * factors[1] if len(factors) == 2 else factors[0], sums)


@triton.jit
def scaled(sums: tl.tensor, factors: tl.tuple) -> tl.tensor:
    for side in tl.static_range(len(factors)):
        sums = sums.to(tl.float32) * factors[side]
    return sums
