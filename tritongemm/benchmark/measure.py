"""Takes one case from its description to its result."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from tritongemm.benchmark import timing
from tritongemm.benchmark.accuracy import Accuracy, check
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import Product, product_of
from tritongemm.benchmark.targets import floor_us
from tritongemm.runtime.device import describe_gpu

_GIB = 2**30


@dataclass(frozen=True)
class Settings:
    timed: bool  # on the GPU; otherwise results are only checked, on the CPU
    inductor: bool = False
    sustained: bool = False
    batch_invariant: bool = False


@dataclass(frozen=True)
class Result:
    case: Case
    status: str  # "ok", "wrong" or "skipped"
    note: str = ""
    accuracy: Accuracy | None = None
    times: dict[str, float] = field(default_factory=dict)  # microseconds a call, by contender, and the "floor"


def measure(case: Case, settings: Settings) -> Result:
    product = product_of(case)
    torch.manual_seed(0)
    with product.torch_flags():
        if not settings.timed:
            return _checked(product, torch.device("cpu"))
        device = torch.device("cuda")
        memory = torch.cuda.get_device_properties(device).total_memory
        reason = out_of_memory(case, memory)
        if case.problem.bytes > memory:
            return Result(case, "skipped", reason)
        try:
            result = _checked(product, device)
            return replace(result, times=_times(product, device, settings))
        except torch.OutOfMemoryError:
            return Result(case, "skipped", f"{reason}; the benchmark needs room for several")


def out_of_memory(case: Case, memory: int) -> str:
    return f"out of memory: one call takes {case.problem.bytes / _GIB:.1f} GiB, and the GPU has {memory / _GIB:.1f}"


def _checked(product: Product, device: torch.device) -> Result:
    accuracy = check(product, product.inputs(device))
    return Result(product.case, "wrong" if accuracy.fault else "ok", accuracy.fault, accuracy)


def _times(product: Product, device: torch.device, settings: Settings) -> dict[str, float]:
    input_sets = timing.rotation(partial(product.inputs, device), product.bytes_read)
    calls = {"torch": product.eager, "ours": product.ours, "control": product.eager, **product.rivals()}
    if settings.inductor:
        calls["inductor"] = _inductor(product)
    graphs = {name: timing.capture(call, input_sets) for name, call in calls.items()}
    times = timing.race({name: graph.call_us for name, graph in graphs.items()})
    if settings.sustained:
        times |= {f"sustained_{name}": graphs[name].sustained_call_us() for name in ("torch", "ours")}
    traffic = product.bytes_read(input_sets[0]) + product.eager(*input_sets[0]).nbytes
    return times | {"floor": floor_us(product.case, traffic, describe_gpu(torch.cuda.get_device_properties(device)))}


def _inductor(product: Product) -> Callable[..., Tensor]:
    torch.compiler.reset()  # or the cases would count as recompilations of one function, and reach their limit
    return torch.compile(product.eager, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)
