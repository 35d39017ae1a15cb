"""What runs on the GPU, in a worker: the benchmark's timing and its check, under a given config."""

from collections.abc import Sequence
from functools import partial

import torch

from tritongemm.benchmark import timing
from tritongemm.benchmark.accuracy import check
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import Inputs, product_of
from tritongemm.benchmark.targets import floor_us
from tritongemm.policy.config import Config
from tritongemm.runtime.device import describe_gpu, interpreting

_LEAST_REST = 0.25
_input_sets: dict[Case, list[Inputs]] = {}  # of the one case in hand


def times_us(case: Case, contenders: Sequence[Config | None], rounds: int) -> list[float]:
    """The time of a call for each contender, side by side. None stands for torch."""
    product = product_of(case)
    with product.torch_flags():
        if case not in _input_sets:
            _input_sets.clear()
            _input_sets[case] = timing.rotation(partial(product.inputs, torch.device("cuda")), product.bytes_read)
        calls = (product_of(case, config).ours if config else product.eager for config in contenders)
        timers = {str(place): timing.capture(call, _input_sets[case]).call_us for place, call in enumerate(calls)}
        return list(timing.race(timers, rounds, _rest_share(case, rounds)).values())


def _rest_share(case: Case, rounds: int) -> float:
    """Of the benchmark's rests. It is arithmetic that makes a GPU throttle, and a single round only sorts."""
    gpu = describe_gpu(torch.cuda.get_device_properties(torch.cuda.current_device()))
    arithmetic = floor_us(case, 0, gpu) / floor_us(case, case.problem.bytes, gpu)
    return max(arithmetic, _LEAST_REST) * (_LEAST_REST if rounds == 1 else 1)


def verify(case: Case, config: Config) -> None:
    """Raises unless the config is right on values that no kernel has seen."""
    product = product_of(case, config)
    with product.torch_flags():
        accuracy = check(product, product.inputs(torch.device("cpu" if interpreting() else "cuda")))
    if accuracy.fault:
        raise ArithmeticError(f"wrong: {accuracy.fault}")
