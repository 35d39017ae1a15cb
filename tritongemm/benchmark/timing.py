"""Side-by-side timing on a GPU that throttles on power: CUDA graphs, rotated inputs, rested rounds, medians."""

import copy
import functools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import torch

from tritongemm.benchmark.products import Inputs, total_bytes
from tritongemm.policy.problem import cdiv

_GRAPH_US = 1000
_MOST_INPUT_SETS = 1000  # a graph of this many calls fills its time even with the shortest kernel
_ROUNDS = 5
_SHORT_KERNEL_US = 50
_SHORT_REST_S, _LONG_REST_S = 0.01, 0.04
_HEAD_START_CYCLES = 1_000_000  # half a millisecond, in which the host queues the graph
_SUSTAINED_US = 500_000


@dataclass(frozen=True)
class Graph:
    graph: torch.cuda.CUDAGraph
    calls: int

    def call_us(self, replays: int = 1) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(_HEAD_START_CYCLES)
        start.record()
        for _ in range(replays):
            self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / (replays * self.calls)

    def sustained_call_us(self) -> float:
        """The time of a call over half a second, once the GPU has had half as long to reach its power limit."""
        replays = max(2, round(_SUSTAINED_US / (self.call_us() * self.calls)))
        self.call_us(replays // 2)
        return self.call_us(replays)


def rotation(new_inputs: Callable[[], Inputs], bytes_read: Callable[[Inputs], int] = total_bytes) -> list[Inputs]:
    """Copies of random inputs that total three times the L2, so that no call finds its inputs there."""
    first = new_inputs()
    l2_bytes = torch.cuda.get_device_properties(first[0].device).L2_cache_size
    sets = min(max(2, cdiv(3 * l2_bytes, bytes_read(first))), _MOST_INPUT_SETS)
    return [first, *(copy.deepcopy(first) for _ in range(sets - 1))]


def capture(call: Callable[..., object], input_sets: Sequence[Inputs]) -> Graph:
    """About a millisecond of calls, in whole turns over the inputs. The caller keeps the inputs alive."""
    stream = _capture_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for inputs in input_sets[:2]:  # compiles, and makes this stream's workspaces outside any graph
            call(*inputs)
    stream.synchronize()
    one_turn = _record(call, input_sets)
    turns = round(_GRAPH_US / (one_turn.call_us() * one_turn.calls))
    return _record(call, [*input_sets] * turns) if turns > 1 else one_turn


def race(timers: Mapping[str, Callable[[], float]], rounds: int = _ROUNDS, rest_share: float = 1) -> dict[str, float]:
    """The median for each contender. A timer runs its contender and returns the microseconds that a call took."""
    slowest = max(timer() for timer in timers.values())
    rest = rest_share * (_SHORT_REST_S if slowest < _SHORT_KERNEL_US else _LONG_REST_S)
    times: dict[str, list[float]] = {name: [] for name in timers}
    order = list(timers)
    for _ in range(rounds):
        for name in order:
            time.sleep(rest)
            times[name].append(timers[name]())
        order.reverse()
    return {name: statistics.median(readings) for name, readings in times.items()}


def loop_us(call: Callable[..., object], input_sets: Sequence[Inputs], calls: int) -> float:
    """The time of a call in a plain loop, where the slower of the host and the GPU sets the pace."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for inputs in islice(cycle(input_sets), calls):
        call(*inputs)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


@functools.cache
def _capture_stream() -> torch.cuda.Stream:
    """One stream for all captures, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream()


def _record(call: Callable[..., object], input_sets: Sequence[Inputs]) -> Graph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=_capture_stream()):
        for inputs in input_sets:
            call(*inputs)
    graph.replay()  # the first replay also uploads the graph
    return Graph(graph, len(input_sets))
