"""Where a ragged product's groups lie. The offsets stay on the device, so each warp works it out for itself.

An offset counts as no less than those before it and no more than the whole size, so none leads out of bounds. Nothing
here makes a new tensor: the caller's `lanes` says how many groups are read at a time.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl


class Group(NamedTuple):
    """Group number `count`, one past the last, is what lies beyond the last offset."""

    number: Any
    start: Any
    end: Any
    first_band: Any  # a band is one row of tiles, and holds rows of one group only
    all_bands: Any


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def find_group(
    offsets: tl.tensor, count: tl.tensor, size: tl.tensor, wanted: tl.tensor, lanes: tl.tensor, BAND: tl.constexpr
) -> Group:
    """The group that holds band number `wanted`. With no `BAND` height, every group is one band."""
    number, start, end, first_band, bands, reached = wanted * 0, size * 0, size * 0, size * 0, size * 0, size * 0
    for first in range(0, count + 1, lanes.shape[0]):
        index = first + lanes
        before = tl.load(offsets + index - 1, (index > 0) & (index <= count), tl.where(index > 0, size, 0))
        starts = tl.associative_scan(tl.minimum(tl.maximum(before, reached), size), 0, _larger)
        ends = tl.minimum(tl.maximum(tl.load(offsets + index, index < count, size), starts), size)
        heights = tl.cdiv(ends - starts, BAND) if BAND else lanes * 0 + 1
        tops = bands + tl.cumsum(heights, 0) - heights
        begun = (tops <= wanted) & (index <= count)  # the last of these holds it, and all four values only rise
        number = tl.maximum(number, tl.max(tl.where(begun, index, 0), 0))
        start = tl.maximum(start, tl.max(tl.where(begun, starts, 0), 0))
        end = tl.maximum(end, tl.max(tl.where(begun, ends, 0), 0))
        first_band = tl.maximum(first_band, tl.max(tl.where(begun, tops, 0), 0))
        bands += tl.sum(heights, 0)
        reached = tl.max(ends, 0)
    return Group(number, start, end, first_band, bands)
