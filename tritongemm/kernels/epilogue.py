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
    residual: Any  # the addend joins after the activation, as it must in a gated product


@triton.jit
def pointers(matrix: Strided, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> tl.tensor:
    base = matrix.base
    for dim in tl.static_range(len(at)):
        base += at[dim] * matrix.batch_strides[dim]
    return base + rows * matrix.row_stride + cols * matrix.col_stride


@triton.jit
def load_biases(epilogue: Epilogue, work: Work, cols: tl.tensor, HALVES: tl.constexpr) -> tl.tuple:
    """One for each half of the sums, or none."""
    biases = ()  # type: tl.tuple
    if epilogue.bias is not None:
        for half in tl.static_range(HALVES):
            biases += (tl.load(epilogue.bias.base + (cols + half * work.n) * epilogue.bias.col_stride, cols < work.n),)
    return biases


@triton.jit
def load_addends(epilogue: Epilogue, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> tl.tuple:
    """The addend or the residual, or nothing."""
    addends = ()  # type: tl.tuple
    if epilogue.addend is not None:
        addends += (tl.load(pointers(epilogue.addend, at, rows, cols), (rows < work.m) & (cols < work.n)),)
    return addends


@triton.jit
def finish(halves: tl.tuple, epilogue: Epilogue, biases: tl.tuple, addends: tl.tuple) -> tl.tuple:
    """Apply the epilogue in fp32. A gated product has two `halves` of sums, and any other has one.

    Returns the output, then what the activation was given for each half. Where two products meet, `fma` says which is
    rounded: the compiler's own choice differs from kernel to kernel.
    """
    given = ()  # type: tl.tuple
    for half in tl.static_range(len(halves)):
        x = halves[half]
        if epilogue.alpha is not None:
            x = tl.where(epilogue.alpha == 0, 0.0, x * epilogue.alpha)  # as in BLAS, not even a NaN is kept
        if len(addends) > 0 and not epilogue.residual:
            x = tl.fma(addends[0].to(tl.float32), epilogue.beta, x)
        if len(biases) > 0:
            x += biases[half].to(tl.float32)
        given += (x,)
    y = given[0]
    if epilogue.activation is not None:
        y = epilogue.activation(y).to(tl.float32)
    if len(halves) == 2:
        y *= given[1]
    if len(addends) > 0 and epilogue.residual:
        y = tl.fma(addends[0].to(tl.float32), epilogue.beta, y)
    return (y,) + given


@triton.jit
def store(x: tl.tensor, out: Strided, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor) -> None:
    tl.store(pointers(out, at, rows, cols), x.to(out.base.dtype.element_ty), (rows < work.m) & (cols < work.n))


@triton.jit
def finish_and_store(
    halves: tl.tuple, outs: tl.tuple, epilogue: Epilogue, work: Work, at: tl.tuple, rows: tl.tensor, cols: tl.tensor
) -> None:
    """`rows` and `cols` broadcast to the sums. `outs` has a matrix for as many of `finish`'s results as are wanted."""
    addends = load_addends(epilogue, work, at, rows, cols)
    results = finish(halves, epilogue, load_biases(epilogue, work, cols, len(halves)), addends)
    for index in tl.static_range(len(outs)):
        store(results[index], outs[index], work, at, rows, cols)


@triton.jit
def halve(x: tl.tensor) -> tl.tuple:
    """The left and right halves of the columns."""
    left, right = x.reshape(x.shape[0], 2, x.shape[1] // 2).permute(0, 2, 1).split()
    return left, right
