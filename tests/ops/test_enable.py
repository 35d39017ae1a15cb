"""`enable()`: what arrives, what is left, and that torch is restored."""

import functools
import warnings

import pytest
import torch
import torch.nn.functional as F
from support import nans, on_our_kernels

import tritongemm as tg
from tritongemm.ops import plans
from tritongemm.policy import target_named


@pytest.fixture
def integers(device):
    return lambda *shape: torch.randint(-2, 3, shape, device=device).half()


def is_on(a):
    before = tg.stats()["taken"]
    torch.mm(a, a)
    return tg.stats()["taken"] > before


def into_out(function):
    return lambda *tensors: function(*tensors, out=tensors[0].new_empty(0))


M, V, B = (8, 8), (8,), (2, 8, 8)
ROUTES = {
    "@": (lambda a, b: a @ b, B, M),
    "mm.out": (lambda a, b: torch.mm(a, b, out=torch.full_like(a, torch.nan)), M, M),
    "mm.out, resized": (into_out(torch.mm), M, M),
    "bmm": (torch.bmm, B, B),
    "bmm with K=1": (torch.bmm, (2, 8, 1), (2, 1, 8)),
    "bmm.out": (into_out(torch.bmm), B, B),
    "mv": (torch.mv, M, V),
    "dot": (torch.dot, V, V),
    "vdot": (torch.vdot, V, V),
    "linear": (F.linear, B, M, V),
    "einsum": (functools.partial(torch.einsum, "bij,bjk->bik"), B, B),
    "addmm": (functools.partial(torch.addmm, alpha=2, beta=-1), M, M, M),
    "addmm.out": (into_out(torch.addmm), V, M, M),
    "addmm_": (lambda c, a, b: c.clone().addmm_(a, b), M, M, M),
    "addmv": (torch.addmv, (), M, V),
    "addmv.out": (into_out(torch.addmv), V, M, V),
    "addmv_": (lambda c, a, b: c.clone().fill_(torch.nan).addmv_(a, b, beta=0), V, M, V),
    "baddbmm": (torch.baddbmm, M, B, B),
    "baddbmm.out": (into_out(torch.baddbmm), M, B, B),
    "baddbmm_": (lambda c, a, b: c.clone().baddbmm_(a, b), B, B, B),
    "addbmm": (torch.addbmm, M, B, B),
    "_addmm_activation": (torch._addmm_activation, V, M, M),
    "_addmm_activation.out": (into_out(torch._addmm_activation), V, M, M),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_of_torchs_routes_arrives(integers, route):
    function, *shapes = ROUTES[route]
    tensors = [integers(*shape) for shape in shapes]
    with tg.enabled(force=True), on_our_kernels():
        result = function(*tensors)
    torch.testing.assert_close(result, function(*tensors), rtol=0, atol=0)


def test_the_gelu_of_addmm_activation_is_torchs_on_this_device(integers):
    tensors = [integers(*shape).float() for shape in (V, M, M)]
    with tg.enabled(force=True), on_our_kernels(1):
        result = torch._addmm_activation(*tensors, use_gelu=True)
    torch.testing.assert_close(result, torch._addmm_activation(*tensors, use_gelu=True), rtol=1e-5, atol=1e-5)


@pytest.mark.gpu
def test_out_dtype_arrives(integers):
    a, b, c = integers(*M), integers(*M), integers(*M).float()
    with tg.enabled(force=True), on_our_kernels(2):
        results = torch.mm(a, b, torch.float32), torch.addmm(c, a, b, torch.float32)
    torch.testing.assert_close(results, ((a @ b).float(), (a @ b).float() + c), rtol=0, atol=0)


def test_backward_arrives(integers, device):
    layer, x = torch.nn.Linear(8, 8, device=device, dtype=torch.half), integers(*M).requires_grad_()
    with tg.enabled(force=True), on_our_kernels(3):
        layer(x).sum().backward()
    torch.testing.assert_close(layer.weight.grad, x.detach().sum(0).expand(M))
    torch.testing.assert_close(x.grad, layer.weight.detach().sum(0).expand(M))


def test_a_graph_that_inductor_compiled_arrives(integers):
    a, b, bias = integers(*M), integers(*M), integers(*V)
    compiled = torch.compile(lambda a, b, bias: F.linear(a @ b, b, bias), fullgraph=True)
    expected = compiled(a, b, bias)
    with tg.enabled(force=True), on_our_kernels(2):
        assert torch.equal(compiled(a, b, bias), expected)


def test_dynamo_does_not_capture_the_override_where_it_runs_code_eagerly(integers):
    a, graphs = integers(*M), []
    skipped = torch.compiler.disable(lambda a: a @ a, recursive=False)
    compiled = torch.compile(lambda a: skipped(a), backend=lambda graph, _: graphs.append(graph) or graph)
    with tg.enabled(force=True), on_our_kernels(1):
        result = compiled(a)
    assert torch.equal(result, a @ a) and not graphs


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64])
def test_other_dtypes_reach_torchs_kernel(device, dtype):
    a = torch.randn(M, dtype=dtype, device=device)

    def products():
        return a @ a.mH, torch.addmm(a, a, a, alpha=2), a.clone().addmm_(a, a), torch.bmm(a[..., None], a[:, None])

    before = tg.stats()["left"].get(str(dtype), 0)
    with tg.enabled(force=True):
        results = products()
    assert all(map(torch.equal, results, products()))
    assert tg.stats()["left"][str(dtype)] >= before + 4


def test_an_in_place_sum_is_never_resized(integers, device):
    row = nans(8, dtype=torch.half, device=device)
    with tg.enabled(force=True), pytest.raises(RuntimeError):
        row.addmm_(integers(*M), integers(*M))
    assert row.shape == V and row.isnan().all()


def test_switches_nest_silently_and_restore_torch(integers):
    a = integers(*M)
    tables = [torch._C._dispatch_dump(f"aten::{name}") for name in ("mm", "bmm", "addmm.out")]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tg.enable(force=True)
    with tg.enabled():
        tg.enable()
        tg.disable()
        assert is_on(a)
    assert is_on(a)
    tg.disable()
    tg.disable()
    assert not is_on(a)
    with pytest.raises(KeyError), tg.enabled(force=True):
        raise KeyError
    assert not is_on(a)
    assert tables == [torch._C._dispatch_dump(f"aten::{name}") for name in ("mm", "bmm", "addmm.out")]


def test_an_unmeasured_gpu_is_left_alone_unless_forced(integers, monkeypatch):
    a = integers(*M)
    with tg.enabled(force=True):
        assert is_on(a)  # its plan is made for the real device
    monkeypatch.setattr(plans, "_plans", dict(plans._plans))
    monkeypatch.setattr(plans, "target_of", lambda _: target_named("sm89"))
    monkeypatch.setattr(plans, "_is_measured", functools.cache(plans._is_measured.__wrapped__))
    with tg.enabled(), pytest.warns(UserWarning, match="force=True") as said:
        assert not is_on(a[:7, :7]) and not is_on(a[:6, :6])
        with tg.enabled(force=True):
            assert is_on(a)
    assert len(said) == 1 and tg.stats()["left"]["unmeasured GPU"] >= 2
