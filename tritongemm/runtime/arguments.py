"""The policy's matrices as the kernels' arguments."""

from dataclasses import replace
from math import gcd
from typing import Any

from tritongemm.kernels.activations import FUNCTIONS
from tritongemm.kernels.epilogue import Epilogue, Strided
from tritongemm.kernels.scales import Factors
from tritongemm.kernels.tensor_map import REACH, Edge, Mapped
from tritongemm.policy.flat import WORD_COLUMNS, Layout
from tritongemm.policy.problem import Fusion, Matrix, Problem
from tritongemm.runtime.call import Constant, Integer, NextParameter, Pointer, Scalar, Slot, TensorMap


def strided(matrix: Matrix, slot: Slot) -> Strided:
    alignment = matrix.line_alignment

    def stride(value: int, contiguous: bool = False) -> Any:
        return Constant(1) if contiguous else Integer(value, 64, alignment // matrix.itemsize)

    return Strided(
        Pointer(slot, matrix.dtype, alignment),
        tuple(map(stride, matrix.batch_strides)),
        stride(matrix.row_stride, matrix.column_major),
        stride(matrix.col_stride, matrix.col_stride == 1),
    )


def mapped(
    matrix: Matrix,
    slot: Slot,
    batch: tuple[int, ...],
    rows: int,
    cols: int,
    halves: int = 1,
    tf32: bool = False,
    planes: int = 1,
    bounded: bool = False,
) -> Mapped:
    """Blocks of `rows` by `cols`. With several `planes`, a batch stride beyond `batch` steps through them."""
    transposed = matrix.column_major
    block = (cols, rows) if transposed else (rows, cols)
    stored = matrix.transposed if transposed else matrix
    dims = [(size, stride) for size, stride in zip((*batch, planes), matrix.batch_strides, strict=False) if stride]
    if halves == 2:
        dims.append((2, stored.rows // 2 * stored.row_stride))
    lines = stored.rows // halves
    if bounded:
        dims += [(REACH.value + 1, 2**64 // REACH.value - stored.row_stride), (lines + 1, stored.row_stride)]
        lines = REACH.value
    shape, strides = zip(*dims, (lines, stored.row_stride), (stored.cols, 1), strict=True)
    return Mapped(
        NextParameter(),
        TensorMap(slot, matrix.dtype, shape, strides, (1,) * len(dims) + block, halves == 2, tf32, block[0]),
        (),
        tuple(Constant(stride != 0) for stride in matrix.batch_strides[: len(batch)]),
        *map(Constant, (planes, halves, rows, transposed, 1, bounded)),
    )


def mapped_words(layout: Layout, batch: tuple[int, ...], rows: int, cols: int, halves: int) -> Mapped:
    """`mapped` for a flat weight. The copy engine only moves the bits, so fp32 serves for the words' type."""
    strides = (*[0] * len(batch), layout.n * layout.row_words * (layout.planes > 1))
    words = Matrix("fp32", layout.n, layout.row_words, layout.row_words, 1, strides)
    source = mapped(words, Slot.B, batch, rows, cols // WORD_COLUMNS, halves, planes=layout.planes)
    return source._replace(packed=Constant(WORD_COLUMNS))


def with_edge(source: Mapped, first: int, loaded: int, whole: bool) -> Mapped:
    """Adds the map for the last tile, of which `loaded` rows are loaded. The block starts at row `first` of a tile.

    `whole` is whether any tile comes before the last.
    """
    rows, left = source.map.rows, loaded - first
    edge = source.map._replace(rows=left if 0 < left < rows else 0)
    full = source.map._replace(rows=rows if whole or left >= rows else 0)
    return source._replace(map=full, edge=(Edge(NextParameter(), edge, Constant(first)),))


def outputs(problem: Problem, fusion: Fusion) -> list[tuple[Matrix, Slot]]:
    """The output, then each half of the kept sums. Those are laid out as the output is, with all of B's columns."""
    out = problem.out
    if not fusion.keeps_sums:
        return [(out, Slot.OUT)]
    sums = Matrix.dense(out.dtype, problem.batch, out.rows, out.cols, problem.n)
    if not problem.gated:
        return [(out, Slot.OUT), (replace(out, base_alignment=sums.base_alignment), Slot.SUMS)]
    up = replace(sums, base_alignment=gcd(sums.base_alignment, out.cols * out.itemsize))
    return [(out, Slot.OUT), (sums, Slot.SUMS), (up, Slot.SUMS_UP)]


def scales(problem: Problem) -> tuple[Factors, ...]:
    def stride(value: int) -> Any:
        return Constant(value) if value in (0, 1) else Integer(value, 64, 1)

    return tuple(
        Factors(Pointer(slot, "fp32", 4), stride(down), stride(along), Constant(down and rows), Constant(along != 0))
        for (down, along, rows), slot in zip(problem.scales or (), (Slot.SCALE_A, Slot.SCALE_B), strict=False)
    )


def epilogue(fusion: Fusion) -> Epilogue:
    addend = strided(fusion.addend, Slot.ADDEND) if fusion.addend else None
    activation = FUNCTIONS[fusion.activation] if isinstance(fusion.activation, str) else fusion.activation
    return Epilogue(
        Scalar(Slot.ALPHA) if fusion.scaled else None,
        Scalar(Slot.BETA) if addend else None,
        addend,
        strided(fusion.bias, Slot.BIAS) if fusion.bias else None,
        Constant(activation) if activation else None,
        Constant(bool(addend) and fusion.residual),
    )
