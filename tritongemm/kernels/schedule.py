"""Which tile, and which part of K, each unit of work is. Every mainloop walks the same units."""

from typing import Any, NamedTuple

import triton
import triton.language as tl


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
    swap: Any
    grain: Any  # rows of A that are loaded or left out together at the edge, or 0 if all are loaded
    registers: Any  # the tall operand passes through registers
    early_bias: Any  # it is loaded before the mainloop
    early_addend: Any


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
    parts: Any
    span: Any


class Tile(NamedTuple):
    """A tile's matrix in the batch, and its first row and column."""

    at: tuple[Any, ...]
    row: Any
    col: Any


@triton.jit
def unit_count(work: Work) -> tl.tensor:
    return work.whole + work.split * work.parts


@triton.jit
def unit_of(work: Work, index: tl.tensor, block_k: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A unit's tile number, its first step and its count of steps. The parts of a tile are neighbours."""
    number = index
    first = index * 0
    steps = tl.cdiv(work.k, block_k)
    if index >= work.whole:
        number = work.whole + (index - work.whole) // work.parts
        first = (index - work.whole) % work.parts * work.span
        steps = tl.minimum(steps - first, work.span)
    return number, first, steps


@triton.jit
def tile_of(work: Work, number: tl.tensor, block_m: tl.constexpr, block_n: tl.constexpr, group: tl.constexpr) -> Tile:
    """Tiles are numbered down `group` rows, then across, so that a wave covers a squarish block of the output."""
    rows, cols = tl.cdiv(work.m, block_m), tl.cdiv(work.n, block_n)
    at = ()  # type: tl.tuple
    if len(work.batch) > 0:
        matrix = number // (rows * cols)
        number -= matrix * (rows * cols)
        at = batch_position(work.batch, matrix)
    band = number // cols // group * group
    height = tl.minimum(rows - band, group)
    number -= band * cols
    return Tile(at, (band + number % height) * block_m, number // height * block_n)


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
