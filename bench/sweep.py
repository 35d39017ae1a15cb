"""Times the cost model's candidates on the suite and on random shapes. Run as `python -m bench.sweep`, on Hopper.

It trades the benchmark's rests and rounds for breadth: `bench.fit` needs many points more than it needs exact ones.
"""

import copy
import json
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import typer
from rich.progress import track

from tritongemm.benchmark.accuracy import relative_distance
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import Inputs, product_of
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.benchmark.suite import builtin_suite, read_suite
from tritongemm.benchmark.targets import floor_us
from tritongemm.benchmark.timing import Graph
from tritongemm.policy.choice import ranking
from tritongemm.policy.config import Config
from tritongemm.policy.target import Target
from tritongemm.runtime.device import target_of
from tritongemm.tuning.compiling import compile_config
from tritongemm.tuning.tasks import task_of

MEASUREMENTS = Path(__file__).with_name("sweep.csv.gz")
GPU = torch.device("cuda", 0)
GRAPH_US, MOST_CALLS = 300, 24
UNALIGNED = 0.2  # of the random cases
MOST_CANDIDATES, MOST_SPLITS, SLOWEST = 32, 3, 1.5
MOST_DISTANCE = 0.01  # from torch's result: a wrong kernel must not be priced
REST = 9  # times a graph's arithmetic, which keeps the GPU from throttling


def plainer(case: Case) -> Case:
    """A case that is as fast, and shares its kernels with more others."""
    variant = "gelu" if case.variant in ("gelu_tanh", "silu") else case.variant
    return replace(case, dtype="bf16" if case.dtype == "fp16" else case.dtype, variant=variant)


def candidates(case: Case, gpu: Target) -> list[Config]:
    """Each likely kernel's best split, then its second and third."""
    problem, fusion = task_of(case)
    ranked = ranking(problem, fusion, gpu)
    seen: Counter[Config] = Counter()
    turns = []
    for each in ranked:
        seen[each.form.config] += 1
        if seen[each.form.config] <= MOST_SPLITS and each.times.total <= SLOWEST * ranked[0].times.total:
            turns.append((seen[each.form.config], each.config))
    return [config for _, config in sorted(turns, key=lambda turn: turn[0])][:MOST_CANDIDATES]


def record(call: Callable[..., object], input_sets: list[Inputs], pool: Any) -> Graph:
    """Without `torch.cuda.graph`, which empties the allocator's cache each time."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(pool)
    for inputs in input_sets:
        call(*inputs)
    graph.capture_end()
    return Graph(graph, len(input_sets))


def times_us(case: Case, configs: list[Config], gpu: Target) -> list[float]:
    """Torch's time, then each config's."""
    product, pool = product_of(case), torch.cuda.graph_pool_handle()
    calls = min(max(int(GRAPH_US / floor_us(case, case.problem.bytes, gpu)), 2), MOST_CALLS)
    first = product.inputs(GPU)
    input_sets = [first, *(copy.deepcopy(first) for _ in range(calls - 1))]
    eviction = torch.zeros(torch.cuda.get_device_properties(GPU).L2_cache_size, dtype=torch.int16, device=GPU)
    with product.torch_flags():
        expected = product.eager(*input_sets[0])
        contenders = [product_of(case, config).ours for config in configs]
        for config, call in zip(configs, contenders, strict=True):
            if not relative_distance(call(*input_sets[0]), expected) < MOST_DISTANCE:
                raise ArithmeticError(f"{config} gives a wrong result for {case}")
        graphs = [record(call, input_sets, pool) for call in (product.eager, *contenders)]

    def cold_us(graph: Graph) -> float:
        time.sleep(REST * calls * floor_us(case, 0, gpu) / 1e6)
        eviction.max()
        return graph.call_us()

    return [statistics.median(cold_us(graph) for _ in range(3)) for graph in graphs]


def plan_for(gpu: Target, seed: int, count: int) -> dict[Case, list[Config]]:
    cases = [*read_suite(builtin_suite()), *map(plainer, random_cases(count, seed, UNALIGNED))]
    return {case: configs for case in cases if (configs := candidates(case, gpu))}


def rows_for(case: Case, configs: list[Config], gpu: Target, stream: torch.cuda.Stream) -> list[dict[str, object]]:
    with torch.cuda.stream(stream):
        torch_us, *ours = times_us(case, configs, gpu)
    torch.cuda.empty_cache()
    shared = asdict(case) | {"bytes_per_us": gpu.bytes_per_us, "torch_us": torch_us}
    return [shared | {"config": json.dumps(asdict(c)), "us": us} for c, us in zip(configs, ours, strict=True)]


def main(seed: int = 1, count: int = 600, out: Path = MEASUREMENTS) -> None:
    gpu = target_of(GPU)
    if gpu is None or not gpu.is_hopper:
        raise SystemExit("The cost model is for Hopper GPUs, and this is none.")
    plan = plan_for(gpu, seed, count)
    with multiprocessing.get_context("fork").Pool() as workers:
        jobs = [(task_of(case), config) for case, configs in plan.items() for config in configs]
        workers.starmap(partial(compile_config, target=gpu), jobs)
    stream = torch.cuda.Stream()  # the default one cannot be captured
    rows = [row for case, configs in track(plan.items(), "Timing") for row in rows_for(case, configs, gpu, stream)]
    pd.DataFrame(rows).round(2).to_csv(out, index=False)


if __name__ == "__main__":
    typer.run(main)
