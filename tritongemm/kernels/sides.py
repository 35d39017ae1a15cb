"""The scales that a step needs. The producer's threads copy them into the ring, beside the blocks that they scale.

A team that loaded them itself would wait for memory in every step, and hold two steps of them in registers.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy

from tritongemm.kernels.compat import async_load
from tritongemm.kernels.formats import table_pointers
from tritongemm.kernels.ring import Ring
from tritongemm.kernels.scales import factor_pointers
from tritongemm.kernels.schedule import Tile
from tritongemm.kernels.weave import stored_rows
from tritongemm.kernels.write import Job
from tritongemm.policy.footprint import Side


@gluon.jit
def copy_side(job: Job, words: gl.shared_memory_descriptor, side: Side, tile: Tile, first: gl.tensor) -> None:
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [32 // side.depths, side.depths], [gl.num_warps(), 1], [1, 0])
    places = gl.arange(0, side.places, gl.SliceLayout(1, layout))[:, None] * side.rows
    depths = first + gl.arange(0, side.depths, gl.SliceLayout(0, layout))[None, :] * (job.tiling.k // side.depths)
    if len(job.scales) > 0:
        factors = factor_pointers(job.scales[side.of_b], job.work, tile, places, depths, job.tiling, side.of_b)
        pointers, exists = factors.to(gl.pointer_type(gl.int32)), None
    else:
        pointers, exists = table_pointers(job.weight, stored_rows(job.work, tile, places, job.tiling), depths)
    async_load(words, gl.broadcast(pointers, places + depths)[0], exists)


@gluon.jit
def copy_sides(job: Job, ring: Ring, stage: gl.tensor, tile: Tile, depth: gl.tensor) -> None:
    """The stage must be free. Each thread arrives at its barrier once that thread's words are there."""
    for index in gl.static_range(len(job.sides)):
        copy_side(job, ring.sides[index].index(stage), job.sides[index], tile, depth)
    if len(job.sides) > 0:
        async_copy.mbarrier_arrive(ring.full.index(stage), increment_count=False)


@gluon.jit
def side_column(
    words: gl.shared_memory_descriptor, FIRST: gl.constexpr, COUNT: gl.constexpr, DEPTH: gl.constexpr
) -> gl.shared_memory_descriptor:
    return words.slice(FIRST, COUNT).slice(DEPTH, 1, 1)
