"""Batches of tiny matrices: each program multiplies a whole stack of them in one step."""

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Epilogue, Strided, finish_and_store, pointers
from tritongemm.kernels.schedule import Tiling, Work, batch_position


@triton.jit
def by_fma(a: Strided, b: Strided, work: Work, first: tl.tensor, tiling: Tiling, STACK: tl.constexpr) -> tl.tuple:
    """One output to a lane. Neighbours read the same lines, so the L1 cache does the broadcasting."""
    lanes = tl.arange(0, triton.next_power_of_2(STACK * tiling.m * tiling.n))
    at = batch_position(work.batch, first + lanes // (tiling.m * tiling.n))
    rows, cols = lanes // tiling.n % tiling.m, lanes % tiling.n
    live = (at[0] < work.batch[0]) & (lanes < STACK * tiling.m * tiling.n)
    sums = tl.zeros(lanes.shape, tl.float32)
    for depth in tl.static_range(tiling.k):
        x = tl.load(pointers(a, at, rows, depth), live & (rows < work.m) & (depth < work.k), 0.0)
        y = tl.load(pointers(b, at, depth, cols), live & (cols < work.n) & (depth < work.k), 0.0)
        sums += x.to(tl.float32) * y.to(tl.float32)
    return sums, at, tl.where(live, rows, work.m), cols


@triton.jit
def by_dot(a: Strided, b: Strided, work: Work, first: tl.tensor, tiling: Tiling, STACK: tl.constexpr) -> tl.tuple:
    at = batch_position(work.batch, first + tl.arange(0, STACK)[:, None, None])
    rows, cols = tl.arange(0, tiling.m)[None, :, None], tl.arange(0, tiling.n)[None, None, :]
    along, down = tl.arange(0, tiling.k)[None, None, :], tl.arange(0, tiling.k)[None, :, None]
    live = at[0] < work.batch[0]
    x = tl.load(pointers(a, at, rows, along), live & (rows < work.m) & (along < work.k), 0.0)
    y = tl.load(pointers(b, at, down, cols), live & (down < work.k) & (cols < work.n), 0.0)
    return tl.dot(x, y, input_precision="ieee"), at, tl.where(live, rows, work.m), cols


@triton.jit(repr=given_name)
def stacked_gemm(
    a: Strided,
    b: Strided,
    outs: tl.tuple,
    epilogue: Epilogue,
    work: Work,
    tiling: Tiling,
    STACK: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    first = tl.program_id(0) * STACK
    if DEPENDENT:
        ptx.wait_for_earlier_kernels()
        ptx.let_next_kernel_start()
    if min(tiling.m, tiling.n, tiling.k) >= 16:
        sums, at, rows, cols = by_dot(a, b, work, first, tiling, STACK)
    else:
        sums, at, rows, cols = by_fma(a, b, work, first, tiling, STACK)
    finish_and_store((sums,), outs, epilogue, work, at, rows, cols)
