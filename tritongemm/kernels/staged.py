"""The Hopper epilogue's way out: a slice of the tile goes to shared memory and leaves in whole lines."""

from typing import Any, NamedTuple

import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from tritongemm.kernels.compat import team_barrier, tma_store
from tritongemm.kernels.epilogue import Strided, pointers
from tritongemm.kernels.ring import allocate_blocks
from tritongemm.kernels.schedule import Tile, Tiling, Work
from tritongemm.kernels.tensor_map import coordinates
from tritongemm.policy import staging as policy

BAND_ROWS = gl.constexpr(policy.BAND_ROWS)


class Exit(NamedTuple):
    """The outputs, with their tensor maps if they leave by TMA, and the policy's `Staging`."""

    mapped: Any
    strided: tuple[Strided, ...]
    staging: Any


@triton.constexpr_function
def _padded_layout(staging: Any) -> Any:
    if not staging.padding:
        return gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    shape = [staging.rows, staging.cols]
    return gl.PaddedSharedLayout.with_identity_for([[staging.cols, staging.padding]], shape, [1, 0])


@triton.constexpr_function
def thread_map(staging: Any, warps: int) -> gl.BlockedLayout:
    return gl.BlockedLayout([1, staging.elements], [32 // staging.lanes, staging.lanes], [warps, 1], [1, 0])


@gluon.jit
def allocate_staging(out: Exit) -> gl.shared_memory_descriptor:
    if out.mapped is not None:
        buffers = allocate_blocks(out.mapped[0], out.staging.buffers)
    elif out.staging.buffers == 0:
        buffers = gl.to_tensor(0)  # a function cannot return None
    else:
        shape: gl.constexpr = [out.staging.rows, out.staging.cols]
        buffers = gl.allocate_shared_memory(out.strided[0].base.dtype.element_ty, shape, _padded_layout(out.staging))
    return buffers


@gluon.jit
def store_slice(
    x: gl.tensor,
    out: Exit,
    buffers: gl.shared_memory_descriptor,
    work: Work,
    tile: Tile,
    tiling: Tiling,
    row: gl.tensor,
    col: gl.tensor,
    WHICH: gl.constexpr,
    INDEX: gl.constexpr,
) -> None:
    """Store a slice at `row` and `col` of output `WHICH`. It is store number `INDEX` of its tile."""
    x = x.to(buffers.dtype)
    if out.mapped is not None:
        buffer = buffers.index(INDEX % buffers.shape[0])
        # A tile's first slice waits for all earlier stores: the tile before may have ended on any buffer.
        tma.store_wait(buffers.shape[0] - 1 if INDEX else 0)
        team_barrier()
        buffer.store(x)
        fence_async_shared()
        team_barrier()
        tma_store(out.mapped[WHICH].map, coordinates(out.mapped[WHICH], tile, row, col), buffer)
    else:
        layout: gl.constexpr = thread_map(out.staging, gl.num_warps())
        band: gl.constexpr = min(x.shape[0], BAND_ROWS)
        height: gl.constexpr = x.shape[0]
        buffers.store(x)
        # Counted from the slice's corner, an element's column is a constant in its instruction.
        down = gl.arange(0, band, gl.SliceLayout(1, layout))[:, None]
        across = gl.arange(0, x.shape[1], gl.SliceLayout(0, layout))[None, :]
        matrix, col = out.strided[WHICH], gl.multiple_of(col, 8)
        offsets = down * matrix.row_stride + across * matrix.col_stride
        heights = gl.where(col + across < work.n, tile.m_end - row, 0)
        for first in gl.static_range(0, height, band):
            targets = pointers(matrix, tile.at, row + first, col) + offsets
            gl.store(targets, buffers.slice(first, band).load(layout), down < heights - first)


@gluon.jit
def drain(out: Exit) -> None:
    """Shared memory must outlive the copies that read it."""
    if out.mapped is not None:
        tma.store_wait(0)
