"""Blocks of a batch of matrices, as the copy engine (TMA) addresses them."""

from typing import Any, NamedTuple

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.schedule import Tile

# A bounded map has `REACH` rows, and two more dimensions that slide it along the matrix until it ends with a group.
# One steps forward by rows. The other steps back, through a stride so large that the address wraps around.
REACH = gl.constexpr(2**30)


class Edge(NamedTuple):
    """A second map of a matrix, whose box ends with its last rows. TMA is slow to fill in the rows past them."""

    parameter: Any
    map: Any
    first: Any  # the block's first row in a tile


class Mapped(NamedTuple):
    """A tensor map. It leaves out the batch dimensions along which its matrix is broadcast."""

    parameter: Any  # the map's place among the kernel's parameters, by which PTX finds it
    map: Any
    edge: tuple[Edge, ...]  # at most one
    batched: tuple[Any, ...]  # for each batch dimension, whether the map has it
    planes: Any  # more than 1 where the next dimension holds the pieces of fp32 values, or a flat weight's planes
    halves: Any  # 2 where a block takes half its rows from each half of the matrix, through one more dimension
    rows: Any  # of a block
    transposed: Any  # the map's last two dimensions are the block's columns and rows
    packed: Any  # columns in one element: more than 1 in a flat weight's words
    bounded: Any  # each copy ends where its tile's group does


@gluon.jit
def coordinates(mapped: Mapped, tile: Tile, row: gl.tensor, col: gl.tensor, PLANE: gl.constexpr = 0) -> gl.tuple:
    where = ()  # type: gl.tuple
    for dim in gl.static_range(len(tile.at)):
        if mapped.batched[dim]:
            where += (tile.at[dim],)
    if mapped.planes > 1:
        where += (gl.to_tensor(PLANE),)
    if mapped.halves > 1:
        where += (gl.to_tensor(0),)
    outer, inner = (col, row) if mapped.transposed else (row, col // mapped.packed)
    if mapped.bounded:
        end = tile.k_end if mapped.transposed else tile.m_end
        where += (gl.to_tensor(REACH), end)
        outer += REACH - end
    return where + (outer, inner)


@triton.constexpr_function
def _with_map(kernel: str, parameter: int, instruction: str) -> str:
    """PTX in which one thread of each warp runs `instruction`, with the map's address in `map`.

    If the assembler cannot prove a prefetch the same in every lane, it takes the whole kernel for divergent and keeps
    it out of uniform registers. That doubles the instructions of a small tile's step.
    """
    return (
        "{ .reg .b64 map; .reg .b32 lane; .reg .pred first; "
        f"mov.b64 map, {kernel}_param_{parameter}; cvta.param.u64 map, map; "
        f"elect.sync lane|first, -1; @first {instruction}; }} // $0"
    )


@triton.constexpr_function
def _prefetch_box(rank: int) -> str:
    innermost_first = ", ".join(f"${rank - dim}" for dim in range(rank))
    return f"cp.async.bulk.prefetch.tensor.{rank}d.L2.global [map, {{{innermost_first}}}]"


@triton.constexpr_function
def _registers(count: int) -> str:
    return "=r" + ",r" * count


@gluon.jit
def prefetch_map(mapped: gl.tuple, KERNEL: gl.constexpr) -> None:
    """Fetch the map itself, which the first copy would otherwise wait for."""
    code: gl.constexpr = _with_map(KERNEL, mapped.parameter, "prefetch.tensormap [map]")
    gl.inline_asm_elementwise(code, "=r", [], dtype=gl.int32, is_pure=False, pack=1)


@gluon.jit
def prefetch_block(mapped: Mapped, tile: Tile, row: gl.tensor, col: gl.tensor, KERNEL: gl.constexpr) -> None:
    """Each warp starts a block toward the L2. The map's box is one swizzle wide, so a block may take several."""
    rank: gl.constexpr = len(mapped.map.block_shape)
    width: gl.constexpr = mapped.map.block_shape[rank - 1]
    box: gl.constexpr = max(mapped.map.layout.swizzle_byte_width, 16) * 8 // mapped.map.layout.element_bitwidth
    code: gl.constexpr = _with_map(KERNEL, mapped.parameter, _prefetch_box(rank))
    for plane in gl.static_range(mapped.planes):
        for offset in gl.static_range(0, width, box):
            if mapped.transposed:
                where = coordinates(mapped, tile, row + offset, col, plane)
            else:
                where = coordinates(mapped, tile, row, col + offset * mapped.packed, plane)
            gl.inline_asm_elementwise(code, _registers(rank), where, dtype=gl.int32, is_pure=False, pack=1)
