"""Translated tilings give right products, in our kernels and in a user's own."""

import pytest
import torch
import triton
import triton.language as tl
from ground_truth import OWN_DESCRIPTORS, sample, tiled_descriptors
from support import assert_like_torch, nans, on_our_kernels, randn

import tritongemm as tg
from tritongemm.runtime.device import DTYPES


@pytest.mark.parametrize("overhang", [8, 3], ids=["aligned", "odd"])
@pytest.mark.parametrize("text", [*OWN_DESCRIPTORS, *sample(tiled_descriptors(), 6)], ids=lambda text: text[:60])
def test_gemm_is_right_with_a_descriptor(text, overhang, device):
    """Each side has a ragged last tile, and K takes the stages round more than once."""
    translation = tg.policy.translate(text)
    config, dtype = translation.config, DTYPES[translation.problem.dtype]
    m, n, k = config.block_m + 5, config.block_n + overhang, (config.num_stages + 1) * config.block_k + 8
    a, b = randn(m, k, dtype=dtype, device=device), randn(n, k, dtype=dtype, device=device).T
    with on_our_kernels(1):
        result = tg.gemm(a, b, out=nans(m, n, dtype=dtype, device=device), config=text)
    assert_like_torch(result, torch.mm, a, b)


def test_gemm_refuses_text_with_no_tile(device):
    a = randn(16, 16, device=device)
    with pytest.raises(tg.policy.DescriptorError, match="has no tile"):
        tg.gemm(a, a, config="--m=16 --n=16 --k=16")


@triton.jit
def square_product(a, b, out, SIZE: tl.constexpr, TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr):
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    cols = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for first in range(0, SIZE, TILE_K):
        steps = first + tl.arange(0, TILE_K)
        sums = tl.dot(tl.load(a + rows * SIZE + steps[None, :]), tl.load(b + steps[:, None] * SIZE + cols), sums)
    tl.store(out + rows * SIZE + cols, sums.to(tl.float16))


def test_autotune_configs_run_in_a_users_kernel(device):
    size, tried = 128, []

    def run_once(launch, quantiles):
        """The interpreter cannot time, so the last config wins."""
        launch()
        assert_like_torch(out, torch.mm, a, b)
        tried.append(out.fill_(torch.nan))
        return [-len(tried)] * len(quantiles)

    names = {"block_m": "TILE_M", "block_n": "TILE_N", "block_k": "TILE_K"}
    configs = tg.policy.translate("GemmShape<64, 64, 32>", "sm80").autotune_configs(names)
    kernel = triton.autotune(configs, key=["SIZE"], do_bench=run_once)(square_product)
    a, b, out = (make(size, size, dtype=torch.float16, device=device) for make in (randn, randn, nans))
    kernel[lambda meta: (size // meta["TILE_M"], size // meta["TILE_N"])](a, b, out, size)
    assert len(tried) == len(configs)
    assert_like_torch(out, torch.mm, a, b)
