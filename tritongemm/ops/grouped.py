"""Products over groups of unlike sizes, as in a mixture of experts. Their routes, from the cheapest:

1. Plain tensors go straight to their plan, inside `_Eager` if they need gradients.
2. What traces sees the operator `tritongemm::grouped_mm`. Inside it, torch's operators serve the CPU and float64.
3. torch.func and forward-mode AD get `_Transformed`, and tensor subclasses torch's own function.
"""

import functools
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from tritongemm.ops import custom_op, modes, reference
from tritongemm.ops.grouped_plans import checked_shape, lookup, task_for
from tritongemm.ops.modes import are_plain, need_grad, never_compiled
from tritongemm.ops.plans import Launch
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task

_library = torch.library.Library("tritongemm", "FRAGMENT")
_library.define(
    "grouped_mm(Tensor a, Tensor b, Tensor? offs, str? config) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,)
)


@never_compiled
def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, *, config: Config | str | None = None) -> Tensor:
    """A product for each of G groups, in one launch. `offs` holds where each group ends, as int32 on the device.

        (T, K) @ (G, K, N) -> (T, N)          `offs` cuts the rows of a
        (G, M, K) @ (K, T) -> (M, T)          `offs` cuts the columns of b
        (M, T) @ (T, N) -> (G, M, N)          `offs` cuts the sum
        (G, M, K) @ (G, K, N) -> (G, M, N)    no `offs`

    Empty groups, and whatever lies past the last offset, give zeros.
    """
    if are_plain(a, b, offs) and a is not None:
        launch = lookup(a, b, offs, config, False, False)
        if not isinstance(launch, str):
            return _apply_eager(a, b, offs, launch) if need_grad(a, b) else launch(a, b, offs)
    modes.break_graph_for(None)
    checked_shape(a, b, offs, config)
    if modes.has_own_operators(a) or modes.has_own_operators(b):
        reference.leave(config, "tensor subclass")
        return torch._grouped_mm(a, b, offs)
    run = _Transformed.apply if modes.is_transformed() else torch.ops.tritongemm.grouped_mm
    return run(a, b, offs, custom_op.as_texts(None, config)[1])


def task_of(a: Tensor, b: Tensor, offs: Tensor | None = None) -> Task:
    """What `grouped_mm` would plan. The tensors may be meta tensors."""
    return task_for(a, b, offs, torch.empty(checked_shape(a, b, offs), dtype=a.dtype, device="meta"))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    a, b, offs, _ = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, offs)
    ctx.transposed = [x.stride(-2) == 1 and x.stride(-1) != 1 for x in (a, b)]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Each gradient is another of the forms. It gets its operand's layout, which saves autograd a copy."""
    a, b, offs = ctx.saved_tensors

    def gradient(left: Tensor, right: Tensor, transposed: bool) -> Tensor:
        return grouped_mm(right.mT, left.mT, offs).mT if transposed else grouped_mm(left, right, offs)

    grad_a = None if b is None else gradient(grad, b.mT, ctx.transposed[0])
    grad_b = None if a is None else gradient(a.mT, grad, ctx.transposed[1])
    return grad_a, grad_b, None, None


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, offs: Tensor | None, launch: Launch) -> Tensor:
        _save(ctx, (a, b, offs, None))
        return launch(a, b, offs)

    backward = staticmethod(_backward)


_apply_eager = modes.plain_apply(_Eager)


class _Transformed(torch.autograd.Function):
    @staticmethod
    def forward(a: Tensor, b: Tensor, offs: Tensor | None, config: str | None) -> Tensor:
        return torch.ops.tritongemm.grouped_mm(a, b, offs, config)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _save(ctx, inputs)
        ctx.save_for_forward(*inputs[:3])

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, a_tangent: Tensor | None, b_tangent: Tensor | None, *_: None) -> Tensor:
        a, b, offs = ctx.saved_tensors
        pairs = [pair for pair in ((a_tangent, b), (a, b_tangent)) if pair[0] is not None and pair[1] is not None]
        return functools.reduce(torch.add, [_Transformed.apply(*pair, offs, None) for pair in pairs])

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
        """The groups are the kernel's one batch dimension, so each mapped entry is a launch."""
        entries = (
            [x if dim is None else x.select(dim, index) for x, dim in zip(arguments, dims, strict=True)]
            for index in range(info.batch_size)
        )
        return torch.stack([_Transformed.apply(*entry) for entry in entries]), 0


@never_compiled
def _compute(a: Tensor, b: Tensor, offs: Tensor | None, text: str | None) -> Tensor:
    config = custom_op.from_texts(None, text)[1]
    launch = lookup(a, b, offs, config, False, False)
    if not isinstance(launch, str):
        return launch(a, b, offs)
    out = _fake(a, b, offs, text).zero_()
    reference.leave(config, launch)
    if offs is None:
        return torch.bmm(a, b, out=out)
    for group, ends in enumerate(pairwise(accumulate(offs.tolist(), max, initial=0))):
        share = slice(*ends)
        if a.dim() == 3:
            torch.mm(a[group], b[:, share], out=out[:, share])
        elif b.dim() == 3:
            torch.mm(a[share], b[group], out=out[share])
        else:
            torch.mm(a[:, share], b[share], out=out[group])
    return out


def _fake(a: Tensor, b: Tensor, offs: Tensor | None, _: str | None) -> Tensor:
    return a.new_empty(checked_shape(a, b, offs))


_library.impl("grouped_mm", _compute, "CompositeExplicitAutograd")
torch.library.register_fake("tritongemm::grouped_mm", _fake, lib=_library)
torch.library.register_autograd("tritongemm::grouped_mm", _backward, setup_context=_save, lib=_library)
