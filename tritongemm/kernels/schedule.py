"""Which tile, and which part of K, each unit of work is. Every mainloop walks the same units."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels.division import Divisor, divide
from tritongemm.kernels.groups import find_group


class Tiling(NamedTuple):
    """The part of a config that is compiled into a kernel."""

    m: Any
    n: Any
    k: Any
    halves: Any  # 2 if the product is gated: the tile's left half is then the gate, and its output is half as wide
    group: Any
    stages: Any
    teams: Any
    band: Any
    slices: Any  # of a step, each with warps of its own; 0 where warpgroups multiply
    swap: Any
    grain: Any  # rows of A that are loaded or left out together at the edge, or 0 if all are loaded
    registers: Any  # the tall operand passes through registers
    woven: Any  # and is read from the two halves of a gated weight in turn
    sums: Any  # the accumulators' dtype
    promoted: Any  # each block of K is multiplied apart, and then added in fp32
    ragged: Any  # "m" or "k" where offsets cut that size into groups
    early_bias: Any  # it is loaded before the mainloop
    early_addend: Any


class Grid(NamedTuple):
    """Tiles are numbered down a group of rows, then across, so that a wave covers a squarish block of the output."""

    per_matrix: Divisor
    per_group: Divisor
    last_height: Divisor  # the rows of tiles after the last whole group, or 1 if there are none


class Work(NamedTuple):
    """The first `whole` tiles are one unit each. The other `split` are cut into `parts` runs of `span` steps.

    `m` and `n` are the output's sizes.
    """

    batch: tuple[Any, ...]
    m: Any
    n: Any
    k: Any
    whole: Any
    split: Any
    parts: Divisor
    span: Any
    grid: Grid
    offsets: Any
    last: tuple[Any, ...]  # the last tile's row and column, if it may step back from the edges


class Tile(NamedTuple):
    """A tile's matrix in the batch, its first row and column, and where its rows and its K end."""

    at: tuple[Any, ...]
    row: Any
    col: Any
    m_end: Any
    k_end: Any


@triton.jit
def unit_count(work: Work, tiling: Tiling, lanes: tl.tensor) -> tl.tensor:
    if tiling.ragged == "m":
        bands = find_group(work.offsets, work.batch[0], work.m, work.m * 0, lanes, tiling.m).all_bands
        return bands * tl.cdiv(work.n, tiling.n)
    else:
        return work.whole + work.split * work.parts.value


@triton.jit
def unit_of(work: Work, index: tl.tensor, tiling: Tiling, lanes: tl.tensor) -> tuple[Tile, tl.tensor, tl.tensor]:
    """A unit's tile, where in K it starts, and its count of steps. The parts of a tile are neighbours."""
    if tiling.ragged is not None:
        tile, depth = _tile_in_group(work, index, tiling, lanes)
        return tile, depth, tl.maximum(tl.cdiv(tile.k_end - depth, tiling.k), 1)
    else:
        number, first, steps = index, index * 0, tl.cdiv(work.k, tiling.k)
        if index >= work.whole:
            number, part = divide(index - work.whole, work.parts)
            number += work.whole
            first = part * work.span
            steps = tl.minimum(steps - first, work.span)
        return tile_of(work, number, tiling.m, tiling.n // tiling.halves, tiling.group), first * tiling.k, steps


@triton.jit
def _tile_in_group(work: Work, number: tl.tensor, tiling: Tiling, lanes: tl.tensor) -> tuple[Tile, tl.tensor]:
    """A tile of zeros starts at the end of its K. One that no group has starts at the end of its rows as well."""
    if tiling.ragged == "k":
        tile = tile_of(work, number, tiling.m, tiling.n, tiling.group)
        group = find_group(work.offsets, work.batch[0], work.k, tile.at[0], lanes, 0)
        return Tile(tile.at, tile.row, tile.col, work.m, group.end), group.start
    else:
        cols = tl.cdiv(work.n, tiling.n)
        group = find_group(work.offsets, work.batch[0], work.m, number // cols, lanes, tiling.m)
        rows = tl.cdiv(group.end - group.start, tiling.m)
        number -= group.first_band * cols
        walked = tl.maximum(rows, number // cols + 1)
        last_height = Divisor(tl.maximum(walked % tiling.group, 1), None, None)
        down, across = _walk(number, walked, work.grid.per_group, last_height, tiling.group)
        row = tl.where(number < rows * cols, group.start + down * tiling.m, group.end)
        at = (tl.minimum(group.number, work.batch[0] - 1),)
        depth = tl.where(group.number < work.batch[0], 0, tl.cdiv(work.k, tiling.k)) * tiling.k
        return Tile(at, row, _start(work, across * tiling.n, 1), group.end, work.k), depth


@triton.jit
def tile_of(work: Work, number: tl.tensor, block_m: tl.constexpr, block_n: tl.constexpr, group: tl.constexpr) -> Tile:
    at = ()  # type: tl.tuple
    if len(work.batch) > 0:
        matrix, number = divide(number, work.grid.per_matrix)
        at = batch_position(work.batch, matrix)
    down, across = _walk(number, tl.cdiv(work.m, block_m), work.grid.per_group, work.grid.last_height, group)
    return Tile(at, _start(work, down * block_m, 0), _start(work, across * block_n, 1), work.m, work.k)


@triton.jit
def _start(work: Work, place: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    return tl.minimum(place, work.last[AXIS]) if len(work.last) > 0 else place


@triton.jit
def _walk(
    number: tl.tensor, rows: tl.tensor, per_group: Divisor, last_height: Divisor, group: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's place down and across the `Grid`."""
    above, number = divide(number, per_group)
    top = above * group
    across, down = divide(number, last_height)
    in_last = rows - top < group
    return top + tl.where(in_last, down, number % group), tl.where(in_last, across, number // group)


@triton.jit
def own_rows(work: Work, tile: Tile, rows: tl.tensor, tiling: Tiling) -> tl.tensor:
    """Moves the rows of the next group past the matrix's end, so that every later mask drops them."""
    return tl.where(rows < tile.m_end, rows, work.m) if tiling.ragged == "m" else rows


@triton.jit
def b_columns(work: Work, tile: Tile, across: tl.tensor, tiling: Tiling) -> tuple[tl.tensor, tl.tensor]:
    """The columns of B behind these columns of a tile, and whether they exist."""
    if tiling.halves == 1:
        cols = tile.col + across
        inside = cols < work.n
    else:
        cols = tile.col + across % (tiling.n // 2)
        inside = cols < work.n
        cols += across // (tiling.n // 2) * work.n
    return cols, inside


@triton.jit
def batch_position(batch: tl.tuple, index: tl.tensor) -> tl.tuple:
    at = ()  # type: tl.tuple
    for dim in tl.static_range(len(batch) - 1, 0, -1):
        at = (index % batch[dim],) + at
        index //= batch[dim]
    return (index,) + at
