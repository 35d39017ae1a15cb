"""What a call costs besides its kernels: compiles, memory and host time. Run as `python -m bench.host`."""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import torch
import torch.nn.functional as F
from rich import print
from rich.table import Table

import tritongemm as tg
from tritongemm.benchmark import timing
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import Inputs, Product
from tritongemm.runtime.compiler import compile_count

CASES = {
    "tiny": Case(64, 64, 64),
    "small": Case(512, 512, 512),
    "decode": Case(16, 4096, 4096),
    "split-K": Case(64, 64, 65536, layout="tn"),
    "odd": Case(1000, 1001, 1002, layout="nn"),
    "large": Case(2048, 2048, 2048),
    "fp32": Case(2048, 2048, 2048, "fp32"),
}
GROWING: dict[str, Callable[[int], Case]] = {
    "a layer's tokens": lambda size: Case(size, 768, 768),
    "its gradient's tokens": lambda size: Case(768, 768, size, layout="tn"),
    "cached keys": lambda size: Case(1, size, 128, batch=8),
    "N, at 64 rows": lambda size: Case(64, size, 128),
}
SWEEP = Case(2000, 4096, 4096, "fp16")  # another dtype, so that it shares no kernel with the cases above
BURST = 50  # calls between synchronizations: too few to fill the launch queue, which would make the host wait
ROUNDS = 21
STEP = 256  # elements from one call's tensors to the next's, which keeps the allocator's alignment
GPU = torch.device("cuda")


def first_calls() -> Table:
    table = Table("case", "product", "seconds", "compiles", "bytes beyond output", title="First call, empty cache")
    for name, case in CASES.items():
        a, b = Product(case).inputs(GPU)
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        compiles, held, start = compile_count(), requested_bytes("current"), time.perf_counter()
        output_bytes = tg.matmul(a, b).nbytes
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        extra = requested_bytes("peak") - held - output_bytes
        table.add_row(name, str(case), f"{seconds:.2f}", str(compile_count() - compiles), f"{extra:,}")
    return table


def requested_bytes(statistic: str) -> int:
    return torch.cuda.memory_stats()[f"requested_bytes.all.{statistic}"]


def repeated_calls() -> Table:
    table = Table("case", "call", "torch", "tritongemm", "torch, enabled", "on the GPU", title="Microseconds a call")
    for name, case in CASES.items():
        a, b = Product(case).inputs(GPU)
        bias = a.new_empty(case.n)
        for inputs, theirs, ours in (((a, b), torch.matmul, tg.matmul), ((a, b.T, bias), F.linear, tg.linear)):
            fresh = at_new_addresses(inputs, 3 * (ROUNDS + 1) * BURST)
            timers = {"torch": partial(host_us, theirs, fresh), "ours": partial(host_us, ours, fresh)}
            times = timing.race(timers | {"enabled": tg.enabled()(timers["torch"])}, ROUNDS, rest_share=0)
            on_gpu = timing.capture(ours, [inputs]).call_us()
            table.add_row(name, ours.__name__, *(f"{each:.1f}" for each in (*times.values(), on_gpu)))
    return table


def at_new_addresses(inputs: Inputs, count: int) -> Iterator[Inputs]:
    """Tensors shaped like `inputs`, never twice at one address, so that nothing kept from an earlier call fits."""
    buffers = [each.new_zeros(each.numel() + count * STEP) for each in inputs]
    for index in range(count):
        yield tuple(
            buffer.as_strided(each.shape, each.stride(), index * STEP)
            for each, buffer in zip(inputs, buffers, strict=True)
        )


def host_us(call: Callable[..., object], fresh: Iterator[Inputs]) -> float:
    first, *burst = islice(fresh, BURST)
    call(*first)  # torch has just swapped its kernels
    torch.cuda.synchronize()
    start = time.perf_counter()
    for inputs in burst:
        call(*inputs)
    return (time.perf_counter() - start) / len(burst) * 1e6


def new_shapes() -> Table:
    table = Table("size that grows", "torch", "tritongemm", title="Host microseconds for a shape's first call")
    for name, case_of in GROWING.items():
        inputs = [Product(case_of(size)).inputs(GPU) for size in range(2100, 2200)]
        table.add_row(name, *(f"{first_us(call, inputs):.0f}" for call in (torch.matmul, tg.matmul)))
    return table


def first_us(call: Callable[..., object], inputs: list[Inputs]) -> float:
    """The median leaves out the few that compile."""
    times = []
    for each in inputs:
        torch.cuda.synchronize()
        start = time.perf_counter()
        call(*each)
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def sweep() -> str:
    a, b = Product(SWEEP).inputs(GPU)
    compiles, start = compile_count(), time.perf_counter()
    for m in range(1, SWEEP.m + 1):
        tg.matmul(a[:m], b)
    torch.cuda.synchronize()
    return f"Every M up to {SWEEP}: {compile_count() - compiles} compiles, {time.perf_counter() - start:.1f} s"


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch finds none.")
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as empty:
        os.environ["TRITON_CACHE_DIR"] = empty
        for part in (first_calls, repeated_calls, new_shapes, sweep):
            print(part())


if __name__ == "__main__":
    main()
