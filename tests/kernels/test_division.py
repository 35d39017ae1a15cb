"""Division by a reciprocal is exact over all the sizes and tile numbers that a product may have."""

import random

import pytest
import torch
import triton
import triton.language as tl

from tritongemm.kernels.division import Divisor, divide, divisor

LARGEST = 2**31 - 1


@triton.jit
def divide_each(cases, results, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    by = Divisor(tl.load(cases + 4 * at + 1), tl.load(cases + 4 * at + 2), tl.load(cases + 4 * at + 3))
    quotient, remainder = divide(tl.load(cases + 4 * at), by)
    tl.store(results + 2 * at, quotient)
    tl.store(results + 2 * at + 1, remainder)


@pytest.mark.parametrize("bits", [range(16), range(16, 32)], ids=["small", "large"])
def test_dividends_beside_each_multiple(bits, device):
    rng = random.Random(0)
    sizes = [size for bit in bits for size in (2**bit - 1, 2**bit, 2**bit + 1, rng.randint(1, 2**bit))]
    pairs = [
        (min(max(multiple + step, 0), LARGEST), size)
        for size in (min(max(size, 1), LARGEST) for size in sizes)
        for multiple in (0, size, rng.randint(0, LARGEST // size) * size, LARGEST // size * size)
        for step in (-1, 0, 1, size - 1)
    ]
    cases = torch.tensor([(x, *divisor(size)) for x, size in pairs], dtype=torch.int32, device=device)
    results = cases.new_empty(len(pairs), 2)
    divide_each[(1,)](cases, results, len(pairs))
    assert results.tolist() == [list(divmod(*pair)) for pair in pairs]
