"""A product as the policy sees it: sizes, strides and alignments, with no tensor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod
from typing import Literal, NamedTuple

from tritongemm.policy.flat import Layout

FLOATS = ("fp16", "bf16", "fp32")  # what a dense product takes and returns
EIGHT_BIT = ("e4m3", "e5m2", "int8")
ITEMSIZE = {"fp16": 2, "bf16": 2, "fp32": 4, "int32": 4, **dict.fromkeys(EIGHT_BIT, 1)}
SCALE_BLOCK = 128  # columns of K that share a block scale
GATED_ACTIVATIONS = ("swiglu", "geglu")
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", *GATED_ACTIVATIONS)
WIDEST_ACCESS = 16  # bytes that one thread can move at once, and the alignment that TMA needs
LINE = 128  # bytes in a cache line
# Kernels index rows, columns and tiles in 32 bits, and need room for the last tile's overhang. Offsets have 64.
LARGEST_SIZE = 2**31 - 2**16
_INT32_DEPTH = 2**17  # this many products of int8 can overflow


def next_power_of_2(size: int) -> int:
    return 1 << (size - 1).bit_length()


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


@dataclass(frozen=True)
class Matrix:
    """A batch of strided matrices. Strides count elements, and are 0 along a dimension that is broadcast."""

    dtype: str
    rows: int
    cols: int
    row_stride: int
    col_stride: int
    batch_strides: tuple[int, ...] = ()
    base_alignment: int = WIDEST_ACCESS

    @classmethod
    def dense(cls, dtype: str, batch: tuple[int, ...], rows: int, cols: int, pitch: int | None = None) -> "Matrix":
        """Row-major matrices, one after another."""
        pitch = pitch or cols
        return cls(dtype, rows, cols, pitch, 1, tuple(prod(batch[i + 1 :]) * rows * pitch for i in range(len(batch))))

    @cached_property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @cached_property
    def transposed(self) -> "Matrix":
        return replace(self, rows=self.cols, cols=self.rows, row_stride=self.col_stride, col_stride=self.row_stride)

    @cached_property
    def column_major(self) -> bool:
        return self.row_stride == 1 and self.col_stride != 1

    @cached_property
    def line_alignment(self) -> int:
        """Bytes to which every contiguous row or column is aligned; one element where neither is contiguous."""
        if self.column_major:
            return self.transposed.line_alignment
        if self.col_stride != 1:
            return self.itemsize
        return gcd(self.base_alignment, self.itemsize * gcd(self.row_stride, *self.batch_strides))

    @cached_property
    def access_elements(self) -> int:
        """How many neighbours one access can take without being misaligned or crossing the edge."""
        return gcd(self.line_alignment // self.itemsize, self.rows if self.column_major else self.cols)

    @cached_property
    def tma_readable(self) -> bool:
        return self.line_alignment == WIDEST_ACCESS and self.row_stride != 0 and self.col_stride != 0

    @cached_property
    def tma_writable(self) -> bool:
        return self.tma_readable and not self.column_major and self.access_elements * self.itemsize == WIDEST_ACCESS

    def stored_batch(self, batch: tuple[int, ...]) -> tuple[int, ...]:
        """`batch` with 1 in place of each dimension along which this matrix is broadcast."""
        return tuple(size if stride else 1 for size, stride in zip(batch, self.batch_strides, strict=True))


@dataclass(frozen=True)
class Fusion:
    """What the epilogue does to the sums."""

    scaled: bool = False
    addend: Matrix | None = None
    bias: Matrix | None = None
    activation: str | Callable[..., object] | None = None
    residual: bool = False  # the addend joins after the activation
    keeps_sums: bool = False  # what the activation was given is stored too, for its gradient


class Scale(NamedTuple):
    """The fp32 factors of an 8-bit operand, seen as `[rows, K]`. A stride is 0 where one factor serves all."""

    row_stride: int = 0
    depth_stride: int = 0  # from one `SCALE_BLOCK` of K to the next
    rows: int = 1  # that share a factor: 1 or `SCALE_BLOCK`


@dataclass(frozen=True)
class Problem:
    """`out = a @ b` over a batch.

    A `ragged` product's one batch dimension is its groups, and offsets on the device give each its share of M or of K.
    The matrices that have that size are not batched.
    """

    a: Matrix
    b: Matrix
    out: Matrix
    batch: tuple[int, ...] = ()
    tf32: bool = False  # fp32 operands may be rounded to TF32
    may_split_k: bool = True
    batch_invariant: bool = False  # a row's sums must not depend on M or on the batch
    gated: bool = False  # the two halves of B's columns make one output, half as wide
    flat: Layout | None = None  # B is stored so, and `b` is how it would lie once unpacked
    scales: tuple[Scale, Scale] | None = None  # of A and of B. Without them, 8-bit operands are int8 and `out` is int32
    fast_sums: bool = False  # fp8 sums may stay in the tensor core's own short format
    ragged: Literal["m", "k"] | None = None

    def __post_init__(self) -> None:
        if max(self.m, self.n, self.k, self.batch_count) > LARGEST_SIZE:
            raise ValueError(f"{self} is too large: M, N, K and the batch may each be at most {LARGEST_SIZE}")

    @classmethod
    def dense(cls, m: int, n: int, k: int, dtype: str = "bf16", layout: str = "nt", batch: int = 1) -> "Problem":
        """Contiguous operands. `layout` has a letter for each: `n` if it is row-major, `t` if it is transposed."""
        shape = (batch,) if batch > 1 else ()
        stored = "fp32" if dtype == "tf32" else dtype
        result = "int32" if dtype == "int8" else "bf16" if dtype in EIGHT_BIT else stored
        a, b = (
            Matrix.dense(stored, shape, rows, cols)
            if letter == "n"
            else Matrix.dense(stored, shape, cols, rows).transposed
            for letter, rows, cols in zip(layout, (m, k), (k, n), strict=True)
        )
        return cls(a, b, Matrix.dense(result, shape, m, n), shape, tf32=dtype == "tf32")

    def with_flat(self, layout: Layout | None) -> "Problem":
        if layout is None:
            return self
        unpacked = Matrix.dense(layout.dtype, (), layout.n, layout.k, layout.padded_k).transposed
        return replace(self, b=replace(unpacked, batch_strides=self.b.batch_strides), flat=layout)

    @cached_property
    def m(self) -> int:
        return self.a.rows

    @cached_property
    def n(self) -> int:
        return self.b.cols

    @cached_property
    def k(self) -> int:
        return self.a.cols

    @cached_property
    def dtype(self) -> str:
        return self.a.dtype

    @cached_property
    def precision(self) -> str:
        return "tf32" if self.tf32 else self.dtype

    @cached_property
    def exact_fp32(self) -> bool:
        return self.precision == "fp32"

    @property
    def splittable(self) -> bool:
        """Whether the policy may choose to split K."""
        return self.may_split_k and not self.batch_invariant and not self.ragged

    @property
    def block_scaled(self) -> bool:
        """Whether an operand's factors change along K."""
        return any(scale.depth_stride for scale in self.scales or ())

    @cached_property
    def promoted(self) -> bool:
        """Whether each block of K is multiplied apart and then added in fp32. Plain int8 sums may wrap around."""
        if not self.scales:
            return False
        outgrows = self.k >= _INT32_DEPTH if self.dtype == "int8" else not self.fast_sums
        return outgrows or self.block_scaled

    @cached_property
    def coded(self) -> Layout | None:
        """The layout of a flat B that needs decoding. A plain one is read where it lies."""
        return self.flat if self.flat and self.flat.format != "plain" else None

    @cached_property
    def halves(self) -> int:
        """How many of B's columns make one of the output's."""
        return 2 if self.gated else 1

    @cached_property
    def batch_count(self) -> int:
        return prod(self.batch)

    @property
    def flops(self) -> int:
        return 2 * (1 if self.ragged else self.batch_count) * self.m * self.n * self.k

    def bytes_of(self, matrix: Matrix) -> int:
        return prod(matrix.stored_batch(self.batch)) * matrix.rows * matrix.cols * matrix.itemsize

    @property
    def bytes(self) -> int:
        """The least traffic to memory: each operand read once and the output written once."""
        return self.bytes_of(self.a) + self.bytes_of(self.b) + self.bytes_of(self.out)

    def __str__(self) -> str:
        batch = f"{self.batch_count} x " if self.batch else ""
        layout = "".join("t" if matrix.column_major else "n" for matrix in (self.a, self.b))
        return f"{batch}{self.m}x{self.n}x{self.k} {self.precision} {layout}"
