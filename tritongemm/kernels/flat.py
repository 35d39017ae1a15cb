"""The flat mainloop, and the kernel that unpacks a flat weight. A format is a function that both are given.

The weight streams to registers and is decoded there. Only the tensor core's left operand can come from registers, so
the mainloop computes `W @ x.T`.
"""

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Epilogue, Strided, finish_and_store, halve, pointers
from tritongemm.kernels.formats import BAND, CHUNK, PLANE, Flat, band_of, row_scales
from tritongemm.kernels.pairs import halves
from tritongemm.kernels.portable import accumulate
from tritongemm.kernels.schedule import Tile, Tiling, Work, b_columns, tile_of, unit_of
from tritongemm.kernels.split_k import store_part
from tritongemm.policy import flat

OUTLIER_WORDS = tl.constexpr(flat.OUTLIER_WORDS)
OUTLIERS = tl.constexpr(64)  # taken at a time
LINE = tl.constexpr(32)  # words


@triton.jit
def prefetch(weight: Flat, rows: tl.tensor, chunk: tl.tensor, chunks: tl.tensor, side_lines: tl.tensor) -> None:
    """Start each band's first 32 KiB toward the L2, and this program's share of the lines after the codes."""
    count = tl.minimum(chunks, weight.chunks - chunk) * (weight.planes * PLANE // LINE)
    lines = tl.minimum(tl.arange(0, 4)[:, None] * BAND + (rows % BAND)[None, :], count - 1)
    ptx.prefetch(band_of(weight, rows)[None, :] + chunk.to(tl.int64) * (weight.planes * PLANE) + lines * LINE)
    if weight.planes < 4:
        share = tl.cdiv(side_lines, tl.num_programs(0))
        mine = tl.minimum(tl.program_id(0) * share + tl.minimum(tl.arange(0, 128), share - 1), side_lines - 1)
        ptx.prefetch(weight.words + weight.table_at + mine.to(tl.int64) * LINE)


@triton.jit
def outliers_of(weight: Flat, first_row: tl.tensor, end_row: tl.tensor) -> tl.tuple:
    starts = weight.words + weight.starts_at
    return tl.load(starts + first_row), tl.load(starts + end_row)


@triton.jit
def load_outliers(weight: Flat, start: tl.tensor, end: tl.tensor) -> tl.tuple:
    """The rows, columns and values of the next outliers. Past `end` the row is -1."""
    index = start + tl.arange(0, OUTLIERS)
    entries, live = weight.words + weight.outliers_at + index.to(tl.int64) * OUTLIER_WORDS, index < end
    values = halves(tl.load(entries + 2, live, 0), weight.dtype)[0]
    return tl.load(entries, live, -1), tl.load(entries + 1, live, 0), values


@triton.jit
def add_outliers(
    sums: tl.tensor, a: Strided, weight: Flat, work: Work, tile: Tile, cols: tl.tensor, part: tl.tensor, tiling: Tiling
) -> tl.tensor:
    """An outlier's code is zero. Its value gets a column of its own here, against a copy of its column of `a`.

    The parts of a split tile take turns, whatever their share of K.
    """
    rows = (tile.row + tl.arange(0, tiling.m))[None, :]
    parts = tl.where(tl.program_id(0) < work.whole, 1, work.parts)
    end_col = tl.minimum(tile.col + tiling.n // tiling.halves, work.n)
    for half in tl.static_range(tiling.halves):
        start, end = outliers_of(weight, tile.col + half * work.n, end_col + half * work.n)
        for first in tl.range(start + part * OUTLIERS, end, parts * OUTLIERS, num_stages=1):
            owners, depth, values = load_outliers(weight, first, end)
            x = tl.load(pointers(a, tile.at, rows, depth[:, None]), (rows < work.m) & (owners >= 0)[:, None], 0.0)
            # The mainloop spreads an infinite input along its row. Here it would meet zeros, and spread NaN.
            x = tl.where(tl.abs(x.to(tl.float32)) < float("inf"), x, tl.zeros_like(x))
            w = tl.where(cols[:, None] == owners[None, :], values[None, :], tl.zeros_like(values)[None, :])
            sums = tl.dot(w, x, sums)
    return sums


@triton.jit(repr=given_name)
def flat_gemm(
    a: Strided,
    weight: Flat,
    outs: tl.tuple,
    partials: tl.tensor,
    epilogue: Epilogue,
    work: Work,
    tiling: Tiling,
    side_lines: tl.tensor,
    METHOD: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    CHUNKS: tl.constexpr = tiling.k // CHUNK
    unit = tl.program_id(0)
    number, first, steps = unit_of(work, unit, tiling.k)
    tile = tile_of(work, number, tiling.m, tiling.n // tiling.halves, tiling.group)
    down, across = tl.arange(0, tiling.m), tl.arange(0, tiling.n)
    rows = tile.row + down
    cols, cols_inside = b_columns(work, tile, across, tiling)
    stored = tl.where(cols_inside, cols, 0)  # the sums of a column that does not exist are dropped
    depth = (first * tiling.k + tl.arange(0, tiling.k))[:, None]
    a_step = pointers(a, tile.at, rows[None, :], depth)
    if DEPENDENT:
        ptx.let_next_kernel_start()
        if steps > 0:
            prefetch(weight, stored, first * CHUNKS, steps * CHUNKS, side_lines)
        ptx.wait_for_earlier_kernels()

    sums = tl.zeros((tiling.n, tiling.m), tl.float32)
    if weight.starts_at is not None:
        sums = add_outliers(sums, a, weight, work, tile, cols, first // work.span, tiling)
    for step in range(steps):
        w = weight.decode(weight, stored, (first + step) * CHUNKS, tiling.k)
        inside = (rows < work.m)[None, :]
        if weight.ragged:
            inside &= depth < work.k - step * tiling.k
        sums = accumulate(sums, w, tl.load(a_step, inside, 0.0), METHOD)
        a_step += tiling.k * a.col_stride
    if weight.row_scaled:
        sums *= row_scales(weight, stored)[:, None]

    sums = tl.trans(sums)
    if unit < work.whole:
        out_cols = tile.col + tl.arange(0, tiling.n // tiling.halves)[None, :]
        parts = halve(sums) if tiling.halves == 2 else (sums,)
        finish_and_store(parts, outs, epilogue, work, tile.at, rows[:, None], out_cols)
    else:
        store_part(sums, partials, work, unit, tile, down[:, None], across[None, :], tiling)


@triton.jit(repr=given_name)
def unpack(
    weight: Flat, out: tl.tensor, n: tl.tensor, DEPTH: tl.constexpr, DEPENDENT: tl.constexpr, NAME: tl.constexpr
) -> None:
    """Each program writes `DEPTH` columns of a band. The rows of `out` are padded to whole chunks."""
    across = tl.cdiv(weight.chunks, DEPTH // CHUNK)
    top, chunk = tl.program_id(0) // across * BAND, tl.program_id(0) % across * (DEPTH // CHUNK)
    rows, cols, pitch = top + tl.arange(0, BAND), chunk * CHUNK + tl.arange(0, DEPTH), weight.chunks * CHUNK
    if DEPENDENT:
        ptx.let_next_kernel_start()
        ptx.wait_for_earlier_kernels()
    w = weight.decode(weight, rows, chunk, DEPTH)
    if weight.row_scaled:
        w = (w.to(tl.float32) * row_scales(weight, rows)[:, None]).to(weight.dtype)
    tl.store(out + rows.to(tl.int64)[:, None] * pitch + cols[None, :], w, (rows < n)[:, None] & (cols < pitch)[None, :])
    if weight.starts_at is not None:
        start, end = outliers_of(weight, top, tl.minimum(top + BAND, n))
        tl.debug_barrier()  # other threads wrote the zeros that the outliers replace
        for first in range(start, end, OUTLIERS):
            owners, depth, values = load_outliers(weight, first, end)
            mine = (owners >= 0) & (depth // DEPTH == tl.program_id(0) % across)
            tl.store(out + owners.to(tl.int64) * pitch + depth, values, mine)
