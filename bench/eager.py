"""Each interface beside torch in a plain loop, where host time counts. Run as `python -m bench.eager`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
import typer
from rich.console import Console
from rich.table import Table
from torch import Tensor, nn

import tritongemm as tg
from tritongemm.benchmark import timing
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import Inputs, product_of
from tritongemm.tuning.job import Job, with_gradients
from tritongemm.tuning.warmup import compile_for_benchmark

SIZES = ((16, 4096, 4096), (512, 512, 512), (4096, 4096, 4096))
INT_MM_ROWS = 32  # torch's takes no fewer than 17
EXPERTS = 8
CALLS = 40
GPU = torch.device("cuda")


class Pair(NamedTuple):
    name: str
    case: Case
    theirs: Callable[..., object]
    ours: Callable[..., object] | None  # None is theirs under `enable()`
    arrange: Callable[..., Inputs] = lambda *inputs: inputs  # from the case's inputs to the calls'
    trains: bool = False


def torchs_gelu_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.linear(x, weight, bias))


def our_gelu_layer(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return tg.linear(x, weight, bias, activation="gelu")


def as_layer(a: Tensor, b: Tensor, *bias: Tensor) -> Inputs:
    return a, b.T, *bias


def as_leaves(a: Tensor, b: Tensor) -> Inputs:
    return a.new_ones(len(a), b.shape[1]), a.requires_grad_(), b.T.requires_grad_()


def with_backward(linear: Callable[..., Tensor], gradient: Tensor, *leaves: Tensor) -> Inputs:
    return torch.autograd.grad(linear(*leaves), leaves, gradient)


def as_modules(a: Tensor, b: Tensor, flat: tg.FlatB) -> Inputs:
    plain, converted = (nn.Linear(b.shape[0], b.shape[1], bias=False, device="meta") for _ in range(2))
    plain.weight, converted.weight = (nn.Parameter(b.T, requires_grad=False) for _ in range(2))
    return a, plain, tg.convert(converted, flat.format)


def pairs(m: int, n: int, k: int, compiled: bool) -> Iterator[Pair]:
    dense, gelu = Case(m, n, k), Case(m, n, k, variant="gelu")
    yield Pair("matmul", dense, torch.matmul, tg.matmul)
    yield Pair("matmul, enabled", dense, torch.matmul, None)
    yield Pair("linear", dense, F.linear, tg.linear, as_layer)
    yield Pair("linear, enabled", dense, F.linear, None, as_layer)
    yield Pair("linear", gelu, torchs_gelu_layer, our_gelu_layer, as_layer)
    theirs, ours = (partial(with_backward, linear) for linear in (F.linear, tg.linear))
    yield Pair("linear and backward", dense, theirs, ours, as_leaves, trains=True)
    yield Pair("linear and backward, enabled", dense, theirs, None, as_leaves, trains=True)
    for format in ("lossless", "int4"):
        calls = (lambda x, plain, _: plain(x)), (lambda x, _, converted: converted(x))
        yield Pair("converted module", Case(m, n, k, variant=format), *calls, as_modules)
    scaled_mm = partial(torch._scaled_mm, out_dtype=torch.bfloat16)
    yield Pair("scaled_mm", Case(m, n, k, "fp8", variant="row"), scaled_mm, tg.scaled_mm)
    yield Pair("int_mm", Case(max(m, INT_MM_ROWS), n, k, "int8"), torch._int_mm, tg.int_mm)
    yield Pair("grouped_mm", Case(m, n, k, batch=EXPERTS, variant="grouped"), torch._grouped_mm, tg.grouped_mm)
    if compiled:
        layers = [torch.compile(layer, dynamic=False, fullgraph=True) for layer in (torchs_gelu_layer, our_gelu_layer)]
        yield Pair("linear, compiled", gelu, layers[0], layers[1], as_layer)


def times_us(pair: Pair) -> dict[str, float]:
    product = product_of(pair.case)
    input_sets = [pair.arrange(*each) for each in timing.rotation(partial(product.inputs, GPU), product.bytes_read)]

    def our_us() -> float:
        with nullcontext() if pair.ours else tg.enabled():
            call = pair.ours or pair.theirs
            call(*input_sets[0])  # the first call after the switch is no repeated one
            return timing.loop_us(call, input_sets, CALLS)

    return timing.race({"torch": partial(timing.loop_us, pair.theirs, input_sets, CALLS), "ours": our_us})


def main(
    compiled: Annotated[bool, typer.Option(help="Time torch.compile too, which is slow to start.")] = True,
) -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch finds none.")
    wanted = [pair for sizes in SIZES for pair in pairs(*sizes, compiled)]
    jobs = (job for pair in wanted for job in (with_gradients(Job(pair.case)) if pair.trains else [Job(pair.case)]))
    compile_for_benchmark(job.case for job in jobs)
    table = Table("interface", "product", "torch us", "ours us", "ratio", title=torch.cuda.get_device_name(), box=None)
    try:
        for pair in wanted:
            theirs, ours = times_us(pair).values()
            table.add_row(pair.name, str(pair.case), f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}")
    finally:
        Console(width=120).print(table)


if __name__ == "__main__":
    typer.run(main)
