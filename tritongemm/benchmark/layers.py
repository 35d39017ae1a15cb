"""Linear layers: with a fused epilogue, or with a flat weight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tritongemm as tg
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.plain import Inputs, Product, Sample, total_bytes


def _gated(activation: Callable[[Tensor], Tensor], sums: Tensor) -> Tensor:
    gate, value = sums.chunk(2, dim=-1)
    return activation(gate) * value


GATED = {"swiglu": partial(_gated, F.silu), "geglu": partial(_gated, F.gelu)}
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    **GATED,
}


def activated(sums: Tensor, activation: str) -> Tensor:
    return ACTIVATIONS[activation](sums) if activation else sums


def before_gate(sample: Sample, case: Case) -> Sample:
    """The part of the sums that makes this sample of the result."""
    if case.epilogue not in GATED:
        return sample
    assert isinstance(sample.cols, Tensor)
    return sample._replace(cols=torch.cat((sample.cols, sample.cols + case.n // 2)))


class Linear(Product):
    """A linear layer with a bias. `b` is the transpose of its weight."""

    def inputs(self, device: torch.device) -> Inputs:
        a, b = super().inputs(device)
        return a, b, a.new_empty(self.case.n).normal_()

    def sampled(self, inputs: Inputs, sample: Sample) -> Inputs:
        a, b, bias = inputs
        return *super().sampled((a, b), sample), bias[sample.cols]


class Activated(Linear):
    def ours(self, *inputs: Tensor) -> Tensor:
        a, b, bias = inputs
        return tg.linear(a, b.T, bias, activation=self.case.variant, config=self.config)

    def eager(self, *inputs: Tensor) -> Tensor:
        a, b, bias = inputs
        return ACTIVATIONS[self.case.variant](F.linear(a, b.T, bias))

    def rivals(self) -> dict[str, Callable[..., Tensor]]:
        if self.case.variant not in ("relu", "gelu_tanh"):  # the only epilogues of cuBLASLt that torch can call
            return {}
        use_gelu = self.case.variant == "gelu_tanh"
        return {"cublaslt": lambda a, b, bias: torch._addmm_activation(bias, a, b, use_gelu=use_gelu)}

    def sampled(self, inputs: Inputs, sample: Sample) -> Inputs:
        return super().sampled(inputs, before_gate(sample, self.case))


class WithResidual(Linear):
    def inputs(self, device: torch.device) -> Inputs:
        a, b, bias = super().inputs(device)
        return a, b, bias, a.new_empty(self.case.m, self.case.n).normal_()

    def ours(self, *inputs: Tensor) -> Tensor:
        a, b, bias, residual = inputs
        return tg.linear(a, b.T, bias, residual=residual, config=self.config)

    def eager(self, *inputs: Tensor) -> Tensor:
        a, b, bias, residual = inputs
        return F.linear(a, b.T, bias) + residual

    def sampled(self, inputs: Inputs, sample: Sample) -> Inputs:
        return *super().sampled(inputs[:-1], sample), sample.of(inputs[-1])


class Flat(Product):
    """`linear` on a flat weight, against torch's on the 16-bit weight that it stands for."""

    def inputs(self, device: torch.device) -> Inputs:
        a, b = super().inputs(device)
        flat = tg.preshuffle(b.T, None if self.case.family == "flat" else self.case.family)
        return a, b.copy_(flat.unshuffle().T), flat

    def ours(self, *inputs: Any) -> Tensor:
        return tg.linear(inputs[0], inputs[2], activation=self.case.epilogue or None, config=self.config)

    def eager(self, *inputs: Tensor) -> Tensor:
        return activated(F.linear(inputs[0], inputs[1].T), self.case.epilogue)

    def bytes_read(self, inputs: Inputs) -> int:
        return total_bytes(inputs[::2])

    def sampled(self, inputs: Inputs, sample: Sample) -> Inputs:
        return super().sampled(inputs[:2], before_gate(sample, self.case))


class Quantized(Flat):
    times_torch = 1.6  # rounding the weight to 16 bits adds as much as rounding the result
