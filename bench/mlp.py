"""A fused MLP's forward and backward beside eager torch's. Run as `python -m bench.mlp`."""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from rich import print
from rich.table import Table
from torch import Tensor

import tritongemm as tg
from tritongemm.benchmark import timing
from tritongemm.benchmark.accuracy import relative_distance
from tritongemm.benchmark.products import ACTIVATIONS, GATED, Inputs

TOKENS, WIDTH, HIDDEN = 8192, 768, 3072
LOOP_STEPS = 20
MOST_ERROR = 1.5  # times eager's; looser than one product's bound, since a gradient is rounded several times


def new_inputs(activation: str) -> Inputs:
    """The output's gradient, then the input and the two layers' weights and biases."""

    def random(*shape: int, std: float = 1.0) -> Tensor:
        return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=std)

    up = 2 * HIDDEN if activation in GATED else HIDDEN
    layers = (random(up, WIDTH, std=WIDTH**-0.5), random(up), random(WIDTH, HIDDEN, std=HIDDEN**-0.5), random(WIDTH))
    return random(TOKENS, WIDTH), *(each.requires_grad_() for each in (random(TOKENS, WIDTH), *layers))


def eager(activation: str, x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
    return F.linear(ACTIVATIONS[activation](F.linear(x, up, up_bias)), down, down_bias)


def fused(activation: str, x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
    return tg.linear(tg.linear(x, up, up_bias, activation=activation), down, down_bias)


def step(mlp: Callable[..., Tensor], activation: str, gradient: Tensor, *leaves: Tensor) -> Inputs:
    output = mlp(activation, *leaves)
    return output.detach(), *torch.autograd.grad(output, leaves, gradient)


def error_over_eager(activation: str, inputs: Inputs) -> float:
    """Our error against float64 over eager's, for the output or the gradient in which that is worst."""
    exact = step(eager, activation, *(each.detach().double().requires_grad_(each.requires_grad) for each in inputs))
    ours, theirs = (
        torch.tensor(list(map(relative_distance, step(mlp, activation, *inputs), exact))) for mlp in (fused, eager)
    )
    return (ours / theirs).max().item()


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU, and torch finds none.")
    title = f"{TOKENS} tokens, {WIDTH} to {HIDDEN} to {WIDTH}, bf16, {torch.cuda.get_device_name()}"
    table = Table("activation", "run in", "eager us", "fused us", "ratio", "error over eager's", title=title)
    errors = []
    for activation in ("gelu", "swiglu"):
        input_sets = timing.rotation(partial(new_inputs, activation))
        errors.append(error_over_eager(activation, input_sets[0]))
        steps = {"eager": partial(step, eager, activation), "fused": partial(step, fused, activation)}
        graphs = {name: timing.capture(call, input_sets).call_us for name, call in steps.items()}
        loops = {name: partial(timing.loop_us, call, input_sets, LOOP_STEPS) for name, call in steps.items()}
        for way, times in (("a graph", timing.race(graphs)), ("a loop", timing.race(loops))):
            theirs, ours = times["eager"], times["fused"]
            table.add_row(activation, way, f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}", f"{errors[-1]:.2f}")
    print(table)
    if not all(error <= MOST_ERROR for error in errors):
        sys.exit(f"The fused MLP is wrong: its error is more than {MOST_ERROR} times eager's.")


if __name__ == "__main__":
    main()
