"""Copies of operands that the Hopper mainloop cannot read as they lie: realigned, transposed or cut into pieces."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels import fp32, given_name, ptx
from tritongemm.kernels.division import Divisor, divide
from tritongemm.kernels.epilogue import Strided, pointers
from tritongemm.kernels.schedule import batch_position


class Repack(NamedTuple):
    """One operand's copy, made by `programs` programs. With `pieces`, its last batch dimension is fp32's three."""

    source: Strided
    copy: Strided
    batch: tuple[Any, ...]
    height: Any
    width: Any
    across: Divisor  # blocks in a matrix's width
    down: Divisor
    programs: Any
    rows: Any  # of a program's block
    cols: Any
    pieces: Any


@triton.jit
def copy_block(job: Repack, index: tl.tensor) -> None:
    down, across = divide(index, job.across)
    at = ()  # type: tl.tuple
    if len(job.batch) > 0:
        matrix, down = divide(down, job.down)
        at = batch_position(job.batch, matrix)
    rows = (down * job.rows + tl.arange(0, job.rows))[:, None]
    cols = (across * job.cols + tl.arange(0, job.cols))[None, :]
    x = tl.load(pointers(job.source, at, rows, cols), (rows < job.height) & (cols < job.width), 0.0)
    inside = (rows < job.height) & (cols < job.copy.row_stride)  # by the padded width, so stores stay 16 bytes wide
    if job.pieces:
        pieces = fp32.pieces(x)
        for piece in tl.static_range(3):
            tl.store(pointers(job.copy, at + (index * 0 + piece,), rows, cols), pieces[piece], inside)
    else:
        tl.store(pointers(job.copy, at, rows, cols), x, inside)


@triton.jit(repr=given_name)
def repack(jobs: tl.tuple, NAME: tl.constexpr) -> None:
    ptx.wait_for_earlier_kernels()
    ptx.let_next_kernel_start()
    index = tl.program_id(0)
    for number in tl.static_range(len(jobs)):
        if (index >= 0) & (index < jobs[number].programs):
            copy_block(jobs[number], index)
        index -= jobs[number].programs
