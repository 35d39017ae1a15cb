"""What is refused, and the rules of `out=`."""

import pytest
import torch
from support import assert_like_torch, nans, on_our_kernels, randn

import tritongemm as tg

INVALID = [
    ("matmul", [(4, 8), (7, 3)]),
    ("matmul", [(), (8, 3)]),
    ("matmul", [(2, 4, 8), (3, 8, 3)]),
    ("mm", [(2, 4, 8), (8, 3)]),
    ("mm", [(4, 8), (8,)]),
    ("bmm", [(4, 8), (8, 3)]),
    ("bmm", [(1, 4, 8), (2, 8, 3)]),
    ("addmm", [(2, 4, 3), (4, 8), (8, 3)]),
    ("addmm", [(4,), (4, 8), (8, 3)]),
    ("baddbmm", [(3, 4, 3), (2, 4, 8), (2, 8, 3)]),
]


def assert_same_error(name, *arguments, **options):
    with pytest.raises((RuntimeError, TypeError, IndexError)) as torchs:
        getattr(torch, name)(*arguments, **options)
    with pytest.raises(torchs.type) as ours:
        getattr(tg, name)(*arguments, **options)
    with tg.enabled(force=True), pytest.raises(torchs.type) as overridden:
        getattr(torch, name)(*arguments, **options)
    assert len({str(each.value).splitlines()[0] for each in (torchs, ours, overridden)}) == 1


@pytest.mark.parametrize(("name", "shapes"), INVALID)
def test_wrong_shapes_raise_torchs_error_and_leave_out_alone(device, name, shapes):
    tensors, out = [randn(*shape, device=device) for shape in shapes], nans(4, 3, device=device)
    assert_same_error(name, *tensors)
    with pytest.raises(RuntimeError):
        getattr(tg, name)(*tensors, out=out)
    assert out.shape == (4, 3) and out.isnan().all()


def test_wrong_dtypes_raise_torchs_error(device):
    a, b = randn(4, 8, device=device), randn(8, 3, device=device)
    assert_same_error("mm", a, b.half())
    assert_same_error("mm", a, b, out=nans(4, 3, dtype=torch.float16, device=device))
    assert_same_error("addmm", nans(3, dtype=torch.float32, device=device), a, b)


@pytest.mark.gpu
def test_an_operand_on_the_cpu_raises_torchs_error(device):
    assert_same_error("mm", randn(4, 8, device=device), randn(8, 3))
    assert_same_error("mm", randn(4, 8), randn(8, 3, device=device))
    with pytest.raises(RuntimeError, match="same device"):
        tg.gemm(randn(4, 8, device=device), randn(8, 3, device=device), bias=randn(3))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"activation": "tanh"}, ValueError, "relu, gelu, gelu_tanh, silu, swiglu, geglu"),
        ({"activation": torch.tanh}, ValueError, "triton.jit"),
        ({"activation": ["relu"]}, ValueError, "unknown activation"),
        ({"activation": "swiglu"}, RuntimeError, r"even number of columns.*\(4, 3\)"),
        ({"bias": (5,)}, RuntimeError, r"bias has shape \(5,\).*\(4, 3\)"),
        ({"c": (2, 4, 3)}, RuntimeError, r"addend has shape \(2, 4, 3\).*\(4, 3\)"),
        ({"bias": 1.0}, TypeError, "takes tensors, not float"),
        ({"alpha": "2"}, TypeError, "alpha must be a number"),
        ({"alpha": torch.tensor(2.0, requires_grad=True)}, TypeError, "requires no grad"),
        ({"beta": 1j}, RuntimeError, "complex"),
        ({"out_dtype": torch.int32}, RuntimeError, "out_dtype must be"),
        ({"out_dtype": "fp32"}, TypeError, "torch.dtype"),
        ({"config": {"block_m": 64}}, TypeError, "config must be"),
        ({"config": tg.Config(48, 32, 32)}, tg.ConfigError, "block_m must be a power of two"),
        ({"config": "no kernel's name"}, ValueError, "."),
    ],
)
def test_a_bad_option_names_its_cause(device, options, error, message):
    options = {name: randn(*each, device=device) if type(each) is tuple else each for name, each in options.items()}
    out = nans(4, 3, device=device)
    with pytest.raises(error, match=message):
        tg.gemm(randn(4, 8, device=device), randn(8, 3, device=device), out=out, **options)
    assert out.isnan().all()


def test_a_residual_that_does_not_broadcast_gives_the_shapes(device):
    x, weight = randn(4, 8, device=device), randn(6, 8, device=device)
    with pytest.raises(RuntimeError, match=r"residual has shape \(4, 6\).*\(4, 3\)"):
        tg.linear(x, weight, activation="geglu", residual=randn(4, 6, device=device))


@pytest.mark.parametrize("other", [None, 2.0, [[1.0]]])
def test_an_operand_must_be_a_tensor(other):
    with pytest.raises(TypeError, match="takes tensors"):
        tg.matmul(torch.ones(1, 1), other)


def test_a_config_is_not_dropped_where_torch_runs_the_product():
    a = torch.ones(4, 4, dtype=torch.float64)
    with pytest.raises(tg.ConfigError, match="takes no config"):
        tg.gemm(a, a, config=tg.Config(32, 32, 32))


@pytest.fixture
def operands(device):
    return randn(24, 40, device=device), randn(40, 16, device=device)


def test_out_is_written_through_its_strides_and_its_version_is_bumped(operands, device):
    whole = nans(19, 27, device=device)
    out = whole[1:17, 2:26].mT
    with on_our_kernels(1):
        assert tg.matmul(*operands, out=out) is out
    assert_like_torch(out, torch.matmul, *operands)
    assert whole.isnan().sum() == whole.numel() - out.numel()
    assert whole._version == 1


def test_out_is_resized_as_by_torch(operands, device):
    expected = tg.matmul(*operands)
    assert torch.equal(tg.matmul(*operands, out=nans(0, device=device)), expected)
    with pytest.warns(UserWarning, match="was resized"):
        assert torch.equal(tg.matmul(*operands, out=nans(5, device=device)), expected)


def test_out_may_be_the_addend(operands, device):
    c = randn(24, 16, device=device)
    expected = tg.gemm(*operands, c, beta=2)
    assert torch.equal(tg.gemm(*operands, c.clone(), beta=2, out=c), expected)
    expected = tg.gemm(*operands, c, beta=2)
    assert torch.equal(tg.gemm(*operands, c.view(24, 16), beta=2, out=c), expected)


def test_out_must_not_overlap_an_input_or_itself(device):
    a, b, wide = randn(16, 16, device=device), randn(16, 16, device=device), randn(16, 32, device=device)
    tg.gemm(a, b, out=a.clone())  # the same plan serves the calls that overlap
    before = [tensor.clone() for tensor in (a, b, wide)]
    for arguments, options in [
        ((a, b), {"out": a}),
        ((a, b), {"out": b}),
        ((wide[:, :16], b), {"out": wide[:, 8:24]}),
        ((a, b, wide[:, :16].mT), {"out": wide[:, :16]}),
        ((a, b), {"out": wide[:, :16], "bias": wide[3, :16]}),
    ]:
        with pytest.raises(RuntimeError, match="out overlaps an input"):
            tg.gemm(*arguments, **options)
    with pytest.raises(RuntimeError, match="single memory location"):
        tg.gemm(a, b, out=wide[0, :16].expand(16, 16))
    assert all(map(torch.equal, before, (a, b, wide)))


def test_out_may_interleave_with_an_operand(device):
    wide, b = randn(16, 32, device=device), randn(16, 16, device=device)
    assert torch.equal(tg.matmul(wide[:, :16], b, out=wide[:, 16:]), tg.matmul(wide[:, :16], b))


def test_out_refuses_to_drop_a_gradient(operands, device):
    a, b = operands
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        tg.matmul(a.requires_grad_(), b, out=nans(24, 16, device=device))
    with torch.no_grad():
        assert_like_torch(tg.matmul(a, b, out=nans(24, 16, device=device)), torch.matmul, a, b)


def test_an_inference_tensor_is_an_out_only_in_inference_mode(operands, device):
    with torch.inference_mode():
        out = nans(24, 16, device=device)
        assert_like_torch(tg.matmul(*operands, out=out.clone()), torch.matmul, *operands)
    with pytest.raises(RuntimeError, match="inference tensor outside InferenceMode"):
        tg.matmul(*operands, out=out)
    assert out.isnan().all()
