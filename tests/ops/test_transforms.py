"""Autograd, autocast, torch.func, fake tensors and torch.compile, through the direct functions."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, error, on_our_kernels, randn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import tritongemm as tg


@pytest.fixture
def integers(device):
    """Small whole numbers, whose products are exact in any order."""
    return lambda *shape, grad=False: torch.randint(-2, 3, shape, device=device).half().requires_grad_(grad)


def gradients(function, *tensors):
    result = function(*tensors)
    weights = torch.arange(result.numel(), device=result.device).view_as(result) % 3
    return result, torch.autograd.grad(result, [each for each in tensors if each.requires_grad], weights.to(result))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((8,), (8,)),
        ((8, 16), (16,)),
        ((8,), (2, 8, 16)),
        ((2, 8, 16), (16, 8)),
        ((8, 16), (2, 16, 8)),
        ((1, 8, 16), (2, 16, 8)),
        ((0, 8, 16), (16, 8)),
    ],
)
def test_gradients_of_every_rank(integers, a_shape, b_shape):
    a, b = integers(*a_shape, grad=True), integers(*b_shape, grad=True)
    with on_our_kernels(3):
        ours = gradients(tg.matmul, a, b)
    assert_same(ours, gradients(torch.matmul, a, b))


@pytest.mark.parametrize("beta", [0, 1, -2])
@pytest.mark.parametrize("wanted", [0, 1, 2])
def test_a_gradient_reaches_any_one_input(integers, beta, wanted):
    tensors = [integers(*shape, grad=i == wanted) for i, shape in enumerate([(8,), (8, 16), (16, 8)])]
    ours, torchs = (gradients(lambda *x, f=f: f(*x, alpha=2, beta=beta), *tensors) for f in (tg.addmm, torch.addmm))
    assert_same(ours, torchs)


def test_a_gradient_of_stride_zero(integers):
    x, weight = integers(8, 16, grad=True), integers(8, 16, grad=True)
    ours, torchs = (torch.autograd.grad(linear(x, weight).sum(), (x, weight)) for linear in (tg.linear, F.linear))
    assert_same(ours, torchs)


def test_a_transposed_operand_gets_a_gradient_of_its_own_layout(integers):
    b = integers(8, 16, grad=True).T
    assert gradients(tg.mm, integers(8, 16), b)[1][0].stride() == b.stride()


def test_a_frozen_weight_keeps_no_input_and_a_changed_one_is_noticed(integers):
    x, weight = integers(8, 16, grad=True), integers(8, 16)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor), lambda _: None):
        tg.linear(x, weight)
    assert [tensor is weight for tensor in saved] == [True]
    result = tg.linear(x, weight).relu_()
    weight += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_double_backward(integers):
    def second(matmul, a, b):
        return gradients(lambda a, b: torch.autograd.grad(matmul(a, b), b, matmul(a, b), create_graph=True)[0], a, b)

    a, b = integers(8, 8, grad=True), integers(8, 8, grad=True)
    assert_same(second(tg.matmul, a, b), second(torch.matmul, a, b))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(integers, reentrant):
    x, weight = integers(8, 16, grad=True), integers(8, 16)
    checkpoint(lambda x: tg.linear(x, weight, activation="relu"), x, use_reentrant=reentrant).sum().backward()
    assert_same(x.grad, torch.autograd.grad(F.linear(x, weight).relu().sum(), x)[0])


def test_autocast_gives_a_low_precision_result_and_fp32_gradients(device):
    x, layer = randn(8, 16, device=device), torch.nn.Linear(16, 8, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        with on_our_kernels(2):
            ours = gradients(tg.linear, x, layer.weight, layer.bias)
        torchs = gradients(F.linear, x, layer.weight, layer.bias)
        assert tg.linear(x, layer.weight, residual=torch.ones(8, device=device)).dtype == torch.float32
        assert tg.matmul(x.double(), x.double().T).dtype == torch.float64
    assert (ours[0].dtype, ours[1][0].dtype, ours[1][1].dtype) == (torch.bfloat16, torch.float32, torch.float32)
    torch.testing.assert_close(ours, torchs, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "dims"),
    [
        ((2, 8, 16), (16, 8), (0, None)),
        ((8, 16), (16, 2, 8), (None, 1)),
        ((2, 16), (2, 16), (0, 0)),
        ((2, 16), (3, 16, 8), (0, None)),
        ((3, 8, 16), (2, 16), (None, 0)),
    ],
)
def test_vmap_is_one_product(integers, a_shape, b_shape, dims):
    a, b = integers(*a_shape), integers(*b_shape)
    with on_our_kernels(1):
        ours = torch.vmap(tg.matmul, dims)(a, b)
    assert_same(ours, torch.vmap(torch.matmul, dims)(a, b))


def test_per_sample_gradients_of_a_fused_layer(integers):
    def per_sample(layer):
        gradient = torch.func.grad(lambda weight, bias, x: layer(x, weight, bias).sum(), (0, 1))
        return torch.vmap(gradient, (None, None, 0))(weight, bias, x)

    weight, bias, x = integers(8, 16), integers(8), integers(2, 8, 16)
    with on_our_kernels():
        ours = per_sample(lambda *tensors: tg.linear(*tensors, activation="relu"))
    assert_same(ours, per_sample(lambda *tensors: F.linear(*tensors).relu()))


def test_backward_after_vmap(integers):
    a, b = integers(2, 8, 16, grad=True), integers(16, 8, grad=True)
    assert_same(*(gradients(torch.vmap(mm, (0, None)), a, b) for mm in (tg.mm, torch.mm)))


def test_forward_mode_keeps_the_tangent(integers):
    primals, tangents = (tuple(integers(8, 8) for _ in range(3)) for _ in range(2))
    assert_same(*(torch.func.jvp(addmm, primals, tangents) for addmm in (tg.addmm, torch.addmm)))
    with forward_ad.dual_level():
        result = tg.matmul(forward_ad.make_dual(primals[0], tangents[0]), primals[1])
        assert_same(forward_ad.unpack_dual(result).tangent, tangents[0] @ primals[1])


@pytest.mark.parametrize("options", [{}, {"vectorize": True}])
def test_a_jacobian_through_an_activation(integers, options):
    tensors = integers(1, 2, 8), integers(2, 8)
    layers = (lambda *tensors: tg.linear(*tensors, activation="relu"), lambda *tensors: F.linear(*tensors).relu())
    assert_same(*(torch.autograd.functional.jacobian(layer, tensors, **options) for layer in layers))


@pytest.mark.parametrize(("x_shape", "weight_shape"), [((8,), (8,)), ((8,), (8, 8)), ((0, 8), (8, 8))])
def test_gradients_through_an_activation_of_vectors_and_of_nothing(integers, x_shape, weight_shape):
    tensors = [integers(*shape, grad=True) for shape in (x_shape, weight_shape, weight_shape[:-1])]
    ours = gradients(lambda *tensors: tg.linear(*tensors, activation="relu"), *tensors)
    assert_same(ours, gradients(lambda x, weight, bias: (F.linear(x, weight) + bias).relu(), *tensors))


def test_a_hessian(integers):
    x, weight = integers(8), integers(8, 8)
    assert_same(*(torch.func.hessian(lambda x, f=f: f(f(x, weight), x))(x) for f in (tg.matmul, torch.matmul)))


def test_fake_tensors_run_nothing(device):
    with on_our_kernels(0), FakeTensorMode():
        x, weight = randn(3, 5, 16, device=device), randn(8, 16, device=device)
        result = tg.linear(x, weight, activation="geglu", out_dtype=torch.float32)
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            tg.matmul(x, weight)
    assert (result.shape, result.stride(), result.dtype) == ((3, 5, 4), (20, 4, 1), torch.float32)


def test_a_subclass_keeps_its_type(integers):
    class Tagged(torch.Tensor):
        pass

    a = integers(8, 8)
    with on_our_kernels(1):
        result = tg.matmul(a.as_subclass(Tagged), a)
    assert type(result) is Tagged and torch.equal(result, a @ a)


def test_a_subclass_with_its_own_operators_reaches_our_kernels_through_enable(integers):
    first, second, weight = (integers(8, 8) for _ in range(3))
    before = tg.stats()["taken"]
    with tg.enabled(force=True):
        result = tg.linear(TwoTensor(first, second), weight, activation="relu")
    assert tg.stats()["taken"] == before + 2
    assert_same((result.a, result.b), (F.linear(first, weight).relu(), F.linear(second, weight).relu()))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_jit_trace_records_the_product(integers):
    a, b = integers(8, 8), integers(8, 8)
    assert_same(torch.jit.trace(lambda a, b: tg.matmul(a, b), (a, a.clone()))(a, b), a @ b)
    assert_same(torch.jit.trace(lambda a, b: tg.addmm(a[0], a, b), (a, a.clone()))(a, b), a[0] + a @ b)


def test_the_operator_keeps_torchs_rules_for_custom_operators(integers):
    x, weight, bias = integers(8, 16, grad=True), integers(8, 16, grad=True), integers(8, grad=True)
    tg.linear(x, weight)
    arguments = ("linear", x, weight, None, bias, 1, 1, "relu", None, None, True)
    assert set(torch.library.opcheck(torch.ops.tritongemm.product.default, arguments).values()) == {"SUCCESS"}


def test_one_compiled_graph_trains_on_every_size(device):
    def block(x, up, bias, down):
        with torch.autocast(device.type, torch.bfloat16):
            return tg.linear(tg.linear(x, up, bias, activation="swiglu"), down, residual=x)

    weights = [randn(*shape, dtype=torch.float32, device=device, grad=True) for shape in ((48, 16), (48,), (16, 24))]
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, stance in ((5, "default"), (7, "fail_on_recompile")):
        x = randn(2, rows, 16, dtype=torch.float32, device=device, grad=True)
        with on_our_kernels(6), torch.compiler.set_stance(stance):
            result, grads = gradients(compiled, x, *weights)
        expected, expected_grads = gradients(block, x, *weights)
        assert_same(result, expected)
        assert max(error(ours, eager.double()) for ours, eager in zip(grads, expected_grads, strict=True)) < 1e-2


def test_a_count_of_rows_may_depend_on_data(integers, device):
    def expert(x, weight, bias):
        rows = x[keep]
        rows = tg.addmm(bias, tg.linear(rows, weight, residual=x[keep.flip(0)]), weight)
        return tg.matmul(weight[None], rows[:, :, None])

    def quantized(x, weight):
        (a, scale_a), (b, scale_b) = (tg.quantize(each, torch.int8) for each in (x[keep], weight))
        return tg.scaled_mm(a, b.t(), scale_a, scale_b.t())

    keep = torch.tensor([True, False, True, True], device=device)
    tensors = [integers(*shape, grad=True) for shape in ((4, 8), (8, 8), (1, 8))]
    compiled = torch.compile(expert, fullgraph=True, backend="aot_eager")
    assert_same(gradients(compiled, *tensors), gradients(expert, *tensors))
    assert_same(torch.compile(quantized, fullgraph=True, backend="aot_eager")(*tensors[:2]), quantized(*tensors[:2]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_every_product_compiles_whole(integers, dynamic):
    def products(a, b, out, alpha, config):
        tg.matmul(a[0], b[0], out=out)
        sums = tg.addmm(out, a[0], b[0], alpha=alpha) + tg.baddbmm(out, a, b, beta=2) + tg.bmm(a, b)
        return sums + tg.mm(a[0], b[0]) + tg.gemm(a, b[0], config=config), tg.gemm(a.double(), b.double(), alpha=2)

    a, b, config = integers(2, 8, 16), integers(2, 16, 8), tg.Config(32, 32, 32)
    ours = torch.compile(products, fullgraph=True, dynamic=dynamic, backend="aot_eager")(
        a, b, integers(8, 8), 2.0, config
    )
    assert_same(ours, products(a, b, integers(8, 8), 2.0, config))


def test_transforms_inside_a_compiled_function(integers):
    def per_sample(weight, x, linear):
        return torch.vmap(torch.func.grad(lambda weight, x: linear(x, weight).sum()), (None, 0))(weight, x)

    weight, x = integers(8, 16), integers(2, 8, 16)
    with on_our_kernels():
        ours = torch.compile(per_sample, fullgraph=True, backend="aot_eager")(weight, x, tg.linear)
    assert_same(ours, per_sample(weight, x, F.linear))


def test_forward_mode_inside_a_compiled_function_keeps_the_tangent(integers):
    @torch.compile(backend="aot_eager")
    def tangent_of(a, tangent, b):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(tg.matmul(forward_ad.make_dual(a, tangent), b)).tangent

    a, tangent, b = (integers(8, 8) for _ in range(3))
    assert_same(tangent_of(a, tangent, b), tangent @ b)
