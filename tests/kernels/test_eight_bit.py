"""8-bit operands under forced configs, with a distinct factor in every place."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_accurate, assert_repeats, error, randn

import tritongemm as tg
from tests.kernels.test_schedules import case
from tritongemm import Config

E4M3, E5M2, INT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8
WHOLE, ROWS, STRIPS, BLOCKS = (None, None), (1, None), (1, 128), (128, 128)


def codes(rows, k, dtype, device):
    if dtype == INT8:
        return torch.randint(-128, 128, (rows, k), dtype=dtype, device=device)
    return torch.randn(rows, k, device=device).to(dtype)


def scaled(rows, k, dtype, block, device):
    """The codes, their factors, and the float64 values that they stand for."""
    height, depth = block[0] or rows, block[1] or k
    x, factors = codes(rows, k, dtype, device), torch.rand(-(-rows // height), -(-k // depth), device=device) + 0.5
    factors /= 64 if dtype == INT8 else 1
    return x, factors, x.double() * factors.repeat_interleave(height, 0).repeat_interleave(depth, 1)[:rows, :k]


@pytest.mark.parametrize(
    ("config", "dtypes", "blocks", "k"),
    [
        case(Config(64, 64, 128), (E4M3, E5M2), (STRIPS, BLOCKS), 333),
        case(Config(64, 64, 64, split_k=2), (INT8, INT8), (ROWS, ROWS), 400),
        case(Config(128, 256, 128, 4, 3, "paired"), (E4M3, E4M3), (STRIPS, BLOCKS), 400),
        case(Config(128, 256, 128, 4, 3, "paired", split_k=2), (E5M2, E4M3), (ROWS, ROWS), 333),
        case(Config(128, 96, 64, 8, 4, "cooperative"), (INT8, INT8), (STRIPS, STRIPS), 400),
        case(Config(128, 128, 128, 4, 3, "pingpong"), (INT8, INT8), (ROWS, ROWS), 400),
        case(Config(64, 64, 128, 4, 3, "cooperative"), (E4M3, E4M3), (WHOLE, WHOLE), 400),
        case(Config(16, 64, 256, 4, 3, "cooperative", 2, cluster=True, swap=True), (E4M3, E4M3), (STRIPS, BLOCKS), 656),
    ],
)
def test_every_factor_meets_its_own_codes(config, dtypes, blocks, k, device):
    for m, n in [(131, 296 if config.on_hopper else 136), *[(2315, 2568)] * (device.type == "cuda")]:
        (a, scale_a, x), (b, scale_b, w) = map(scaled, (m, n), (k, k), dtypes, blocks, (device, device))
        result = tg.scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=torch.float32, config=config)
        assert error(result, x @ w.T) < (1e-6 if INT8 in dtypes else 3e-4)  # the tensor core's own fp8 sum is short
    assert_repeats(lambda: tg.scaled_mm(a, b.T, scale_a, scale_b.T, out_dtype=torch.float32, config=config))


@pytest.mark.parametrize(
    ("config", "blocks"),
    [
        case(Config(32, 64, 128), (STRIPS, BLOCKS)),
        case(Config(128, 128, 128, 4, 3, "paired"), (STRIPS, BLOCKS)),
        case(Config(128, 256, 128, 4, 3, "paired"), (ROWS, ROWS)),
        case(Config(128, 256, 128, 4, 3, "paired", split_k=2), (ROWS, ROWS)),
    ],
)
def test_a_gated_layer(config, blocks, device):
    (a, scale_a, x), (b, scale_b, w) = (
        scaled(rows, 272, E4M3, block, device) for rows, block in zip((70, 400), blocks, strict=True)
    )
    bias = randn(400, device=device)
    gate, up = (x @ w.T + bias).chunk(2, -1)
    result = tg.scaled_mm(a, b.T, scale_a, scale_b.T, bias=bias, activation="swiglu", config=config)
    assert_accurate(result, F.silu(gate) * up)


@pytest.mark.parametrize(
    ("config", "transposed"),
    [
        case(Config(64, 64, 64, split_k=2), True),
        case(Config(128, 256, 128, 4, 3, "paired"), False),
        case(Config(64, 72, 128, 4, 3, "cooperative", split_k=3), True),
        case(Config(32, 64, 128, 4, 4, "cooperative", split_k=2, cluster=True, swap=True), False),
    ],
)
def test_integers_are_exact_past_what_fp32_holds(config, transposed, device):
    a, b = (codes(rows, 1392, INT8, device) | 120 for rows in (37, 136))
    a[0], b[0] = 127, 127
    a, b = (a.T.contiguous().T, b.T.contiguous()) if transposed else (a, b.T)
    assert torch.equal(tg.int_mm(a, b, config=config).double(), a.double() @ b.double())
