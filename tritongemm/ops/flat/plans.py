"""What runs a product with a flat weight. A call holds the weight's words as `b`, and its layout goes beside it."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from tritongemm.flat import FlatB
from tritongemm.ops import plans
from tritongemm.ops.call import Call, check_types, is_fusable, result_of, why_torchs
from tritongemm.ops.plans import UNFUSABLE, Launch
from tritongemm.policy.flat import Layout
from tritongemm.runtime.device import DTYPES, target_of


def as_dense(call: Call, layout: Layout) -> Call:
    """The call with a stand-in for the weight, which has its shape, dtype and device but no values."""
    if call.a.dim() and call.a.shape[-1] != layout.k:
        raise RuntimeError(
            f"the input has shape {tuple(call.a.shape)}, and the flat weight takes rows of K = {layout.k}"
        )
    return call._replace(b=call.b.new_empty((), dtype=DTYPES[layout.dtype]).expand(layout.n, layout.k))


def lookup(call: Call, layout: Layout, keeps_sums: bool) -> Launch | str:
    """What runs this call, or the reason why no one plan does. Raises if the call is invalid."""
    _, a, words, residual, bias, _, _, _, activation, out_dtype, config = call
    tensors = (plans.layout_of(a), words.device, plans.layout_of(residual), plans.layout_of(bias))
    key = (layout, tensors, activation, out_dtype, config, keeps_sums)
    return plans.cached(key, DTYPES[layout.dtype], _prepare, call, layout, keeps_sums)


def unpack(words: Tensor, layout: Layout) -> Tensor:
    """The [N, K] weight, with its rows padded."""
    target = target_of(words.device)
    if layout.format == "plain":
        return words.view(DTYPES[layout.dtype]).view(layout.n, layout.padded_k).clone()
    if target is None:
        return F.pad(FlatB(words, layout).unshuffle(), (0, layout.padded_k - layout.k))
    from tritongemm.runtime.flat import unpack_plan  # needs Triton

    return unpack_plan(layout, target, words.device)(words, words, None, None, None, 0.0, 0.0)


def _prepare(call: Call, layout: Layout, keeps_sums: bool) -> Launch | str:
    check_types(call)
    call = as_dense(call, layout)
    result = result_of(call)
    if reason := why_torchs(call):
        return reason
    if not is_fusable(call):
        return UNFUSABLE
    problem, fusion = plans.describe(call, result)
    return plans.launch_for(call, problem.with_flat(layout), replace(fusion, keeps_sums=keeps_sums), result, False)
