"""Problems that stand for many others, so that what is worked out for one can be kept."""

from collections.abc import Callable
from dataclasses import replace

from tritongemm.policy.problem import Fusion, Matrix, Problem, Scale, cdiv

_KEPT_BITS = 4  # eight ranges from one power of two to the next
_COARSEST_BITS = 16  # the limits on sizes are multiples of this power of two, so no size is rounded past one


def with_rows(problem: Problem, fusion: Fusion, rows: int) -> tuple[Problem, Fusion]:
    return _changed(problem, fusion, lambda matrix: replace(matrix, rows=rows))


def rounded(problem: Problem, fusion: Fusion) -> tuple[Problem, Fusion]:
    """A little larger in every size, with the same alignments."""
    problem = replace(problem, b=_rounded_matrix(problem.b), batch=tuple(map(_rounded, problem.batch)))
    return _changed(problem, fusion, _rounded_matrix)


def _changed(problem: Problem, fusion: Fusion, change: Callable[[Matrix], Matrix]) -> tuple[Problem, Fusion]:
    """Changes the matrices that have M rows."""
    scales = problem.scales and (_unstrided(problem.scales[0]), _unstrided(problem.scales[1]))
    return (
        replace(problem, a=change(problem.a), out=change(problem.out), scales=scales),
        replace(fusion, addend=fusion.addend and change(fusion.addend), bias=fusion.bias and change(fusion.bias)),
    )


def _unstrided(scale: Scale) -> Scale:
    """The policy asks only whether a factor changes, and block scales have M for a stride."""
    return Scale(min(scale.row_stride, 1), min(scale.depth_stride, 1), scale.rows)


def _rounded_matrix(matrix: Matrix) -> Matrix:
    rows, cols, down, across, *batch = map(
        _rounded, (matrix.rows, matrix.cols, matrix.row_stride, matrix.col_stride, *matrix.batch_strides)
    )
    return Matrix(matrix.dtype, rows, cols, down, across, tuple(batch), matrix.base_alignment)


def _rounded(size: int) -> int:
    """The largest number of its range that has the same lowest set bit."""
    grain = 1 << min(max(size.bit_length() - _KEPT_BITS, 0), _COARSEST_BITS)
    return cdiv(size, grain) * grain - (size & -size) % grain
