"""A case as the dispatcher sees it. The dispatcher's own code describes it, so a table's names cannot drift."""

from dataclasses import replace

import torch
from torch import Tensor

from tritongemm.benchmark.case import SCALINGS, Case
from tritongemm.benchmark.products import Grouped, Scaled, product_of
from tritongemm.ops import geometry, grouped, scaled
from tritongemm.ops.call import Call, result_of
from tritongemm.policy.entry import Task
from tritongemm.policy.problem import ACTIVATIONS, Fusion, Problem

_META = torch.device("meta")


def task_of(case: Case, biased: bool | None = None) -> Task:
    """By default it has a bias where the benchmark's product has: in a dense layer with an epilogue.

    Grouped and unscaled int8 products never have one.
    """
    a, b = product_of(case).empty_operands(_META)
    activation = case.epilogue if case.epilogue in ACTIVATIONS else None
    if biased is None:
        biased = bool(case.epilogue and not case.family)
    if case.family in SCALINGS:
        bias = a.new_empty(case.n, dtype=torch.bfloat16) if biased else None
        return Task(*scaled.task_of(a, b, *Scaled(case).empty_scales(_META), bias, activation))
    if case.dtype == "int8":
        return Task(*scaled.task_of(a, b, None, None))
    if case.family == "grouped":
        problem, fusion = grouped.task_of(a, b, Grouped(case).offsets(_META))
    else:
        problem, fusion = _dense(case, a, b, activation, biased)
    return Task(replace(problem, tf32=case.dtype == "tf32").with_flat(case.flat), fusion)


def _dense(case: Case, a: Tensor, b: Tensor, activation: str | None, biased: bool) -> tuple[Problem, Fusion]:
    residual = a.new_empty(case.m, case.n) if case.kind == "residual" else None
    bias = a.new_empty(case.n) if biased else None
    form, b = ("gemm", b) if case.batch > 1 else ("linear", b.T)
    call = Call(form, a, b, residual, bias, activation=activation)
    return geometry.describe(call, result_of(call))
