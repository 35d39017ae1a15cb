"""fp32 in bf16 pieces is fp32 over its whole range."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_accurate, assert_like_torch, randn

import tritongemm as tg
from tritongemm import Config
from tritongemm.policy import portions

FP32 = torch.float32
HOPPER = [
    Config(128, 128, 32, 4, 4, "paired"),
    Config(16, 64, 64, 4, 4, "cooperative", split_k=2, cluster=True, swap=True),
]
pytestmark = pytest.mark.parametrize(
    "config", [Config(64, 64, 64), *(pytest.param(each, marks=pytest.mark.hopper) for each in HOPPER)], ids=str
)


def any_finite(device, largest_exponent):
    """Random bit patterns, subnormals among them."""
    sign, exponent, fraction = (torch.randint(top, (72, 136)) for top in (2, largest_exponent + 1, 2**23))
    return (sign << 31 | exponent << 23 | fraction).to(torch.int32).view(FP32).to(device)


@pytest.mark.parametrize("largest_exponent", [20, 200, 254])
def test_the_identity_changes_no_bit(config, largest_exponent, device):
    x = any_finite(device, largest_exponent)
    assert torch.equal(tg.gemm(x, torch.eye(136, device=device), config=config), x)
    assert torch.equal(tg.gemm(torch.eye(72, device=device), x, config=config), x)


def test_integers_stay_exact(config, device):
    a, b = (torch.randint(-340, 341, shape, device=device) for shape in ((72, 136), (136, 72)))
    assert torch.equal(tg.gemm(a.float(), b.float(), config=config).double(), a.double() @ b.double())


@pytest.mark.parametrize(("left", "right"), [(1e-38, 1e30), (1e37, 1e-35), (1e18, 1e18), (1e-20, 1e-15)])
def test_extreme_scales_keep_their_precision(config, left, right, device):
    a, b = randn(72, 136, dtype=FP32, device=device) * left, randn(136, 72, dtype=FP32, device=device) * right
    assert_accurate(tg.gemm(a, b, config=config), a.double() @ b.double())


def test_infinities_and_nan_stay_in_their_rows_and_columns(config, device):
    a, b = randn(72, 136, dtype=FP32, device=device), randn(136, 72, dtype=FP32, device=device)
    clean = tg.gemm(a, b, config=config)
    a[3, 5], a[9, 100], b[7, 20] = torch.inf, torch.nan, -torch.inf
    result, exact = tg.gemm(a, b, config=config), (a.double() @ b.double()).float()
    finite = exact.isfinite()
    assert torch.equal(result[finite], clean[finite])
    torch.testing.assert_close(result[~finite], exact[~finite], equal_nan=True)


def test_values_too_large_for_the_pieces_meet_their_own_gate(config, device):
    x, weight = randn(72, 136, dtype=FP32, device=device) * 1e-35, randn(200, 136, dtype=FP32, device=device) * 1e34
    gate, up = (x.double() @ weight.double().T).chunk(2, -1)
    assert_accurate(tg.linear(x, weight, activation="swiglu", config=config), F.silu(gate) * up)


def test_a_long_sum_of_positive_values(config, device):
    a, b = torch.rand(64, 4096, device=device), torch.rand(4096, 64, device=device)
    assert_like_torch(tg.gemm(a, b, config=config), torch.matmul, a, b)


def test_a_product_whose_copies_pass_the_limit_runs_in_portions(config, device, monkeypatch):
    monkeypatch.setattr(portions, "MOST_COPIED", 2**18)
    size = 1040 if config.on_hopper else 24
    a, b = randn(2, size, 136, dtype=FP32, device=device), randn(2, 136, size, dtype=FP32, device=device)
    c, bias = randn(2, size, size, dtype=FP32, device=device), randn(size, dtype=FP32, device=device)
    assert_accurate(tg.gemm(a, b, c, bias=bias, config=config), a.double() @ b.double() + c + bias)
