"""A team's walk along K through the ring, on Hopper's tensor cores.

The instruction multiplies a `tall` operand by a `wide` one. The ring holds a block of the tall one, then one for each
piece of the wide one. Pieces are powers of two, each with its own accumulator, so a tile may be 128 x 192.
"""

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

from tritongemm.kernels import fp32
from tritongemm.kernels.ring import Ring, next_stage
from tritongemm.kernels.schedule import Tiling
from tritongemm.kernels.tensor_map import Mapped
from tritongemm.kernels.weave import load_woven


@triton.constexpr_function
def accumulator_layout(warps: int, cols: int, bits: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[warps, 1], instr_shape=[16, cols, 256 // bits])


@triton.constexpr_function
def _spread_layout(warps: int, rows: int) -> gl.BlockedLayout:
    """For the sums of a sliced tile, once they have met. A thread that holds a gate holds its other half too."""
    return gl.BlockedLayout([1, 1], [min(rows, 32), max(32 // rows, 1)], [1, warps], [0, 1])


@gluon.jit
def zero_piece(piece: Mapped, tiling: Tiling) -> gl.tensor:
    layout: gl.constexpr = (
        _spread_layout(gl.num_warps(), tiling.band // tiling.halves)
        if tiling.slices
        else accumulator_layout(gl.num_warps(), piece.rows, piece.map.dtype.primitive_bitwidth)
    )
    return gl.zeros((tiling.band, piece.rows), tiling.sums, layout)


@gluon.jit
def zero_sums(sources: gl.tuple, tiling: Tiling) -> gl.tuple:
    sums = ()  # type: gl.tuple
    for index in gl.static_range(1, len(sources)):
        sums += (zero_piece(sources[index], tiling),)
    return sums


@gluon.jit
def tall_block(
    sources: gl.tuple, ring: Ring, index: gl.tensor, tiling: Tiling, BAND: gl.constexpr
) -> gl.shared_memory_descriptor:
    """This team's band of the tall operand, as `[rows, K]`."""
    block = ring.blocks[0].index(index)
    if tiling.band < sources[0].rows:
        block = block.slice(BAND * tiling.band, tiling.band, 1 if sources[0].transposed else 0)
    return block.permute((1, 0)) if sources[0].transposed else block


@gluon.jit
def load_tall(
    sources: gl.tuple, ring: Ring, index: gl.tensor, tiling: Tiling, BAND: gl.constexpr, LAYOUT: gl.constexpr
) -> gl.tensor:
    if tiling.woven:
        return load_woven(ring.blocks[0].index(index), tiling, BAND, LAYOUT)
    else:
        return tall_block(sources, ring, index, tiling, BAND).load(LAYOUT)


@gluon.jit
def wide_block(sources: gl.tuple, ring: Ring, index: gl.tensor, PIECE: gl.constexpr) -> gl.shared_memory_descriptor:
    block = ring.blocks[PIECE + 1].index(index)
    return block if sources[PIECE + 1].transposed else block.permute((1, 0))


@gluon.jit
def start(tall: gl.base_value, sources: gl.tuple, ring: Ring, stage: gl.tensor, sums: gl.tuple) -> gl.tuple:
    started = ()  # type: gl.tuple
    for piece in gl.static_range(len(sums)):
        wide = wide_block(sources, ring, stage, piece)
        started += (warpgroup_mma(tall, wide, sums[piece], is_async=True),)
    return started


@gluon.jit
def settle(sums: gl.tuple, RUNNING: gl.constexpr) -> gl.tuple:
    """Wait until at most `RUNNING` products are in flight."""
    done = warpgroup_mma_wait(RUNNING, sums)
    return (done,) if len(sums) == 1 else done


@gluon.jit
def in_flight(sums: gl.tuple) -> gl.tuple:
    running = ()  # type: gl.tuple
    for piece in gl.static_range(len(sums)):
        running += (warpgroup_mma_init(sums[piece]),)
    return running


@gluon.jit
def from_shared(
    sources: gl.tuple,
    ring: Ring,
    stage: gl.tensor,
    phase: gl.tensor,
    steps: gl.tensor,
    next_turn: gl.shared_memory_descriptor,
    tiling: Tiling,
    BAND: gl.constexpr,
) -> gl.tuple:
    """Both operands stay in shared memory. Each step starts before the one before it has ended."""
    sums = in_flight(zero_sums(sources, tiling))
    held = gl.to_tensor(0)  # not `stage`: Triton carries a name round a loop only if the first pass changes it
    for step in range(steps):
        mbarrier.wait(ring.full.index(stage), phase)
        started = start(tall_block(sources, ring, stage, tiling, BAND), sources, ring, stage, sums)
        sums = in_flight(settle(started, len(started)))
        mbarrier.arrive(ring.empty.index(held), pred=step > 0)
        held = stage
        stage, phase = next_stage(ring, stage, phase)
    if next_turn is not None:
        mbarrier.arrive(next_turn)
    done = settle(sums, 0)
    mbarrier.arrive(ring.empty.index(held))
    return done


@gluon.jit
def from_registers(
    sources: gl.tuple,
    ring: Ring,
    stage: gl.tensor,
    phase: gl.tensor,
    steps: gl.tensor,
    tiling: Tiling,
    BAND: gl.constexpr,
) -> gl.tuple:
    """The tall operand passes through registers, to be cut into pieces (fp32), to be transposed (TF32), or to be
    read once for all the pieces of the wide one.

    A step ends before the next begins. In a pair, the other team keeps the tensor cores busy meanwhile.
    """
    sums = zero_sums(sources, tiling)
    layout: gl.constexpr = gl.DotOperandLayout(0, sums[0].type.layout, 32 // sources[1].map.dtype.primitive_bitwidth)
    for _ in range(steps):
        mbarrier.wait(ring.full.index(stage), phase)
        tall = load_tall(sources, ring, stage, tiling, BAND, layout)
        if sources[1].planes == 1:
            sums = settle(start(tall, sources, ring, stage, sums), 0)
            mbarrier.arrive(ring.empty.index(stage))
        else:
            step = six_products(fp32.pieces(tall), sources, ring, stage, sums[0], tiling.swap)
            mbarrier.arrive(ring.empty.index(stage))
            sums = (sums[0] + step,)  # rounded, where the tensor core's own sum would be truncated
        stage, phase = next_stage(ring, stage, phase)
    return sums


@gluon.jit
def six_products(
    tall: gl.tuple, sources: gl.tuple, ring: Ring, stage: gl.tensor, like: gl.tensor, SWAP: gl.constexpr
) -> gl.tensor:
    step = warpgroup_mma_init(gl.zeros_like(like))
    for product in gl.static_range(6):
        wide = wide_block(sources, ring, stage * 3 + fp32.piece_of(product, not SWAP), 0)
        step = warpgroup_mma(tall[fp32.piece_of(product, SWAP)], wide, step, use_acc=product > 0, is_async=True)
    return warpgroup_mma_wait(0, (step,))
