"""A Hopper team's walk along K for 8-bit operands, whose product joins the fp32 sums one block of K at a time."""

from typing import Any

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, warpgroup_mma, warpgroup_mma_wait

from tritongemm.kernels import ptx
from tritongemm.kernels.multiply import tall_block, wide_block, zero_sums
from tritongemm.kernels.ring import Ring, next_stage
from tritongemm.kernels.scales import SCALE_BLOCK, load_factors, promote, scaled
from tritongemm.kernels.schedule import Tile
from tritongemm.kernels.sides import side_column
from tritongemm.kernels.write import Job, places_in
from tritongemm.policy.footprint import Side


@gluon.jit
def with_row_factors(job: Job, tile: Tile, sums: gl.tuple, BAND: gl.constexpr) -> gl.tuple:
    results, left = (), gl.to_tensor(0)  # type: gl.tuple, gl.tensor
    for piece in gl.static_range(len(sums)):
        tall, wide = places_in(sums[piece], BAND * job.tiling.band, left)
        down, across = (wide, tall) if job.tiling.swap else (tall, wide)
        results += (scaled(sums[piece], load_factors(job.scales, job.work, tile, down, across, 0, job.tiling, False)),)
        left += sums[piece].shape[1]
    return results


@triton.constexpr_function
def _places_of(rows: int, sums: Any, piece: int) -> tuple[int, int]:
    """The first of a wide side's words for this piece of the sums, and their count."""
    widths = [each.shape[1] for each in sums]
    return sum(widths[:piece]) // rows, max(widths[piece] // rows, 1)


@gluon.jit
def side_factors(
    job: Job,
    words: gl.shared_memory_descriptor,
    side: Side,
    sums: gl.tuple,
    BLOCK: gl.constexpr,
    PIECE: gl.constexpr,
    BAND: gl.constexpr,
) -> gl.tensor:
    """One operand's factors for a block of K, which broadcast to a piece of the sums."""
    if side.of_b == job.tiling.swap:
        column = side_column(words, BAND * job.tiling.band, job.tiling.band, BLOCK)
    else:
        places: gl.constexpr = _places_of(side.rows, sums.type.types, PIECE)
        column = side_column(words, places[0], places[1], BLOCK).permute((1, 0))
    return column.load(sums[PIECE].type.layout).to(gl.float32, bitcast=True)


@gluon.jit
def block_product(
    job: Job,
    ring: Ring,
    stage: gl.tensor,
    like: gl.tensor,
    earlier: gl.tuple,
    BLOCK: gl.constexpr,
    PIECE: gl.constexpr,
    BAND: gl.constexpr,
) -> gl.tensor:
    """Two pieces of 128 have registers for one product, so the second is made to overwrite the first."""
    tall, wide = tall_block(job.sources, ring, stage, job.tiling, BAND), wide_block(job.sources, ring, stage, PIECE)
    if job.tiling.k > SCALE_BLOCK:
        tall, wide = tall.slice(BLOCK * SCALE_BLOCK, SCALE_BLOCK, 1), wide.slice(BLOCK * SCALE_BLOCK, SCALE_BLOCK)
    if PIECE > 0 and earlier[PIECE - 1].shape[1] == like.shape[1]:
        into, adds = earlier[PIECE - 1], stage < 0  # never, but the assembler cannot tell
    else:
        into, adds = gl.full(like.shape, 0, gl.int32 if tall.dtype.is_int() else gl.float32, like.type.layout), False
    return warpgroup_mma_wait(0, (warpgroup_mma(tall, wide, into, use_acc=adds, is_async=True),))


@gluon.jit
def by_blocks(
    job: Job, ring: Ring, stage: gl.tensor, phase: gl.tensor, steps: gl.tensor, BAND: gl.constexpr
) -> gl.tuple:
    """In a pair, one team adds while the other has the tensor cores."""
    sums = zero_sums(job.sources, job.tiling)
    blocks: gl.constexpr = max(job.tiling.k // SCALE_BLOCK, 1)
    for _ in range(steps):
        mbarrier.wait(ring.full.index(stage), phase)
        for block in gl.static_range(blocks):
            products, added = (), ()  # type: gl.tuple, gl.tuple
            for piece in gl.static_range(len(sums)):
                factors = ()  # type: gl.tuple
                for side in gl.static_range(len(job.sides)):
                    words = ring.sides[side].index(stage)
                    factors += (side_factors(job, words, job.sides[side], sums, block, piece, BAND),)
                products += (block_product(job, ring, stage, sums[piece], products, block, piece, BAND),)
                if block == blocks - 1 and piece == len(sums) - 1:
                    mbarrier.arrive(ring.empty.index(stage))
                added += (ptx.by_now(promote(sums[piece], products[piece], factors)),)
            sums = added
        stage, phase = next_stage(ring, stage, phase)
    return sums
