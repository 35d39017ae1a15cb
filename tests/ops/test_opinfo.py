"""torch's own samples for the matmul family, contiguous and not, forward and backward."""

import pytest
import torch
from support import on_our_kernels
from torch.utils._pytree import tree_leaves, tree_map_only

import tritongemm as tg

pytest.importorskip("expecttest")

DIRECT = {"matmul": tg.matmul, "mm": tg.mm, "bmm": tg.bmm, "addmm": tg.addmm, "baddbmm": tg.baddbmm}
DIRECT["nn.functional.linear"] = tg.linear
COMPOSITES = ["__rmatmul__", "addbmm", "addmv", "dot", "einsum", "inner", "mv", "tensordot"]


def samples_of(name, device):
    with torch.backends.__allow_nonbracketed_mutation():  # the import freezes torch's flags, and this thaws them after
        from torch.testing._internal.common_methods_invocations import op_db

    info = next(info for info in op_db if info.name == name and not info.variant_test_name)
    for sample in info.sample_inputs(device, torch.float32, requires_grad=True):
        for each in (sample, sample.noncontiguous()):
            yield info, (each.input, *each.args), each.kwargs


def outcome(function, arguments, options):
    result = function(*arguments, **options)
    inputs = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
    grad = torch.linspace(-1, 2, result.numel(), device=result.device).view_as(result).to(result.dtype)
    return result, *torch.autograd.grad(result, inputs, grad)


def assert_matches_float64(results, info, arguments, options):
    exact = outcome(info, tree_map_only(torch.Tensor, torch.Tensor.double, arguments), options)
    for ours, expected in zip(results, exact, strict=True):
        assert (ours.shape, ours.dtype) == (expected.shape, torch.float32)
        assert (ours - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("name", DIRECT)
def test_the_direct_function(device, name):
    with on_our_kernels():
        for info, arguments, options in samples_of(name, device):
            assert_matches_float64(outcome(DIRECT[name], arguments, options), info, arguments, options)


@pytest.mark.parametrize("name", [*DIRECT, *COMPOSITES])
def test_torchs_function_under_enable(device, name):
    with on_our_kernels():
        for info, arguments, options in samples_of(name, device):
            with tg.enabled(force=True):
                ours = outcome(info, arguments, options)
            assert_matches_float64(ours, info, arguments, options)
