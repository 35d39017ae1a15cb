"""A case as the dispatcher sees it. The dispatcher's own code describes it, so a table's names cannot drift."""

from dataclasses import replace

import torch

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.products import Product
from tritongemm.ops import geometry
from tritongemm.ops.call import Call, result_of
from tritongemm.policy.entry import Task
from tritongemm.policy.problem import ACTIVATIONS


def task_of(case: Case, biased: bool | None = None) -> Task:
    """By default it has a bias where the benchmark's product has: with an activation or a residual."""
    a, b = Product(case).empty_operands(torch.device("meta"))
    activation = case.kind if case.kind in ACTIVATIONS else None
    residual = a.new_empty(case.m, case.n) if case.kind == "residual" else None
    if biased is None:
        biased = activation is not None or residual is not None
    bias = a.new_empty(case.n) if biased else None
    form, b = ("gemm", b) if case.batch > 1 else ("linear", b.T)
    call = Call(form, a, b, residual, bias, activation=activation)
    problem, fusion = geometry.describe(call, result_of(call))
    return Task(replace(problem, tf32=case.dtype == "tf32").with_flat(case.flat), fusion)
