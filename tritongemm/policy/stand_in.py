"""Problems that stand for many others, so that what is worked out for one can be kept."""

from collections.abc import Callable
from dataclasses import replace

from tritongemm.policy.problem import Fusion, Matrix, Problem, Scale, cdiv

_KEPT_BITS = 4  # eight ranges from one power of two to the next
_COARSEST_BITS = 16  # the limits on sizes are multiples of this power of two, so no size is rounded past one


def with_rows(problem: Problem, fusion: Fusion, rows: int) -> tuple[Problem, Fusion]:
    return _changed(problem, fusion, lambda matrix: replace(matrix, rows=rows))


def range_ends(problem: Problem, fusion: Fusion) -> list[tuple[Problem, Fusion]]:
    """One a little smaller in every size and one a little larger, with the same alignments."""
    return [_resized(problem, fusion, end) for end in (_least, _greatest)]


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


def _resized(problem: Problem, fusion: Fusion, resize: Callable[[int], int]) -> tuple[Problem, Fusion]:
    def resized(matrix: Matrix) -> Matrix:
        sizes = (matrix.rows, matrix.cols, matrix.row_stride, matrix.col_stride, *matrix.batch_strides)
        rows, cols, down, across, *batch = map(resize, sizes)
        return Matrix(matrix.dtype, rows, cols, down, across, tuple(batch), matrix.base_alignment)

    batch = (resize(*problem.batch),) if len(problem.batch) == 1 else problem.batch  # a product could pass the limit
    return _changed(replace(problem, b=resized(problem.b), batch=batch), fusion, resized)


def _least(size: int) -> int:
    """Of the numbers in its range that have the same lowest set bit."""
    grain = _grain(size)
    return size // grain * grain + (size & -size) % grain


def _greatest(size: int) -> int:
    grain = _grain(size)
    return cdiv(size, grain) * grain - (size & -size) % grain


def _grain(size: int) -> int:
    return 1 << min(max(size.bit_length() - _KEPT_BITS, 0), _COARSEST_BITS)
