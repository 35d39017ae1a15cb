"""`quantize`: its kernel, and the torch operators that stand for it on other devices."""

import pytest
import torch
import torch.nn.functional as F
from support import among_nans, assert_same, block_of, dequantized, error, randn, skip_without_fp8

import tritongemm as tg
from tritongemm.ops import quantization
from tritongemm.ops.scales import BLOCKS

E4M3, E5M2, INT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.int8
LARGEST = {E4M3: 448, E5M2: 57344, INT8: 127}


@pytest.fixture(params=LARGEST, ids=str)
def dtype(request, device):
    if request.param != INT8:
        skip_without_fp8(device)
    return request.param


def assert_quantized(x, dtype, block):
    """Each scale is its block's largest magnitude over the dtype's, and each value the nearest that there is."""
    values, scale = tg.quantize(x, dtype, block)
    assert (values.dtype, values.shape, scale.dtype) == (dtype, x.shape, torch.float32) and values.is_contiguous()
    largest = F.max_pool2d(x.double().abs()[None], block_of(block, *x.shape), ceil_mode=True)[0]
    torch.testing.assert_close(torch.atleast_2d(scale).double(), largest / LARGEST[dtype], rtol=1e-7, atol=0)
    wanted = x.double() / dequantized(torch.ones_like(x), scale, block)
    nearest = (wanted.round() if dtype == INT8 else wanted.float()).to(dtype).double()
    assert ((values.double() - wanted).abs() <= (nearest - wanted).abs() + 1e-6 * wanted.abs()).all()


@pytest.mark.parametrize("block", BLOCKS)
def test_every_block_of_every_dtype(device, dtype, block):
    assert_quantized(randn(131, 300, device=device) * randn(131, 1, device=device).exp(), dtype, block)


@pytest.mark.parametrize("block", BLOCKS)
def test_any_strides_and_source_dtype(device, block):
    assert_quantized(among_nans(randn(37, 131, dtype=torch.half, device=device), 1, 134), INT8, block)
    assert_quantized(among_nans(randn(272, 48, dtype=torch.float32, device=device), 0, 64).T, INT8, block)
    assert_quantized(randn(1, 1, device=device).expand(3, 5), INT8, block)


@pytest.mark.parametrize("block", ["tensor", "row"])
def test_the_largest_value_is_found_at_the_end_of_a_long_row(device, block):
    x = randn(3, 33000 if device.type == "cuda" or block == "row" else 3300, device=device)
    x[2, -1] = -100
    assert_quantized(x, INT8, block)


def test_zeros_and_extreme_magnitudes_stay_finite_and_keep_their_precision(device, dtype):
    sizes = torch.tensor([0, 1e-40, 1e-30, 3e38], device=device)[:, None]
    x = (torch.rand(4, 64, device=device) * sizes).bfloat16()
    values, scale = tg.quantize(x, dtype)
    restored = dequantized(values, scale, "row")
    assert (scale > 0).all() and restored.isfinite().all() and not restored[0].any()
    assert max(error(restored[row], x[row].double()) for row in (2, 3)) < 0.1


@pytest.mark.parametrize("block", ["tensor", "1x128"])
def test_what_is_not_finite_comes_back_as_nan(device, dtype, block):
    """fp8 marks the one value. int8 cannot, and loses its block."""
    x = randn(4, 256, device=device)
    x[0, 3], x[1, 130], x[2, 5] = torch.inf, -torch.inf, torch.nan
    restored, lost = dequantized(*tg.quantize(x, dtype, block), block), ~x.isfinite()
    if dtype == INT8:
        lost = lost.view(4, 2, 128).any(2).repeat_interleave(128, 1) | (block == "tensor")
    assert_same(restored.isnan(), lost)
    assert error(restored[~lost], x[~lost].double()) < 0.1


@pytest.mark.parametrize("block", BLOCKS)
def test_another_device_gets_the_same_from_torchs_operators(device, dtype, block, monkeypatch):
    x = randn(130, 140, device=device)
    x[1], x[129, 139] = 0, torch.inf
    kernels = tg.quantize(x, dtype, block)
    monkeypatch.setattr(quantization, "target_of", lambda _: None)
    for ours, torchs in zip(kernels, tg.quantize(x.cpu(), dtype, block), strict=True):
        assert ours.stride() == torchs.stride()
        torch.testing.assert_close(ours.float().cpu(), torchs.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("shape", [(0, 8), (8, 0)])
def test_empty_operands_make_an_empty_sum(device, block, shape):
    values, scale = tg.quantize(randn(*shape, device=device), INT8, block)
    assert_same(
        tg.scaled_mm(values, values.T, scale, scale.t()), torch.zeros(shape[0], shape[0], device=device).bfloat16()
    )


@pytest.mark.parametrize("block", BLOCKS)
def test_the_operator_agrees_with_its_fake(device, block):
    arguments = (randn(5, 200, device=device), INT8, block)
    checks = ("test_schema", "test_faketensor")
    assert set(torch.library.opcheck(torch.ops.tritongemm.quantize, arguments, test_utils=checks).values()) == {
        "SUCCESS"
    }


def test_a_parameter_gives_results_with_no_gradient(device):
    assert not any(each.requires_grad for each in tg.quantize(randn(4, 8, device=device, grad=True), INT8))


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (([1.0],), TypeError, "takes a tensor"),
        ((torch.ones(2, 2, 2),), RuntimeError, "2D"),
        ((torch.ones(2, 2).double(),), RuntimeError, "fp16, bf16 or fp32"),
        ((torch.ones(2, 2), torch.half), ValueError, "dtype must be one of"),
        ((torch.ones(2, 2), INT8, (1, 64)), ValueError, "'1x128'"),
    ],
)
def test_bad_arguments_are_refused(arguments, kind, message):
    with pytest.raises(kind, match=message):
        tg.quantize(*arguments)


@pytest.mark.hopper
@pytest.mark.parametrize("blocks", [("tensor",) * 2, ("row",) * 2, ("1x128",) * 2, ("1x128", "128x128")], ids=str)
def test_torch_accepts_the_results(device, blocks):
    if "1x128" in blocks and tuple(map(int, torch.version.cuda.split(".")[:2])) < (12, 9):
        pytest.skip("torch's block scales need CUDA 12.9")
    x, weight = randn(256, 1024, device=device), randn(384, 1024, device=device)
    (a, scale_a), (b, scale_b) = (
        tg.quantize(each, E4M3, block) for each, block in zip((x, weight), blocks, strict=True)
    )
    result = torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), out_dtype=torch.bfloat16)
    assert error(result, x.double() @ weight.double().T) < 0.05


@pytest.mark.gpu
@pytest.mark.parametrize("block", BLOCKS)
def test_more_tiles_than_the_gpu_runs_at_once(device, dtype, block):
    assert_quantized(randn(4099, 4096, device=device), dtype, block)
