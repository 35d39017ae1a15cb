"""Division by a size that the host knows. A GPU's takes some twenty dependent instructions, and this takes two."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritongemm.policy.problem import cdiv


class Divisor(NamedTuple):
    """`reciprocal` is 2**shift / value, rounded up. Both are None where only the device knows the value."""

    value: Any
    reciprocal: Any
    shift: Any


def divisor(value: int) -> Divisor:
    """Exact for dividends from 0 to 2**31 - 1. The reciprocal's 32 bits are passed as a signed number."""
    shift = 31 + (value - 1).bit_length()
    return Divisor(value, cdiv(2**shift, value) - 2**32, shift)


@triton.jit
def divide(x: tl.tensor, by: Divisor) -> tuple[tl.tensor, tl.tensor]:
    """The quotient and the remainder."""
    if by.reciprocal is None:
        quotient = x // by.value
    else:
        product = x.to(tl.uint32).to(tl.uint64) * by.reciprocal.to(tl.uint32)
        quotient = (product >> by.shift.to(tl.uint32)).to(tl.int32)
    return quotient, x - quotient * by.value
