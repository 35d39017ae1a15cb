"""`enable()` for torch's 8-bit and grouped operators: what arrives, with which meaning, and what is left."""

import pytest
import torch
import torch.nn.functional as F
from support import (
    assert_same,
    dequantized,
    grouped_by_masks,
    integers,
    nans,
    on_our_kernels,
    skip_without_fp8,
    whole_scale,
)

import tritongemm as tg
from tritongemm.ops import plans

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16
RECIPES = {
    "tensor": F.ScalingType.TensorWise,
    "row": F.ScalingType.RowWise,
    "1x128": F.ScalingType.BlockWise1x128,
    "128x128": F.ScalingType.BlockWise128x128,
}
PAIRS = [("tensor",) * 2, ("row",) * 2, ("1x128",) * 2, ("1x128", "128x128"), ("128x128", "1x128")]


@pytest.fixture
def case(device):
    """Makes [rows, K] operands and their scales, and their product in float64."""
    skip_without_fp8(device)

    def case(blocks=("tensor", "tensor"), m=32, n=48, k=64):
        a, b = (integers(rows, k, dtype=E4M3, device=device) for rows in (m, n))
        scale_a, scale_b = (whole_scale(block, rows, k, device) for block, rows in zip(blocks, (m, n), strict=True))
        return a, b, scale_a, scale_b, dequantized(a, scale_a, blocks[0]) @ dequantized(b, scale_b, blocks[1]).T

    return case


@pytest.fixture
def v2(device):
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key("aten::_scaled_mm_v2", device.type.upper()):
        pytest.skip("this torch has no F.scaled_mm on this device")


def assert_left(function):
    """`function` gives under `enable()` what it gives without, be it a result or an error."""

    def outcome():
        try:
            return function().float().tolist()
        except (RuntimeError, ValueError) as error:
            return type(error), str(error)

    before = sum(tg.stats()["left"].values())
    with tg.enabled(force=True):
        ours = outcome()
    assert ours == outcome() and sum(tg.stats()["left"].values()) > before


@pytest.mark.parametrize("blocks", PAIRS[:2] + PAIRS[3:4], ids=" by ".join)
def test_scaled_mm_arrives(case, device, blocks):
    a, b, scale_a, scale_b, exact = case(blocks, 5, 131, 150)  # sizes that torch refuses
    bias, out = integers(131, dtype=BF16, device=device), nans(131, 5, device=device).T
    with tg.enabled(force=True), on_our_kernels(3):
        results = [
            torch._scaled_mm(a, b.T, scale_a, scale_b.T, bias, out_dtype=BF16, use_fast_accum=True),
            torch._scaled_mm(a, b.T, scale_a, scale_b.T, bias, out=out),
            torch._scaled_mm(a, b.T, scale_a, scale_b.T, bias, out_dtype=BF16, out=out.new_empty(0)),
        ]
    assert_same([*results, out], [(exact + bias).to(BF16)] * 4)


def as_v2_takes_it(scale, block, is_b):
    """From the scale of a [rows, K] operand."""
    if block == "128x128":
        return F.pad(scale, (0, -scale.shape[1] % 4), value=torch.nan).T
    return scale.T.contiguous().T if block == "1x128" else scale.T if is_b else scale


@pytest.mark.usefixtures("v2")
@pytest.mark.parametrize("blocks", PAIRS, ids=" by ".join)
def test_the_functional_scaled_mm_arrives_with_its_own_layout_of_scales(case, device, blocks):
    a, b, scale_a, scale_b, exact = case(blocks, *((256, 384, 640) if device.type == "cuda" else (130, 136, 260)))
    left, right = as_v2_takes_it(scale_a, blocks[0], False), as_v2_takes_it(scale_b, blocks[1], True)

    def product():
        return F.scaled_mm(a, b.T, left, RECIPES[blocks[0]], right, RECIPES[blocks[1]])

    with tg.enabled(force=True), on_our_kernels(1):
        result = product()
    assert_same(result, exact.to(BF16))
    if device.type == "cuda" and ("128" not in blocks[0] or float(torch.version.cuda) >= 12.9):
        assert_same(result, product())


@pytest.mark.usefixtures("v2")
def test_the_functional_scaled_mm_writes_an_out(case, device):
    a, b, scale_a, scale_b, exact = case()
    out, recipe = nans(32, 48, device=device), [RECIPES["tensor"].value]
    with tg.enabled(force=True), on_our_kernels(1):
        torch._scaled_mm_v2(a, b.T, [scale_a], recipe, [], [scale_b], recipe, [], None, BF16, out=out)
    assert_same(out, exact.to(BF16))


@pytest.mark.usefixtures("v2")
def test_what_we_do_not_take_reaches_torch(case, device):
    a, b, scale_a, scale_b, _ = case()
    exponents = torch.ones(128, 4, device=device).to(torch.float8_e8m0fnu)
    bias, mx, row = integers(48, dtype=BF16, device=device), F.ScalingType.BlockWise1x32, RECIPES["row"]
    assert_left(lambda: torch._scaled_mm(a, b.T, scale_a, scale_b))  # an fp8 result
    assert_left(lambda: torch._scaled_mm(a, b.T, scale_a.expand(3, 3), scale_b, out_dtype=BF16))
    assert_left(lambda: torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=BF16))
    assert_left(lambda: torch._scaled_mm(a[:0], b.T, scale_a, scale_b, bias, out_dtype=BF16))
    swizzle = F.SwizzleType.SWIZZLE_32_4_4  # without one, torch 2.11 crashes on this recipe
    assert_left(lambda: F.scaled_mm(a, b.T, exponents, mx, exponents, mx, swizzle, swizzle))
    assert_left(lambda: F.scaled_mm(a, b.T, scale_a, row, scale_b, row))


def test_int_mm_arrives(device):
    a, b = (torch.randint(-128, 128, shape, dtype=torch.int8, device=device) for shape in ((3, 50), (50, 21)))
    out = torch.full((3, 21), -1, dtype=torch.int32, device=device)
    with tg.enabled(force=True), on_our_kernels(2):
        results = [torch._int_mm(a, b), torch._int_mm(a, b, out=out), out]
    assert_same(results, [(a.double() @ b.double()).int()] * 3)
    assert_left(lambda: torch._int_mm(a, b, out=out[:2]))
    assert_left(lambda: torch._int_mm(a.half(), b.half()))


@pytest.mark.parametrize(
    "shapes",
    [((40, 16), (3, 16, 5)), ((3, 8, 16), (16, 37)), ((8, 40), (40, 5)), ((3, 8, 16), (3, 16, 5))],
    ids=["rows", "columns", "sum", "batch"],
)
def test_grouped_mm_arrives_with_torchs_padded_rows_and_its_backward(device, shapes):
    a, b = (integers(*shape, dtype=BF16, device=device, grad=True) for shape in shapes)
    offs = None if a.dim() == b.dim() == 3 else torch.tensor([9, 9, 30], dtype=torch.int32, device=device)
    with tg.enabled(force=True), on_our_kernels(3):
        result = F.grouped_mm(a, b, offs=offs)
        grads = torch.autograd.grad(result.sum(), (a, b))
    expected = grouped_by_masks(a, b, offs)
    assert_same((result, *grads), (expected, *torch.autograd.grad(expected.sum(), (a, b))))
    assert (
        result.stride(-2) == result.shape[-1] + 3 and result.stride(0) == result.stride(-2) * (8, 1)[result.dim() == 2]
    )


def test_grouped_mm_leaves_what_torch_refuses(device):
    a, b = integers(16, 16, dtype=BF16, device=device), integers(2, 16, 16, dtype=BF16, device=device)
    offs = torch.tensor([8, 16], dtype=torch.int32, device=device)
    assert_left(lambda: torch._grouped_mm(a, b, offs, bias=b[:, 0]))
    assert_left(lambda: torch._grouped_mm(a, b, offs, out_dtype=torch.float32))
    assert_left(lambda: torch._grouped_mm(a, b, offs.long()))


@pytest.mark.gpu
def test_a_graph_that_inductor_compiled_arrives(case, device):
    a, b, scale_a, scale_b, _ = case()
    experts, offs = integers(2, 48, 16, dtype=BF16, device=device), torch.tensor([8, 32], device=device).int()

    def layers(a, b):
        hidden = torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=BF16)
        return torch._grouped_mm(hidden.sign(), experts, offs), torch._int_mm(a.view(torch.int8), b.view(torch.int8).T)

    compiled = torch.compile(layers, fullgraph=True)
    expected = compiled(a, b)
    with tg.enabled(force=True), on_our_kernels(3):
        assert_same(compiled(a, b), expected)


def test_a_measured_gpu_needs_no_force(device):
    if not plans._is_measured(device):
        pytest.skip("this GPU has not been measured")
    a = integers(32, 32, dtype=torch.int8, device=device)
    with tg.enabled(), on_our_kernels(1):
        result = torch._int_mm(a, a.T)
    assert torch.equal(result.double(), a.double() @ a.double().T)
