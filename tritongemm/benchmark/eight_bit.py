"""Products of fp8 and int8 operands."""

import torch
from torch import Tensor

import tritongemm as tg
from tritongemm.benchmark.layers import activated, before_gate
from tritongemm.benchmark.plain import Inputs, Sample
from tritongemm.benchmark.refusable import Refusable
from tritongemm.policy.problem import SCALE_BLOCK, cdiv

_INT8_DEVIATION = 74  # of whole numbers that are uniform from -128 to 127


def _filled(operand: Tensor) -> Tensor:
    if operand.dtype == torch.int8:
        return operand.random_(-128, 128)
    return operand.copy_(torch.empty_like(operand, dtype=torch.bfloat16).normal_())


class Integers(Refusable):
    """`int_mm`. Torch's error is 0, so ours must be too."""

    stand_in_is = "matmul in float64"

    def inputs(self, device: torch.device) -> Inputs:
        return tuple(map(_filled, self.empty_operands(device)))

    def ours(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        return tg.int_mm(a, b, config=self.config)

    def torchs(self, *inputs: Tensor) -> Tensor:
        return torch._int_mm(*inputs)

    def stand_in(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        return (a.double() @ b.double()).int()

    def exact(self, inputs: Inputs, sample: Sample) -> Tensor:
        return self.stand_in(*self.sampled(inputs, sample))


class Scaled(Refusable):
    """`scaled_mm` to bf16. Block scales are for 1x128 of A and 128x128 of B."""

    stand_in_is = "matmul in fp32"

    def inputs(self, device: torch.device) -> Inputs:
        a, b = map(_filled, self.empty_operands(device))
        scale_a, scale_b = self.empty_scales(device)
        unit = 1 / _INT8_DEVIATION if self.case.dtype == "int8" else 1.0
        return a, b, scale_a.uniform_(0.5, 1.5).mul_(unit), scale_b.uniform_(0.5, 1.5).mul_(unit * self.case.k**-0.5)

    def empty_scales(self, device: torch.device) -> tuple[Tensor, Tensor]:
        case, scales = self.case, self.case.problem.scales
        assert scales is not None
        if case.family == "tensor":
            return torch.empty((), device=device), torch.empty((), device=device)
        if case.family == "row":
            return torch.empty(case.m, 1, device=device), torch.empty(1, case.n, device=device)
        depth = cdiv(case.k, SCALE_BLOCK)
        padded = torch.zeros(cdiv(case.n, SCALE_BLOCK), scales[1].row_stride, device=device)
        return torch.empty_strided((case.m, depth), (1, case.m), device=device), padded[:, :depth].T

    def ours(self, *inputs: Tensor) -> Tensor:
        a, b, scale_a, scale_b = inputs
        return tg.scaled_mm(a, b, scale_a, scale_b, activation=self.case.epilogue or None, config=self.config)

    def torchs(self, *inputs: Tensor) -> Tensor:
        a, b, scale_a, scale_b = inputs
        if self.case.dtype == "fp8":
            sums = torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=torch.bfloat16)
        elif self.case.family == "block":
            raise ValueError("it has no int8 product with block scales")
        else:
            sums = (torch._int_mm(a, b) * scale_a * scale_b).bfloat16()
        return activated(sums, self.case.epilogue)

    def stand_in(self, *inputs: Tensor) -> Tensor:
        a, b = self._dequantized(inputs, slice(None), slice(None), torch.float32)
        return activated((a @ b).bfloat16(), self.case.epilogue)

    def exact(self, inputs: Inputs, sample: Sample) -> Tensor:
        a, b = self._dequantized(inputs, sample.rows, before_gate(sample, self.case).cols, torch.float64)
        return activated(a @ b, self.case.epilogue)

    def _dequantized(
        self, inputs: Inputs, rows: Tensor | slice, cols: Tensor | slice, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Those rows of A and columns of B."""
        a, b, scale_a, scale_b = inputs
        if self.case.family == "block":
            scale_a = _spread(scale_a, 1, self.case.k)
            scale_b = _spread(_spread(scale_b, 1, self.case.n), 0, self.case.k)
        a, b = a.bfloat16(), b.bfloat16()  # exact, and unlike fp8 it can be indexed on any device
        return a[rows].to(dtype) * scale_a.expand_as(a)[rows], b[:, cols].to(dtype) * scale_b.expand_as(b)[:, cols]


def _spread(scales: Tensor, dim: int, size: int) -> Tensor:
    """A scale for each element along `dim`, from one for each block."""
    return scales.index_select(dim, torch.arange(size, device=scales.device) // SCALE_BLOCK)
