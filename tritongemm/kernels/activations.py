"""The built-in activations and their derivatives, as functions of fp32 values."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.maximum(x, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def relu_slope(x: tl.tensor) -> tl.tensor:
    return tl.where(x <= 0, 0.0, 1.0)


@triton.jit
def _normal_cdf(x: tl.tensor) -> tl.tensor:
    """A minimax fit to the tail's logarithm, within 2.6e-8. It takes half of erf's instructions and cancels nothing."""
    a = tl.abs(x)
    p = -1.72643817e-06 * a + 2.68763731e-05
    p = p * a - 0.000130909989
    p = p * a - 0.000259131786
    p = p * a + 0.0072061019
    p = p * a - 0.0525813631
    p = p * a - 0.459185282
    p = p * a - 1.15110718
    tail = tl.exp2(p * a - 1)
    return tl.where(x < 0, tail, 1 - tail)


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    return x * _normal_cdf(x)


@triton.jit
def gelu_slope(x: tl.tensor) -> tl.tensor:
    return _normal_cdf(x) + x * 0.3989422804014327 * tl.exp2(x * x * (-0.5 * LOG2_E))


@triton.jit
def _sigmoid(minus_log2: tl.tensor) -> tl.tensor:
    """1 / (1 + 2^minus_log2). A reciprocal root, squared, takes a quarter of a division's instructions."""
    root = tl.rsqrt(1 + tl.exp2(minus_log2))
    return root * root


@triton.jit
def _tanh_gate(x: tl.tensor) -> tl.tensor:
    """(1 + tanh(u)) / 2. As a sigmoid it loses nothing to cancellation where x is negative."""
    return _sigmoid(x * (-1.5957691216057308 * LOG2_E - 0.07135481627260025 * LOG2_E * x * x))


@triton.jit
def gelu_tanh(x: tl.tensor) -> tl.tensor:
    return x * _tanh_gate(x)


@triton.jit
def gelu_tanh_slope(x: tl.tensor) -> tl.tensor:
    gate = _tanh_gate(x)
    return gate + x * (gate * (1 - gate)) * (1.5957691216057308 + 0.21406444881780073 * x * x)


@triton.jit
def silu(x: tl.tensor) -> tl.tensor:
    return x * _sigmoid(x * -LOG2_E)


@triton.jit
def silu_slope(x: tl.tensor) -> tl.tensor:
    gate = _sigmoid(x * -LOG2_E)
    return gate * (1 + x * (1 - gate))


# A gated activation applies its function to the first half and multiplies by the second.
FUNCTIONS = {"relu": relu, "gelu": gelu, "gelu_tanh": gelu_tanh, "silu": silu, "swiglu": silu, "geglu": gelu}
SLOPES = {
    "relu": relu_slope,
    "gelu": gelu_slope,
    "gelu_tanh": gelu_tanh_slope,
    "silu": silu_slope,
    "swiglu": silu_slope,
    "geglu": gelu_slope,
}
