"""The portable flat mainloop, and the kernel that unpacks a flat weight.

The weight streams to registers and is decoded there. Only the tensor core's left operand can come from registers, so
the mainloop computes `W @ x.T`.
"""

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Epilogue, Strided, finish_and_store, halve, pointers
from tritongemm.kernels.formats import WORD_COLUMNS, Flat, decoded, load_table, prefetch_side
from tritongemm.kernels.outliers import add_outliers, bounds_of, load_outliers, longest, turns_of
from tritongemm.kernels.pairs import halves
from tritongemm.kernels.portable import accumulate
from tritongemm.kernels.schedule import Tiling, Work, b_columns, unit_of
from tritongemm.kernels.split_k import store_part


@triton.jit
def load_weights(weight: Flat, rows: tl.tensor, scales: tl.tensor, first: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """`DEPTH` columns from `first` on. `rows` and their `scales` are columns."""
    groups: tl.constexpr = max(DEPTH // weight.group_size, 1) if weight.group_size else 1
    across = first // WORD_COLUMNS + tl.arange(0, DEPTH // WORD_COLUMNS)[None, :]
    across = tl.max_contiguous(tl.multiple_of(across, (1, 8)), (1, 8))
    source = weight.words + rows.to(tl.int64) * weight.row_words + across
    planes = ()  # type: tl.tuple
    for plane in tl.static_range(weight.planes):
        words = tl.load(source + plane * weight.plane_words, across < weight.row_words, 0).to(tl.uint32, bitcast=True)
        planes += (words.reshape(rows.shape[0], groups, DEPTH // WORD_COLUMNS // groups),)
    if weight.group_size:
        table = load_table(weight, rows, first + tl.arange(0, groups)[None, :] * weight.group_size)
    else:
        table = scales
    return decoded(weight, planes, table[:, :, None])


@triton.jit(repr=given_name)
def flat_gemm(
    a: Strided,
    weight: Flat,
    outs: tl.tuple,
    partials: tl.tensor,
    epilogue: Epilogue,
    work: Work,
    tiling: Tiling,
    METHOD: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    unit = tl.program_id(0)
    tile, first, steps = unit_of(work, unit, tiling, None)
    down, across = tl.arange(0, tiling.m), tl.arange(0, tiling.n)
    rows = (tile.row + down)[None, :]
    cols, cols_inside = b_columns(work, tile, across, tiling)
    stored = tl.where(cols_inside, cols, 0)[:, None]  # the sums of a column that does not exist are dropped
    depth = (first + tl.arange(0, tiling.k))[:, None]
    a_step = pointers(a, tile.at, rows, depth)
    if DEPENDENT:
        ptx.let_next_kernel_start()
        prefetch_side(weight, tl.arange(0, 128))
        ptx.wait_for_earlier_kernels()

    scales = load_table(weight, stored, 0)
    sums = tl.zeros((tiling.n, tiling.m), tl.float32)
    if weight.starts_at is not None:
        sums = add_outliers(sums, weight, turns_of(weight, stored, work, unit), a, rows, work, tile.at)
    for step in range(steps):
        w = load_weights(weight, stored, scales, first + step * tiling.k, tiling.k)
        x = tl.load(a_step, (rows < work.m) & (depth < work.k - step * tiling.k), 0.0)
        sums = accumulate(sums, w, x, METHOD)
        a_step += tiling.k * a.col_stride
    if weight.row_scaled:
        sums *= scales.to(tl.float32, bitcast=True)

    sums = tl.trans(sums)
    if unit < work.whole:
        out_cols = tile.col + tl.arange(0, tiling.n // tiling.halves)[None, :]
        parts = halve(sums) if tiling.halves == 2 else (sums,)
        finish_and_store(parts, outs, epilogue, work, tile.at, tl.trans(rows), out_cols)
    else:
        store_part(sums, partials, work, unit, tile, down[:, None], across[None, :], tiling)


@triton.jit(repr=given_name)
def unpack(
    weight: Flat,
    out: tl.tensor,
    n: tl.tensor,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    """Each program writes a block. The rows of `out` are padded as the weight's are."""
    pitch = weight.row_words * WORD_COLUMNS
    top, left = tl.program_id(0) // tl.cdiv(pitch, DEPTH) * HEIGHT, tl.program_id(0) % tl.cdiv(pitch, DEPTH) * DEPTH
    rows, cols = (top + tl.arange(0, HEIGHT))[:, None], (left + tl.arange(0, DEPTH))[None, :]
    stored, lines = tl.minimum(rows, n - 1), out + rows.to(tl.int64) * pitch
    if DEPENDENT:
        ptx.let_next_kernel_start()
        ptx.wait_for_earlier_kernels()
    scales = load_table(weight, stored, 0)
    w = load_weights(weight, stored, scales, left, DEPTH)
    if weight.row_scaled:
        w = (w.to(tl.float32) * scales.to(tl.float32, bitcast=True)).to(weight.dtype)
    tl.store(lines + cols, w, (rows < n) & (cols < pitch))
    if weight.starts_at is not None:
        start, end = bounds_of(weight, stored)
        tl.debug_barrier()  # other threads wrote the zeros that the outliers replace
        for first in range(0, longest(start, end), 8):
            index = start + first + tl.arange(0, 8)[None, :]
            depth, values = load_outliers(weight, index, index < end)
            tl.store(
                lines + depth,
                halves(values, weight.dtype)[0],
                (index < end) & (rows < n) & (depth // DEPTH == left // DEPTH),
            )
