"""A team's walk along K in which each warp takes its own slice of every step, for products with few rows.

It multiplies with the warp's own instruction, so a tile may have fewer than 64 of the weight's rows, and a small layer
fills the GPU without a split of K. The slices' sums meet once, after the last step.
"""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, mma_v2

from tritongemm.kernels import outliers
from tritongemm.kernels.decode import group_scales, row_factors
from tritongemm.kernels.formats import decoded
from tritongemm.kernels.multiply import tall_block, wide_block, zero_sums
from tritongemm.kernels.ring import Ring, next_stage
from tritongemm.kernels.schedule import Tile
from tritongemm.kernels.weave import stored_rows
from tritongemm.kernels.write import Job, places_in

HIDDEN_TURNS = gl.constexpr(8)  # few rows of a trained weight have more outliers


@triton.constexpr_function
def _slices_layout(slices: int, warps: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout(version=[2, 0], warps_per_cta=[slices, warps // slices, 1], instr_shape=[1, 16, 8])


@gluon.jit
def load_slices(block: gl.shared_memory_descriptor, SLICES: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    """A `[rows, K]` block as `[slice, rows, K]`."""
    rows: gl.constexpr = block.shape[0]
    depth: gl.constexpr = block.shape[1] // SLICES
    joined = gl.full((SLICES, rows, depth), 0, block.dtype, LAYOUT).permute(1, 0, 2).reshape(rows, SLICES * depth)
    slices = block.load(joined.type.layout).reshape(rows, SLICES, depth).permute(1, 0, 2)
    return gl.convert_layout(slices, LAYOUT, assert_trivial=True)


@gluon.jit
def load_wide(job: Job, ring: Ring, stage: gl.tensor, LAYOUT: gl.constexpr) -> gl.tensor:
    """As `[slice, K, rows]`."""
    block = wide_block(job.sources, ring, stage, 0).permute((1, 0))
    shape: gl.constexpr = (job.tiling.slices, job.tiling.k // job.tiling.slices, job.tiling.m)
    turned: gl.constexpr = gl.full(shape, 0, block.dtype, LAYOUT).permute(0, 2, 1).type.layout
    return gl.convert_layout(
        load_slices(block, job.tiling.slices, turned).permute(0, 2, 1), LAYOUT, assert_trivial=True
    )


@gluon.jit
def load_codes(job: Job, ring: Ring, stage: gl.tensor, LAYOUT: gl.constexpr) -> gl.tuple:
    """Each plane's words, as `[slice, row, group, word]`."""
    groups: gl.constexpr = job.sides[0].depths // job.tiling.slices if job.weight.group_size else 1
    planes = ()  # type: gl.tuple
    for plane in gl.static_range(job.weight.planes):
        words = load_slices(ring.blocks[0].index(stage * job.weight.planes + plane), job.tiling.slices, LAYOUT)
        words = words.reshape(job.tiling.slices, job.tiling.n, groups, words.shape[2] // groups)
        planes += (words.to(gl.uint32, bitcast=True),)
    return planes


@gluon.jit
def decode_slices(job: Job, planes: gl.tuple, table: gl.tensor) -> gl.tensor:
    rows: gl.constexpr = job.tiling.slices * job.tiling.n
    words: gl.constexpr = planes[0].numel // rows
    stacked = ()  # type: gl.tuple
    for plane in gl.static_range(len(planes)):
        stacked += (planes[plane].reshape(rows, words),)
    weights = decoded(job.weight, stacked, gl.broadcast(table[:, :, :, None], planes[0])[0].reshape(rows, words))
    return weights.reshape(job.tiling.slices, job.tiling.n, weights.shape[1])


@gluon.jit
def multiply_codes(job: Job, ring: Ring, stage: gl.tensor, wide: gl.tensor, sums: gl.tensor) -> gl.tensor:
    layout: gl.constexpr = sums.type.layout
    words_layout: gl.constexpr = gl.DotOperandLayout(0, layout, 1)
    planes = load_codes(job, ring, stage, words_layout)
    groups_layout: gl.constexpr = gl.SliceLayout(3, planes[0].type.layout)
    if job.weight.row_scaled:
        table = gl.full((1, 1, 1), 0, gl.uint32, groups_layout)  # its decoder reads none
    else:
        table = load_slices(ring.sides[0].index(stage), job.tiling.slices, groups_layout).to(gl.uint32, bitcast=True)
    tall = gl.convert_layout(decode_slices(job, planes, table), gl.DotOperandLayout(0, layout, 2), assert_trivial=True)
    if job.tiling.promoted:
        return gl.fma(mma_v2(tall, wide, gl.zeros_like(sums)), group_scales(job.weight, table, sums), sums)
    else:
        return mma_v2(tall, wide, sums)


@gluon.jit
def walk(job: Job, ring: Ring, stage: gl.tensor, phase: gl.tensor, steps: gl.tensor, sums: gl.tensor) -> gl.tuple:
    """The sums and the place in the ring after some more steps."""
    tall_layout: gl.constexpr = gl.DotOperandLayout(0, sums.type.layout, 2)
    wide_layout: gl.constexpr = gl.DotOperandLayout(1, sums.type.layout, 2)
    for _ in range(steps):
        mbarrier.wait(ring.full.index(stage), phase)
        wide = load_wide(job, ring, stage, wide_layout)
        if job.sources[0].packed > 1:
            sums = multiply_codes(job, ring, stage, wide, sums)
        else:
            tall = load_slices(tall_block(job.sources, ring, stage, job.tiling, 0), job.tiling.slices, tall_layout)
            sums = mma_v2(tall, wide, sums)
        mbarrier.arrive(ring.empty.index(stage))
        stage, phase = next_stage(ring, stage, phase)
    return sums, stage, phase


@gluon.jit
def add_slices(sums: gl.tensor, total: gl.tensor) -> gl.tensor:
    """Each thread gathers all the slices of the sums that it has in `total`."""
    spread: gl.constexpr = total.type.layout
    lanes: gl.constexpr = [1, spread.threads_per_warp[0], spread.threads_per_warp[1]]
    gathered = gl.convert_layout(sums, gl.BlockedLayout([1, 1, 1], lanes, [1, 1, gl.num_warps()], [1, 2, 0]))
    return total + gl.convert_layout(gl.sum(gathered, 0), spread, assert_trivial=True)


@gluon.jit
def in_slices(
    job: Job, ring: Ring, stage: gl.tensor, phase: gl.tensor, unit: gl.tensor, tile: Tile, steps: gl.tensor
) -> gl.tuple:
    """While the memory is busy a load takes microseconds, so steps run between the three that an outlier needs."""
    coded: gl.constexpr = job.sources[0].packed > 1
    layout: gl.constexpr = _slices_layout(job.tiling.slices, gl.num_warps())
    rows_layout: gl.constexpr = gl.SliceLayout(0, layout)
    sums = gl.zeros((job.tiling.slices, job.tiling.n, job.tiling.m), gl.float32, layout)
    factors: gl.tensor = row_factors(job, tile, 0, rows_layout) if coded and job.weight.row_scaled else None
    total = zero_sums(job.sources, job.tiling)[0]
    if coded and job.weight.starts_at is not None:
        band, rows = places_in(total, 0, tile.row)
        turns = outliers.turns_of(job.weight, stored_rows(job.work, tile, band, job.tiling), job.work, unit)
        sums, stage, phase = walk(job, ring, stage, phase, steps // 3, sums)
        entries = outliers.load_entries(job.weight, turns, turns.first, HIDDEN_TURNS)
        sums, stage, phase = walk(job, ring, stage, phase, steps // 3, sums)
        inputs = outliers.load_inputs(entries, job.operands[0], rows, job.work, tile.at)
        sums = walk(job, ring, stage, phase, steps - steps // 3 * 2, sums)[0]
        total = outliers.add_products(total, entries, inputs)
        total = outliers.add_outliers(total, job.weight, turns, job.operands[0], rows, job.work, tile.at, HIDDEN_TURNS)
    else:
        sums = walk(job, ring, stage, phase, steps, sums)[0]
    if coded and job.weight.row_scaled:
        sums *= factors[None, :, :]
    return (add_slices(sums, total),)
