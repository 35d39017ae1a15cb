"""How a swapped gated tile brings each gate and its other half into one thread.

A thread holds rows `r` and `r + 8` of the tensor core's sums. A weight that passes through registers is therefore read
in runs of 8 rows from its two halves in turn. No value moves between threads, on the way in or out.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from tritongemm.kernels.schedule import Tile, Tiling, Work, b_columns

RUN = gl.constexpr(8)


@gluon.jit
def unweave(x: gl.tensor) -> gl.tuple:
    """The gate's rows, and the other half's."""
    height: gl.constexpr = x.shape[0] // 2
    gate, other = x.reshape(height // RUN, 2, RUN, x.shape[1]).permute(0, 2, 3, 1).split()
    return gate.reshape(height, x.shape[1]), other.reshape(height, x.shape[1])


@gluon.jit
def load_woven(
    block: gl.shared_memory_descriptor, tiling: Tiling, BAND: gl.constexpr, LAYOUT: gl.constexpr
) -> gl.tensor:
    """A team's band of a block that holds the gate above the other half."""
    height: gl.constexpr = tiling.band // 2
    layout: gl.constexpr = unweave(gl.full((tiling.band, block.shape[1]), 0, block.dtype, LAYOUT))[0].type.layout
    gate = block.slice(BAND * height, height).load(layout)
    other = block.slice(tiling.n // 2 + BAND * height, height).load(layout)
    runs = gl.join(gate, other).reshape(height // RUN, RUN, block.shape[1], 2).permute(0, 3, 1, 2)
    return gl.convert_layout(runs.reshape(tiling.band, block.shape[1]), LAYOUT, assert_trivial=True)


@gluon.jit
def stored_rows(work: Work, tile: Tile, rows: gl.tensor, tiling: Tiling) -> gl.tensor:
    """The weight's rows behind these rows of a swapped tile's sums. Past its last, row 0: those sums are dropped."""
    if tiling.woven:
        rows = rows // RUN % 2 * (tiling.n // 2) + rows // (2 * RUN) * RUN + rows % RUN
    stored, inside = b_columns(work, tile, rows, tiling)
    return gl.where(inside, stored, 0)
