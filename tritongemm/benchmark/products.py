"""The kinds of product: their random inputs, our call and torch's. A new kind is a class and its rows in `KINDS`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import tritongemm as tg
from tritongemm.benchmark.case import Case
from tritongemm.flat.encodings import LOSSY
from tritongemm.policy.config import Config
from tritongemm.runtime.device import DTYPES

Inputs = tuple[Any, ...]  # tensors and flat weights


def total_bytes(inputs: Inputs) -> int:
    return sum(each.nbytes for each in inputs)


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


class Sample(NamedTuple):
    """Part of a batch of matrices: the indices that are kept along each dimension."""

    matrices: Tensor | slice
    rows: Tensor | slice
    cols: Tensor | slice

    def of(self, tensor: Tensor) -> Tensor:
        matrices = tensor[self.matrices] if tensor.dim() > 2 else tensor
        return matrices[..., self.rows, :][..., self.cols]


@dataclass(frozen=True)
class Product:
    """`a @ b`, and the base of the other kinds."""

    case: Case
    config: Config | None = None  # for our call, in place of the policy's choice
    times_torch: ClassVar[float] = 1.1  # how much larger than torch's our error may be

    def inputs(self, device: torch.device) -> Inputs:
        """New random inputs, scaled so that the sums are near 1, where activations bend and fp16 has room."""
        a, b = self.empty_operands(device)
        return a.normal_(), b.normal_(std=self.case.k**-0.5)

    def empty_operands(self, device: torch.device) -> tuple[Tensor, Tensor]:
        problem = self.case.problem
        a, b = (
            torch.empty_strided(
                (*problem.batch, matrix.rows, matrix.cols),
                (*matrix.batch_strides, matrix.row_stride, matrix.col_stride),
                dtype=DTYPES[matrix.dtype],
                device=device,
            )
            for matrix in (problem.a, problem.b)
        )
        return a, b

    def ours(self, *inputs: Tensor) -> Tensor:
        return tg.gemm(*inputs, config=self.config)

    def eager(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        return torch.matmul(a, b)

    def bytes_read(self, inputs: Inputs) -> int:
        """By our call."""
        return total_bytes(inputs)

    def rivals(self) -> dict[str, Callable[..., Tensor]]:
        """Torch's other ways to the same result."""
        return {}

    def sampled(self, inputs: Inputs, sample: Sample) -> Inputs:
        """Inputs whose whole result is that sample of the result of `inputs`."""
        a, b = inputs
        return sample._replace(cols=slice(None)).of(a), sample._replace(rows=slice(None)).of(b)

    @contextmanager
    def torch_flags(self) -> Iterator[None]:
        """Allows TF32 for a tf32 case and for no other. Torch's kernels and ours read the same flag."""
        matmul = torch.backends.cuda.matmul
        before = matmul.fp32_precision
        matmul.allow_tf32 = self.case.dtype == "tf32"  # sets the new flag too; setting that alone makes this one raise
        try:
            yield
        finally:
            matmul.allow_tf32 = before == "tf32"
            matmul.fp32_precision = before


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
        if self.case.variant in GATED:
            halves = torch.arange(self.case.n, device=inputs[0].device).view(2, -1)
            sample = sample._replace(cols=halves[:, sample.cols].flatten())
        return super().sampled(inputs, sample)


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
        flat = tg.preshuffle(b.T, None if self.case.variant in ("", "flat") else self.case.variant)
        return a, b.copy_(flat.unshuffle().T), flat

    def ours(self, *inputs: Any) -> Tensor:
        return tg.linear(inputs[0], inputs[2], config=self.config)

    def eager(self, *inputs: Tensor) -> Tensor:
        return F.linear(inputs[0], inputs[1].T)

    def bytes_read(self, inputs: Inputs) -> int:
        return total_bytes(inputs[::2])

    def sampled(self, inputs: Inputs, sample: Sample) -> Inputs:
        return super().sampled(inputs[:2], sample)


class Quantized(Flat):
    times_torch = 1.6  # rounding the weight to 16 bits adds as much as rounding the result


KINDS: dict[str, type[Product]] = {
    "": Product,
    **dict.fromkeys(ACTIVATIONS, Activated),
    "residual": WithResidual,
    **dict.fromkeys(("flat", "lossless"), Flat),
    **dict.fromkeys(LOSSY, Quantized),
}


def product_of(case: Case, config: Config | None = None) -> Product:
    return KINDS[case.kind](case, config)
