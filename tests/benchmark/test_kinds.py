"""The 8-bit, grouped and gated flat cases, and the random ones."""

from dataclasses import replace

import pytest
import torch

from tritongemm.benchmark import int4_rivals, targets
from tritongemm.benchmark.accuracy import check, relative_distance
from tritongemm.benchmark.case import LAYOUTS, Case
from tritongemm.benchmark.eight_bit import Integers
from tritongemm.benchmark.experts import token_counts
from tritongemm.benchmark.products import product_of, total_bytes
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.policy.target import TARGETS
from tritongemm.tuning.tasks import task_of

CPU = torch.device("cpu")
CASES = [
    Case(40, 144, 272, "fp8", variant="tensor"),
    Case(40, 144, 272, "fp8", variant="row"),
    Case(40, 144, 272, "fp8", variant="block"),
    Case(40, 144, 272, "int8", variant="row"),
    Case(40, 144, 272, "int8"),
    Case(600, 520, 32, batch=5, variant="grouped"),
    Case(40, 24, 104, layout="tn", batch=5, variant="grouped"),
]


@pytest.mark.parametrize("case", [*CASES, Case(40, 144, 272, "fp8", variant="row+swiglu")], ids=str)
def test_torchs_call_and_its_stand_in_agree_with_float64(case, monkeypatch):
    product = product_of(case)
    monkeypatch.setattr(type(product), "ours", type(product).stand_in)
    accuracy = check(product, product.inputs(CPU))
    assert accuracy.fault == "" and accuracy.torch_error < 0.005


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_case_describes_its_operands_as_the_dispatcher_does(case):
    assert task_of(case).problem == case.problem


def test_an_int8_result_that_is_off_by_one_fails(monkeypatch):
    def spoiled(product, a, b):
        result = torch._int_mm(a, b)
        result[1, 1] += 1
        return result

    monkeypatch.setattr(Integers, "ours", spoiled)
    product = product_of(Case(2000, 8, 64, "int8"))
    assert "outside the sample" in check(product, product.inputs(CPU)).fault


def test_a_case_that_torch_refuses_names_the_stand_in():
    product = product_of(Case(8, 8, 5, batch=2, variant="grouped"))
    assert product.refusal(product.inputs(CPU)).endswith("a matmul for each expert stands in")


def test_tokens_are_spread_unevenly_and_idle_experts_are_not_read():
    case = Case(32, 8, 8, batch=16, regime="grouped")
    counts, product = token_counts(case), product_of(case)
    assert sum(counts) == 32 and min(counts) == 0 and max(counts) > 4
    inputs = product.inputs(CPU)
    assert product.bytes_read(inputs) == total_bytes(inputs) - counts.count(0) * 8 * 8 * 2
    assert min(token_counts(replace(case, layout="tn", k=32))) == 1


def test_int4packs_arguments_stand_for_our_weight(monkeypatch):
    monkeypatch.setattr(torch, "_convert_weight_to_int4pack", lambda pairs, _: pairs)
    case = Case(2, 8, 256, "fp16", variant="int4")
    a, b, flat = product_of(case).inputs(CPU)
    _, pairs, group_size, table = next(int4_rivals.int4_rivals(case)).pack(a, flat)
    scales, offsets = table.repeat_interleave(group_size, 0).float().unbind(2)
    codes = torch.stack((pairs >> 4, pairs & 15), 2).flatten(1).T
    assert relative_distance((codes - 8.0) * scales + offsets, b.float()) < 0.01
    assert not list(int4_rivals.int4_rivals(replace(case, k=200)))


def test_random_cases_are_seeded_and_cover_every_regime_dtype_and_layout():
    cases = random_cases(400, seed=1)
    assert len(set(cases)) == 400 and cases[:20] == random_cases(20, seed=1) != random_cases(20, seed=2)
    assert {case.regime for case in cases} == set(targets.OVER_TORCH)
    assert {case.dtype for case in cases} == {"fp16", "bf16", "fp32", "tf32", "fp8", "int8"}
    assert {case.layout for case in cases} == set(LAYOUTS)
    assert max(targets.floor_us(case, case.problem.bytes, TARGETS["sm90"]) for case in cases) < 1000


def test_half_of_the_random_cases_are_unaligned_where_torch_takes_that():
    for index, case in enumerate(random_cases(200, seed=3)):
        if case.regime in ("fp8", "int8"):
            assert case.n % 16 == case.k % 16 == 0
        elif case.regime != "grouped":
            assert bool(case.n % 8 or case.k % 8) == index % 2
