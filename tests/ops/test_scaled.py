"""`scaled_mm` and `int_mm`. Most inputs are small whole numbers, so that a wrong scale cannot hide in a tolerance."""

import itertools

import pytest
import torch
import triton
import triton.language as tl
from support import (
    assert_accurate,
    assert_same,
    dequantized,
    error,
    integers,
    on_our_kernels,
    randn,
    skip_without_fp8,
    whole_scale,
)
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import tritongemm as tg
from tritongemm.ops import scaled, scales
from tritongemm.ops.reference import activate
from tritongemm.policy import target_named
from tritongemm.policy.problem import ACTIVATIONS, Scale

E4M3, E5M2, INT8, FP32 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.float32


@pytest.fixture
def case(device):
    """Makes the four tensors of a call, and their product in float64."""

    def case(m=24, n=40, k=160, blocks=("row", "row"), dtypes=(E4M3, E4M3)):
        if INT8 not in dtypes:
            skip_without_fp8(device)
        a, b = (integers(rows, k, dtype=dtype, device=device) for rows, dtype in zip((m, n), dtypes, strict=True))
        scale_a, scale_b = (whole_scale(block, rows, k, device) for block, rows in zip(blocks, (m, n), strict=True))
        exact = dequantized(a, scale_a, blocks[0]) @ dequantized(b, scale_b, blocks[1]).T
        return [a, b.T, scale_a, scale_b.T], exact

    return case


@pytest.mark.parametrize("blocks", list(itertools.product(scales.BLOCKS, repeat=2)), ids=" by ".join)
def test_any_two_modes_go_together(case, blocks):
    tensors, exact = case(131, 137, 261, blocks)
    with on_our_kernels(1):
        assert_same(tg.scaled_mm(*tensors, out_dtype=FP32), exact.float())


@pytest.mark.parametrize("dtypes", [(E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2), (INT8, INT8)], ids=str)
@pytest.mark.parametrize("blocks", [("row", "tensor"), ("1x128", "128x128")], ids=" by ".join)
def test_every_pair_of_dtypes(case, dtypes, blocks):
    tensors, exact = case(blocks=blocks, dtypes=dtypes)
    assert_same(tg.scaled_mm(*tensors), exact.bfloat16())


def stepped(x):
    return torch.stack((x, x), -1)[..., 1]


LAYOUTS = {
    "row-major": torch.Tensor.contiguous,
    "column-major": lambda x: x.T.contiguous().T,
    "one element in": lambda x: torch.cat((x.flatten()[:1], x.flatten()))[1:].view(x.shape),
    "stepped": stepped,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_operands_and_scales_take_any_strides_after_a_plan_was_cached(case, layout):
    tensors, exact = case(20, 144, 272, ("1x128", "128x128"))
    tg.scaled_mm(*tensors, out_dtype=FP32)
    assert_same(tg.scaled_mm(*map(LAYOUTS[layout], tensors), out_dtype=FP32), exact.float())


def test_expanded_scales_and_single_ones_of_any_rank(case):
    (a, b, scale_a, scale_b), exact = case(blocks=("tensor", "tensor"))
    for left, right in [(scale_a[0, 0], scale_b[0]), (scale_a.expand(24, 2), scale_b.expand(1, 40))]:
        assert_same(tg.scaled_mm(a, b, left, right), exact.bfloat16())


@pytest.mark.parametrize("size", [(1, 1, 1), (1, 33, 300), (33, 1, 300), (0, 8, 16), (8, 0, 16), (4, 3, 0)], ids=str)
def test_thin_and_empty_sizes(case, size, device):
    (tensors, exact), bias = case(*size, ("1x128", "128x128")), integers(size[1], device=device)
    assert_same(tg.scaled_mm(*tensors, bias=bias, out_dtype=FP32), (exact + bias).float())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_epilogue_rounds_once(case, activation, device):
    """The gate's and the other half's columns lie at unlike places in their blocks of 128."""
    (a, b, scale_a, scale_b), exact = case(9, 200, 160, ("1x128", "128x128"))
    bias = randn(200, dtype=FP32, device=device)
    with on_our_kernels(1):
        result = tg.scaled_mm(a, b, scale_a / 16, scale_b, bias=bias, activation=activation, out_dtype=torch.half)
    assert_accurate(result, activate(exact / 16 + bias, activation))


@triton.jit
def magnitude(x):
    return tl.abs(x)


def test_a_users_function_runs_in_the_kernel(case):
    tensors, exact = case()
    assert_same(tg.scaled_mm(*tensors, activation=magnitude, out_dtype=FP32), exact.float().abs())


def test_nan_stays_in_its_row_and_column(case):
    (a, b, scale_a, scale_b), _ = case(blocks=("1x128", "1x128"))
    a[3, 159], scale_a[5, 0], scale_b[1, 7] = torch.nan, torch.nan, torch.nan
    expected = torch.zeros(24, 40, dtype=torch.bool)
    expected[3] = expected[5] = expected[:, 7] = True
    assert_same(tg.scaled_mm(a, b, scale_a, scale_b).isnan().cpu(), expected)


@pytest.mark.parametrize("block", ["row", *(pytest.param(each, marks=pytest.mark.gpu) for each in ("tensor", "1x128"))])
def test_a_long_sum_of_positive_values_is_as_accurate_as_torchs(device, block):
    skip_without_fp8(device)
    rows = 256 if device.type == "cuda" else 16
    (a, scale_a), (b, scale_b) = (tg.quantize(torch.rand(rows, 16384, device=device), block=block) for _ in range(2))
    exact = dequantized(a, scale_a, block) @ dequantized(b, scale_b, block).T
    one, plain = torch.ones((), device=device), a.double() @ b.double().T
    torchs = error(torch._scaled_mm(a, b.T, one, one, out_dtype=FP32), plain) if device.type == "cuda" else 0
    assert error(tg.scaled_mm(a, b.T, scale_a, scale_b.t(), out_dtype=FP32), exact) <= max(1.1 * torchs, 1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_int_mm_is_exact(device, layout):
    a, b = (torch.randint(-128, 128, shape, dtype=INT8, device=device) for shape in ((7, 333), (333, 45)))
    with on_our_kernels(1):
        result = tg.int_mm(LAYOUTS[layout](a), LAYOUTS[layout](b))
    assert_same(result, (a.double() @ b.double()).int())


@pytest.mark.parametrize("k", [0, 4099, 2**17 - 1])
def test_int_mm_keeps_every_bit_of_a_long_sum(device, k):
    """An odd sum above 2^24 shows a pass through fp32, as split-K's parts could make."""
    a = torch.full((2, k), -128, dtype=INT8, device=device)
    a[:, :1] = 127
    config = tg.Config(16, 16, 512, num_stages=2, split_k=2) if device.type == "cpu" else None  # few steps
    assert_same(tg.int_mm(a, a.T, config=config), (a.double() @ a.double().T).int())


def test_a_config_is_run_or_refused(case):
    tensors, exact = case(dtypes=(INT8, INT8))
    assert_same(tg.scaled_mm(*tensors, config=tg.Config(32, 32, 64, split_k=2)), exact.bfloat16())
    with pytest.raises(tg.ConfigError, match="block_m"):
        tg.scaled_mm(*tensors, config=tg.Config(48, 32, 64))


def test_a_scale_that_fits_no_mode_gets_the_shapes_that_would(case):
    (a, b, scale_a, scale_b), _ = case(200, 300, 400)
    with pytest.raises(
        RuntimeError, match=r"scale_a has shape \(200,\).*one element.*\(200, 1\).*\(200, 4\).*\(2, 4\)"
    ):
        tg.scaled_mm(a, b, scale_a[:, 0], scale_b)
    with pytest.raises(RuntimeError, match=r"scale_b has shape \(300, 1\).*\(1, 300\).*\(4, 300\).*\(4, 3\)"):
        tg.scaled_mm(a, b, scale_a, scale_b.T)


@pytest.mark.parametrize(
    ("name", "change", "kind", "message"),
    [
        ("a", lambda x: x.half(), RuntimeError, "two torch.int8 operands, or two of"),
        ("a", lambda x: x.view(INT8), RuntimeError, "not torch.int8 and torch.float8_e4m3fn"),
        ("a", lambda x: x[None], RuntimeError, "ranks"),
        ("b", lambda x: x[1:], RuntimeError, "cannot be multiplied"),
        ("b", lambda x: None, TypeError, "takes tensors"),
        ("scale_a", lambda x: 1.0, TypeError, "takes tensors, not float"),
        ("scale_b", lambda x: None, TypeError, "takes tensors"),
        ("scale_a", lambda x: x.half(), RuntimeError, "must be torch.float32"),
        ("scale_a", lambda x: x.to("meta"), RuntimeError, "same device"),
        ("bias", lambda x: x[1:], RuntimeError, "does not broadcast"),
        ("bias", lambda x: x.expand(24, 40), RuntimeError, "one row"),
        ("bias", lambda x: x.int(), RuntimeError, "one row of fp16"),
        ("out_dtype", lambda _: E4M3, RuntimeError, "out_dtype must be one of"),
        ("activation", lambda _: ["relu"], ValueError, "unknown activation"),
    ],
)
def test_a_bad_argument_names_its_cause(case, device, name, change, kind, message):
    arguments = dict(zip(("a", "b", "scale_a", "scale_b"), case()[0], strict=True), bias=integers(40, device=device))
    with pytest.raises(kind, match=message):
        tg.scaled_mm(**arguments | {name: change(arguments.get(name))})


def test_int_mm_takes_only_int8(case):
    with pytest.raises(RuntimeError, match=r"int_mm takes two torch\.int8 operands, not"):
        tg.int_mm(*case()[0][:2])


def test_a_gpu_without_fp8_says_so_and_runs_int8(case, monkeypatch):
    monkeypatch.setattr(scales, "target_of", lambda _: target_named("sm80"))
    tensors, _ = case(m=3)
    for call in (lambda: tg.scaled_mm(*tensors), lambda: tg.quantize(tensors[2])):
        with pytest.raises(RuntimeError, match=r"capability 8\.9.*sm80.*int8"):
            call()
    tensors, exact = case(m=3, dtypes=(INT8, INT8))
    assert_same(tg.scaled_mm(*tensors), exact.bfloat16())


def test_a_backward_pass_is_refused_and_not_dropped(case, device):
    (tensors, exact), bias = case(), integers(40, device=device, grad=True)
    result = tg.scaled_mm(*tensors, bias=bias)
    assert_same(result, (exact + bias).bfloat16())
    with pytest.raises(NotImplementedError, match="no derivative"):
        result.sum().backward()


def test_torchs_operators_serve_subclasses_and_transforms(case):
    (a, b, scale_a, scale_b), exact = case(130, 136, 160, ("128x128", "1x128"))
    both = tg.scaled_mm(a, b, TwoTensor(scale_a, 2 * scale_a), scale_b, out_dtype=FP32)
    mapped = torch.vmap(lambda x: tg.scaled_mm(a, b, x, scale_b, out_dtype=FP32))(torch.stack((scale_a, 2 * scale_a)))
    assert_same([both.a, both.b, *mapped], [exact.float(), 2 * exact.float()] * 2)


def test_fake_and_meta_tensors_run_nothing(case):
    tensors, _ = case()
    with on_our_kernels(0), FakeTensorMode() as mode:
        fake = tg.scaled_mm(*map(mode.from_tensor, tensors), activation="swiglu")
    meta = tg.scaled_mm(*(tensor.to("meta") for tensor in tensors), activation="swiglu")
    assert [(each.shape, each.dtype) for each in (fake, meta)] == [((24, 20), torch.bfloat16)] * 2


def test_one_compiled_graph_quantizes_and_multiplies_every_size(device):
    def layer(x, weight, weight_scale, bias):
        values, scale = tg.quantize(x, INT8, "1x128")
        scaled = tg.scaled_mm(values, weight.T, scale, weight_scale.T, bias=bias, activation="relu")
        return scaled, tg.int_mm(values, weight.T, config=tg.Config(32, 32, 64))

    rest = (*tg.quantize(randn(136, 272, device=device), INT8, "128x128"), randn(136, device=device))
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((5, "default"), (7, "fail_on_recompile")):
        x = randn(rows, 272, device=device)
        with on_our_kernels(2), torch.compiler.set_stance(stance):
            results = compiled(x, *rest)
        assert_same(results, layer(x, *rest))


def test_a_task_is_described_from_meta_tensors():
    a, scale = torch.empty(256, 512, dtype=E4M3, device="meta"), torch.empty(4, 256, device="meta")
    problem = scaled.task_of(a, a.T, scale.T, scale[:, :2]).problem
    assert problem.scales == (Scale(1, 256, 1), Scale(1, 256, 128))
    assert scaled.task_of(a.view(INT8), a.view(INT8).T).problem.out.dtype == "int32"


def test_explain_knows_each_kind(case, device):
    (a, b, *factors), _ = case(blocks=("1x128", "128x128"))
    assert tg.explain(a, b, *factors).problem.scales == (Scale(2, 1), Scale(0, 1))
    assert "24x40x160 e4m3" in str(tg.explain(a, b))
    assert "24x40x160 int8" in str(tg.explain(a.view(INT8), b.view(INT8)))
    flat = tg.preshuffle(randn(64, 256, device=device), "int4")
    assert tg.explain(randn(2, 256, device=device), flat).config.flat_b


@pytest.mark.gpu
def test_a_graph_captures_the_first_call_and_reads_the_scales_anew(case):
    (tensors, exact), graph = case(19, 248, 1024, ("1x128", "128x128")), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tg.scaled_mm(*tensors, out_dtype=FP32)
    tensors[2].neg_()
    graph.replay()
    assert_same(result, -exact.float())


@pytest.mark.gpu
@pytest.mark.parametrize("blocks", [("tensor", "tensor"), ("row", "row"), ("1x128", "128x128")], ids=" by ".join)
def test_torchs_layout_needs_no_memory_but_the_output(case, blocks):
    tensors, _ = case(4096, 4096, 2048, blocks)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = tg.scaled_mm(*tensors)
    extra = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - result.nbytes
    assert extra == 0 or tg.explain(*tensors).config.split_k > 1
