"""The flat formats. Each turns one word of each plane, and its word of the table, into four pairs of weights.

Word `4r + t` of a row holds just what lane `t` of four gives to the tensor core for run `r` of 32 columns, so nothing
moves between lanes. Nothing here makes a new tensor, so Gluon kernels call it too.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels import ptx
from tritongemm.kernels.pairs import add, and_or, fma, halves, power_of_two, twice
from tritongemm.policy import flat

CHUNK, WORD_COLUMNS = tl.constexpr(flat.CHUNK), tl.constexpr(flat.WORD_COLUMNS)
SIGNS = tl.constexpr(0x80008000)  # also a pair of negative zeros, which leave any product as it is


class Flat(NamedTuple):
    """A weight in `policy.flat.Layout`. The fields from `decode` on are constants."""

    words: Any
    row_words: Any
    plane_words: Any
    groups: Any
    table_at: Any
    side_lines: Any  # the cache lines from the table on
    starts_at: Any  # None unless it has outliers
    outliers_at: Any
    decode: Any
    dtype: Any
    planes: Any
    group_size: Any
    row_scaled: Any  # what `decode` returns is yet to be multiplied by the row's scale
    ptx: Any


@triton.jit
def table_pointers(weight: Flat, rows: tl.tensor, depth: tl.tensor) -> tl.tuple:
    """To the table's words for these rows and columns, and whether those exist."""
    if weight.group_size == 0:
        return weight.words + weight.table_at + rows, True
    else:
        group = depth // weight.group_size
        return weight.words + weight.table_at + rows.to(tl.int64) * weight.groups + group, group < weight.groups


@triton.jit
def load_table(weight: Flat, rows: tl.tensor, depth: tl.tensor) -> tl.tensor:
    """Past the last group, a scale of zero."""
    pointers, exists = table_pointers(weight, rows, depth)
    return tl.load(pointers, exists, 0).to(tl.uint32, bitcast=True)


@triton.jit
def prefetch_side(weight: Flat, lanes: tl.tensor) -> None:
    """Start this program's share of the table and the outliers toward the L2."""
    for first in range(tl.program_id(0) * lanes.shape[0], weight.side_lines, tl.num_programs(0) * lanes.shape[0]):
        lines = tl.minimum(first + lanes, weight.side_lines - 1)
        ptx.prefetch(weight.words + weight.table_at + lines.to(tl.int64) * 32)


@triton.jit
def decoded(weight: Flat, planes: tl.tuple, table: tl.tensor) -> tl.tensor:
    """The weights, as `[row, column]`. Half `e` of lane `t`'s word in pair `j` is column `8j + 2t + e` of its run."""
    pairs = weight.decode(weight, planes, table)
    low, high = halves(tl.join(tl.join(pairs[0], pairs[2]), tl.join(pairs[1], pairs[3])), weight.dtype)
    values = tl.join(low, high).reshape(low.shape[0], pairs[0].numel // low.shape[0] // 4, 4, 4, 2)
    return values.permute(0, 1, 3, 2, 4).reshape(low.shape[0], values.numel // low.shape[0])


@triton.jit
def lossless(weight: Flat, planes: tl.tuple, scales: tl.tensor) -> tl.tuple:
    """A code is a bf16 whose top four exponent bits are zero. In three planes, those bits hold the fourth pair."""
    a, b, c = planes
    d = a >> 11 & twice(0x000F) | b >> 7 & twice(0x00F0) | c >> 3 & twice(0x0700) | c << 1 & SIGNS
    codes = (a & twice(0x87FF), b & twice(0x87FF), c & twice(0x87FF), d)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        pairs += (fma(codes[j], scales | scales >> 16, SIGNS, weight.dtype, weight.ptx),)
    return pairs


@triton.jit
def fp8(weight: Flat, planes: tl.tuple, scales: tl.tensor) -> tl.tuple:
    """An e4m3's bits, moved under the wider exponent, are its value times a power of two. Subnormals are too."""
    rebias: tl.constexpr = power_of_two(weight.dtype.exponent_bias - 7, weight.dtype)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        high = planes[j // 2] << 8 - j % 2 * 8
        small = and_or(high, SIGNS, (high & twice(0x7F00)) >> 11 - weight.dtype.fp_mantissa_width, weight.ptx)
        pairs += (fma(small, rebias, SIGNS, weight.dtype, weight.ptx),)
    return pairs


@triton.jit
def int8(weight: Flat, planes: tl.tuple, scales: tl.tensor) -> tl.tuple:
    """Bits set in the mantissa of `unit` add their value to it. A byte is its low seven bits less its top bit."""
    unit: tl.constexpr = power_of_two(weight.dtype.fp_mantissa_width, weight.dtype)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        byte = planes[j // 2] >> j % 2 * 8
        low, top = and_or(byte, twice(0x7F), unit, weight.ptx), and_or(byte, twice(0x80), SIGNS | unit, weight.ptx)
        pairs += (add(low, top, weight.dtype, weight.ptx),)
    return pairs


@triton.jit
def int4(weight: Flat, planes: tl.tuple, table: tl.tensor) -> tl.tuple:
    """`(q - zero) * scale`, rounded once: the zero point's whole part goes exactly, and its fraction joins the fma."""
    unit: tl.constexpr = power_of_two(weight.dtype.fp_mantissa_width, weight.dtype)
    scale, zero = (table & 0xFFFF) * twice(1), (table >> 16) * twice(1)
    offset = add(zero ^ SIGNS, SIGNS | unit, weight.dtype, weight.ptx)  # rounds to -(unit + the whole part)
    minus_whole = add(offset, unit, weight.dtype, weight.ptx)
    fraction = add(zero, minus_whole, weight.dtype, weight.ptx)
    rest = fma(fraction ^ SIGNS, scale, SIGNS, weight.dtype, weight.ptx)
    # fp16's mantissa holds two nibbles, so one shift serves both. The upper one counts in a unit a sixteenth the size.
    upper: tl.constexpr = power_of_two(weight.dtype.fp_mantissa_width - 4, weight.dtype)
    upper_offset = add(minus_whole, SIGNS | upper, weight.dtype, weight.ptx)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        if weight.dtype.is_fp16() and j % 2 == 1:
            q, less = and_or(planes[0] >> 4 * j - 4, twice(0xF0), upper, weight.ptx), upper_offset
        else:
            q, less = and_or(planes[0] >> 4 * j, twice(0xF), unit, weight.ptx), offset
        steps = add(q, less, weight.dtype, weight.ptx)
        pairs += (fma(steps, scale, rest, weight.dtype, weight.ptx),)
    return pairs


@triton.jit
def int4_steps(weight: Flat, planes: tl.tuple, table: tl.tensor) -> tl.tuple:
    """`(q - zero) / 2^(mantissa - 1)`, where each group's product is scaled later. A nibble alone is a subnormal."""
    down: tl.constexpr = power_of_two(1 - weight.dtype.fp_mantissa_width, weight.dtype)
    offset = fma(table >> 16 | table & 0xFFFF0000, SIGNS | down, SIGNS, weight.dtype, weight.ptx)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        q = planes[0] >> j // 2 * 8 & twice(0xF << j % 2 * 4)
        pairs += (
            fma(
                q, power_of_two(weight.dtype.exponent_bias - j % 2 * 4, weight.dtype), offset, weight.dtype, weight.ptx
            ),
        )
    return pairs


DECODERS = {"lossless": lossless, "fp8": fp8, "int8": int8, "int4": int4}
