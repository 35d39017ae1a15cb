"""Shapes and strides become the right `Problem`. No kernel runs: the problem is evaluated with `as_strided`."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from tritongemm.ops import geometry
from tritongemm.ops.call import Call, result_of

sizes = st.sampled_from([1, 1, 2, 3])


@st.composite
def tensors(draw, shape):
    """Small integers of this shape, with dimensions in any order and each dense, stepped or expanded."""
    order = draw(st.permutations(range(len(shape))) | st.just(range(len(shape))))
    strides, step = [0] * len(shape), 1
    for dim in reversed(order):
        strides[dim] = step * draw(st.sampled_from([1, 1, 1, 2, 0]))
        step = max(step, strides[dim] * shape[dim])
    return torch.randint(-8, 9, (step + 1,)).float().as_strided(shape, strides, draw(st.integers(0, 1)))


@st.composite
def broadcasting_to(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)


@st.composite
def calls(draw):
    batch, m, n, k = tuple(draw(st.lists(sizes, max_size=3))), draw(sizes), draw(sizes), draw(sizes)
    form = draw(st.sampled_from(["gemm", "linear"]))
    a = draw(tensors(draw(st.sampled_from([(k,), (*draw(broadcasting_to(batch)), m, k), (*batch, m, k)]))))
    matrices = (n, k) if form == "linear" else (*draw(broadcasting_to(batch)), k, n)
    b = draw(tensors(draw(st.sampled_from([matrices, matrices, (k,)]))))
    sums = F.linear(a, b) if form == "linear" else a @ b
    return Call(form, a, b, draw(tensors(draw(broadcasting_to(tuple(sums.shape)))))), sums


def viewed(tensor, matrix, batch):
    strides = (*matrix.batch_strides, matrix.row_stride, matrix.col_stride)
    return tensor.as_strided((*batch, matrix.rows, matrix.cols), strides)


def described(a, b, *rest, form="gemm"):
    call = Call(form, a, b, *rest)
    return geometry.describe(call, result_of(call))


@settings(max_examples=400)
@given(calls(), st.booleans())
def test_the_problem_addresses_the_same_elements_as_the_tensors(case, reversed_out):
    call, sums = case
    out = torch.full(sums.shape, torch.nan)
    if reversed_out:
        out = torch.full(sums.shape[::-1], torch.nan).permute(list(reversed(range(sums.dim()))))
    problem, fusion = described(call.a, call.b, call.addend, None, out if reversed_out else None, form=call.form)
    a, b = viewed(call.a, problem.a, problem.batch), viewed(call.b, problem.b, problem.batch)
    viewed(out, problem.out, problem.batch).copy_(a @ b + viewed(call.addend, fusion.addend, problem.batch))
    assert torch.equal(out, sums + call.addend)


def test_a_batch_folds_into_the_rows_where_b_is_broadcast():
    problem, _ = described(torch.empty(4, 1, 5, 6, 8), torch.empty(1, 8, 3))
    assert (problem.batch, problem.m) == ((), 120)


def test_single_rows_fold_whatever_their_stride():
    problem, _ = described(torch.empty(4, 9, 8)[:, -1:], torch.empty(8, 3))
    assert (problem.batch, problem.m, problem.a.row_stride) == ((), 4, 72)


def test_batch_dimensions_merge_where_strides_allow():
    q = torch.empty(2, 3, 5, 8)
    assert described(q, q.mT)[0].batch == (6,)
    heads_last = torch.empty(2, 5, 3, 8).transpose(1, 2)
    assert described(heads_last, q.mT)[0].batch == (2, 3)


def test_a_broadcast_batch_has_stride_zero():
    problem, _ = described(torch.empty(5, 8), torch.empty(7, 8, 3))
    assert (problem.batch, problem.a.batch_strides) == ((7,), (0,))


@pytest.mark.parametrize("shapes", [((13,), (13,)), ((1, 13), (13, 1)), ((13, 1), (1, 13))])
def test_a_contiguous_vector_looks_aligned(shapes):
    problem, _ = described(*(torch.empty(shape, dtype=torch.bfloat16) for shape in shapes))
    assert problem.a.tma_readable and problem.b.tma_readable


def test_alignment_follows_the_pointer():
    a = torch.empty(66, dtype=torch.bfloat16)[2:].view(8, 8)
    problem, _ = described(a, a.clone())
    assert (problem.a.base_alignment, problem.b.base_alignment) == (4, 16)


def test_only_an_addend_of_one_row_becomes_a_bias():
    a, b = torch.empty(5, 8), torch.empty(8, 7)
    assert geometry.addend_as_bias(described(a, b, torch.empty(7))[1]).bias.col_stride == 1
    assert geometry.addend_as_bias(described(a, b, torch.empty(5, 1))[1]) is None
