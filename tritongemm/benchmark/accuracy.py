"""Whether our result is as close to float64 as torch's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tritongemm.benchmark.products import Inputs, Product, Sample

# Errors that pass whatever torch's is. Rounding the inputs to TF32 costs 2.9e-4, and torch may decline to round them.
_ALWAYS_ALLOWED = {"fp32": 2.5e-7, "tf32": Product.times_torch * 2.9e-4}
_SAMPLE_SIDE = 512


@dataclass(frozen=True)
class Accuracy:
    """Norms of differences, relative to the norm of the result."""

    error: float  # ours against float64, on the sample
    torch_error: float
    allowed: float
    distance: float  # ours against torch's, on the whole result

    @property
    def fault(self) -> str:
        """Empty if the result is right. The comparisons are written so that NaN fails them."""
        if not self.error <= self.allowed:
            return f"error {self.error:.2e} against float64, where torch's is {self.torch_error:.2e}"
        # Two right results are at most the sum of their errors apart. The half more is for the sample's luck.
        if not self.distance <= 1.5 * (self.allowed + self.torch_error):
            return f"{self.distance:.2e} away from torch's result outside the sample"
        return ""


def check(product: Product, inputs: Inputs) -> Accuracy:
    theirs = product.eager(*inputs)
    # Freed at once, so that an element that we do not write is likely to be wrong.
    torch.full_like(theirs, torch.nan if theirs.is_floating_point() else -1)
    ours = product.ours(*inputs)
    sample = _sample_of(theirs)
    exact = product.exact(inputs, sample)
    error, torch_error = (relative_distance(sample.of(result), exact) for result in (ours, theirs))
    allowed = max(product.times_torch * torch_error, _ALWAYS_ALLOWED.get(product.case.dtype, 0.0))
    return Accuracy(error, torch_error, allowed, relative_distance(ours, theirs))


def _sample_of(result: Tensor) -> Sample:
    def spread(size: int, most: int) -> Tensor:
        """Evenly spaced indices, with the first and the last."""
        return torch.linspace(0, size - 1, min(size, most), dtype=torch.float64, device=result.device).round().long()

    rows, cols = (spread(size, _SAMPLE_SIDE) for size in result.shape[-2:])
    matrices = spread(result.shape[:-2].numel(), max(2, _SAMPLE_SIDE**2 // (len(rows) * len(cols))))
    return Sample(matrices, rows, cols)


def relative_distance(result: Tensor, reference: Tensor) -> float:
    if not reference.is_floating_point():
        reference = reference.double()
    wide = torch.promote_types(reference.dtype, torch.float32)
    difference, size = (torch.linalg.vector_norm(each, dtype=wide).item() for each in (result - reference, reference))
    return difference / (size or 1.0)
