"""Split-K through a workspace: each part stores its sums, and a second kernel adds them in a fixed order.

The workspace is `[split tile, part, block_m, block_n]`. Nothing in it outlives the call, so there is no counter
to reset and none to share between streams or graphs.
"""

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Epilogue, finish_and_store
from tritongemm.kernels.schedule import Tile, Tiling, Work, tile_of


@triton.jit
def store_part(
    x: tl.tensor,
    partials: tl.tensor,
    work: Work,
    unit: tl.tensor,
    tile: Tile,
    rows: tl.tensor,
    cols: tl.tensor,
    tiling: Tiling,
) -> None:
    """Store the sums of one unit. `rows` and `cols` count from the tile's corner."""
    base = partials + (unit - work.whole).to(tl.int64) * (tiling.m * tiling.n)
    tl.store(base + (rows * tiling.n + cols), x, rows < work.m - tile.row)


@triton.jit(repr=given_name)
def add_parts(
    partials: tl.tensor,
    outs: tl.tuple,
    epilogue: Epilogue,
    work: Work,
    block_m: tl.tensor,
    width: tl.tensor,
    group: tl.tensor,
    HALVES: tl.constexpr,
    PARTS: tl.constexpr,
    QUADS: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    """Each program finishes `QUADS` runs of four outputs, reading `PARTS` parts at a time. One build fits all tiles."""
    per_row = width // 4
    programs = tl.cdiv(tl.minimum(block_m, work.m) * per_row, QUADS)
    number = tl.program_id(0) // programs
    tile = tile_of(work, work.whole + number, block_m, width, group)
    quads = (tl.program_id(0) % programs * QUADS + tl.arange(0, QUADS))[:, None]
    lanes = tl.arange(0, 4)[None, :]
    # A run past the tile's end gets a row past the matrix's, so that every later mask drops it.
    rows = tl.where(quads < block_m * per_row, tile.row + quads // per_row, work.m)
    across = quads % per_row * 4 + lanes

    size = (block_m * per_row).to(tl.int64) * (4 * HALVES)
    parts = tl.arange(0, PARTS)[:, None, None]
    place = quads // per_row * per_row * (4 * HALVES) + across
    source = partials + (number * work.parts.value + parts) * size + place[None, :, :]
    if DEPENDENT:
        ptx.let_next_kernel_start()
        ptx.wait_for_earlier_kernels()
    halves = ()  # type: tl.tuple
    for half in tl.static_range(HALVES):
        sums = tl.zeros((PARTS, QUADS, 4), partials.dtype.element_ty)
        for first in range(0, work.parts.value, PARTS):
            live = (parts < work.parts.value - first) & (rows < work.m)[None, :, :]
            sums += tl.load(source + first * size + half * per_row * 4, live, 0)
        halves += (tl.sum(sums, 0),)
    finish_and_store(halves, outs, epilogue, work, tile.at, rows, tl.multiple_of(tile.col, 8) + across)
