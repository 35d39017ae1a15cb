"""The ring of shared-memory stages between the warp that loads and the warps that multiply."""

import math
from typing import Any, NamedTuple

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from tritongemm.kernels.compat import tma_load
from tritongemm.kernels.schedule import Tile, Tiling
from tritongemm.kernels.tensor_map import Mapped, coordinates

PRODUCER_WARPS = gl.constexpr(4)
_UNSWIZZLED = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))


class Ring(NamedTuple):
    """A stage holds a `[rows, block_k]` block of each plane of each source. `full` and `empty` hand it over."""

    blocks: Any  # a tuple
    sides: Any  # a tuple, with each stage's words for each of the policy's `Side`s
    full: Any
    empty: Any


@triton.constexpr_function
def _matrix_layout(layout: gl.NVMMASharedLayout) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(layout.swizzle_byte_width, layout.element_bitwidth)


@gluon.jit
def allocate_blocks(mapped: Mapped, COUNT: gl.constexpr) -> gl.shared_memory_descriptor:
    shape: gl.constexpr = mapped.map.block_shape
    rank: gl.constexpr = len(shape)
    layout: gl.constexpr = _matrix_layout(mapped.map.layout)
    return gl.allocate_shared_memory(mapped.map.dtype, [COUNT, shape[rank - 2], shape[rank - 1]], layout)


@gluon.jit
def allocate_barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(COUNT):
        mbarrier.init(barriers.index(index), count=ARRIVALS)
    return barriers


@gluon.jit
def allocate_ring(sources: gl.tuple, sides: gl.tuple, STAGES: gl.constexpr, READERS: gl.constexpr) -> Ring:
    blocks, words = (), ()  # type: gl.tuple, gl.tuple
    for index in gl.static_range(len(sources)):
        blocks += (allocate_blocks(sources[index], STAGES * sources[index].planes),)
    for index in gl.static_range(len(sides)):
        words += (gl.allocate_shared_memory(gl.int32, [STAGES, sides[index].places, sides[index].depths], _UNSWIZZLED),)
    writers: gl.constexpr = 1 + 32 * PRODUCER_WARPS if len(sides) > 0 else 1
    return Ring(blocks, words, allocate_barriers(STAGES, writers), allocate_barriers(STAGES, READERS))


@gluon.jit
def advance(ring: Ring, stage: gl.tensor, phase: gl.tensor, steps: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """The place `steps` further round the ring. A barrier's phase flips with every lap."""
    stages: gl.constexpr = ring.full.shape[0]
    return (stage + steps) % stages, phase ^ ((stage + steps) // stages & 1)


@gluon.jit
def next_stage(ring: Ring, stage: gl.tensor, phase: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """`advance` by one, without its division."""
    lap = stage == ring.full.shape[0] - 1
    return gl.where(lap, 0, stage + 1), phase ^ lap.to(gl.int32)


@triton.constexpr_function
def _bytes(types: Any) -> int:
    return sum(math.prod(block.shape) * block.element_ty.primitive_bitwidth // 8 for block in types)


@gluon.jit
def fill(
    ring: Ring,
    stage: gl.tensor,
    phase: gl.tensor,
    sources: gl.tuple,
    tile: Tile,
    rows: gl.tuple,
    depth: gl.tensor,
    tiling: Tiling,
    LOADED: gl.constexpr,
) -> None:
    """Load a stage once it is free. On the first lap the wait, for the phase before the first, passes at once.

    Only `LOADED` of A's rows are loaded. What the stage holds in place of the rest reaches only sums that are never
    stored.
    """
    mbarrier.wait(ring.empty.index(stage), phase ^ 1)
    full = ring.full.index(stage)
    absent: gl.constexpr = (tiling.m - LOADED) * tiling.k * sources[1].map.dtype.primitive_bitwidth // 8
    mbarrier.expect(full, _bytes(ring.blocks.type.types) // ring.full.shape[0] - absent)
    for index in gl.static_range(len(sources)):
        for plane in gl.static_range(sources[index].planes):
            where = coordinates(sources[index], tile, rows[index], depth, plane)
            block = ring.blocks[index].index(stage * sources[index].planes + plane)
            if len(sources[index].edge) == 0 or sources[index].edge[0].first + sources[index].rows <= LOADED:
                tma_load(sources[index].map, where, full, block)
            elif sources[index].edge[0].first < LOADED:
                tma_load(sources[index].edge[0].map, where, full, block)
