"""Every schedule, forced by a config, on sizes that are no multiple of anything."""

import pytest
import torch
import torch.nn.functional as F
from support import among_nans, assert_accurate, assert_like_torch, assert_repeats, error, nans, randn

import tritongemm as tg
from tritongemm import Config, ConfigError

HALF, BF16, FP32 = torch.float16, torch.bfloat16, torch.float32


def case(config, *rest):
    marks = [pytest.mark.hopper] if config.on_hopper else []
    return pytest.param(config, *rest, marks=marks, id=", ".join(map(str, (config, *rest))))


def operands(m, n, k, dtype, layout, device, batch=(), misaligned=False):
    """Both lie among NaN, so that a read past an edge shows."""

    def stored(rows, cols, letter):
        shape = (rows, cols) if letter == "n" else (cols, rows)
        pitch = shape[1] + 3 if misaligned else shape[1] // 8 * 8 + 16
        x = among_nans(randn(*batch, *shape, dtype=dtype, device=device), 1 if misaligned else 8, pitch)
        return x if letter == "n" else x.mT

    return stored(m, k, layout[0]), stored(k, n, layout[1])


SCHEDULES = [
    case(Config(64, 64, 64), BF16, "nt", False),
    case(Config(64, 128, 32, split_k=3), HALF, "tn", True),
    case(Config(64, 64, 64, split_k=2, split_tail=True), FP32, "nn", True),
    case(Config(128, 256, 64, 8, 4, "cooperative"), BF16, "nt", False),
    case(Config(128, 192, 64, 8, 4, "cooperative", split_k=3), HALF, "tn", True),
    case(Config(64, 72, 32, 4, 5, "cooperative", split_k=3, cluster=True), BF16, "nn", False),
    case(Config(64, 24, 128, 4, 2, "cooperative"), BF16, "nn", False),
    case(Config(8, 64, 128, 4, 2, "cooperative", swap=True), BF16, "tt", False),
    case(Config(16, 64, 128, 4, 4, "cooperative", split_k=2, cluster=True, swap=True), HALF, "nt", True),
    case(Config(32, 128, 64, 4, 3, "cooperative", split_k=5, swap=True), BF16, "tt", False),
    case(Config(64, 64, 64, 4, 3, "pingpong", split_k=2, split_tail=True), BF16, "nn", False),
    case(Config(128, 128, 64, 4, 5, "pingpong"), HALF, "nt", True),
    case(Config(128, 256, 64, 4, 4, "paired"), BF16, "tn", False),
    case(Config(128, 96, 64, 4, 4, "paired", split_k=2, cluster=True, store_buffers=3), HALF, "tn", False),
    case(Config(160, 128, 64, 4, 4, "paired", swap=True), BF16, "nt", False),
    case(Config(16, 32, 128, 4, 2, "sliced", swap=True), BF16, "nt", False),
    case(Config(8, 16, 128, 8, 3, "sliced", split_k=2, cluster=True, swap=True), HALF, "nn", True),
    case(Config(32, 64, 64, 4, 3, "sliced", split_k=3, swap=True), BF16, "tt", False),
    case(Config(128, 128, 32, 4, 4, "paired", split_k=3, cluster=True), FP32, "nn", False),
    case(Config(64, 128, 64, 4, 3, "paired", split_k=2, swap=True), FP32, "tn", True),
    case(Config(16, 64, 64, 4, 4, "cooperative", split_k=3, cluster=True, swap=True), FP32, "nt", False),
]


@pytest.mark.parametrize(("config", "dtype", "layout", "misaligned"), SCHEDULES)
def test_each_element_is_right_and_nothing_else_is_written(config, dtype, layout, misaligned, device):
    # On a GPU the second size gives each program several tiles.
    for m, n, k in [(131, 200, 333), *[(2315, 2568, 333)] * (device.type == "cuda")]:
        a, b = operands(m, n - misaligned, k, dtype, layout, device, misaligned=misaligned)
        canvas = nans(m + 2, n + 16 - misaligned, dtype=dtype, device=device)
        out = canvas[1:-1, 8:-8]
        tg.gemm(a, b, out=out, config=config)
        assert_like_torch(out, torch.matmul, a, b)
        assert canvas.isnan().sum() == canvas.numel() - out.numel()


@pytest.mark.gpu
@pytest.mark.parametrize(("config", "dtype", "layout", "misaligned"), SCHEDULES)
def test_repeats_beside_a_competing_stream_give_the_same_bits(config, dtype, layout, misaligned, device):
    a, b = operands(1315, 1568 - misaligned, 333, dtype, layout, device, misaligned=misaligned)
    assert_repeats(lambda: tg.gemm(a, b, config=config))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [256, 1001])
def test_a_dependent_launch_waits_for_the_product_before_it(n, device):
    """Each product reads the last one's output as both operands, in memory that the allocator has just recycled."""
    shift = torch.eye(n, dtype=BF16, device=device).roll(1, 0)

    def powers():
        x = shift
        for _ in range(40):
            x = tg.matmul(x, x)
        return x

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = powers()
    graph.replay()
    expected = torch.eye(n, dtype=BF16, device=device).roll(pow(2, 40, n), 0)
    assert torch.equal(replayed, expected)
    assert torch.equal(powers(), expected)


@pytest.mark.parametrize(
    ("config", "dtype"),
    [
        case(Config(32, 32, 32, split_k=2), BF16),
        case(Config(64, 64, 64, 4, 4, "pingpong"), BF16),
        case(Config(128, 64, 32, 4, 4, "paired"), FP32),
    ],
)
def test_batches_with_broadcast_operands(config, dtype, device):
    a, _ = operands(37, 40, 75, dtype, "nn", device, batch=(2, 1), misaligned=True)
    _, b = operands(37, 40, 75, dtype, "nt", device, batch=(3,))
    assert_like_torch(tg.gemm(a, b, config=config), torch.matmul, a, b)


@pytest.mark.parametrize(
    ("config", "dtype", "size"),
    [
        (Config(4, 4, 4, schedule="stacked", stack=32), FP32, (3, 3, 3)),
        (Config(3, 5, 7, schedule="stacked", stack=34), FP32, (3, 5, 6)),
        (Config(2, 8, 4, schedule="stacked", stack=16), BF16, (2, 8, 4)),
        (Config(16, 32, 16, schedule="stacked", stack=4), HALF, (11, 24, 16)),
    ],
    ids=str,
)
def test_stacks_of_tiny_matrices(config, dtype, size, device):
    a, b = operands(*size, dtype, "nt", device, batch=(77,))
    addend = randn(77, *size[:2], dtype=dtype, device=device)
    assert_accurate(tg.gemm(a, b, addend, config=config), a.double() @ b.double() + addend)


@pytest.mark.parametrize(
    ("config", "dtype", "n"),
    [
        case(Config(64, 64, 64), BF16, 200),
        case(Config(64, 64, 64, split_k=2), HALF, 202),
        case(Config(128, 128, 64, 4, 4, "pingpong"), BF16, 208),
        case(Config(128, 256, 64, 8, 3, "cooperative", split_k=2), BF16, 402),
        case(Config(16, 128, 64, 4, 4, "cooperative", swap=True), HALF, 208),
        case(Config(16, 128, 64, 4, 4, "cooperative", split_k=2, cluster=True, swap=True), HALF, 208),
        case(Config(48, 128, 64, 4, 4, "paired", split_k=2, cluster=True, swap=True), BF16, 202),
        case(Config(24, 128, 64, 4, 4, "cooperative", split_k=2, swap=True), BF16, 208),
        case(Config(128, 128, 32, 4, 4, "paired"), FP32, 208),
        case(Config(64, 128, 32, 4, 4, "paired", swap=True), FP32, 208),
        case(Config(64, 128, 32, 4, 4, "paired", split_k=2, cluster=True, swap=True), FP32, 202),
        case(Config(16, 64, 64, 4, 4, "cooperative", split_k=2, swap=True), FP32, 202),
    ],
)
def test_a_gated_layer_and_its_gradient(config, dtype, n, device):
    x, weight = operands(70, n, 130, dtype, "nt", device)
    bias, residual = randn(n, dtype=dtype, device=device, grad=True), randn(70, n // 2, dtype=dtype, device=device)
    result = tg.linear(x, weight.T, bias, activation="swiglu", residual=residual, config=config)
    exact_bias = bias.detach().double().requires_grad_()
    gate, up = (x.double() @ weight.double() + exact_bias).chunk(2, -1)
    exact = F.silu(gate) * up + residual
    assert_accurate(result, exact)
    (result.sum() + exact.sum()).backward()
    assert error(bias.grad, exact_bias.grad) < 3 * torch.finfo(dtype).eps


@pytest.mark.parametrize("config", [case(Config(32, 32, 32)), case(Config(128, 128, 64, 4, 4, "pingpong"))])
def test_every_part_of_the_epilogue_at_once(config, device):
    a, b = operands(70, 88, 130, BF16, "nn", device)
    c, bias = randn(70, 88, device=device), randn(88, device=device)
    result = tg.gemm(a, b, c, alpha=0.25, beta=-2, bias=bias, activation="relu", out_dtype=FP32, config=config)
    assert error(result, F.relu(0.25 * a.double() @ b.double() - 2 * c.double() + bias)) < 1e-6


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("config", "layout"),
    [
        case(Config(64, 64, 32), "nn"),
        case(Config(128, 128, 32, 4, 4, "pingpong"), "tn"),
        case(Config(192, 128, 32, 4, 4, "paired", swap=True), "nn"),
    ],
)
def test_tf32_rounds_its_operands(config, layout, device):
    a, b = operands(300, 264, 333, FP32, layout, device)
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    try:
        result = tg.gemm(a, b, config=config)
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
    assert 1e-4 < error(result, a.double() @ b.double()) < 3.1e-4  # truncating gives 8e-4


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (Config(48, 64, 64), "block_m must be a power of two"),
        (Config(256, 256, 64, num_warps=2), "use more warps"),
        (Config(128, 128, 256, num_stages=8), "shared memory"),
        (Config(64, 64, 64, swap=True), "only the Hopper schedules swap"),
        (Config(4, 4, 4, schedule="stacked", stack=8), "holds whole matrices"),
    ],
    ids=str,
)
def test_a_config_that_cannot_run_is_refused(config, reason, device):
    with pytest.raises(ConfigError, match=reason):
        tg.gemm(randn(64, 64, device=device), randn(64, 64, device=device), config=config)


@pytest.mark.hopper
def test_an_addend_gives_the_same_bits_whether_it_is_loaded_before_the_mainloop_or_after(device):
    (a, b), c = operands(128, 128, 64, BF16, "nt", device), randn(128, 128, device=device)
    early, late = (
        tg.gemm(a, b, c, alpha=0.3, beta=0.7, out_dtype=FP32, config=config)
        for config in (Config(64, 64, 64, 4, 3, "cooperative"), Config(128, 128, 64, 4, 3, "pingpong"))
    )
    assert torch.equal(early, late)


@pytest.mark.parametrize("m", [1, 20])
@pytest.mark.parametrize(
    "config",
    [
        case(Config(16, 64, 64)),
        *(case(Config(16, 64, 64, 4, 3, each, swap=True)) for each in ("cooperative", "sliced")),
    ],
)
def test_an_out_that_is_the_addend_is_added_once(config, m, device):
    """The last tile overlaps its neighbour, and runs in a later wave."""
    n = 64 * (torch.cuda.get_device_properties(device).multi_processor_count * 3 if device.type == "cuda" else 15) + 8
    (a, b), c = operands(m, n, 64, BF16, "nt", device), randn(m, 2 * n, device=device)[:, ::2]
    exact = c.double() + a.double() @ b.double()
    assert_accurate(tg.gemm(a, b, c, out=c, config=config), exact)


def test_an_alpha_of_zero_drops_the_product_with_its_nan(device):
    a, c = nans(16, 16, device=device), randn(16, 16, device=device)
    assert torch.equal(tg.addmm(c, a, a, alpha=0), c)
