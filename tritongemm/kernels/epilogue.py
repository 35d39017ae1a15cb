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
    """`activation(alpha * sums + beta * addend + bias)`. What is None is not compiled."""

    alpha: Any
    beta: Any
    addend: Any
    bias: Any
    activation: Any


@triton.jit
def pointers(matrix: Strided, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> tl.tensor:
    base = matrix.base
    for dim in tl.static_range(len(at)):
        base += at[dim] * matrix.batch_strides[dim]
    return base + rows * matrix.row_stride + cols * matrix.col_stride


@triton.jit
def finish(
    x: tl.tensor, epilogue: Epilogue, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor
) -> tl.tensor:
    """Apply the epilogue, in fp32, to the sums of `rows` and `cols`, which broadcast to their shape."""
    if epilogue.alpha is not None:
        x *= epilogue.alpha
    if epilogue.addend is not None:
        addend = tl.load(pointers(epilogue.addend, at, rows, cols), (rows < work.m) & (cols < work.n))
        x += epilogue.beta * addend.to(tl.float32)
    if epilogue.bias is not None:
        x += tl.load(epilogue.bias.base + cols * epilogue.bias.col_stride, cols < work.n).to(tl.float32)
    if epilogue.activation is not None:
        x = epilogue.activation(x)
    return x


@triton.jit
def store(x: tl.tensor, out: Strided, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> None:
    tl.store(pointers(out, at, rows, cols), x.to(out.base.dtype.element_ty), (rows < work.m) & (cols < work.n))
