"""A mixture of experts' product, and the gradient of its weights."""

from itertools import accumulate

import torch
from torch import Tensor

import tritongemm as tg
from tritongemm.benchmark.experts import idle_bytes, token_counts
from tritongemm.benchmark.plain import Inputs, Sample, total_bytes
from tritongemm.benchmark.refusable import Refusable

_MOST_GROUPS = 1023  # in torch's one launch


class Grouped(Refusable):
    """`[M, K] @ [batch, K, N]` with M cut among the experts, or with A transposed `[M, K] @ [K, N]` with K cut."""

    stand_in_is = "a matmul for each expert"

    @property
    def _is_gradient(self) -> bool:
        return self.case.ragged == "k"

    def inputs(self, device: torch.device) -> Inputs:
        return *super().inputs(device), self.offsets(device)

    def empty_operands(self, device: torch.device) -> tuple[Tensor, Tensor]:
        a, b = super().empty_operands(device)
        return a[0], b[0] if self._is_gradient else b

    def offsets(self, device: torch.device) -> Tensor:
        return torch.tensor(list(accumulate(token_counts(self.case))), dtype=torch.int32, device=device)

    def ours(self, *inputs: Tensor) -> Tensor:
        a, b, offsets = inputs
        return tg.grouped_mm(a, b, offsets, config=self.config)

    def torchs(self, *inputs: Tensor) -> Tensor:
        """What it would not refuse cleanly is refused here: a failed capture or assertion ruins the GPU's context."""
        a, b, offsets = inputs
        if a.is_cuda and not self._is_one_launch(a.device):
            raise ValueError("it reads the offsets on the host here, which no graph can capture")
        if self._is_gradient and (self.case.layout != "tn" or self.case.k < self.case.batch):
            raise ValueError("it cuts K only with layout tn, and leaves no expert empty")
        return torch._grouped_mm(a, b, offsets)

    def _is_one_launch(self, device: torch.device) -> bool:
        fast_gpu = not torch.version.hip and torch.cuda.get_device_capability(device)[0] in (9, 10)
        return fast_gpu and self.case.dtype == "bf16" and self.case.batch <= _MOST_GROUPS

    def stand_in(self, *inputs: Tensor) -> Tensor:
        a, b, _ = inputs
        counts = token_counts(self.case)
        if self._is_gradient:
            return torch.stack(list(map(torch.mm, a.split(counts, dim=1), b.split(counts))))
        return torch.cat(list(map(torch.mm, a.split(counts), b)))

    def bytes_read(self, inputs: Inputs) -> int:
        return total_bytes(inputs) - idle_bytes(self.case)

    def exact(self, inputs: Inputs, sample: Sample) -> Tensor:
        a, b, offsets = inputs
        a = a[sample.rows].double()
        if self._is_gradient:
            return self.stand_in(a, b[:, sample.cols].double(), offsets)[sample.matrices]
        rows = torch.arange(self.case.m, dtype=offsets.dtype, device=a.device)[sample.rows]
        counts = torch.bucketize(rows, offsets, right=True).bincount(minlength=self.case.batch).tolist()
        weights = (weight[:, sample.cols].double() for weight in b)
        return torch.cat(list(map(torch.mm, a.split(counts), weights)))
