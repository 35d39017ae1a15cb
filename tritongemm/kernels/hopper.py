"""The Hopper mainloop: persistent, with a producer that feeds a ring by TMA and one or two teams of consumers.

Two teams either take alternate tiles and pass the tensor cores back and forth (ping-pong), or each take a band of the
same tile (paired).
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tritongemm.kernels import cluster, given_name, ptx
from tritongemm.kernels.decode import from_codes
from tritongemm.kernels.formats import prefetch_side
from tritongemm.kernels.multiply import from_registers, from_shared
from tritongemm.kernels.promoted import by_blocks, with_row_factors
from tritongemm.kernels.ring import PRODUCER_WARPS, Ring, advance, allocate_barriers, allocate_ring, fill, next_stage
from tritongemm.kernels.schedule import Tile, unit_count, unit_of
from tritongemm.kernels.sides import copy_sides
from tritongemm.kernels.sliced import in_slices
from tritongemm.kernels.staged import allocate_staging, drain
from tritongemm.kernels.tensor_map import prefetch_block, prefetch_map
from tritongemm.kernels.write import Job, early_terms, fp32_slices, prefetch_terms, slices_of, write


@gluon.jit
def warp_lanes() -> gl.tensor:
    """Every warp has all of them, so that a scan over them needs no shared memory."""
    return gl.arange(0, 128, gl.BlockedLayout([4], [32], [gl.num_warps()], [0]))


@gluon.jit
def first_rows(job: Job, tile: Tile) -> gl.tuple:
    """Where each source's block starts for this tile. A gated weight in two pieces has one from each half."""
    tall, wide = (tile.col, tile.row) if job.tiling.swap else (tile.row, tile.col)
    rows = (tall,)  # type: gl.tuple
    for index in gl.static_range(1, len(job.sources)):
        rows += (wide,)
        wide += job.work.n if job.tiling.halves == 2 and not job.tiling.swap else job.sources[index].rows
    return rows


@gluon.jit
def produce(job: Job, ring: Ring, NAME: gl.constexpr) -> None:
    grain: gl.constexpr = job.tiling.grain if job.tiling.grain else job.tiling.m
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    if job.tiling.ragged is not None:
        ptx.wait_for_earlier_kernels()
    units = unit_count(job.work, job.tiling, warp_lanes())
    for unit in range(gl.program_id(0), units, gl.num_programs(0)):
        tile, first, steps = unit_of(job.work, unit, job.tiling, warp_lanes())
        rows = first_rows(job, tile)
        if unit == gl.program_id(0):
            # Four steps of a decoding kernel's weights set out for the L2 while the kernel before this one ends.
            # On an H200 that gains 2%. Eight steps lose, and so do any in other kernels.
            if job.tiling.swap and job.tiling.m <= 32:
                step = gl.minimum(ptx.warp_slot() & 3, steps - 1)
                prefetch_block(job.sources[0], tile, rows[0], first + step * job.tiling.k, NAME)
            if job.sources[0].packed > 1:
                prefetch_side(job.weight, gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0])))
            ptx.wait_for_earlier_kernels()
        # A small product would end before the next had been launched. Larger tiles lose 10% if it starts this soon.
        if job.tiling.slices and job.tiling.n <= 32 and unit + gl.num_programs(0) >= units:
            ptx.let_next_kernel_start()
        # Each count of rows has its own loop. Gluon takes only a constant for a stage's bytes, and choosing one in
        # every step would take longer than a small tile's product.
        absent = gl.maximum(tile.row + job.tiling.m - job.work.m, 0) // grain
        for count in gl.static_range(job.tiling.m // grain):
            if absent == count:
                for depth in range(first, first + steps * job.tiling.k, job.tiling.k):
                    fill(ring, stage, phase, job.sources, tile, rows, depth, job.tiling, job.tiling.m - count * grain)
                    copy_sides(job, ring, stage, tile, depth)
                    stage, phase = next_stage(ring, stage, phase)
        prefetch_terms(job, tile)
    ptx.let_next_kernel_start()
    if job.clustered is not None:
        if job.clustered:
            cluster.attend(job.tiling)


@gluon.jit
def consume(
    job: Job, ring: Ring, turns: gl.shared_memory_descriptor, buffers: gl.shared_memory_descriptor, TEAM: gl.constexpr
) -> None:
    paired: gl.constexpr = job.tiling.band < job.sources[0].rows
    pingpong: gl.constexpr = job.tiling.teams == 2 and not paired
    band: gl.constexpr = TEAM if paired else 0
    stage, phase, taken = gl.to_tensor(0), gl.to_tensor(0), gl.to_tensor(0)
    ptx.wait_for_earlier_kernels()
    for unit in range(gl.program_id(0), unit_count(job.work, job.tiling, warp_lanes()), gl.num_programs(0)):
        tile, first, steps = unit_of(job.work, unit, job.tiling, warp_lanes())
        gl.assume(steps > 0)
        if not pingpong or taken % 2 == TEAM:
            early = early_terms(job, tile, band)
            if pingpong:
                mbarrier.wait(turns.index(TEAM), (taken // 2 + 1 - TEAM) & 1)
                sums = from_shared(job.sources, ring, stage, phase, steps, turns.index(1 - TEAM), job.tiling, band)
            elif job.tiling.slices:
                sums = in_slices(job, ring, stage, phase, unit, tile, steps)
            elif job.sources[0].packed > 1:
                sums = from_codes(job, ring, stage, phase, unit, tile, steps, band)
            elif job.tiling.promoted:
                sums = by_blocks(job, ring, stage, phase, steps, band)
            elif job.tiling.registers:
                sums = from_registers(job.sources, ring, stage, phase, steps, job.tiling, band)
            else:
                sums = from_shared(job.sources, ring, stage, phase, steps, None, job.tiling, band)
            if len(job.scales) > 0:
                sums = with_row_factors(job, tile, sums, band)
            if job.sources[1].planes == 1:
                slices = slices_of(job, sums)
            else:
                slices = fp32_slices(job, sums[0], tile, first, steps, band)
            write(job, buffers, unit, tile, slices, early, band)
        stage, phase = advance(ring, stage, phase, steps)
        taken += 1
    drain(job.out)


@gluon.jit(repr=given_name)
def hopper_gemm(job: Job, NAME: gl.constexpr) -> None:
    for index in gl.static_range(len(job.sources)):
        prefetch_map(job.sources[index], NAME)
        if len(job.sources[index].edge) > 0:
            prefetch_map(job.sources[index].edge[0], NAME)
    if job.out.mapped is not None:
        prefetch_map(job.out.mapped[0], NAME)
    bands: gl.constexpr = job.sources[0].rows // job.tiling.band
    ring = allocate_ring(job.sources, job.sides, job.tiling.stages, bands)
    buffers = allocate_staging(job.out)
    if job.tiling.teams == 1:
        gl.warp_specialize(
            [(consume, (job, ring, None, buffers, 0)), (produce, (job, ring, NAME))], [PRODUCER_WARPS], [40]
        )
    else:
        turns = allocate_barriers(2, 1) if bands == 1 else ring.full  # a pair takes no turns
        gl.warp_specialize(
            [
                (consume, (job, ring, turns, buffers, 0)),
                (consume, (job, ring, turns, allocate_staging(job.out), 1)),
                (produce, (job, ring, NAME)),
            ],
            [4, PRODUCER_WARPS],
            [232, 40],
        )
