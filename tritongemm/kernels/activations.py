"""The built-in activations, as functions of fp32 values."""

import triton
import triton.language as tl


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x)  # NaN stays NaN, as in torch


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@triton.jit
def gelu_tanh(x: tl.tensor) -> tl.tensor:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which loses nothing to cancellation where x is negative.
    return x / (1 + tl.exp(x * (-1.5957691216057308 - 0.07135481627260025 * x * x)))


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return x / (1 + tl.exp(-x))


ACTIVATIONS = {"relu": relu, "gelu": gelu, "gelu_tanh": gelu_tanh, "silu": silu}
