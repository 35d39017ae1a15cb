"""`quantize`, which makes the operands and scales of `scaled_mm`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tritongemm.ops import scales
from tritongemm.ops.modes import are_plain, never_compiled
from tritongemm.ops.scales import EIGHT_BIT_DTYPES
from tritongemm.policy.problem import SCALE_BLOCK
from tritongemm.runtime.device import FLOAT_DTYPES, target_of

_library = torch.library.Library("tritongemm", "FRAGMENT")
_library.define(
    "quantize(Tensor x, ScalarType dtype, str block) -> (Tensor, Tensor)", tags=(torch.Tag.pt2_compliant_tag,)
)


@never_compiled
def quantize(x: Tensor, dtype: torch.dtype = torch.float8_e4m3fn, block: str = "row") -> tuple[Tensor, Tensor]:
    """Contiguous 8-bit values and their fp32 scale, whose product is near `x`. Neither carries a gradient.

    Args:
        x: [M, K] activations or an [N, K] weight. For a weight, give `scaled_mm` both results transposed.
        dtype: `torch.float8_e4m3fn`, `torch.float8_e5m2` or `torch.int8`.
        block: what shares one factor: "tensor", "row", "1x128" or "128x128".
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"quantize() takes a tensor, not {type(x).__name__}")
    if dtype not in EIGHT_BIT_DTYPES:
        raise ValueError(f"dtype must be one of {EIGHT_BIT_DTYPES}, not {dtype!r}")
    if block not in scales.BLOCKS:
        raise ValueError(f"block must be one of {scales.BLOCKS}, not {block!r}")
    if x.dim() != 2 or x.dtype not in FLOAT_DTYPES or x.layout != torch.strided:
        raise RuntimeError(
            f"quantize takes a dense 2D tensor of fp16, bf16 or fp32, not {x.dtype} of shape {tuple(x.shape)}"
        )
    if are_plain(x) and x.is_cuda:
        return _compute(x, dtype, block)
    return torch.ops.tritongemm.quantize(x.detach(), dtype, block)


def _empty_scale(x: Tensor, block: str) -> Tensor:
    """With the strides that `torch._scaled_mm` asks for."""
    shape = scales.scale_shape(block, *x.shape)
    if block == "1x128":
        return torch.empty_strided(shape, (1, shape[0]), dtype=torch.float32, device=x.device)
    return torch.empty(shape, dtype=torch.float32, device=x.device)


def _fake(x: Tensor, dtype: torch.dtype, block: str) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=dtype), _empty_scale(x, block)


@never_compiled
def _compute(x: Tensor, dtype: torch.dtype, block: str) -> tuple[Tensor, Tensor]:
    scale = _empty_scale(x, block)
    if not x.numel():
        return x.new_empty(x.shape, dtype=dtype), scale.fill_(1)
    if target_of(x.device) is None:
        return _by_torch(x, dtype, block, scale), scale
    scales.check_gpu(dtype, x.device)
    from tritongemm.runtime.quantize import quantize_into  # needs Triton

    return quantize_into(scale, x, dtype, block), scale


def _by_torch(x: Tensor, dtype: torch.dtype, block: str, scale: Tensor) -> Tensor:
    """The kernel's arithmetic, for a device that it does not run on."""
    is_int, finite, x = dtype == torch.int8, x.isfinite(), x.float()
    sizes = torch.where(finite, x.abs(), torch.inf if is_int else 0.0)
    rows = {"tensor": x.shape[0], "128x128": SCALE_BLOCK}.get(block, 1)
    cols = x.shape[1] if block in ("tensor", "row") else SCALE_BLOCK
    largest = F.max_pool2d(sizes[None], (rows, cols), ceil_mode=True).view(scale.shape)
    scale.copy_(largest / (torch.iinfo if is_int else torch.finfo)(dtype).max).clamp_(min=torch.finfo(scale.dtype).tiny)
    values = torch.where(finite, x * scales.spread(1 / scale, x.shape), 0.0 if is_int else torch.nan)
    return (values.round() if is_int else values).to(dtype).contiguous()


_library.impl("quantize", _compute, "CompositeExplicitAutograd")
torch.library.register_fake("tritongemm::quantize", _fake, lib=_library)
