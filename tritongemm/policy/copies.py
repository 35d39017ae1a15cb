"""The memory that a config needs beside the output: copies of operands, and split-K's workspace."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.footprint import decoded
from tritongemm.policy.problem import LINE, WIDEST_ACCESS, Matrix, Problem, cdiv
from tritongemm.policy.target import Target
from tritongemm.policy.units import units_of


class Copy(NamedTuple):
    """`source` is copied to the row-major `copy`, which has a last batch dimension of `planes` if that is not 1."""

    source: Matrix
    copy: Matrix
    batch: tuple[int, ...]
    planes: int
    transposed: bool  # both are the transpose of the operand

    @property
    def elements(self) -> int:
        return prod(self.batch) * self.planes * self.copy.rows * self.copy.row_stride

    @property
    def bytes(self) -> int:
        return self.elements * self.copy.itemsize


def copies_of(config: Config, problem: Problem) -> tuple[Copy | None, Copy | None]:
    """For A and for B, each seen as `[rows, K]`, the copy that the mainloop reads in its place."""
    a, b = problem.a, problem.b.transposed
    unpacked = Copy(b, b, (), 1, False) if problem.coded and not decoded(config, problem) else None
    if not config.on_hopper:
        return None, unpacked
    return (
        _copy_of(a, config, problem, wide=config.swap, by_rows=problem.ragged == "m"),
        unpacked or _copy_of(b, config, problem, wide=not config.swap, by_rows=problem.gated),
    )


def _copy_of(matrix: Matrix, config: Config, problem: Problem, wide: bool, by_rows: bool) -> Copy | None:
    """With `by_rows` a block may start at any row. TMA allows that only across its lines, and the same holds for K."""
    planes = 3 if wide and problem.exact_fp32 else 1
    # 8-bit and TF32 instructions read shared memory only along K. TF32's tall operand can pass through registers.
    k_major = by_rows or matrix.itemsize == 1 or (problem.tf32 and (wide or config.schedule == "pingpong"))
    # Eight columns that lie across K have no swizzle, and Triton 3.6's assembler miscompiles their products.
    k_major |= wide and config.wide % 16 > 0
    transposed = problem.ragged == "k" or (matrix.column_major and not k_major)
    if planes == 1 and matrix.tma_readable and transposed == matrix.column_major:
        return None
    source = matrix.transposed if transposed else matrix
    dtype = "bf16" if planes > 1 else matrix.dtype
    itemsize = 2 if planes > 1 else matrix.itemsize
    unit = (LINE if source.cols * itemsize > 8 * LINE else WIDEST_ACCESS) // itemsize
    batch = matrix.stored_batch(problem.batch)
    shape = (*batch, planes) if planes > 1 else batch
    copy = Matrix.dense(dtype, shape, source.rows, source.cols, cdiv(source.cols, unit) * unit)
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(shape, copy.batch_strides, strict=True))
    return Copy(source, replace(copy, batch_strides=strides), batch, planes, transposed)


def part_bytes(config: Config) -> int:
    return 4 * config.block_m * config.block_n


def workspace_bytes(config: Config, problem: Problem, target: Target) -> int:
    return units_of(config, problem, target).stored(config.cluster) * part_bytes(config)


def copied_bytes(config: Config, problem: Problem) -> int:
    return sum(copy.bytes for copy in copies_of(config, problem) if copy)
