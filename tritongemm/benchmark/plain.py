"""What every kind of product gives the benchmark: its random inputs, our call and torch's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

import tritongemm as tg
from tritongemm.benchmark.case import Case
from tritongemm.policy.config import Config
from tritongemm.runtime.device import DTYPES

Inputs = tuple[Any, ...]  # tensors and flat weights


def total_bytes(inputs: Inputs) -> int:
    return sum(each.nbytes for each in inputs)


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

    def refusal(self, inputs: Inputs) -> str:
        """Why torch's own call cannot be the contender, and what `eager` runs in its place. Usually empty."""
        return ""

    def compilable(self, inputs: Inputs) -> Callable[..., Tensor]:
        """`eager`, for `torch.compile`."""
        return self.eager

    def rivals(self) -> dict[str, Callable[..., Tensor]]:
        """Torch's other ways to the same result."""
        return {}

    def exact(self, inputs: Inputs, sample: Sample) -> Tensor:
        """That sample of the result, in float64."""
        return self.eager(*(each.double() for each in self.sampled(inputs, sample)))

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
