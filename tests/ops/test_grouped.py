"""`grouped_mm`, on small whole numbers, whose sums are exact."""

import pytest
import torch
from support import (
    DTYPES,
    among_nans,
    assert_like_torch,
    assert_same,
    grouped_by_masks,
    integers,
    on_our_kernels,
    randn,
    soil_memory,
)
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad

import tritongemm as tg
from tritongemm.ops import grouped

RAGGED = ("rows", "columns", "sum")
FORMS = (*RAGGED, "batch")


@pytest.fixture
def case(device):
    def case(form, ends=(16, 16, 56, 56), total=61, m=11, n=13, k=24, dtype=torch.half, grad=False, device=device):
        groups = len(ends)
        shapes = {
            "rows": ((total, k), (groups, k, n)),
            "columns": ((groups, m, k), (k, total)),
            "sum": ((m, total), (total, n)),
            "batch": ((groups, m, k), (groups, k, n)),
        }[form]
        offs = None if form == "batch" else torch.tensor(ends, dtype=torch.int32, device=device)
        return *(integers(*shape, dtype=dtype, device=device, grad=grad) for shape in shapes), offs

    return case


def with_gradients(function, a, b, offs):
    result = function(a, b, offs)
    weights = torch.arange(result.numel(), device=result.device).view(result.shape) % 3
    return result, *torch.autograd.grad(result, (a, b), weights.to(result))


@pytest.mark.parametrize(("form", "dtype"), [*zip(RAGGED, DTYPES, strict=True), ("batch", torch.half)], ids=str)
def test_empty_groups_and_what_lies_past_the_last_give_zeros_in_the_gradients_too(case, device, form, dtype):
    arguments = case(form, dtype=dtype, grad=True)
    soil_memory(device)
    with on_our_kernels(3):
        results = with_gradients(tg.grouped_mm, *arguments)
    assert all(result.is_contiguous() for result in results)
    assert_same(results, with_gradients(grouped_by_masks, *arguments))


OFFSETS = {
    "all in the last": (0, 0, 150),
    "none": (0, 0, 0),
    "groups of one": (1, 2, 150),
    "several tiles each": (70, 141, 150),
    "decreasing": (90, 30, 120),
    "negative": (-5, 40, -(2**31)),
    "past the end": (40, 2**31 - 1, 151),
}


@pytest.mark.parametrize("name", OFFSETS)
@pytest.mark.parametrize("form", RAGGED)
def test_any_offsets_stay_within_the_operands(case, device, form, name):
    a, b, offs = case(form, OFFSETS[name], 150)
    soil_memory(device)
    assert_same(tg.grouped_mm(among_nans(a, 64), among_nans(b, 64), offs), grouped_by_masks(a, b, offs))


LAYOUTS = {
    "transposed": lambda x: x.mT.contiguous().mT,
    "misaligned": lambda x: among_nans(x, 1, x.shape[-1] + 3),
    "expanded": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", RAGGED)
def test_any_strides_after_a_plan_was_cached(case, form, layout):
    a, b, offs = case(form, total=64, m=16, n=32)
    tg.grouped_mm(a, b, offs)
    a, b, offs = LAYOUTS[layout](a), LAYOUTS[layout](b), offs.repeat_interleave(2)[1::2]
    assert_same(tg.grouped_mm(a, b, offs), grouped_by_masks(a, b, offs))


@pytest.mark.parametrize("form", RAGGED)
def test_nan_stays_in_its_group(case, form):
    """It lies at both ends of the second group, and past the last offset."""
    a, b, offs = case(form, (13, 27, 56), 64, 16, 32)
    cut = {"rows": [a], "columns": [b.mT], "sum": [a.mT, b]}[form]
    for x in cut:
        x[[13, 26, 56, 63]] = torch.nan
    result, expected = tg.grouped_mm(a, b, offs), grouped_by_masks(a, b, offs)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("sizes", [{"total": 0}, {"ends": ()}, {"m": 0, "n": 0}, {"k": 0}, {"ends": (9,)}], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_empty_sizes_and_a_single_group(case, device, form, sizes):
    arguments = case(form, **sizes)
    soil_memory(device)
    assert_same(tg.grouped_mm(*arguments), grouped_by_masks(*arguments))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_accuracy(device, dtype):
    a, b = randn(72, 264, dtype=dtype, device=device), randn(2, 264, 40, dtype=dtype, device=device)
    offs = torch.tensor([30, 72], dtype=torch.int32, device=device)
    assert_like_torch(tg.grouped_mm(a, b, offs), lambda a, b: grouped_by_masks(a, b, offs), a, b)


def test_a_config_is_run_or_refused(case):
    arguments = case("rows")
    assert_same(tg.grouped_mm(*arguments, config=tg.Config(32, 16, 16)), grouped_by_masks(*arguments))
    with pytest.raises(tg.ConfigError, match="block_m"):
        tg.grouped_mm(*arguments, config=tg.Config(48, 16, 16))


@pytest.mark.parametrize("form", RAGGED)
def test_a_gradient_of_stride_zero_reaches_transposed_operands_in_their_layout(case, form):
    a, b, offs = case(form)
    a, b = (x.mT.contiguous().mT.requires_grad_() for x in (a, b))
    ours, torchs = (torch.autograd.grad(f(a, b, offs).sum(), (a, b)) for f in (tg.grouped_mm, grouped_by_masks))
    assert_same(ours, torchs)
    assert [grad.stride() for grad in ours] == [a.stride(), b.stride()]


def test_double_backward(case):
    a, b, offs = case("rows", (3, 3, 9), 10, k=8, n=8, grad=True)

    def second(function):
        (grad,) = torch.autograd.grad(function(a, b, offs).square().sum(), a, create_graph=True)
        return torch.autograd.grad(grad.sum(), (a, b))

    assert_same(second(tg.grouped_mm), second(grouped_by_masks))


def test_frozen_experts_keep_no_input(case):
    a, b, offs = case("rows")
    result = tg.grouped_mm(a.requires_grad_(), b, offs)
    assert result.grad_fn.saved_tensors[0] is None
    with on_our_kernels(1):
        result.sum().backward()


def test_torch_func_and_forward_mode(case):
    a, b, offs = case("rows", (3, 9), 10, k=8, n=8)
    batch = torch.stack((a, -a))

    def per_sample(function):
        return torch.vmap(torch.func.grad(lambda b, a: function(a, b, offs).sum()), (None, 0))(b, batch)

    assert_same(per_sample(tg.grouped_mm), per_sample(grouped_by_masks))
    with forward_ad.dual_level():
        dual = tg.grouped_mm(forward_ad.make_dual(a, -a), forward_ad.make_dual(b, 3 * b), offs)
        assert_same(forward_ad.unpack_dual(dual).tangent, 2 * grouped_by_masks(a, b, offs))


@pytest.mark.parametrize("form", FORMS)
def test_float64_goes_to_torch(case, form):
    arguments = case(form, (20, 9, 50), dtype=torch.float64, grad=True, device="cpu")
    with pytest.raises(tg.ConfigError, match="takes no config"):
        tg.grouped_mm(*arguments, config=tg.Config(32, 32, 32))
    assert_same(with_gradients(tg.grouped_mm, *arguments), with_gradients(grouped_by_masks, *arguments))


def test_one_compiled_graph_trains_on_every_size(case):
    compiled = torch.compile(lambda *each: tg.grouped_mm(*each), fullgraph=True, dynamic=True, backend="aot_eager")
    for total, stance in ((61, "default"), (70, "fail_on_recompile")):
        arguments = case("rows", total=total, grad=True)
        with on_our_kernels(3), torch.compiler.set_stance(stance):
            results = with_gradients(compiled, *arguments)
        assert_same(results, with_gradients(grouped_by_masks, *arguments))


def test_fake_tensors_run_nothing(case):
    arguments = case("sum")
    with on_our_kernels(0), FakeTensorMode() as mode:
        assert tg.grouped_mm(*map(mode.from_tensor, arguments)).shape == (4, 11, 13)


def test_groups_of_columns_are_described_as_rows_of_the_transposed_product(case):
    problem = grouped.task_of(*case("columns", device="meta")).problem
    assert (problem.ragged, problem.batch, problem.m, problem.n, problem.out.column_major) == ("m", (4,), 61, 11, True)
    a, b, offs = case("columns")
    assert tg.explain(a, b, offs=offs).problem == problem and "61x11x24" in str(tg.explain(a, b, offs=offs))


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        (lambda a, b, offs: (a[0], b, offs), RuntimeError, r"takes \(T, K\) @ \(G, K, N\)"),
        (lambda a, b, offs: (a, b.mT, offs), RuntimeError, r"not \(61, 24\) @ \(4, 13, 24\)"),
        (lambda a, b, offs: (a, b.float(), offs), RuntimeError, "one dtype"),
        (lambda a, b, offs: (a.to_sparse(), b, offs), RuntimeError, "dense operands"),
        (lambda a, b, offs: (a, b, None), RuntimeError, "needs offs"),
        (lambda a, b, offs: (b.mT, b, offs), RuntimeError, "takes none"),
        (lambda a, b, offs: (b.mT[1:], b, None), RuntimeError, "groups do not match: 3 and 4"),
        (lambda a, b, offs: (a, b, offs[1:]), RuntimeError, "groups do not match: 4 and 3"),
        (lambda a, b, offs: (a, b, offs.long()), RuntimeError, "torch.int32"),
        (lambda a, b, offs: (a, b, offs.to("meta")), RuntimeError, "same device"),
        (lambda a, b, offs: (a, b, offs.tolist()), TypeError, "takes tensors, not list"),
        (lambda a, b, offs: (None, b, offs), TypeError, "takes tensors"),
    ],
)
def test_a_bad_argument_names_its_cause(case, change, kind, message):
    with pytest.raises(kind, match=message):
        tg.grouped_mm(*change(*case("rows")))


@pytest.mark.gpu
@pytest.mark.parametrize("form", RAGGED)
def test_a_graph_captures_the_first_call_and_reads_the_offsets_anew(case, form):
    (a, b, offs), graph = case(form, (100, 100, 700, 900), 1000, 136, 264, 200), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tg.grouped_mm(a, b, offs)
    offs.copy_(torch.tensor([0, 333, 334, 1000]))
    graph.replay()
    assert_same(result, grouped_by_masks(a, b, offs))


@pytest.mark.gpu
@pytest.mark.parametrize("form", RAGGED)
def test_more_groups_than_torch_takes(case, form):
    arguments = case(form, torch.randint(0, 4, (1100,)).cumsum(0).tolist(), 1704, 24, 40, 32)
    assert_same(tg.grouped_mm(*arguments), grouped_by_masks(*arguments))


@pytest.mark.gpu
def test_the_last_of_experts_that_pass_32_bits(device):
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    a, experts = integers(256, 4096, device=device), torch.zeros(64, 4096, 14336, dtype=torch.half, device=device)
    experts[-1] = integers(4096, 14336, device=device)
    offs = torch.tensor([0] * 63 + [256], dtype=torch.int32, device=device)
    result = tg.grouped_mm(a, experts, offs)
    assert_same(result, (a.float() @ experts[-1].float()).half())
    del experts
    assert_same(tg.grouped_mm(a.T, result.sign(), offs)[-1], a.T @ result.sign())
    torch.cuda.empty_cache()
