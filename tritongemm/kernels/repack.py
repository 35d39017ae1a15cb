"""A copy of an operand that TMA cannot read, with its rows padded to whole cache lines."""

from typing import Any

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Strided, pointers
from tritongemm.kernels.schedule import batch_position


@triton.jit(repr=given_name)
def repack(
    source: Strided,
    copy: Strided,
    batch: tl.tuple,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    across, down = tl.cdiv(width, COLS), tl.cdiv(height, ROWS)
    index = tl.program_id(0)
    at = ()  # type: tl.tuple
    if len(batch) > 0:
        at = batch_position(batch, index // (across * down))
    rows = (index // across % down * ROWS + tl.arange(0, ROWS))[:, None]
    cols = (index % across * COLS + tl.arange(0, COLS))[None, :]
    ptx.wait_for_earlier_kernels()
    ptx.let_next_kernel_start()
    x = tl.load(pointers(source, at, rows, cols), (rows < height) & (cols < width), 0.0)
    # Bounded by the padded width, the stores stay 16 bytes wide.
    tl.store(pointers(copy, at, rows, cols), x, (rows < height) & (cols < copy.row_stride))
