"""The portable mainloop: plain Triton over any strides, for every supported GPU and the interpreter."""

import triton
import triton.language as tl

from tritongemm.kernels import fp32, given_name, ptx
from tritongemm.kernels.epilogue import Epilogue, Strided, finish_and_store, halve, pointers
from tritongemm.kernels.scales import load_factors, promote, scaled
from tritongemm.kernels.schedule import Tiling, Work, b_columns, own_rows, unit_of
from tritongemm.kernels.split_k import store_part


@triton.jit
def round_to_tf32(x: tl.tensor) -> tl.tensor:
    """The tensor core drops the low 13 bits. Half a unit added first makes that a rounding, as cuBLAS's is."""
    return tl.where(x == x, ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True), x)


@triton.jit
def accumulate(sums: tl.tensor, x: tl.tensor, y: tl.tensor, METHOD: tl.constexpr) -> tl.tensor:
    """In fp32 each step is summed apart, so the error grows with the steps and not with K.

    It joins the rest by `fma`, because Triton would fold a plain `+` back into the dot.
    """
    if METHOD == "native":
        sums = tl.dot(x, y, sums, out_dtype=sums.dtype)
    elif METHOD == "tf32":
        sums = tl.dot(round_to_tf32(x), round_to_tf32(y), sums, input_precision="tf32")
    elif METHOD == "fma":
        sums = tl.fma(tl.dot(x, y, input_precision="ieee"), 1.0, sums)
    else:
        xs, ys = fp32.pieces(x), fp32.pieces(y)
        step = tl.zeros_like(sums)
        for product in tl.static_range(6):
            step = tl.dot(xs[fp32.piece_of(product, False)], ys[fp32.piece_of(product, True)], step)
        sums = tl.fma(step, 1.0, sums)
    return sums


@triton.jit(repr=given_name)
def portable_gemm(
    a: Strided,
    b: Strided,
    scales: tl.tuple,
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
    if DEPENDENT and tiling.ragged is not None:
        ptx.wait_for_earlier_kernels()
    tile, first, steps = unit_of(work, unit, tiling, tl.arange(0, 128))
    down, across = tl.arange(0, tiling.m)[:, None], tl.arange(0, tiling.n)[None, :]
    rows = tile.row + down
    cols, cols_inside = b_columns(work, tile, across, tiling)
    depth = first + tl.arange(0, tiling.k)
    a_step = pointers(a, tile.at, rows, depth[None, :])
    b_step = pointers(b, tile.at, depth[:, None], cols)
    if DEPENDENT:
        ptx.wait_for_earlier_kernels()

    sums = tl.zeros((tiling.m, tiling.n), tiling.sums)
    for step in range(steps):
        inside = depth < tile.k_end - step * tiling.k
        x = tl.load(a_step, (rows < tile.m_end) & inside[None, :], 0.0)
        y = tl.load(b_step, inside[:, None] & cols_inside, 0.0)
        if tiling.promoted:
            factors = load_factors(scales, work, tile, down, across, first + step * tiling.k, tiling, True)
            sums = promote(sums, tl.dot(x, y), factors)
        else:
            sums = accumulate(sums, x, y, METHOD)
        a_step += tiling.k * a.col_stride
        b_step += tiling.k * b.row_stride
    if DEPENDENT:
        ptx.let_next_kernel_start()
    if METHOD == "pieces":
        sums *= fp32.UNSCALE
        if fp32.needs_mending(sums):
            sums = fp32.mend(sums, fp32.exact_sums(a, b, work, tile, down, across, first, steps, tiling))
    sums = scaled(sums, load_factors(scales, work, tile, down, across, first, tiling, False))

    if unit < work.whole:
        halves = halve(sums) if tiling.halves == 2 else (sums,)
        out_cols = tile.col + tl.arange(0, tiling.n // tiling.halves)[None, :]
        finish_and_store(halves, outs, epilogue, work, tile.at, own_rows(work, tile, rows, tiling), out_cols)
    else:
        store_part(sums, partials, work, unit, tile, down, across, tiling)
