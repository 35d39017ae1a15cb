"""The rules of `grouped_mm`, and what runs it. The operands' ranks tell its four forms apart."""

from dataclasses import replace

import torch
from torch import Tensor

from tritongemm.ops import plans
from tritongemm.ops.call import Call, Shape, agree, check_devices, check_types, why_torchs
from tritongemm.ops.geometry import matrix_of
from tritongemm.ops.plans import INVALID, Launch, layout_of
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task
from tritongemm.policy.problem import WIDEST_ACCESS, Fusion, Problem, cdiv


def lookup(
    a: Tensor, b: Tensor, offs: Tensor | None, config: Config | str | None, padded: bool, measured_only: bool
) -> Launch | str:
    """A function of (a, b, offs), or the reason why no kernel of ours runs this call.

    The rows of a `padded` result lie a multiple of 16 bytes apart, as those of torch's do.
    """
    try:
        key = ("grouped_mm", layout_of(a), layout_of(b), layout_of(offs), config, padded, measured_only)
    except RuntimeError:  # a tensor has no strides or no storage
        return "not dense"
    return plans.cached(key, a.dtype, _prepare, a, b, offs, config, padded, measured_only)


def checked_shape(a: Tensor, b: Tensor, offs: Tensor | None, config: Config | str | None = None) -> Shape:
    """The result's shape. Raises where the arguments do not fit together."""
    others = () if offs is None else (offs,)
    check_types(Call("grouped_mm", a, b, config=config), *others)
    check_devices(a, b, *others)
    if a.dim() not in (2, 3) or b.dim() not in (2, 3) or not agree(a.shape[-1], b.shape[-2]):
        raise RuntimeError(
            "grouped_mm takes (T, K) @ (G, K, N), (G, M, K) @ (K, T), (M, T) @ (T, N) or (G, M, K) @ (G, K, N), not "
            f"{tuple(a.shape)} @ {tuple(b.shape)}"
        )
    if a.layout != torch.strided or b.layout != torch.strided:
        raise RuntimeError(f"grouped_mm takes dense operands, not {a.layout} and {b.layout}")
    if a.dtype != b.dtype or not a.is_floating_point() or a.dtype.itemsize == 1:
        raise RuntimeError(f"grouped_mm takes operands of one dtype, such as bf16, not {a.dtype} and {b.dtype}")
    if (offs is None) != (a.dim() == b.dim() == 3):
        raise RuntimeError("grouped_mm needs offs if an operand is 2D, and takes none if both are 3D")
    if offs is not None and (offs.dim() != 1 or offs.dtype != torch.int32):
        raise RuntimeError(f"offs must be a 1D tensor of torch.int32, not a {offs.dim()}D one of {offs.dtype}")
    groups = [x.shape[0] for x in (a, b, *others) if x.dim() != 2]
    if groups[0] != groups[-1]:
        raise RuntimeError(f"the counts of groups do not match: {groups[0]} and {groups[-1]}")
    return (groups[0], a.shape[-2], b.shape[-1]) if a.dim() == b.dim() else (a.shape[-2], b.shape[-1])


def task_for(a: Tensor, b: Tensor, offs: Tensor | None, out: Tensor) -> Task:
    """A valid call as the policy sees it. Groups of b's columns are groups of the rows of the transposed product."""
    if _cuts_columns(a, b):
        a, b, out = b.mT, a.mT, out.mT
    batch = (a.shape[0] if offs is None else offs.shape[0],)
    problem = Problem(matrix_of(a, 1), matrix_of(b, 1), matrix_of(out, 1), batch)
    if offs is not None:
        problem = replace(problem, ragged="k" if b.dim() == 2 else "m")
    return Task(plans.under_flags(problem, a.dtype), Fusion())


def _cuts_columns(a: Tensor, b: Tensor) -> bool:
    return a.dim() > b.dim()


def _prepare(
    a: Tensor, b: Tensor, offs: Tensor | None, config: Config | str | None, padded: bool, measured_only: bool
) -> Launch | str:
    try:
        shape = checked_shape(a, b, offs, config)
    except RuntimeError:
        return INVALID
    if reason := why_torchs(Call("grouped_mm", a, b)):
        return reason
    unit = WIDEST_ACCESS // a.itemsize if padded else 1
    strides = torch.empty((*shape[:-1], cdiv(shape[-1], unit) * unit), device="meta").stride()
    if not (a.numel() and b.numel() and all(shape)):
        return lambda a, *_: a.new_empty_strided(shape, strides).zero_()
    out = torch.empty_strided(shape, strides, dtype=a.dtype, device="meta")
    try:
        task = task_for(a, b, offs, out)
    except ValueError as error:
        return str(error)
    plan = plans.plan_for(task, config, shape, a.device, measured_only)
    if isinstance(plan, str):
        return plan
    swaps, gathers = _cuts_columns(a, b), offs is not None and not offs.is_contiguous()
    is_dense = strides[-2] == shape[-1]

    def launch(a: Tensor, b: Tensor, offs: Tensor) -> Tensor:
        out = None if is_dense else a.new_empty_strided(shape, strides)
        if swaps:
            a, b = b, a
        return plan(a, b, out, None, None, 1.0, 1.0, None, None, None, offs.contiguous() if gathers else offs)

    return launch
