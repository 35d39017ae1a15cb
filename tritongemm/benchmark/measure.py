"""Takes one case from its description to its result."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from tritongemm.benchmark import timing
from tritongemm.benchmark.accuracy import Accuracy, check, relative_distance
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.int4_rivals import int4_rivals
from tritongemm.benchmark.means import REFUSED
from tritongemm.benchmark.products import Product, product_of
from tritongemm.benchmark.targets import floor_us
from tritongemm.policy.target import Target
from tritongemm.runtime.device import describe_gpu

_GIB = 2**30
_MOST_RIVAL_DISTANCE = 0.05  # from torch's result. Some rivals sum in 16 bits


@dataclass(frozen=True)
class Settings:
    timed: bool  # on the GPU; otherwise results are only checked, on the CPU
    inductor: bool = False
    sustained: bool = False
    batch_invariant: bool = False
    int4_rivals: bool = False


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
        gpu = torch.cuda.get_device_properties(device)
        if reason := why_skipped(case, describe_gpu(gpu), gpu.total_memory):
            return Result(case, "skipped", reason)
        try:
            result = _checked(product, device)
            return replace(result, times=_times(product, device, settings))
        except torch.OutOfMemoryError:
            return Result(
                case, "skipped", f"{_out_of_memory(case, gpu.total_memory)}; the benchmark needs room for several"
            )


def why_skipped(case: Case, gpu: Target, memory: int) -> str:
    """Empty if the GPU can run the case."""
    if case.dtype == "fp8" and not gpu.has_fp8:
        return f"{gpu.arch} has no fp8 products"
    return _out_of_memory(case, memory) if case.problem.bytes > memory else ""


def _out_of_memory(case: Case, memory: int) -> str:
    return f"out of memory: one call takes {case.problem.bytes / _GIB:.1f} GiB, and the GPU has {memory / _GIB:.1f}"


def _checked(product: Product, device: torch.device) -> Result:
    inputs = product.inputs(device)
    accuracy = check(product, inputs)
    if accuracy.fault:
        return Result(product.case, "wrong", accuracy.fault, accuracy)
    refusal = product.refusal(inputs) if device.type == "cuda" else ""
    return Result(product.case, "ok", refusal and f"{REFUSED}: {refusal}", accuracy)


def _times(product: Product, device: torch.device, settings: Settings) -> dict[str, float]:
    input_sets = timing.rotation(partial(product.inputs, device), product.bytes_read)
    calls = {"torch": product.eager, "ours": product.ours, "control": product.eager, **product.rivals()}
    if settings.inductor:
        calls["inductor"] = _inductor(product.compilable(input_sets[0]))
    graphs = {name: timing.capture(call, input_sets) for name, call in calls.items()}
    # Packed inputs live as long as their graphs.
    rivals = int4_rivals(product.case) if settings.int4_rivals else ()
    packed = {rival: [rival.pack(a, flat) for a, _, flat in input_sets] for rival in rivals}
    for rival, sets in packed.items():
        call = partial(rival.call, product.case)
        if relative_distance(call(*sets[0]), product.eager(*input_sets[0])) < _MOST_RIVAL_DISTANCE:
            graphs[rival.name] = timing.capture(call, sets)
        else:
            warnings.warn(f"{rival.name} gives another result for {product.case}, and is not timed", stacklevel=1)
    times = timing.race({name: graph.call_us for name, graph in graphs.items()})
    if settings.sustained:
        times |= {f"sustained_{name}": graphs[name].sustained_call_us() for name in ("torch", "ours")}
    traffic = product.bytes_read(input_sets[0]) + product.eager(*input_sets[0]).nbytes
    return times | {"floor": floor_us(product.case, traffic, describe_gpu(torch.cuda.get_device_properties(device)))}


def _inductor(call: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()  # or the cases would count as recompilations of one function, and reach their limit
    return torch.compile(call, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)
