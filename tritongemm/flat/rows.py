"""A weight's codes in row-major order: what every other form is made from, a block of rows at a time."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from tritongemm.policy.flat import Layout
from tritongemm.policy.problem import cdiv

# Torch's temporaries are several times their block, so sixteen blocks keep them near the size of the weight.
_BLOCKS = 16
_LEAST_BLOCK = 2**18  # weights. Below this the launches take longer than the work


class Rows(NamedTuple):
    codes: Tensor  # int16 [rows, k], with `layout.bits` bits in each
    table: Tensor  # int32 [rows, layout.groups]
    outliers: Tensor  # int32 [count, 3]: the row in the whole weight, the column and the bits, in row-major order


def blocks_of(layout: Layout) -> Iterator[slice]:
    height = max(cdiv(layout.n, _BLOCKS), cdiv(_LEAST_BLOCK, max(layout.k, 1)))
    return (slice(top, min(top + height, layout.n)) for top in range(0, layout.n, height))
