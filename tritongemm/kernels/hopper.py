"""The Hopper mainloop: persistent, with a producer that feeds a ring by TMA and one or two teams of consumers.

The instruction multiplies a `tall` operand by a `wide` one. They are A and B, or B and A if the config swaps them.
The wide side comes in pieces that are powers of two, each with its own accumulator, so a tile may be 128 x 192.
`sources` holds the tall operand's map, then one for each piece; all are seen as `[rows, K]`.
"""

from typing import Any, NamedTuple

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from tritongemm.kernels import cluster, given_name, ptx
from tritongemm.kernels.compat import team_barrier
from tritongemm.kernels.epilogue import Epilogue, finish
from tritongemm.kernels.ring import Ring, advance, allocate_barriers, allocate_ring, fill, next_stage
from tritongemm.kernels.schedule import Tile, Tiling, Work, tile_of, unit_count, unit_of
from tritongemm.kernels.split_k import store_part
from tritongemm.kernels.staged import Exit, allocate_staging, drain, store_slice
from tritongemm.kernels.tensor_map import Mapped, prefetch_block, prefetch_map


class Job(NamedTuple):
    """What the producer and the consumers both read."""

    sources: tuple[Mapped, ...]
    out: Exit
    partials: Any
    epilogue: Epilogue
    work: Work
    clustered: Any  # split tiles are added inside a cluster, not through `partials`
    prefetch_steps: Any
    early: Any
    tiling: Tiling


@gluon.jit
def first_rows(job: Job, tile: Tile) -> gl.tuple:
    """Where each source's block starts for this tile."""
    tall, wide = (tile.col, tile.row) if job.tiling.swap else (tile.row, tile.col)
    rows = (tall,)  # type: gl.tuple
    for index in gl.static_range(1, len(job.sources)):
        rows += (wide,)
        wide += job.sources[index].rows
    return rows


@gluon.jit
def produce(job: Job, ring: Ring, NAME: gl.constexpr) -> None:
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    for unit in range(gl.program_id(0), unit_count(job.work), gl.num_programs(0)):
        number, first, steps = unit_of(job.work, unit, job.tiling.k)
        tile = tile_of(job.work, number, job.tiling.m, job.tiling.n, job.tiling.group)
        rows = first_rows(job, tile)
        if unit == gl.program_id(0):
            for step in range(first, first + gl.minimum(steps, job.prefetch_steps)):
                for index in gl.static_range(1 if job.tiling.swap else len(job.sources)):
                    prefetch_block(job.sources[index], tile.at, rows[index], step * job.tiling.k, NAME)
            ptx.wait_for_earlier_kernels()
        for step in range(first, first + steps):
            if (step == gl.maximum(first + steps - job.early, first)) & (unit + gl.num_programs(0) >= unit_count(job.work)):
                ptx.let_next_kernel_start()
            fill(ring, stage, phase, job.sources, tile.at, rows, step * job.tiling.k)
            stage, phase = next_stage(ring, stage, phase)
    ptx.let_next_kernel_start()
    if job.tiling.teams == 1:
        if job.clustered:
            cluster.attend()


@triton.constexpr_function
def accumulator_layout(warps: int, cols: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[warps, 1], instr_shape=[16, cols, 16])


@gluon.jit
def zero_sums(job: Job) -> gl.tuple:
    sums = ()  # type: gl.tuple
    for index in gl.static_range(1, len(job.sources)):
        sums += (zero_piece(job.sources[0].rows, job.sources[index].rows),)
    return sums


@gluon.jit
def zero_piece(ROWS: gl.constexpr, COLS: gl.constexpr) -> gl.base_value:
    return warpgroup_mma_init(gl.zeros((ROWS, COLS), gl.float32, accumulator_layout(gl.num_warps(), COLS)))


@gluon.jit
def multiply(job: Job, ring: Ring, stage: gl.tensor, sums: gl.tuple) -> gl.tuple:
    """Start one step on the tensor cores, and wait for the step before it."""
    tall = ring.blocks[0].index(stage)
    if job.sources[0].transposed:
        tall = tall.permute((1, 0))
    started = ()  # type: gl.tuple
    for piece in gl.static_range(len(sums)):
        wide = ring.blocks[piece + 1].index(stage)
        if not job.sources[piece + 1].transposed:
            wide = wide.permute((1, 0))
        started += (warpgroup_mma(tall, wide, sums[piece], is_async=True),)
    running = settle(started, len(sums))
    sums = ()
    for piece in gl.static_range(len(running)):
        sums += (warpgroup_mma_init(running[piece]),)
    return sums


@gluon.jit
def settle(sums: gl.tuple, RUNNING: gl.constexpr) -> gl.tuple:
    """Wait until at most `RUNNING` products are in flight."""
    done = warpgroup_mma_wait(RUNNING, sums)
    return (done,) if len(sums) == 1 else done


@gluon.jit
def consume(job: Job, ring: Ring, turns: gl.shared_memory_descriptor, buffers: gl.shared_memory_descriptor, TEAM: gl.constexpr) -> None:
    stage, phase = gl.to_tensor(0), gl.to_tensor(0)
    taken = 0
    for unit in range(gl.program_id(0), unit_count(job.work), gl.num_programs(0)):
        number, _, steps = unit_of(job.work, unit, job.tiling.k)
        if taken % job.tiling.teams == TEAM:
            tile = tile_of(job.work, number, job.tiling.m, job.tiling.n, job.tiling.group)
            sums = zero_sums(job)
            if job.tiling.teams == 2:
                mbarrier.wait(turns.index(TEAM), (taken // 2 + 1 - TEAM) & 1)
            held = stage
            for step in range(steps):
                mbarrier.wait(ring.full.index(stage), phase)
                sums = multiply(job, ring, stage, sums)
                mbarrier.arrive(ring.empty.index(held), pred=step > 0)
                held = stage
                stage, phase = next_stage(ring, stage, phase)
            if job.tiling.teams == 2:
                mbarrier.arrive(turns.index(1 - TEAM))
            sums = settle(sums, 0)
            mbarrier.arrive(ring.empty.index(held))
            ptx.wait_for_earlier_kernels()
            write(job, buffers, unit, tile, slices_of(job, sums))
        else:
            stage, phase = advance(ring, stage, phase, steps)
        taken += 1
    drain(job.out)


@gluon.jit
def halve_until(x: gl.tensor, COLS: gl.constexpr) -> gl.tuple:
    """Cut into slices of `COLS` columns. Every element stays in its register."""
    if x.shape[1] == COLS:
        slices = (x,)
    else:
        left, right = x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()
        slices = halve_until(left, COLS) + halve_until(right, COLS)
    return slices


@gluon.jit
def slices_of(job: Job, sums: gl.tuple) -> gl.tuple:
    """The sums in the staging's slices, the way round that the output is."""
    width: gl.constexpr = job.out.staging.rows if job.tiling.swap else job.out.staging.cols
    slices = ()  # type: gl.tuple
    for piece in gl.static_range(len(sums)):
        cut = halve_until(sums[piece], width)
        for index in gl.static_range(len(cut)):
            x = gl.convert_layout(cut[index], accumulator_layout(gl.num_warps(), width), assert_trivial=True)
            slices += (x.permute(1, 0) if job.tiling.swap else x,)
    return slices


@gluon.jit
def corner_of(x: gl.tensor, INDEX: gl.constexpr, SWAP: gl.constexpr) -> gl.tuple:
    return (INDEX * x.shape[0], 0) if SWAP else (0, INDEX * x.shape[1])


@gluon.jit
def places_in(x: gl.tensor, row: gl.tensor, col: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """The row and column of each element of a slice with this corner."""
    rows = gl.arange(0, x.shape[0], gl.SliceLayout(1, x.type.layout))[:, None]
    cols = gl.arange(0, x.shape[1], gl.SliceLayout(0, x.type.layout))[None, :]
    return row + rows, col + cols


@gluon.jit
def write(job: Job, buffers: gl.shared_memory_descriptor, unit: gl.tensor, tile: Tile, slices: gl.tuple) -> None:
    if unit < job.work.whole:
        for index in gl.static_range(len(slices)):
            down, across = corner_of(slices[index], index, job.tiling.swap)
            rows, cols = places_in(slices[index], tile.row + down, tile.col + across)
            x = finish(slices[index], job.epilogue, job.work, tile.at, rows, cols)
            store_slice(x, job.out, buffers, job.work, tile.at, tile.row + down, tile.col + across, index)
    elif job.tiling.teams == 1 and job.clustered:
        team_barrier()  # no warp may still be reading the ring
        zero = unit - gl.program_id(0)  # keeps the compiler from hoisting every address above the mainloop
        for index in gl.static_range(len(slices)):
            down, across = corner_of(slices[index], index, job.tiling.swap)
            rows, cols = places_in(slices[index], down + zero, across)
            cluster.share_part(slices[index], rows, cols, job.tiling)
        cluster.add_shared_parts(job.out.strided, job.epilogue, job.work, unit, tile, job.tiling)
    else:
        for index in gl.static_range(len(slices)):
            down, across = corner_of(slices[index], index, job.tiling.swap)
            rows, cols = places_in(slices[index], down, across)
            store_part(slices[index], job.partials, job.work, unit, tile, rows, cols, job.tiling)


@gluon.jit(repr=given_name)
def hopper_gemm(job: Job, NAME: gl.constexpr) -> None:
    for index in gl.static_range(len(job.sources)):
        prefetch_map(job.sources[index], NAME)
    if job.out.mapped is not None:
        prefetch_map(job.out.mapped, NAME)
    ring = allocate_ring(job.sources, job.tiling.stages)
    buffers = allocate_staging(job.out)
    if job.tiling.teams == 1:
        gl.warp_specialize([(consume, (job, ring, None, buffers, 0)), (produce, (job, ring, NAME))], [4], [40])
    else:
        turns = allocate_barriers(2)
        gl.warp_specialize(
            [
                (consume, (job, ring, turns, buffers, 0)),
                (consume, (job, ring, turns, allocate_staging(job.out), 1)),
                (produce, (job, ring, NAME)),
            ],
            [4, 4],
            [232, 40],
        )
