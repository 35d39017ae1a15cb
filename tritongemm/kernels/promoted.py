"""A Hopper team's walk along K for 8-bit operands, whose product joins the fp32 sums one block of K at a time."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, warpgroup_mma, warpgroup_mma_wait

from tritongemm.kernels import ptx
from tritongemm.kernels.multiply import tall_block, wide_block, zero_sums
from tritongemm.kernels.ring import Ring, next_stage
from tritongemm.kernels.scales import SCALE_BLOCK, factor_pointers, load_factors, promote, scaled
from tritongemm.kernels.schedule import Tile
from tritongemm.kernels.write import Job, places_in


@gluon.jit
def prefetch_factors(job: Job, tile: Tile, depth: gl.tensor) -> None:
    """The producer starts a step's factors toward the L2, or a team would wait for memory in every step."""
    lanes = gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0]))
    for side in gl.static_range(len(job.scales)):
        if job.scales[side].blocks:
            places = lanes % 32 * (job.tiling.n if side else job.tiling.m) // 32
            block = depth + lanes // 32 * job.tiling.k // 4
            ptx.prefetch(factor_pointers(job.scales[side], job.work, tile, places, block, job.tiling, side))


@gluon.jit
def factors_of(
    job: Job, tile: Tile, sums: gl.tuple, depth: gl.tensor, BAND: gl.constexpr, OF_BLOCKS: gl.constexpr
) -> gl.tuple:
    """For each piece of the sums. Where all its columns share one factor, only that is loaded."""
    wide_side: gl.constexpr = 0 if job.tiling.swap else 1
    width: gl.constexpr = job.tiling.m if job.tiling.swap else job.tiling.n
    aligned: gl.constexpr = (width % SCALE_BLOCK == 0 or SCALE_BLOCK % width == 0) and job.tiling.halves == 1
    factors, left = (), gl.to_tensor(0)  # type: gl.tuple, gl.tensor
    for piece in gl.static_range(len(sums)):
        tall, wide = places_in(sums[piece], BAND * job.tiling.band, left)
        if aligned and job.scales[wide_side].rows == SCALE_BLOCK and sums[piece].shape[1] <= SCALE_BLOCK:
            wide = left
        down, across = (wide, tall) if job.tiling.swap else (tall, wide)
        factors += (load_factors(job.scales, job.work, tile, down, across, depth, job.tiling, OF_BLOCKS),)
        left += sums[piece].shape[1]
    return factors


@gluon.jit
def with_row_factors(job: Job, tile: Tile, sums: gl.tuple, BAND: gl.constexpr) -> gl.tuple:
    factors, results = factors_of(job, tile, sums, gl.to_tensor(0), BAND, False), ()  # type: gl.tuple, gl.tuple
    for piece in gl.static_range(len(sums)):
        results += (scaled(sums[piece], factors[piece]),)
    return results


@gluon.jit
def step_factors(job: Job, tile: Tile, sums: gl.tuple, first: gl.tensor, BAND: gl.constexpr) -> gl.tuple:
    factors = ()  # type: gl.tuple
    for depth in gl.static_range(0, job.tiling.k, SCALE_BLOCK):
        factors += (factors_of(job, tile, sums, first + depth, BAND, True),)
    return factors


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
    job: Job,
    ring: Ring,
    stage: gl.tensor,
    phase: gl.tensor,
    tile: Tile,
    first: gl.tensor,
    steps: gl.tensor,
    BAND: gl.constexpr,
) -> gl.tuple:
    """Factors are loaded a step ahead. In a pair, one team adds while the other has the tensor cores."""
    sums = zero_sums(job.sources, job.tiling)
    factors = step_factors(job, tile, sums, first, BAND)
    for step in range(1, steps + 1):
        current = factors
        if job.scales[0].blocks or job.scales[1].blocks:
            factors = step_factors(job, tile, sums, first + step * job.tiling.k, BAND)
        mbarrier.wait(ring.full.index(stage), phase)
        for block in gl.static_range(len(current)):
            products, added = (), ()  # type: gl.tuple, gl.tuple
            for piece in gl.static_range(len(sums)):
                products += (block_product(job, ring, stage, sums[piece], products, block, piece, BAND),)
                if block == len(current) - 1 and piece == len(sums) - 1:
                    mbarrier.arrive(ring.empty.index(stage))
                added += (ptx.by_now(promote(sums[piece], products[piece], current[block][piece])),)
            sums = added
        stage, phase = next_stage(ring, stage, phase)
    return sums
