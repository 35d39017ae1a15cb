"""Split-K inside a cluster: the parts of a tile run side by side and read each other's shared memory.

It needs no workspace and no second launch. Each program runs one unit, so when its mainloop ends all of its shared
memory is free to hold its sums.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels import ptx
from tritongemm.kernels.compat import team_barrier
from tritongemm.kernels.division import divide
from tritongemm.kernels.epilogue import Epilogue, finish_and_store
from tritongemm.kernels.schedule import Tile, Tiling, Work

MOST_PARTS = gl.constexpr(8)  # the largest cluster that every Hopper GPU can place
PADDING = gl.constexpr(4)  # words after each row of sums, to spread a column over the banks


@gluon.jit
def wait_for_ring(tiling: Tiling) -> None:
    """Return once no warp reads the ring. The only barrier that two teams share is the cluster's."""
    if tiling.teams == 1:
        team_barrier()
    else:
        ptx.cluster_meet()


@gluon.jit
def share_part(x: gl.tensor, rows: gl.tensor, cols: gl.tensor, tiling: Tiling) -> None:
    """Publish sums to the cluster. `rows` and `cols` count from the tile's corner."""
    ptx.store_shared(rows * (tiling.n + PADDING) + cols, x.to(gl.float32, bitcast=True))


@gluon.jit
def add_shared_parts(
    outs: gl.tuple, epilogue: Epilogue, work: Work, unit: gl.tensor, tile: Tile, tiling: Tiling, TEAM: gl.constexpr
) -> None:
    """Each team adds its share of the tile over all parts, in their order, and finishes it."""
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [32, 1], [gl.num_warps(), 1], [1, 0])
    count: gl.constexpr = gl.num_warps() * (
        128 if tiling.m * tiling.n > 8192 else 64 if tiling.m * tiling.n > 4096 else 32
    )
    dtype: gl.constexpr = gl.int32 if outs[0].base.dtype.element_ty.is_int() else gl.float32
    per_row: gl.constexpr = tiling.n // tiling.halves // 4
    total = gl.minimum(work.m - tile.row, tiling.m) * per_row
    lanes = gl.arange(0, 4, gl.SliceLayout(0, layout))[None, :]
    share = divide(gl.cdiv(total, tiling.teams * 8) + work.parts.value - 1, work.parts)[0] * 8
    begin = (divide(unit, work.parts)[1] * tiling.teams + TEAM) * share
    end = gl.minimum(begin + share, total)
    ptx.cluster_barrier()
    for first in range(begin, end, count):
        quads = first + gl.arange(0, count, gl.SliceLayout(1, layout))[:, None]
        down, across = quads // per_row, quads % per_row * 4 + lanes
        halves = ()  # type: gl.tuple
        for half in gl.static_range(tiling.halves):
            index = down * (tiling.n + PADDING) + half * per_row * 4 + across
            sums = ptx.load_from_peer(index, 0, quads < end).to(dtype, bitcast=True)
            for peer in gl.static_range(1, MOST_PARTS):
                live = (quads < end) & (peer < work.parts.value)
                sums += ptx.load_from_peer(index, peer, live).to(dtype, bitcast=True)
            halves += (sums,)
        rows, cols = gl.where(quads < end, tile.row + down, work.m), gl.multiple_of(tile.col, 8) + across
        finish_and_store(halves, outs, epilogue, work, tile.at, rows, cols)
    ptx.cluster_meet()  # shared memory must outlive the peers that read it


@gluon.jit
def attend(tiling: Tiling) -> None:
    """The producer's side of `add_shared_parts`: a cluster's barrier counts every thread."""
    if tiling.teams == 2:
        ptx.cluster_meet()
    ptx.cluster_barrier()
    ptx.cluster_meet()
