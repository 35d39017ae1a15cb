"""aten's 8-bit and grouped operators on our plans. Each returns its result, or the reason why the call is torch's."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import ScalingType

from tritongemm.ops import grouped_plans, scaled_plans, scales
from tritongemm.ops.plans import INVALID
from tritongemm.policy.problem import SCALE_BLOCK, cdiv

_RECIPES = {
    ScalingType.TensorWise.value: "tensor",
    ScalingType.RowWise.value: "row",
    ScalingType.BlockWise1x128.value: "1x128",
    ScalingType.BlockWise128x128.value: "128x128",
}


def _scaled_mm(
    measured_only: bool,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,  # it bears only on an fp8 result
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor | str:
    out_dtype = out_dtype or (a if out is None else out).dtype
    if out_dtype.itemsize == 1 or scale_a.itemsize == 1:
        return "8-bit result or scales"
    if bias is not None and not a.numel():
        return "empty"  # torch leaves the bias out where K is 0
    launch = scaled_plans.lookup(
        "scaled_mm", a, b, (scale_a, scale_b), bias, out, None, out_dtype, None, measured_only, use_fast_accum
    )
    return launch if isinstance(launch, str) else launch(a, b, out, None, bias, 1.0, 1.0, None, scale_a, scale_b)


def _scaled_mm_v2(
    measured_only: bool,
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scales_b: Sequence[Tensor],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor | str:
    if a.dim() != 2 or b.dim() != 2 or tuple(contraction_dim) not in ((), (1, 0)):
        return INVALID
    scale_a = _by_recipe(scales_a, recipe_a, a.shape[0], a.shape[1], False)
    scale_b = _by_recipe(scales_b, recipe_b, b.shape[1], b.shape[0], True)
    if scale_a is None or scale_b is None or any(swizzle_a) or any(swizzle_b):
        return "scale recipe"
    return _scaled_mm(measured_only, a, b, scale_a, scale_b, bias, None, out_dtype, use_fast_accum, out=out)


def _by_recipe(given: Sequence[Tensor], recipe: Sequence[int], rows: int, k: int, transposed: bool) -> Tensor | None:
    """The scale as `_scaled_mm` takes it, or None if the recipe is not ours or the scale does not follow it.

    Whichever operand it is for, a 1x128 scale has K last, and a 128x128 one has it first, padded to a multiple of 4.
    """
    if len(given) != 1 or len(recipe) != 1 or recipe[0] not in _RECIPES:
        return None
    scale, block = given[0], _RECIPES[recipe[0]]
    if block == "tensor":
        return scale if scale.numel() == 1 else None
    if scale.dim() != 2:
        return None
    if block == "128x128" and scale.shape[0] == cdiv(k, 4 * SCALE_BLOCK) * 4 and cdiv(k, SCALE_BLOCK) % 4:
        scale = scale[: cdiv(k, SCALE_BLOCK)]
    if block == ("1x128" if transposed else "128x128"):
        scale = scale.t()
    return scale if scale.shape == scales.scale_shape(block, rows, k)[:: -1 if transposed else 1] else None


def _int_mm(measured_only: bool, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor | str:
    if out is not None and out.shape != a.shape[:1] + b.shape[1:]:  # this one is never resized
        return INVALID
    launch = scaled_plans.lookup("int_mm", a, b, (), None, out, None, torch.int32, None, measured_only)
    return launch if isinstance(launch, str) else launch(a, b, out, None, None, 1.0, 1.0)


def _grouped_mm(
    measured_only: bool,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor | str:
    if bias is not None or out_dtype not in (None, a.dtype):
        return INVALID
    launch = grouped_plans.lookup(a, b, offs, None, True, measured_only)
    return launch if isinstance(launch, str) else launch(a, b, offs)


OPERATORS: dict[str, Callable[..., Tensor | str]] = {
    "_scaled_mm": _scaled_mm,
    "_scaled_mm.out": _scaled_mm,
    "_scaled_mm_v2": _scaled_mm_v2,
    "_scaled_mm_v2.out": _scaled_mm_v2,
    "_int_mm": _int_mm,
    "_int_mm.out": _int_mm,
    "_grouped_mm": _grouped_mm,
}
