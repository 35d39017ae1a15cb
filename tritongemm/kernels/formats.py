"""The flat formats. Each is a function that reads `DEPTH` columns of some stored rows, from a chunk on.

A row has eight words in each plane of a chunk. Words `2t` and `2t + 1` hold just what lane `t` of four gives to the
tensor core, so nothing moves between lanes. A word decodes to pairs of neighbours, which `weave` names by column.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.kernels.pairs import add, and_or, fma, halves, power_of_two, twice
from tritongemm.policy import flat

BAND, CHUNK, PLANE = tl.constexpr(flat.BAND), tl.constexpr(flat.CHUNK), tl.constexpr(flat.PLANE)
SIGNS = tl.constexpr(0x80008000)  # also a pair of negative zeros, which leave any product as it is


class Flat(NamedTuple):
    """A weight in `policy.flat.Layout`. The fields from `decode` on are constants."""

    words: Any
    chunks: Any
    groups: Any
    table_at: Any
    starts_at: Any  # None unless it has outliers
    outliers_at: Any
    decode: Any
    dtype: Any
    planes: Any
    group_size: Any
    row_scaled: Any  # what `decode` returns is yet to be multiplied by `row_scales`
    ragged: Any  # the last step reaches past K. Masks would add a fifth to int4's instructions, so others have none
    ptx: Any


@triton.jit
def band_of(weight: Flat, rows: tl.tensor) -> tl.tensor:
    return weight.words + (rows // BAND).to(tl.int64) * weight.chunks * (weight.planes * PLANE)


@triton.jit
def table_of(weight: Flat, rows: tl.tensor) -> tl.tensor:
    return weight.words + weight.table_at + (rows // BAND).to(tl.int64) * weight.groups * BAND + rows % BAND


@triton.jit
def row_scales(weight: Flat, rows: tl.tensor) -> tl.tensor:
    return tl.load(table_of(weight, rows)).to(tl.float32, bitcast=True)


@triton.jit
def load_inside(weight: Flat, source: tl.tensor, inside: tl.tensor) -> tl.tensor:
    if weight.ragged:
        return tl.load(source, inside, 0.0)
    else:
        return tl.load(source)


@triton.jit
def load_planes(weight: Flat, rows: tl.tensor, chunk: tl.tensor, DEPTH: tl.constexpr) -> tl.tuple:
    """Each plane's words, as `[row, DEPTH / 8]`: four lanes for each run of 32 columns."""
    ahead = tl.arange(0, DEPTH // CHUNK)[:, None, None]
    lines = (band_of(weight, rows) + rows % BAND * 8)[None, :, None] + tl.arange(0, 8)[None, None, :]
    source = lines + ahead * (weight.planes * PLANE) + chunk.to(tl.int64) * (weight.planes * PLANE)
    planes = ()  # type: tl.tuple
    for plane in tl.static_range(weight.planes):
        words = load_inside(weight, source + plane * PLANE, ahead < weight.chunks - chunk).to(tl.uint32, bitcast=True)
        words = words.reshape(DEPTH // CHUNK, rows.shape[0], 4, 2).permute(1, 0, 3, 2)
        planes += (words.reshape(rows.shape[0], DEPTH // 8),)
    return planes


@triton.jit
def weave(pairs: tl.tuple, DTYPE: tl.constexpr) -> tl.tensor:
    """Half `e` of lane `t`'s word in `pairs[j]` is column `8j + 2t + e` of its run."""
    low, high = halves(tl.join(tl.join(pairs[0], pairs[2]), tl.join(pairs[1], pairs[3])), DTYPE)
    values = tl.join(low, high).reshape(low.shape[0], pairs[0].numel // low.shape[0] // 4, 4, 4, 2)
    return values.permute(0, 1, 3, 2, 4).reshape(low.shape[0], values.numel // low.shape[0])


@triton.jit
def plain(weight: Flat, rows: tl.tensor, chunk: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """With nothing to decode, a chunk keeps its rows whole, and the tensor cores read them from shared memory."""
    cols = tl.arange(0, DEPTH)[None, :]
    lines = band_of(weight, rows).to(tl.pointer_type(weight.dtype)) + rows % BAND * CHUNK
    source = lines[:, None] + (cols // CHUNK * (BAND * CHUNK) + cols % CHUNK) + chunk.to(tl.int64) * (BAND * CHUNK)
    return load_inside(weight, source, cols // CHUNK < weight.chunks - chunk)


@triton.jit
def lossless(weight: Flat, rows: tl.tensor, chunk: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """A code is a bf16 whose top four exponent bits are zero. In three planes, those bits hold the fourth pair."""
    a, b, c = load_planes(weight, rows, chunk, DEPTH)
    d = a >> 11 & twice(0x000F) | b >> 7 & twice(0x00F0) | c >> 3 & twice(0x0700) | c << 1 & SIGNS
    codes = (a & twice(0x87FF), b & twice(0x87FF), c & twice(0x87FF), d)
    scales = row_scales(weight, rows).to(tl.uint32, bitcast=True)[:, None]
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        pairs += (fma(codes[j], scales | scales >> 16, SIGNS, weight.dtype, weight.ptx),)
    return weave(pairs, weight.dtype)


@triton.jit
def fp8(weight: Flat, rows: tl.tensor, chunk: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """An e4m3's bits, moved under the wider exponent, are its value times a power of two. Subnormals are too."""
    planes = load_planes(weight, rows, chunk, DEPTH)
    rebias: tl.constexpr = power_of_two(weight.dtype.exponent_bias - 7, weight.dtype)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        high = planes[j // 2] << 8 - j % 2 * 8
        small = and_or(high, SIGNS, (high & twice(0x7F00)) >> 11 - weight.dtype.fp_mantissa_width, weight.ptx)
        pairs += (fma(small, rebias, SIGNS, weight.dtype, weight.ptx),)
    return weave(pairs, weight.dtype)


@triton.jit
def int8(weight: Flat, rows: tl.tensor, chunk: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """Bits set in the mantissa of `unit` add their value to it. A byte is its low seven bits less its top bit."""
    planes = load_planes(weight, rows, chunk, DEPTH)
    unit: tl.constexpr = power_of_two(weight.dtype.fp_mantissa_width, weight.dtype)
    pairs = ()  # type: tl.tuple
    for j in tl.static_range(4):
        byte = planes[j // 2] >> j % 2 * 8
        low, top = and_or(byte, twice(0x7F), unit, weight.ptx), and_or(byte, twice(0x80), SIGNS | unit, weight.ptx)
        pairs += (add(low, top, weight.dtype, weight.ptx),)
    return weave(pairs, weight.dtype)


@triton.jit
def int4(weight: Flat, rows: tl.tensor, chunk: tl.tensor, DEPTH: tl.constexpr) -> tl.tensor:
    """`(q - zero) * scale`, rounded once: the zero point's whole part goes exactly, and its fraction joins the fma."""
    GROUPS: tl.constexpr = (DEPTH + weight.group_size - 1) // weight.group_size
    unit: tl.constexpr = power_of_two(weight.dtype.fp_mantissa_width, weight.dtype)
    words = load_planes(weight, rows, chunk, DEPTH)[0].reshape(rows.shape[0], GROUPS, DEPTH // 8 // GROUPS)
    group, ahead = chunk * CHUNK // weight.group_size, tl.arange(0, GROUPS)[:, None]
    source = table_of(weight, rows)[None, :] + ahead * BAND + group.to(tl.int64) * BAND
    table = load_inside(weight, source, ahead < weight.groups - group).to(tl.uint32, bitcast=True)
    table = table.permute(1, 0)[:, :, None]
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
            q, less = and_or(words >> 4 * j - 4, twice(0xF0), upper, weight.ptx), upper_offset
        else:
            q, less = and_or(words >> 4 * j, twice(0xF), unit, weight.ptx), offset
        steps = add(q, less, weight.dtype, weight.ptx)
        pairs += (fma(steps, scale, rest, weight.dtype, weight.ptx),)
    return weave(pairs, weight.dtype)


DECODERS = {"plain": plain, "lossless": lossless, "fp8": fp8, "int8": int8, "int4": int4}
