"""The arithmetic between a tile's sums and its store. It makes no new tensor, so Gluon kernels call it too."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels.schedule import Work


class Strided(NamedTuple):
    """A batch of matrices in memory. Strides have 64 bits."""

    base: Any
    batch_strides: tuple[Any, ...]
    row_stride: Any
    col_stride: Any


class Epilogue(NamedTuple):
    """`activation(alpha * sums + beta * addend + bias) + beta * residual`. What is None is not compiled."""

    alpha: Any
    beta: Any
    addend: Any
    bias: Any
    activation: Any
    residual: Any


@triton.jit
def pointers(matrix: Strided, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> tl.tensor:
    base = matrix.base
    for dim in tl.static_range(len(at)):
        base += at[dim] * matrix.batch_strides[dim]
    return base + rows * matrix.row_stride + cols * matrix.col_stride


@triton.jit
def finish(
    halves: tl.tuple, epilogue: Epilogue, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor
) -> tl.tuple:
    """Apply the epilogue, in fp32, to the sums for the output's `rows` and `cols`, which broadcast to their shape.

    A gated product has two `halves` of sums, and any other has one. Returns the output, then what the activation was
    given for each half.
    """
    inside = (rows < work.m) & (cols < work.n)
    given = ()  # type: tl.tuple
    for half in tl.static_range(len(halves)):
        x = halves[half]
        if epilogue.alpha is not None:
            x *= epilogue.alpha
        if epilogue.addend is not None:
            addend = tl.load(pointers(epilogue.addend, at, rows, cols + half * work.n), inside)
            x += epilogue.beta * addend.to(tl.float32)
        if epilogue.bias is not None:
            bias = epilogue.bias.base + (cols + half * work.n) * epilogue.bias.col_stride
            x += tl.load(bias, cols < work.n).to(tl.float32)
        given += (x,)
    y = given[0]
    if epilogue.activation is not None:
        y = epilogue.activation(y).to(tl.float32)
    if len(halves) == 2:
        y *= given[1]
    if epilogue.residual is not None:
        y += epilogue.beta * tl.load(pointers(epilogue.residual, at, rows, cols), inside).to(tl.float32)
    return (y,) + given


@triton.jit
def store(x: tl.tensor, out: Strided, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> None:
    tl.store(pointers(out, at, rows, cols), x.to(out.base.dtype.element_ty), (rows < work.m) & (cols < work.n))


@triton.jit
def finish_and_store(
    halves: tl.tuple, outs: tl.tuple, epilogue: Epilogue, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor
) -> None:
    """`outs` has a matrix for as many of `finish`'s results as are wanted."""
    results = finish(halves, epilogue, work, at, rows, cols)
    for index in tl.static_range(len(outs)):
        store(results[index], outs[index], work, at, rows, cols)


@triton.jit
def halve(x: tl.tensor) -> tl.tuple:
    """The left and right halves of the columns."""
    left, right = x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()
    return left, right
