"""From tensors of any rank to a `Problem`, by arithmetic on shapes and strides. No view or copy is made."""

from dataclasses import replace
from math import gcd, prod
from typing import NamedTuple

from torch import Tensor

from tritongemm.ops.call import Call, Result, Shape, is_gated
from tritongemm.policy.problem import ITEMSIZE, LARGEST_SIZE, WIDEST_ACCESS, Fusion, Matrix, Problem, cdiv
from tritongemm.runtime.device import DTYPE_NAMES

Pair = tuple[int, int]  # for the rows and for the columns


class Axis(NamedTuple):
    """One dimension of the result, and each tensor's stride along it."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0
    addend: int = 0


def describe(call: Call, result: Result) -> tuple[Problem, Fusion]:
    """A valid, fusable call as the policy sees it. `call.out` is None or has the result's shape."""
    a, b, addend, bias = call.a, call.b, call.addend if call.beta != 0 else None, call.bias
    batch, rows, cols = _axes(call._replace(addend=addend), result.shape)
    *batch, rows = _merged([*batch, rows])

    def matrix(name: str, dtype: str, tensor: Tensor | None, shape: Pair, strides: Pair) -> Matrix:
        batch_strides = tuple(getattr(axis, name) for axis in batch)
        return Matrix(dtype, *shape, *_tidy_strides(shape, strides, dtype), batch_strides, _alignment(tensor))

    m, n, k = rows.size, cols.size * (2 if is_gated(call.activation) else 1), a.shape[-1]
    b_depth_stride = b.stride(-1 if call.form == "linear" or b.dim() == 1 else -2)
    problem = Problem(
        matrix("a", DTYPE_NAMES[a.dtype], a, (m, k), (rows.a, a.stride(-1))),
        matrix("b", DTYPE_NAMES[b.dtype], b, (k, n), (b_depth_stride, cols.b)),
        matrix("out", DTYPE_NAMES[result.dtype], call.out, (m, cols.size), (rows.out, cols.out)),
        tuple(axis.size for axis in batch),
        gated=is_gated(call.activation),
    )
    fusion = Fusion(scaled=call.alpha != 1, activation=call.activation)
    if addend is not None:
        added = matrix("addend", DTYPE_NAMES[addend.dtype], addend, (m, cols.size), (rows.addend, cols.addend))
        # With no activation a residual is a plain addend, and shares its kernel.
        fusion = replace(fusion, addend=added, residual=call.form == "linear" and call.activation is not None)
    if bias is not None:
        stride = 1 if n == 1 else _strides_over(bias, 1)[-1]
        row = Matrix(DTYPE_NAMES[bias.dtype], m, n, 0, stride, (0,) * len(batch), _alignment(bias))
        fusion = replace(fusion, bias=row)
    return problem, fusion


def matrix_of(tensor: Tensor, batch_rank: int = 0) -> Matrix:
    """A tensor of two or more dimensions, broadcast to a batch of this rank."""
    dtype, shape = DTYPE_NAMES[tensor.dtype], (tensor.shape[-2], tensor.shape[-1])
    strides = _tidy_strides(shape, (tensor.stride(-2), tensor.stride(-1)), dtype)
    return Matrix(dtype, *shape, *strides, tuple(_strides_over(tensor, batch_rank + 2)[:-2]), _alignment(tensor))


def addend_as_bias(fusion: Fusion) -> Fusion | None:
    """The same sum, where the addend is one row for the whole batch. A tile then reads it once and not for each row.

    Not with an alpha, where the two could round differently and a row alone would differ from itself in a batch.
    """
    addend = fusion.addend
    if addend is None or fusion.bias or fusion.residual or fusion.scaled or any(addend.batch_strides):
        return None
    if addend.rows > 1 and addend.row_stride:
        return None
    return replace(fusion, addend=None, bias=replace(addend, row_stride=0))


def _axes(call: Call, shape: Shape) -> tuple[list[Axis], Axis, Axis]:
    """The batch, the rows and the columns. A vector operand leaves one of the last two out of `shape`."""
    has_rows, has_cols = call.a.dim() > 1, call.b.dim() > 1
    rank = len(shape) - has_rows - has_cols
    a = [*_strides_over(call.a, rank + 2)[:-2], *call.a.stride()[-2:-1], *[0] * has_cols]
    b = [*_strides_over(call.b, rank + 2)[:-2], *[0] * has_rows]
    b += [call.b.stride(0 if call.form == "linear" else -1)] * has_cols
    out = [prod(shape[i + 1 :]) for i in range(len(shape))] if call.out is None else call.out.stride()
    addend = [0] * len(shape) if call.addend is None else _strides_over(call.addend, len(shape))
    axes = [Axis(*each) for each in zip(shape, a, b, out, addend, strict=True)]
    return axes[:rank], axes[rank] if has_rows else Axis(1), axes[-1] if has_cols else Axis(1)


def _strides_over(tensor: Tensor, rank: int) -> list[int]:
    """The strides of `tensor` once it is broadcast to at least `rank` dimensions."""
    own = [stride if size != 1 else 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return [0] * (rank - len(own)) + own


def _merged(axes: list[Axis]) -> list[Axis]:
    """The fewest axes that walk the same elements in the same order.

    The last axis is the rows, along which b does not move. A batch along which b is broadcast so folds into them.
    """
    merged = [axes[-1]]
    for outer in reversed(axes[:-1]):
        inner = merged[0]
        if outer.size == 1:
            continue
        if inner.size == 1 and outer.b == 0:
            merged[0] = outer
        elif (
            outer[1:] == tuple(inner.size * stride for stride in inner[1:]) and outer.size * inner.size <= LARGEST_SIZE
        ):
            merged[0] = inner._replace(size=outer.size * inner.size)
        else:
            merged.insert(0, outer)
    return merged


def _tidy_strides(shape: Pair, strides: Pair, dtype: str) -> Pair:
    """The stride of a dimension of size 1 means nothing. Choose the one that gives contiguous, aligned lines."""
    (rows, cols), (row_stride, col_stride) = shape, strides
    unit = WIDEST_ACCESS // ITEMSIZE[dtype]
    if rows == 1:
        return (cdiv(cols, unit) * unit, 1) if col_stride == 1 or cols == 1 else (1, col_stride)
    if cols == 1:
        return (1, cdiv(rows, unit) * unit) if row_stride == 1 else (row_stride, 1)
    return row_stride, col_stride


def _alignment(tensor: Tensor | None) -> int:
    return WIDEST_ACCESS if tensor is None else gcd(tensor.data_ptr(), WIDEST_ACCESS)
