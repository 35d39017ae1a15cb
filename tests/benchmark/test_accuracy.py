"""The check must pass what is right and catch what is wrong. Torch stands in for our kernels here."""

import pytest
import torch

from tritongemm.benchmark.accuracy import check
from tritongemm.benchmark.case import FLAT_VARIANTS, LAYOUTS, Case
from tritongemm.benchmark.products import ACTIVATIONS, Product, Sample, product_of

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def fault(case, spoil):
    class Spoiled(Product):
        def ours(self, a, b):
            result = (a.double() @ b.double()).to(a.dtype)
            spoil(result)
            return result

    product = Spoiled(case)
    return check(product, product.inputs(CPU)).fault


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize(("batch", "m", "n"), [(1, 1, 1), (1, 2000, 40), (3000, 16, 16)])
def test_a_correctly_rounded_result_passes(dtype, batch, m, n):
    assert fault(Case(m, n, 24, dtype, batch=batch), lambda result: None) == ""


@pytest.mark.parametrize(
    ("dtype", "spoil"),
    [
        ("bf16", lambda result: result.mul_(1.01)),
        ("bf16", lambda result: result[-1, -1].fill_(torch.nan)),
        ("fp16", lambda result: result.copy_(result.bfloat16())),
        ("fp32", lambda result: result.copy_(result.half())),
    ],
)
def test_a_wrong_scale_a_nan_and_lost_precision_fail(dtype, spoil):
    assert "against float64" in fault(Case(2000, 40, 24, dtype), spoil)


@pytest.mark.parametrize("value", [0.0, torch.nan])
def test_a_wrong_row_between_the_sampled_ones_fails(value):
    assert "outside the sample" in fault(Case(2000, 40, 24), lambda result: result[1].fill_(value))


@pytest.mark.parametrize(
    "case",
    [
        Case(9, 12, 5, batch=4),
        *(Case(9, 12, 5, variant=name) for name in ("", *ACTIVATIONS, "residual", *FLAT_VARIANTS, "int4+swiglu")),
    ],
    ids=str,
)
def test_sampled_inputs_give_that_sample_of_the_result(case):
    product = product_of(case)
    inputs = tuple(each.double() for each in product.inputs(CPU) if isinstance(each, torch.Tensor))
    sample = Sample(torch.tensor([0, 3]), torch.tensor([0, 4, 8]), torch.tensor([1, 5]))
    torch.testing.assert_close(product.eager(*product.sampled(inputs, sample)), sample.of(product.eager(*inputs)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_have_the_cases_layout(layout):
    a, b = Product(Case(3, 4, 5, "tf32", layout, batch=2)).inputs(CPU)
    assert (a.shape, b.shape, a.dtype) == ((2, 3, 5), (2, 5, 4), torch.float32)
    for letter, operand in zip(layout, (a, b), strict=True):
        assert (operand if letter == "n" else operand.mT).is_contiguous()


def test_cublaslts_epilogue_computes_the_same_layer():
    product = product_of(Case(9, 12, 5, "fp32", variant="relu"))
    inputs = product.inputs(CPU)
    torch.testing.assert_close(product.rivals()["cublaslt"](*inputs), product.eager(*inputs))


def test_tf32_is_allowed_only_inside_a_tf32_case():
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    with Product(Case(1, 1, 1, "tf32")).torch_flags():
        with Product(Case(1, 1, 1, "fp32")).torch_flags():
            assert (matmul.fp32_precision, matmul.allow_tf32) == ("ieee", False)
        assert (matmul.fp32_precision, matmul.allow_tf32) == ("tf32", True)
    assert matmul.fp32_precision == before
