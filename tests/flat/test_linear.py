"""Products with flat weights. Shapes are shared between tests, so that a GPU compiles few kernels."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from ground_truth import OWN_DESCRIPTORS
from support import among_nans, assert_accurate, assert_like_torch, assert_repeats, error, on_our_kernels, randn

import tritongemm as tg
from tritongemm.policy.rules import MOST_FLAT_ROWS

N, K = 150, 328  # a ragged tile, a ragged chunk and a ragged group
FORMATS = [None, "lossless", "fp8", "int8", "int4"]
KINDS = [(format, torch.bfloat16) for format in FORMATS] + [(format, torch.float16) for format in FORMATS[2:]]


def packed(format, device, n=N, k=K, dtype=torch.bfloat16, **options):
    """A flat weight and what it stands for. One value in a hundred is far below the rest, and so a lossless outlier."""
    weight = torch.randn(n, k) * k**-0.5 * torch.where(torch.rand(n, k) < 0.01, 1e-7, 1)
    if format == "lossless":
        weight[::7, ::61] *= 1e6
        weight[::7] /= 1e5
    flat = tg.preshuffle(weight.to(device, dtype), format, **options)
    assert flat.format == format
    return flat, flat.unshuffle()


def slack(format):
    """A product may use a quantized weight's exact value, where the reference has it rounded to 16 bits."""
    return 1.6 if format in ("fp8", "int8", "int4") else 1.1


@triton.jit
def square(x):
    return x * x + tl.zeros_like(x)


@pytest.mark.parametrize(("format", "dtype"), KINDS)
def test_every_format(device, format, dtype):
    flat, weight = packed(format, device, dtype=dtype)
    x = among_nans(randn(13, K, dtype=dtype, device=device), pitch=K + 8)
    with on_our_kernels(calls=1):
        result = tg.linear(x, flat)
    assert_like_torch(result, F.linear, x, weight, slack=slack(format))


@pytest.mark.parametrize(("format", "dtype"), KINDS)
def test_one_hot_rows_read_back_each_weight_exactly(device, format, dtype):
    flat, weight = packed(format, device, dtype=dtype)
    picks = torch.eye(K, dtype=dtype, device=device)
    rows = 16 if device.type == "cuda" else K  # the kernel of the test above; the interpreter is faster on tall tiles
    assert torch.equal(torch.cat([tg.linear(part, flat) for part in picks.split(rows)]), weight.T)


@pytest.mark.parametrize("format", FORMATS)
def test_unpacking_gives_the_same_weight(device, format):
    flat, weight = packed(format, device)
    picks = torch.eye(K, dtype=weight.dtype, device=device)
    with on_our_kernels(calls=1):
        assert torch.equal(tg.linear(picks, flat, config=tg.Config(128, 64, 64)), weight.T)


def test_lossless_infinities_and_nan_stay_in_their_own_rows_and_columns(device):
    weight, x = randn(N, K, device=device), randn(4, K, device=device)
    weight[3, 5], weight[70, 300], weight[149, 9] = torch.inf, torch.nan, -torch.inf
    x[1, 7], x[2, 300] = torch.nan, torch.inf
    result, exact = tg.linear(x, tg.preshuffle(weight, "lossless")), x.double() @ weight.double().T
    rows, cols = [0, 1, 3], [0, 1, 71]
    torch.testing.assert_close(result[rows].double(), exact[rows], rtol=2**-7, atol=1e-3, equal_nan=True)
    assert torch.equal(result[2, cols].double(), exact[2, cols])


@pytest.mark.parametrize(("group_size", "dtype"), [(32, torch.bfloat16), (64, torch.float16), (128, torch.bfloat16)])
def test_zero_points_need_not_be_whole(device, group_size, dtype):
    group = torch.arange(K) // group_size
    q, scales = torch.randint(0, 16, (N, K)), (torch.rand(N, group[-1] + 1) + 1).to(dtype)
    zeros, picks = torch.rand_like(scales) * 18 - 1, torch.eye(K, dtype=dtype)[3::21]
    flat = tg.FlatB.from_quantized(q, scales, zeros, group_size).to(device)
    exact = picks.double() @ ((q - zeros.double()[:, group]) * scales[:, group]).T
    picks = picks.to(device).contiguous()
    assert_accurate(tg.linear(picks, flat).cpu(), exact, slack=slack("int4"))
    assert_accurate(tg.linear(picks, flat, config=tg.Config(16, 64, 64, flat_b=True)).cpu(), exact)  # rounded once


def test_padding_adds_nothing_where_code_zero_would_overflow(device):
    q, scales = torch.full((N, K), 15), torch.full((N, 3), 6e4).half()
    flat = tg.FlatB.from_quantized(q, scales, torch.full((N, 3), 15), 128).to(device)
    assert not tg.linear(randn(2, K, dtype=torch.float16, device=device), flat).any()


@pytest.mark.parametrize(
    "config",
    [
        tg.Config(16, 64, 256, split_k=2, flat_b=True),
        tg.Config(32, 128, 64, num_stages=4, split_k=4, flat_b=True),
        tg.Config(16, 32, 32, flat_b=True),  # too shallow for a chunk, so the dense kernel runs it
        OWN_DESCRIPTORS[-1],
    ],
    ids=str,
)
def test_one_packed_weight_serves_every_config(device, config):
    flat, weight = packed("lossless", device)
    x = randn(40, K, device=device)
    assert_like_torch(tg.linear(x, flat, config=config), F.linear, x, weight)


def on_hopper(*sizes, **options):
    return tg.Config(*sizes, swap=True, flat_b=True, **options)


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("format", "group_size", "config", "gated"),
    [
        ("int4", 32, on_hopper(16, 64, 128, 4, 2, "cooperative", split_k=2, cluster=True), False),
        ("int4", 128, on_hopper(24, 128, 256, 8, 2, "cooperative", split_k=2, cluster=True), False),
        ("int4", 64, on_hopper(16, 128, 128, 4, 2, "cooperative"), True),
        ("int4", 128, on_hopper(48, 128, 64, 4, 3, "paired", split_k=3), False),
        ("lossless", 128, on_hopper(24, 128, 128, 4, 2, "paired", split_k=2, cluster=True), False),
        ("int8", 128, on_hopper(24, 256, 64, 4, 3, "paired"), False),
        ("lossless", 128, on_hopper(16, 128, 128, 4, 2, "cooperative"), True),
        ("fp8", 128, on_hopper(32, 256, 64, 8, 3, "cooperative", split_k=2, cluster=True), True),
        ("int8", 128, on_hopper(16, 64, 256, 4, 3, "cooperative"), True),
        ("int4", 128, on_hopper(16, 64, 256, 4, 3, "cooperative", split_k=2, cluster=True), True),
        ("int4", 32, on_hopper(128, 128, 64, 4, 3, "paired", split_k=3), True),
        ("lossless", 128, on_hopper(32, 128, 128, 4, 3, "paired"), True),
        ("int4", 128, on_hopper(16, 64, 256, 8, 2, "sliced", split_k=2, cluster=True), False),
        ("int4", 32, on_hopper(8, 64, 256, 4, 2, "sliced"), True),
        ("int4", 64, on_hopper(32, 32, 512, 4, 2, "sliced"), False),
        ("lossless", 128, on_hopper(16, 32, 256, 4, 2, "sliced", split_k=2), True),
        ("int8", 128, on_hopper(16, 128, 128, 8, 3, "sliced"), True),
        ("fp8", 128, on_hopper(8, 16, 256, 4, 2, "sliced"), False),
    ],
    ids=str,
)
def test_hoppers_schedules_decode_it(device, format, group_size, config, gated):
    flat, weight = packed(format, device, group_size=group_size)
    x, bias = among_nans(randn(53, K, device=device), pitch=K + 8), randn(N, device=device)

    def layer(x, weight, bias):
        y = F.linear(x, weight, bias)
        return F.silu(y[:, : N // 2]) * y[:, N // 2 :] if gated else y

    result = tg.linear(x, flat, bias, activation="swiglu" if gated else None, config=config)
    assert_like_torch(result, layer, x, weight, bias, slack=slack(format))
    assert_repeats(lambda: tg.linear(x, flat, bias, activation="swiglu" if gated else None, config=config))


@pytest.mark.gpu
@pytest.mark.parametrize("config", [None, tg.Config(128, 128, 64, 4, 4, flat_b=True)], ids=str)
def test_a_busy_gpu_decodes_no_step_over_one_that_still_runs(device, config):
    flat, weight = packed("int8", device, 14336, 4096)
    x = randn(512, 4096, device=device)
    assert_like_torch(tg.linear(x, flat, config=config), F.linear, x, weight, slack=slack("int8"))


@pytest.mark.parametrize(("format", "parts"), [("lossless", 1), ("int8", 2)])
def test_the_whole_epilogue_on_a_batch_that_cannot_fold(device, format, parts):
    flat, weight = packed(format, device)
    x, bias, residual = (randn(*shape, device=device) for shape in ((9, 2, K), (N,), (9, N // 2)))

    def layer(x, weight, bias, residual):
        gate, up = F.linear(x, weight, bias).chunk(2, -1)
        return F.silu(gate) * up + residual

    config = tg.Config(16, 64, 128, split_k=parts, flat_b=True)
    result = tg.linear(x.transpose(0, 1), flat, bias, activation="swiglu", residual=residual, config=config)
    assert_like_torch(result, layer, x.transpose(0, 1), weight, bias, residual, slack=slack(format))


def test_a_users_activation_in_fp32_with_whole_steps(device):
    flat, weight = packed("int4", device, k=512)
    x = randn(512, device=device)
    result = tg.linear(x, flat, activation=square, out_dtype=torch.float32)
    assert result.dtype == torch.float32
    assert error(result, (weight.double() @ x.double()).square()) < 1e-5


def test_empty_sizes(device):
    bias = randn(N, device=device)
    assert tg.linear(randn(0, K, device=device), packed(None, device)[0]).shape == (0, N)
    assert tg.linear(randn(3, K, device=device), tg.preshuffle(randn(0, K, device=device))).shape == (3, 0)
    no_depth = tg.preshuffle(randn(N, 0, device=device), "int8")
    assert torch.equal(tg.linear(randn(3, 0, device=device), no_depth, bias), bias.expand(3, N))


def test_batch_invariance_holds_past_the_size_that_would_unpack(device):
    flat, _ = packed("lossless", device)
    x = randn(MOST_FLAT_ROWS + 1, K, device=device)
    tg.set_batch_invariant(True)
    try:
        assert torch.equal(tg.linear(x, flat)[5:8], tg.linear(x[5:8], flat))
    finally:
        tg.set_batch_invariant(False)


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_reach_the_input_the_bias_and_the_residual(device, compiled):
    flat, weight = packed("int4", device)
    inputs = [randn(*shape, device=device, grad=True) for shape in ((2, 6, K), (N,), (2, 6, N))]
    grad = randn(2, 6, N, device=device)

    def ours(x, bias, residual):
        return tg.linear(x, flat, bias, activation="gelu", residual=residual)

    def torchs(x, bias, residual):
        return F.gelu(F.linear(x, weight.to(x.dtype), bias)) + residual

    def gradients(function, inputs):
        return torch.autograd.grad(function(*inputs), inputs, grad.to(inputs[0].dtype))

    run = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager") if compiled else ours
    exact = gradients(torchs, [each.double() for each in inputs])
    for each in zip(gradients(run, inputs), exact, gradients(torchs, inputs), strict=True):
        assert_accurate(*each, slack=1.2)


def test_the_operators_agree_with_their_fakes(device):
    flat, _ = packed("int4", device)
    x, checks = randn(3, K, device=device, grad=True), ("test_schema", "test_autograd_registration", "test_faketensor")
    product = (x, flat.words, None, None, None, None, None, False, *flat.layout)
    for name, arguments in (("flat_linear", product), ("unpack", (flat.words, *flat.layout))):
        outcome = torch.library.opcheck(getattr(torch.ops.tritongemm, name), arguments, test_utils=checks)
        assert set(outcome.values()) == {"SUCCESS"}


def test_torch_func_and_a_bias_of_many_rows(device):
    flat, weight = packed(None, device)
    x, bias = randn(5, K, device=device), randn(5, N, device=device)
    assert_like_torch(torch.vmap(lambda row: tg.linear(row, flat))(x), F.linear, x, weight)
    assert_like_torch(tg.linear(x, flat, bias), F.linear, x, weight, bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(device, dtype):
    flat, weight = packed(None, device)
    x = torch.randn(5, K, device=device)
    with torch.autocast(device.type, dtype):
        result = tg.linear(x, flat)
    assert_like_torch(result, F.linear, x.to(dtype), weight.to(dtype))


def test_bad_calls_name_their_cause(device):
    flat, _ = packed("int8", device)
    x = randn(2, K, device=device)
    for kind, message, input, options in (
        (RuntimeError, f"K = {K}", x[:, 1:], {}),
        (RuntimeError, "dtype", x.half(), {}),
        (RuntimeError, "dtype", x.double().requires_grad_(), {}),
        (RuntimeError, "device", x.to("meta"), {}),
        (RuntimeError, "bias", x, {"bias": x[0]}),
        (TypeError, "tensors", None, {}),
        (TypeError, "tensors", x, {"bias": 1.0}),
        (ValueError, "activation", x, {"activation": ["relu"]}),
        (tg.ConfigError, "block_n", x, {"config": tg.Config(16, 48, 64)}),
    ):
        with pytest.raises(kind, match=message):
            tg.linear(input, flat, **options)
    with pytest.raises(TypeError, match="FlatB"):
        tg.matmul(x, flat)


@pytest.mark.gpu
def test_a_graph_captures_the_first_call_and_sees_a_weight_written_just_before(device):
    (first, _), (second, weight) = (packed("int4", device, 4096, 4096) for _ in range(2))
    x, graph = randn(16, 4096, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        first.words.copy_(second.words)
        result = tg.linear(x, first)
    graph.replay()
    assert_like_torch(result, F.linear, x, weight, slack=slack("int4"))
    assert torch.equal(result, tg.linear(x, second))
