"""fp32 products on bf16 tensor cores.

Each value is cut into three bf16 pieces that add up to it exactly. Of the nine products of pieces, the six largest
carry all of fp32's precision. Values are first scaled up, so that even a subnormal's last piece is a normal bf16. What
then goes wrong (an infinity, NaN, a value over 2^104 or a sum over 2^80) always leaves a sum that is not finite, and
those sums are computed again without tensor cores.
"""

import triton
import triton.language as tl

from tritongemm.kernels.epilogue import Strided, pointers
from tritongemm.kernels.schedule import Tile, Tiling, Work, b_columns

SCALE = tl.constexpr(2.0**24)
UNSCALE = tl.constexpr(2.0**-48)


@triton.jit
def pieces(x: tl.tensor) -> tl.tuple:
    """Masks cut the bits, since conversions there and back run at an eighth of their rate."""
    x *= SCALE
    high = ((x.to(tl.int32, bitcast=True) + 0x8000) & -0x10000).to(tl.float32, bitcast=True)
    x -= high
    middle = (x.to(tl.int32, bitcast=True) & -0x10000).to(tl.float32, bitcast=True)
    return high.to(tl.bfloat16), middle.to(tl.bfloat16), (x - middle).to(tl.bfloat16)


@triton.constexpr_function
def piece_of(product: int, of_b: bool) -> int:
    """Which piece of A or B each product takes. The smallest come first, since the tensor core truncates its sum."""
    return ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))[product][of_b]


@triton.jit
def needs_mending(sums: tl.tensor) -> tl.tensor:
    poison = tl.sum(tl.sum(sums * 0.0, 1), 0)
    return poison != poison


@triton.jit
def exact_sums(
    a: Strided,
    b: Strided,
    work: Work,
    tile: Tile,
    down: tl.tensor,
    across: tl.tensor,
    first: tl.tensor,
    steps: tl.tensor,
    tiling: Tiling,
) -> tl.tensor:
    """In float64, without tensor cores."""
    rows = tile.row + down
    cols, inside = b_columns(work, tile, across, tiling)
    exact = ((down + across) * 0).to(tl.float64)
    for depth in range(first, tl.minimum(first + steps * tiling.k, tile.k_end)):
        x = tl.load(pointers(a, tile.at, rows, depth), rows < work.m)
        y = tl.load(pointers(b, tile.at, depth, cols), inside)
        exact += x.to(tl.float64) * y.to(tl.float64)
    return exact.to(tl.float32)


@triton.jit
def mend(sums: tl.tensor, exact: tl.tensor) -> tl.tensor:
    """Replace the sums that are not finite. The others keep their bits, whatever their neighbours hold."""
    return tl.where(tl.abs(sums) < float("inf"), sums, exact)
