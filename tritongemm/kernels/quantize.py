"""8-bit values and their scales from wider ones. A block's largest finite magnitude becomes the largest value."""

import triton
import triton.language as tl

from tritongemm.kernels import given_name, ptx
from tritongemm.kernels.epilogue import Strided, pointers

_SMALLEST_SCALE = tl.constexpr(2.0**-126)  # the smallest normal number, whose inverse is still finite
_ROUNDER = tl.constexpr(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits


@triton.jit
def _load(x: Strided, rows: tl.tensor, cols: tl.tensor, m: tl.tensor, k: tl.tensor) -> tl.tensor:
    return tl.load(pointers(x, (), rows, cols), (rows < m) & (cols < k), 0.0).to(tl.float32)


@triton.jit
def _magnitudes(values: tl.tensor, INTEGER: tl.constexpr) -> tl.tensor:
    """fp8 marks a value that is not finite as NaN. int8 cannot, so there it makes the scale infinite."""
    return tl.where(tl.abs(values) < float("inf"), tl.abs(values), float("inf") if INTEGER else 0.0)


@triton.jit
def _store(
    out: Strided,
    values: tl.tensor,
    inverse: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    INTEGER: tl.constexpr,
) -> None:
    if INTEGER:
        # `maximum` keeps the product and the sum from fusing into an fma, which would round ties unlike torch.
        values = tl.maximum(values * inverse, -127.0) + _ROUNDER
        values = tl.where(inverse > 0, values, _ROUNDER).to(tl.int32, bitcast=True)
    else:
        values = values * inverse + values * 0.0  # the cast would turn an infinity into the largest value
    tl.store(pointers(out, (), rows, cols), values.to(out.base.dtype.element_ty), (rows < m) & (cols < k))


@triton.jit(repr=given_name)
def largest_magnitudes(
    x: Strided,
    maxima: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    INTEGER: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    """The programs take the tiles in turn, and each stores the largest magnitude that it has met."""
    across = tl.cdiv(k, COLS)
    largest = tl.zeros((ROWS, COLS), tl.float32)
    if DEPENDENT:
        ptx.wait_for_earlier_kernels()
    for tile in range(tl.program_id(0), tl.cdiv(m, ROWS) * across, tl.num_programs(0)):
        rows = tile // across * ROWS + tl.arange(0, ROWS)[:, None]
        cols = tile % across * COLS + tl.arange(0, COLS)[None, :]
        largest = tl.maximum(largest, _magnitudes(_load(x, rows, cols, m, k), INTEGER))
    tl.store(maxima + tl.program_id(0), tl.max(largest))


@triton.jit(repr=given_name)
def quantize(
    x: Strided,
    out: Strided,
    scale: Strided,
    maxima: tl.tensor,
    count: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    MAXIMA: tl.constexpr,
    LONG_ROWS: tl.constexpr,
    ONE_SCALE: tl.constexpr,
    LARGEST: tl.constexpr,
    INTEGER: tl.constexpr,
    DEPENDENT: tl.constexpr,
    NAME: tl.constexpr,
) -> None:
    """Each program takes a tile, and gives each of its rows a scale, or the whole tile `ONE_SCALE`.

    With `LONG_ROWS` it takes all the tiles to the right too, and reads those twice. With `maxima`, `count` of them
    stand for the whole tensor.
    """
    across = 1 if LONG_ROWS else tl.cdiv(k, COLS)
    band, step = tl.program_id(0) // across, tl.program_id(0) % across
    rows = band * ROWS + tl.arange(0, ROWS)[:, None]
    cols = step * COLS + tl.arange(0, COLS)[None, :]
    if DEPENDENT:
        ptx.wait_for_earlier_kernels()
    values = _load(x, rows, cols, m, k)
    if maxima is not None:
        largest = tl.max(tl.load(maxima + tl.arange(0, MAXIMA), tl.arange(0, MAXIMA) < count, 0.0))
    else:
        magnitudes = _magnitudes(values, INTEGER)
        if LONG_ROWS:
            for first in range(COLS, k, COLS):
                magnitudes = tl.maximum(magnitudes, _magnitudes(_load(x, rows, first + cols, m, k), INTEGER))
        largest = tl.max(magnitudes) if ONE_SCALE else tl.max(magnitudes, 1, keep_dims=True)
    factor = tl.maximum(tl.div_rn(largest, LARGEST), _SMALLEST_SCALE)
    inverse = tl.div_rn(1.0, factor)
    _store(out, values, inverse, rows, cols, m, k, INTEGER)
    if LONG_ROWS:
        for first in range(COLS, k, COLS):
            _store(out, _load(x, rows, first + cols, m, k), inverse, rows, first + cols, m, k, INTEGER)
    if maxima is not None:
        tl.store(scale.base, factor, tl.program_id(0) == 0)
    elif ONE_SCALE:
        tl.store(pointers(scale, (), band, step), factor)
    else:
        tl.store(pointers(scale, (), rows, step), factor, rows < m)
