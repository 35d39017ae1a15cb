"""The gradient of a fused activation, and the bias's gradient in the same pass over memory."""

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Strided, pointers


@triton.jit(repr=given_name)
def activation_gradient(
    grad: Strided,
    sums: Strided,
    out: Strided,
    column_sums: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    span: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    GATE: tl.constexpr,
    SLOPE: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    """Each program takes `span` rows of `COLS` columns of `grad`, and adds them up into its row of `column_sums`.

    With a `GATE` function, `sums`, `out` and `column_sums` have `2 * n` columns. With no `SLOPE` it only adds.
    """
    band = tl.program_id(0) // tl.cdiv(n, COLS)
    cols = tl.program_id(0) % tl.cdiv(n, COLS) * COLS + tl.arange(0, COLS)[None, :]
    left, right = tl.zeros((ROWS, COLS), tl.float32), tl.zeros((ROWS, COLS), tl.float32)
    if DEPENDENT:
        ptx.wait_for_earlier_kernels()
    for first in range(band * span, band * span + tl.minimum(span, m - band * span), ROWS):
        rows = first + tl.arange(0, ROWS)[:, None]
        inside = (rows < m) & (cols < n)
        g = tl.load(pointers(grad, (), rows, cols), inside, 0.0).to(tl.float32)
        if SLOPE is not None:
            x = tl.load(pointers(sums, (), rows, cols), inside, 0.0).to(tl.float32)
            if GATE is not None:
                up = tl.load(pointers(sums, (), rows, cols + n), inside, 0.0).to(tl.float32)
                up_grad = g * GATE(x)
                tl.store(pointers(out, (), rows, cols + n), up_grad.to(out.base.dtype.element_ty), inside)
                right += up_grad
                g *= up
            slope = SLOPE(x)
            g = tl.where(slope == 0, 0.0, g * slope)  # a unit that is off stops even an infinite gradient
            tl.store(pointers(out, (), rows, cols), g.to(out.base.dtype.element_ty), inside)
        left += g
    if column_sums is not None:
        totals = column_sums + band.to(tl.int64) * (n if GATE is None else 2 * n) + cols
        tl.store(totals, tl.sum(left, 0, keep_dims=True), cols < n)
        if GATE is not None:
            tl.store(totals + n, tl.sum(right, 0, keep_dims=True), cols < n)
