"""Each kernel that the policy may choose on Hopper passes the benchmark's check, plain and gated."""

from dataclasses import replace

import pytest
from ground_truth import sample

from tritongemm.benchmark.accuracy import check
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import product_of
from tritongemm.policy import target_named
from tritongemm.policy.candidates import forms
from tritongemm.policy.menu import hopper_menu
from tritongemm.tuning.tasks import task_of

DENSE = Case(203, 272, 592)  # several steps of the deepest tile, and an edge on every side
KINDS = [
    *({"dtype": dtype, "variant": gate} for dtype in ("bf16", "fp32", "tf32") for gate in ("", "swiglu")),
    *({"variant": format + gate} for format in ("lossless", "int8", "int4") for gate in ("", "+swiglu")),
    *({"dtype": "fp8", "variant": scaling} for scaling in ("row", "row+swiglu")),
    {"dtype": "int8"},
]


def kernels():
    for case in (replace(DENSE, **kind) for kind in KINDS):
        for form in forms(task_of(case).problem, target_named("sm90"), hopper_menu()):
            if form.config.flat_b or not case.flat:
                yield pytest.param(case, form.config, id=f"{case}, {form.config}")
        few = replace(case, m=27, k=2128)
        for form in forms(task_of(few).problem, target_named("sm90"), hopper_menu()):
            if form.config.slices:
                yield pytest.param(few, form.config, id=f"{few}, {form.config}")


@pytest.mark.hopper
@pytest.mark.parametrize(("case", "config"), sample(list(kernels()), 24))
def test_a_kernel_of_the_menu(case, config, device):
    product = product_of(case, config)
    with product.torch_flags():
        assert not check(product, product.inputs(device)).fault
