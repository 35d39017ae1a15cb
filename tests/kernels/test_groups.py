"""Ragged products under forced configs: a tile must neither read nor write across the end of its group."""

from itertools import accumulate, pairwise

import pytest
import torch
from support import assert_accurate, assert_repeats, randn

import tritongemm as tg
from tests.kernels.test_schedules import BF16, FP32, HALF, case, operands
from tritongemm import Config

CONFIGS = [
    case(Config(32, 64, 64), BF16, 72),
    case(Config(128, 128, 64, 4, 3, "paired"), BF16, 136),
    case(Config(64, 64, 64, 4, 3, "pingpong"), HALF, 75),
    case(Config(16, 64, 64, 4, 3, "cooperative", swap=True), BF16, 72),
    case(Config(64, 32, 32, 4, 3, "cooperative"), FP32, 40),
]
ROWS = 230
OFFSETS = [17, 17, 160, 20, -5, 203]  # an empty group, two offsets that fall, and rows that no group has


def spans(offsets, size):
    return list(pairwise(accumulate([0, *offsets], lambda reached, end: min(max(reached, end), size))))


@pytest.mark.parametrize("layout", ["nt", "tn"])
@pytest.mark.parametrize(("config", "dtype", "n"), CONFIGS)
def test_groups_of_rows(config, dtype, n, layout, device):
    a, b = operands(ROWS, n, 100, dtype, layout, device, batch=(len(OFFSETS),))
    a, exact = a[0], torch.zeros(ROWS, n, dtype=torch.float64, device=device)
    for expert, (start, end) in zip(b, spans(OFFSETS, ROWS), strict=True):
        exact[start:end] = a[start:end].double() @ expert.double()
    a[OFFSETS[-1] :], b[1], b[3] = torch.nan, torch.nan, torch.nan
    offs = torch.tensor(OFFSETS, device=device).int()
    assert_accurate(tg.grouped_mm(a, b, offs, config=config), exact)
    assert_repeats(lambda: tg.grouped_mm(a, b, offs, config=config))


@pytest.mark.parametrize("layout", ["nt", "tn"])
@pytest.mark.parametrize(("config", "dtype", "n"), CONFIGS)
def test_groups_of_k(config, dtype, n, layout, device):
    a, b = operands(70, n, ROWS, dtype, layout, device)
    exact = torch.stack([a[:, start:end].double() @ b[start:end].double() for start, end in spans(OFFSETS, ROWS)])
    a[:, OFFSETS[-1] :], b[OFFSETS[-1] :] = torch.nan, torch.nan
    assert_accurate(tg.grouped_mm(a, b, torch.tensor(OFFSETS, device=device).int(), config=config), exact)


@pytest.mark.parametrize("config", [case(Config(16, 16, 16)), case(Config(64, 16, 16, 4, 3, "cooperative"))])
def test_more_groups_than_one_pass_reads(config, device):
    offsets = [0] * 100 + [3] * 27 + [5, 9, 2] + [9] * 127 + [10**9]
    a, b = randn(12, 16, device=device), randn(len(offsets), 16, 16, device=device)
    exact = torch.cat([a[start:end].double() @ b[at].double() for at, (start, end) in enumerate(spans(offsets, 12))])
    assert_accurate(tg.grouped_mm(a, b, torch.tensor(offsets, device=device).int(), config=config), exact)
