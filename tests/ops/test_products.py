"""The plain products: ranks, layouts, accuracy and flags."""

import gc
import threading
import weakref

import pytest
import torch
from support import DTYPES, among_nans, assert_like_torch, nans, on_our_kernels, randn

import tritongemm as tg
from tritongemm.ops import plans


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((8,), (8,)),
        ((4, 8), (8,)),
        ((8,), (8, 16)),
        ((3, 4, 8), (8,)),
        ((8,), (3, 8, 16)),
        ((3, 4, 8), (8, 16)),
        ((4, 8), (3, 8, 16)),
        ((2, 1, 4, 8), (3, 8, 16)),
        ((5, 0, 7), (5, 7, 9)),
        ((0, 4, 8), (8, 16)),
        ((4, 0), (0, 3)),
    ],
)
def test_every_rank_rule_of_matmul(device, a_shape, b_shape):
    a, b = (torch.randint(-4, 5, shape, device=device).bfloat16() for shape in (a_shape, b_shape))
    with on_our_kernels(1):
        result = tg.matmul(a, b)
    assert result.is_contiguous()
    torch.testing.assert_close(result, a @ b, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_accuracy(device, dtype):
    a, b = randn(136, 264, dtype=dtype, device=device), randn(264, 72, dtype=dtype, device=device)
    assert_like_torch(tg.mm(a, b), torch.mm, a, b)


def test_bmm_with_an_fp32_result(device):
    a, b = randn(3, 24, 40, device=device), randn(3, 40, 16, device=device)
    torch.testing.assert_close(tg.bmm(a, b, torch.float32), a.float() @ b.float(), rtol=1e-5, atol=1e-5)


LAYOUTS = {
    "column-major": lambda x: x.mT.contiguous().mT,
    "one element in": lambda x: among_nans(x, offset=1),
    "odd pitch": lambda x: among_nans(x, pitch=x.shape[-1] + 3),
    "padded columns": lambda x: among_nans(x.mT, pitch=272).mT,
    "stepped": lambda x: among_nans(x.unsqueeze(-1), pitch=2).squeeze(-1),
    "one row expanded": lambda x: x[:1].expand_as(x),
    "one value expanded": lambda x: x[0, 0].expand_as(x),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_after_the_aligned_call_was_cached(device, layout):
    a, b = randn(257, 64, device=device), randn(64, 40, device=device)
    tg.matmul(a, b)
    a, b = LAYOUTS[layout](a), LAYOUTS[layout](b)
    with on_our_kernels(1):
        result = tg.matmul(a, b)
    assert_like_torch(result, torch.matmul, a, b)


def test_rows_that_tma_cannot_take(device):
    a, b = randn(256, 1076, device=device), randn(1076, 1152 if device.type == "cuda" else 136, device=device)
    assert_like_torch(tg.matmul(a, b), torch.matmul, a, b)


def test_nan_stays_in_its_row(device):
    a, b = randn(24, 40, device=device), randn(40, 16, device=device)
    a[3, 0], a[5, 39] = torch.nan, torch.inf
    assert torch.equal(tg.matmul(a, b).isfinite().all(1), a.isfinite().all(1))


@pytest.mark.parametrize("shape", [(), (7,), (5, 1), (5, 7)])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.5, -2)])
def test_addmm_broadcasts_its_addend(device, shape, alpha, beta):
    c, a, b = (torch.randint(-4, 5, each, device=device).bfloat16() for each in (shape, (5, 8), (8, 7)))
    with on_our_kernels(1):
        result = tg.addmm(c, a, b, alpha=alpha, beta=beta)
    assert torch.equal(result, torch.addmm(c, a, b, alpha=alpha, beta=beta))


def test_a_cached_plan_takes_new_factors_of_any_real_type(device):
    c, a, b = (torch.randint(-4, 5, shape, device=device).bfloat16() for shape in ((5, 7), (5, 8), (8, 7)))
    for alpha, beta in [(2, 3), (-1.5, 0.5), (torch.tensor(2.0), True), (0, 2)]:
        expected = (a.float() @ b.float() * float(alpha) + c.float() * beta).bfloat16()
        assert torch.equal(tg.addmm(c, a, b, alpha=alpha, beta=beta), expected)


def test_beta_zero_never_reads_the_addend(device):
    a, b = randn(3, 24, 40, device=device), randn(3, 40, 16, device=device)
    assert torch.equal(tg.baddbmm(nans(3, 24, 16, device=device), a, b, beta=0), tg.bmm(a, b))


def test_an_empty_sum_still_gets_its_epilogue(device):
    bias = randn(3, device=device)
    result = tg.gemm(randn(4, 0, device=device), randn(0, 3, device=device), bias=bias, activation="relu")
    assert torch.equal(result, bias.relu().expand(4, 3))


def test_an_empty_sum_ignores_alpha(device):
    c, a, b = (randn(*shape, device=device) for shape in ((4, 3), (4, 0), (0, 3)))
    assert torch.equal(tg.addmm(c, a, b, alpha=torch.inf, beta=2), 2 * c)


def test_negative_views_and_zero_tensors_are_read_for_their_values(device):
    a, b = randn(24, 40, device=device), randn(40, 16, device=device)
    assert torch.equal(tg.matmul(torch._neg_view(a), b), -tg.matmul(a, b))
    assert not tg.matmul(torch._efficientzerotensor(a.shape, dtype=a.dtype, device=device), b).any()


def test_fp32_is_exact_by_default(device):
    x = torch.arange(2116.0, device=device).view(46, 46)
    assert torch.equal(tg.matmul(torch.eye(46, device=device), x), x)


def test_the_tf32_flag_is_read_on_every_call(device):
    a, b = randn(64, 64, dtype=torch.float32, device=device), randn(64, 64, dtype=torch.float32, device=device)
    exact = tg.matmul(a, b)
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    try:
        assert "tf32" in str(tg.explain(a, b))
        assert (tg.matmul(a, b) - exact).norm() < 1e-3 * exact.norm()
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
    assert torch.equal(tg.matmul(a, b), exact)


def test_torchs_flag_against_split_k_is_honoured(device):
    a, b = randn(8, 8192, device=device), randn(8192, 16, device=device)
    assert tg.explain(a, b).config.split_k > 1
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = (False, False)
    try:
        assert tg.explain(a, b).config.split_k == 1
    finally:
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_in_batch_invariant_mode_a_row_gives_the_same_bits_in_any_batch(device, dtype):
    x, weight = randn(300, 1024, dtype=dtype, device=device), randn(64, 1024, dtype=dtype, device=device)
    tg.linear(x[:1], weight)  # a plan from outside the mode must not be reused
    tg.set_batch_invariant(True)
    try:
        together = tg.linear(x, weight, out_dtype=torch.float32)
        for rows in (0, slice(7, 8), slice(5, 22)):
            assert torch.equal(tg.linear(x[rows], weight, out_dtype=torch.float32), together[rows])
        with tg.enabled(force=True):
            stack = x[:288].view(18, 16, 1024)
            assert torch.equal(torch.bmm(stack[3:4], stack[3:4].mT), torch.bmm(stack, stack.mT)[3:4])
    finally:
        tg.set_batch_invariant(False)


@pytest.mark.parametrize(
    "config", [tg.Config(32, 32, 32, split_k=2), "cutlass_80_tensorop_bf16_s16816gemm_bf16_64x64_32x4_nn_align8"]
)
def test_a_given_config_runs(device, config):
    a, b = randn(72, 128, device=device), randn(128, 40, device=device)
    assert_like_torch(tg.gemm(a, b, config=config), torch.matmul, a, b)


def test_the_plan_cache_is_bounded_and_safe_among_threads(device, monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 4)
    monkeypatch.setattr(plans, "_plans", {})
    a, b = torch.randint(-4, 5, (16, 40), device=device).bfloat16(), torch.ones(40, 16, device=device).bfloat16()
    right = []

    def multiply():
        right.extend(torch.equal(tg.matmul(a[:m], b), a[:m] @ b) for m in range(9, 17))

    threads = [threading.Thread(target=multiply) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 24
    assert tg.stats()["plans"] == 4


def test_a_plan_holds_no_tensor(device):
    a, b, out = randn(23, 40, device=device), randn(40, 16, device=device), nans(23, 16, device=device)
    tg.matmul(a, b, out=out)
    references = [weakref.ref(tensor) for tensor in (a, b, out)]
    del a, b, out
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_other_dtypes_go_to_torch(device, dtype):
    a, b = torch.randn(4, 8, dtype=dtype, device=device), torch.randn(8, 6, dtype=dtype, device=device)
    before = tg.stats()["left"].get(str(dtype), 0)
    assert torch.equal(tg.matmul(a, b), a @ b)
    torch.testing.assert_close(tg.gemm(a, b, a @ b, alpha=2, beta=-1), a @ b)
    assert tg.stats()["left"][str(dtype)] == before + 2


def test_sparse_and_meta_tensors_go_to_torch(device):
    a, b = torch.eye(4, device=device), torch.randn(4, 6, device=device)
    assert torch.equal(tg.mm(a.to_sparse(), b), b)
    assert tg.linear(a.to("meta"), b.T.to("meta"), activation="swiglu").shape == (4, 3)
