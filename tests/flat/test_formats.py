"""Packing and unpacking, which run in torch on any device."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import error, randn

import tritongemm as tg

EVERY_PATTERN = torch.arange(-(2**15), 2**15).short()


def same_bits(left, right):
    return left.dtype == right.dtype and torch.equal(left.view(torch.int16), right.view(torch.int16))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("format", [None, "lossless"])
def test_what_would_not_shrink_is_plain_and_exact(device, dtype, format):
    weight = EVERY_PATTERN[torch.randperm(2**16)].view(256, 256).view(dtype).to(device)
    flat = tg.preshuffle(weight, format)
    assert (flat.format, flat.nbytes) == (None, weight.nbytes)
    assert same_bits(flat.unshuffle(), weight)


def test_lossless_keeps_every_bit_pattern_among_ordinary_weights(device):
    weight = randn(2048, 1024, device=device)
    weight.view(torch.int16)[:, ::32] = EVERY_PATTERN.view(2048, 32).to(device)
    flat = tg.preshuffle(weight, "lossless")
    assert flat.format == "lossless"
    assert same_bits(flat.unshuffle(), weight)


@given(st.integers(0, 200), st.integers(0, 300), st.integers(-135, 126), st.sampled_from([None, "lossless"]))
def test_exact_formats_take_any_size_scale_and_strides(n, k, exponent, format):
    weight = (torch.randn(k, n) * 2.0**exponent).bfloat16().T
    flat = tg.preshuffle(weight, format)
    assert (flat.shape, flat.dtype) == (weight.shape, weight.dtype)
    assert same_bits(flat.unshuffle(), weight)


def test_zeros_and_rows_of_unlike_scales_cost_lossless_nothing():
    weight = randn(256, 1024) * (torch.rand(256, 1024) < 0.5) * torch.logspace(-20, 3, 256)[:, None].bfloat16()
    assert tg.preshuffle(weight, "lossless").nbytes <= 0.76 * weight.nbytes


@pytest.mark.parametrize(
    ("format", "most"), [(None, 1), ("lossless", 0.77), ("fp8", 0.51), ("int8", 0.51), ("int4", 0.27)]
)
@pytest.mark.parametrize("shape", [(192, 576), (576, 1536)])
def test_sizes(format, most, shape):
    weight = randn(*shape)
    flat = tg.preshuffle(weight, format)
    assert flat.words.untyped_storage().nbytes() == flat.nbytes <= most * weight.nbytes


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("format", "group_size", "most"),
    [("int8", 128, 0.009), ("fp8", 128, 0.028), ("int4", 32, 0.085), ("int4", 64, 0.095), ("int4", 128, 0.105)],
)
def test_rounding_follows_each_rows_scale(device, dtype, format, group_size, most):
    sizes = torch.logspace(-2, 2, 70, device=device)[:, None]
    weight = (torch.randn(70, 333, device=device) * sizes).to(dtype)
    weight[5] = 0
    rounded = tg.preshuffle(weight, format, group_size).unshuffle()
    assert most / 2 < error(rounded / sizes, weight.double() / sizes) < most
    assert not rounded[5].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("format", ["int8", "fp8", "int4"])
def test_the_largest_and_smallest_values_round_to_finite_ones(dtype, format):
    limits = torch.finfo(dtype)
    extremes = torch.tensor([[limits.max], [limits.smallest_normal]], dtype=torch.float64)
    weight = (torch.linspace(-1, 1, 65) * extremes).to(dtype)
    rounded = tg.preshuffle(weight, format).unshuffle()
    assert ((rounded.double() - weight.double()).abs() <= extremes / 7).all()


@pytest.mark.parametrize("zeros", [torch.randint(0, 17, (70, 3)), torch.rand(70, 3).half() * 15])
def test_from_quantized_stands_for_its_formula(zeros):
    q, scales = torch.randint(0, 16, (70, 150), dtype=torch.uint8), torch.randn(70, 3).half()
    group = torch.arange(150) // 64
    expected = ((q.float() - zeros[:, group]) * scales[:, group]).half()
    assert torch.equal(tg.FlatB.from_quantized(q, scales, zeros, 64).unshuffle(), expected)


def test_a_flat_weight_shares_nothing_with_its_source_or_its_copies(device):
    weight = randn(64, 64)
    expected, flat = weight.clone(), tg.preshuffle(weight)
    weight.zero_()
    moved = copy.deepcopy(flat).to(device)
    flat.words.zero_()
    assert moved.device == device
    assert torch.equal(moved.unshuffle().cpu(), expected)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((torch.ones(4, 4),), TypeError, "dtype torch.float32"),
        (([1.0],), TypeError, "must be a tensor"),
        ((randn(2, 4, 4),), ValueError, "2-D"),
        ((randn(4, 4).to("meta"),), ValueError, "meta device"),
        ((randn(4, 4), "int3"), ValueError, "unknown format 'int3'"),
        ((randn(4, 4), "int4", 48), ValueError, "group_size .* not 48"),
        ((randn(4, 4).fill_diagonal_(torch.nan), "fp8"), ValueError, "non-finite"),
        ((randn(4, 4).fill_diagonal_(-torch.inf), "int4"), ValueError, "non-finite"),
    ],
)
def test_bad_weights_are_refused(arguments, kind, message):
    with pytest.raises(kind, match=message):
        tg.preshuffle(*arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({"q": torch.full((4, 64), value)}, "q is out of range") for value in (16, -1, 65536, 0.5, torch.nan)),
        ({"scales": torch.ones(4, 1).half()}, r"scales has shape \(4, 1\).* needs \(4, 2\)"),
        ({"scales": torch.ones(4, 2)}, "scales has dtype torch.float32"),
        ({"scales": torch.full((4, 2), 6e4).half()}, r"\* scales has non-finite"),
        ({"zeros": torch.full((4, 2), torch.nan)}, "zeros has non-finite"),
        ({"zeros": torch.full((4, 2), 7.123456)}, "cannot hold these zeros"),
        ({"zeros": torch.full((4, 2), 65504)}, "zeros is out of range"),
        ({"group_size": 16}, "group_size"),
    ],
)
def test_bad_quantized_weights_are_refused(change, message):
    good = {"q": torch.full((4, 64), 9), "scales": torch.ones(4, 2).half(), "zeros": torch.ones(4, 2), "group_size": 32}
    with pytest.raises((TypeError, ValueError), match=message):
        tg.FlatB.from_quantized(**good | change)
