"""Bias, activations, residual and `out_dtype`, forward and backward."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_accurate, assert_like_torch, error, on_our_kernels, randn

import tritongemm as tg
from tritongemm.ops import gradients

triton = pytest.importorskip("triton")
tl = triton.language

ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "silu": F.silu,
    "swiglu": lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "geglu": lambda x: F.gelu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
}


@triton.jit
def squared_relu(x):
    return tl.maximum(x, tl.zeros_like(x)) * x


def layer(device, activation, dtype=torch.bfloat16, grad=False):
    """An input, a weight, a bias and a residual."""
    width = 24 if activation in ("swiglu", "geglu") else 48
    tensors = [randn(*shape, dtype=dtype, device=device) for shape in ((2, 20, 64), (48, 64), (48,), (2, 20, width))]
    tensors[1] /= 8
    return [tensor.requires_grad_(grad) for tensor in tensors]


def twin(activation):
    return lambda x, weight, bias, residual: ACTIVATIONS[activation](F.linear(x, weight, bias)) + residual


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_whole_layer_is_one_call_that_rounds_once(device, activation):
    x, weight, bias, residual = tensors = layer(device, activation)
    with on_our_kernels(1):
        result = tg.linear(x, weight, bias, activation=activation, residual=residual)
    assert_accurate(result, twin(activation)(*(tensor.double() for tensor in tensors)))


@pytest.mark.parametrize("activation", ["silu", "swiglu"])
def test_gemm_adds_everything_before_the_activation(device, activation):
    a, b, c, bias = (randn(*shape, device=device) for shape in ((40, 64), (64, 48), (40, 48), (48,)))
    with on_our_kernels(1):
        result = tg.gemm(a, b, c, alpha=0.125, beta=-2, bias=bias, activation=activation, out_dtype=torch.float16)
    assert result.dtype == torch.float16
    assert_accurate(result, ACTIVATIONS[activation](a.double() @ b.double() / 8 - 2 * c.double() + bias.double()))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 48), (20, 1), (2, 20, 48)])
def test_a_bias_broadcasts(device, shape):
    x, weight, _, _ = layer(device, None)
    bias = randn(*shape, device=device)
    with on_our_kernels(1):
        result = tg.linear(x, weight, bias)
    assert_accurate(result, x.double() @ weight.double().T + bias.double())


def test_the_bias_of_a_matrix_vector_product_runs_down_the_rows(device):
    a, b, bias = randn(40, 64, device=device), randn(64, device=device), randn(40, device=device)
    assert_accurate(tg.gemm(a, b, bias=bias), a.double() @ b.double() + bias.double())


def test_an_fp32_residual_gives_an_fp32_result(device):
    x, weight, _, residual = layer(device, None)
    result = tg.linear(x, weight, residual=residual.float())
    torch.testing.assert_close(result, F.linear(x.float(), weight.float()) + residual, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_an_activation_is_as_accurate_as_torchs_over_the_whole_range(device, activation, dtype):
    sizes = torch.cat([torch.logspace(-30, 38, 250), torch.linspace(0, 20, 500), torch.linspace(20, 110, 16)])
    x = torch.cat([sizes, -sizes, torch.tensor([torch.inf, -torch.inf, torch.nan, 0])]).to(device, dtype).view(-1, 64)
    zeros = x.new_zeros(64, 64)
    result = tg.gemm(zeros[: len(x)], zeros, x, activation=activation).double()
    exact, torchs = ACTIVATIONS[activation](x.double()), ACTIVATIONS[activation](x).double()
    finite = x.isfinite()
    assert result[x.isnan()].isnan().all() and (result[x == torch.inf] == torch.inf).all()
    assert not (result[x == -torch.inf].abs() > 0).any()  # torch gives 0 or NaN
    # torch's fp32 formulas are only good to a rounding of x where x is negative, so that is allowed beside our own.
    allowed = (torchs - exact).abs() + torch.finfo(dtype).eps * exact.abs() + 2**-22 * x.double().abs().clamp(max=8)
    allowed += 2**-22 * exact.abs()
    assert ((result - exact).abs() <= allowed)[finite].all()


def test_a_users_function_runs_in_the_kernel_and_has_no_derivative(device):
    x, weight, bias, _ = layer(device, None, grad=True)
    with on_our_kernels(1):
        result = tg.linear(x, weight, bias, activation=squared_relu)
    assert_accurate(result, F.linear(x.double(), weight.double(), bias.double()).relu() ** 2)
    with pytest.raises(NotImplementedError, match="squared_relu has no derivative"):
        result.sum().backward()


def test_a_users_function_runs_beside_a_compiled_graph_and_under_a_mode(device):
    x, weight, bias, _ = layer(device, None)

    def run():
        return tg.linear(x + 1, weight, bias, activation=squared_relu) + 1

    expected = run()
    with on_our_kernels(1):
        assert torch.equal(torch.compile(run, backend="eager")(), expected)
    with on_our_kernels(1), torch.device(device):
        assert torch.equal(run(), expected)


def test_a_users_function_is_refused_where_no_kernel_runs():
    a = torch.ones(4, 4, dtype=torch.float64)
    with pytest.raises(NotImplementedError, match="only inside the kernel"):
        tg.gemm(a, a, activation=squared_relu)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gradients_are_as_accurate_as_torchs(device, activation):
    x, weight, bias, residual = tensors = layer(device, activation, grad=True)
    grad = torch.randn_like(residual)
    with on_our_kernels(3):
        result = tg.linear(x, weight, bias, activation=activation, residual=residual)
        ours = torch.autograd.grad(result, tensors, grad)
    for index, result in enumerate(ours):

        def gradient(grad, *tensors, index=index):
            return torch.autograd.grad(twin(activation)(*tensors), tensors[index], grad)[0]

        assert_like_torch(result, gradient, grad, *tensors, slack=1.3)  # the norm of 48 errors is a noisy measure


@pytest.mark.parametrize(("dtype", "format"), [(torch.float32, None), (torch.bfloat16, None), (torch.float16, "int8")])
def test_a_large_layers_bias_gradient_is_added_up_by_our_kernel(device, dtype, format, monkeypatch):
    monkeypatch.setattr(gradients, "_MANY_TO_ADD", 1)
    monkeypatch.setattr(gradients, "_reduced", None)
    x, weight, bias, grad = (
        randn(*shape, dtype=dtype, device=device) for shape in ((2, 70, 64), (131, 64), (131,), (2, 70, 131))
    )
    result = tg.linear(x, tg.preshuffle(weight, format) if format else weight, bias.requires_grad_())
    given = grad.clone()
    result.backward(given)
    assert_accurate(bias.grad, grad.double().sum((0, 1)))
    assert torch.equal(given, grad)


@pytest.mark.parametrize("activation", ["gelu", "swiglu"])
def test_double_backward_through_an_activation(device, activation):
    def penalty_gradients(function, tensors):
        first = torch.autograd.grad(function(*tensors).square().sum(), tensors, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), tensors)

    def ours(x, weight, bias, residual):
        return tg.linear(x, weight, bias, activation=activation, residual=residual)

    tensors = layer(device, activation, torch.float32, grad=True)
    with on_our_kernels():
        results = penalty_gradients(ours, tensors)
    exacts = penalty_gradients(twin(activation), [tensor.double() for tensor in tensors])
    assert max(map(error, results, exacts)) < 1e-5
