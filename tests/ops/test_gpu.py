"""What only a GPU can show: huge offsets and grids, graphs, streams, threads and memory."""

import os
import subprocess
import sys
import threading

import pytest
import torch
from support import assert_like_torch, nans, randn

import tritongemm as tg

pytestmark = pytest.mark.gpu


def test_offsets_past_32_bits(device):
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB of free GPU memory")
    a, b = randn(70000, 16, device=device), randn(16, 32768, device=device)
    last = tg.matmul(a, b)[-64:].clone()
    torch.cuda.empty_cache()
    assert_like_torch(last, torch.matmul, a[-64:], b)


def test_a_batch_past_the_grids_limit(device):
    a, b = randn(70000, 4, 8, device=device), randn(70000, 8, 4, device=device)
    assert_like_torch(tg.bmm(a, b, out=nans(70000, 4, 4, device=device)), torch.bmm, a, b)


def test_millions_of_tiny_matrices(device):
    a, b = (randn(3_000_000, 3, 3, dtype=torch.float32, device=device) for _ in range(2))
    assert_like_torch(tg.bmm(a, b), torch.bmm, a, b)


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_every_tile_is_written_around_a_full_wave(device, extra):
    rows = 128 * (torch.cuda.get_device_properties(device).multi_processor_count + extra)
    a, b = randn(rows, 64, device=device), randn(64, 256, device=device)
    assert_like_torch(tg.mm(a, b, out=nans(rows, 256, device=device)), torch.mm, a, b)


@pytest.mark.hopper
def test_a_sweep_of_m_compiles_few_kernels(device):
    x, weight, before = randn(2000, 1024, device=device), randn(1024, 1024, device=device), tg.stats()["compiles"]
    for m in (*range(1, 130), *range(130, 2001, 17)):
        tg.linear(x[:m], weight)
    assert tg.stats()["compiles"] - before <= 12


def test_a_first_call_inside_a_graph_replays_to_the_same_bits(device):
    a, b, graph = randn(7, 8192, device=device), randn(8192, 248, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tg.matmul(a, b)
    a.normal_()
    for _ in range(1000):
        graph.replay()
    assert torch.equal(result, tg.matmul(a, b))
    assert_like_torch(result, torch.matmul, a, b)


def test_split_k_on_three_streams_and_two_threads(device):
    a, b = randn(8, 8192, device=device), randn(8192, 256, device=device)
    alone, streams, results = tg.matmul(a, b), [torch.cuda.Stream() for _ in range(3)], []
    torch.cuda.synchronize()

    def multiply():
        for stream in streams * 20:
            with torch.cuda.stream(stream):
                results.append(tg.matmul(a, b))

    threads = [threading.Thread(target=multiply) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    assert len(results) == 120 and all(torch.equal(result, alone) for result in results)


def test_a_threads_first_cuda_work_may_be_ours(device):
    a, b, out = randn(8, 8192, device=device), randn(8192, 256, device=device), nans(8, 256, device=device)
    expected = tg.matmul(a, b)
    thread = threading.Thread(target=lambda: tg.matmul(a, b, out=out))
    thread.start()
    thread.join()
    assert torch.equal(out, expected)


def test_tensors_on_a_gpu_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a, b = randn(64, 64, device="cuda:1"), randn(64, 64, device="cuda:1")
    with torch.cuda.device(0):
        assert_like_torch(tg.matmul(a, b), torch.matmul, a, b)


def test_inference_allocates_only_the_output_and_copies_no_broadcast_batch(device):
    a, b, bias = randn(512, 64, device=device), randn(64, 64, 512, device=device), randn(512, device=device)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = tg.gemm(a, b, bias=bias, activation="gelu")
    assert torch.cuda.memory_stats()["requested_bytes.all.peak"] - before == result.nbytes


@pytest.mark.hopper
def test_a_first_call_needs_no_c_compiler(tmp_path):
    script = "import torch, tritongemm as tg; x = torch.ones(512, 512, device='cuda'); print(tg.mm(x, x).min().item())"
    bare = os.environ | {"PATH": "", "CC": str(tmp_path / "none"), "TRITON_CACHE_DIR": str(tmp_path)}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=bare)) == 512
