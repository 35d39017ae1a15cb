"""The untuned choice runs on its GPU and keeps its promises of memory and compiles, whatever the prices are."""

from dataclasses import replace
from itertools import product
from unittest.mock import Mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.policy import Config, Problem, choice, limits, target_named
from tritongemm.policy.choice import choose, ranking, shortlist
from tritongemm.policy.copies import copied_bytes, workspace_bytes
from tritongemm.policy.cost import demand_of
from tritongemm.policy.flat import Layout
from tritongemm.policy.footprint import split_code
from tritongemm.policy.menu import hopper_menu
from tritongemm.policy.portions import portions_of
from tritongemm.policy.problem import LARGEST_SIZE, Fusion, Matrix
from tritongemm.policy.stand_in import range_ends
from tritongemm.policy.target import TARGETS
from tritongemm.tuning.tasks import task_of

HOPPER = target_named("sm90")
sizes = st.builds(lambda bits, more: 2**bits + more, st.integers(0, 16), st.sampled_from([0, 1, 8, 24]))


def problems(dtypes):
    layouts, batches = st.sampled_from(["nn", "nt", "tn", "tt"]), st.sampled_from([1, 1, 3, 500])
    return st.builds(Problem.dense, sizes, sizes, sizes, st.sampled_from(dtypes), layouts, batches)


@given(problems(["bf16", "fp32", "tf32"]), st.booleans(), st.booleans())
def test_the_choice_can_run(problem, invariant, gated):
    problem = replace(problem, batch_invariant=invariant)
    if gated and problem.n % 2 == 0:
        problem = replace(
            problem, gated=True, out=Matrix.dense(problem.dtype, problem.batch, problem.m, problem.n // 2)
        )
    for target in TARGETS.values():
        config = choose(problem, Fusion(), target)
        limits.check(config, problem, target)
        assert config.split_k == 1 or not invariant


@given(problems(["fp32"]))
def test_fp32_needs_at_most_its_operands_and_half_again_and_at_most_a_gibibyte(problem):
    config = choose(problem, Fusion(), HOPPER)
    portions = [each.problem for each in portions_of(problem, Fusion(), config)]
    extra = max(copied_bytes(config, each) + workspace_bytes(config, each, HOPPER) for each in portions)
    assert extra <= min(1.5 * (problem.bytes_of(problem.a) + problem.bytes_of(problem.b)), 2**30)
    assert sum(each.flops for each in portions) == problem.flops


@pytest.mark.parametrize(("n", "k", "dtype"), [(4096, 4096, "bf16"), (50257, 768, "fp16"), (1024, 14336, "fp32")])
def test_a_layer_has_at_most_eight_mainloops_for_two_thousand_rows(n, k, dtype):
    def kernel(problem):
        config = choose(problem, Fusion(), HOPPER)
        unsplit = replace(config, split_k=1, split_tail=False, cluster=False)
        return unsplit, split_code(config, config.split_k, config.cluster)

    assert len({kernel(Problem.dense(m, n, k, dtype)) for m in range(1, 2001, 7)}) <= 8


def test_a_decoding_step_with_a_new_size_works_out_one_rung(monkeypatch):
    likely = Mock(wraps=choice._likely)
    monkeypatch.setattr(choice, "_likely", likely)
    for cached in range(1001, 1004):
        choose(Problem.dense(8, cached, 136), Fusion(), HOPPER)
    assert likely.call_count == 3


@pytest.mark.parametrize(
    "problem_of",
    [
        pytest.param(lambda size: Problem.dense(8, size, 136), id="cached keys"),
        pytest.param(lambda size: Problem.dense(1, 128, size, layout="nn", batch=32), id="cached values"),
        pytest.param(lambda size: Problem.dense(size, 768, 768), id="tokens"),
        pytest.param(lambda size: Problem.dense(768, 768, size, layout="tn"), id="a gradient's tokens"),
        pytest.param(lambda size: Case(size - 4096, 512, 512, "fp8", variant="block").problem, id="block scales"),
    ],
)
def test_a_growing_size_seldom_prices_the_whole_menu(problem_of, monkeypatch):
    listed = Mock(wraps=choice.forms)
    monkeypatch.setattr(choice, "forms", listed)
    for size in range(4097, 4297):
        choose(problem_of(size), Fusion(), HOPPER)
    assert sum(call.args[-1] is hopper_menu() for call in listed.call_args_list) <= 40


@pytest.mark.parametrize("shape", [(160, 14464, 11264), (1072, 1216, 4672), (1725, 4224, 4928)])
def test_a_layers_few_kernels_serve_rows_between_the_powers_of_two(shape):
    short, whole = (ranked(Problem.dense(*shape), Fusion(), HOPPER) for ranked in (shortlist, ranking))
    assert short[0].times.total < 1.1 * whole[0].times.total


def test_the_short_list_holds_the_fastest():
    just_past_a_wave = [Case(m, n, k) for m in (2049, 2100, 4200) for n, k in ((1024, 4096), (512, 7168))]
    just_under_the_copy_limit = [
        Case(23000, 2048, 7168, "fp32", batch=32, variant="grouped"),
        Case(384, 384, 430000, "fp32", "tn"),
    ]
    drawn = [case for case in random_cases(200, 0) if case.m > 2048 or case.batch > 1]
    for case in (*just_past_a_wave, *just_under_the_copy_limit, *drawn):
        short, whole = (ranked(case.problem, Fusion(), HOPPER) for ranked in (shortlist, ranking))
        assert not whole or short[0].times.total < 1.02 * whole[0].times.total, case


@given(st.integers(1, LARGEST_SIZE), st.sampled_from(["nn", "tt"]))
@example(LARGEST_SIZE - 1, "nn")
def test_the_ends_of_a_range_are_near_and_as_aligned(size, layout):
    problem = Problem.dense(size, size, size, layout=layout)
    (least, _), (greatest, _) = range_ends(problem, Fusion())
    assert least.m <= size <= greatest.m <= least.m * 9 / 8
    for end, name in product((least, greatest), ("a", "b", "out")):
        ours, theirs = getattr(end, name), getattr(problem, name)
        assert (ours.column_major, ours.access_elements) == (theirs.column_major, theirs.access_elements)


def test_a_batch_of_two_dimensions_may_reach_the_limit():
    batch = (46000, 46000)
    a, b, out = (Matrix.dense("bf16", batch, *shape) for shape in ((1, 64), (64, 1), (1, 1)))
    assert shortlist(Problem(a, b, out, batch), Fusion(), HOPPER)


def test_fp32_splits_k_as_far_as_its_memory_allows():
    assert all(choose(Problem.dense(m, 32, 2816, "fp32", "nn"), Fusion(), HOPPER).split_k > 8 for m in range(1, 17))


def test_unaligned_fp32_columns_stay_out_of_tall_portable_tiles():
    for k, tallest in ((61, 32), (64, 64)):
        configs = [each.config for each in ranking(Problem.dense(1024, 992, k, "fp32"), Fusion(), HOPPER)]
        assert max(each.block_m for each in configs if not each.on_hopper) == tallest


def test_operands_of_one_alignment_are_priced_alike_at_every_size():
    problems = (Problem.dense(32, n, 702) for n in range(3000, 3072))
    assert {demand_of(each, Fusion(), HOPPER, Config(32, 32, 64), 0).narrow_loads for each in problems} == {3}


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("n", "k"), [(1536, 576), (28672, 4096)])
@pytest.mark.parametrize("format", ["lossless", "int8", "int4"])
def test_a_few_rows_decode_a_weight_in_hoppers_mainloop(format, n, k, gated):
    layout = Layout(format, "bf16", n, k, 32 if format == "int4" else 0)
    for m in (1, 16, 33, 64):
        problem = replace(Problem.dense(m, n, k), gated=gated, out=Matrix.dense("bf16", (), m, n // (1 + gated)))
        config = choose(problem.with_flat(layout), Fusion(activation="swiglu" if gated else None), HOPPER)
        assert config.on_hopper and config.flat_b


@pytest.mark.parametrize(("dtype", "format"), [("fp32", ""), ("bf16", "lossless"), ("bf16", "int8"), ("bf16", "int4")])
def test_a_gate_rules_out_no_fast_kernel_whose_weight_passes_through_registers(dtype, format):
    for m in (1, 64, 128, 256):
        plain, gated = (
            shortlist(*task_of(Case(m, 28672, 4096, dtype, variant=variant)), HOPPER)[0].times.total
            for variant in (format, f"{format}+swiglu".lstrip("+"))
        )
        assert gated < 1.1 * plain


@pytest.mark.parametrize("sms", [5, 14, 16])
def test_a_slice_of_a_gpu_with_fewer_sms_than_a_gpc_is_priced(sms):
    ranked = ranking(Problem.dense(16, 64, 4096), Fusion(), replace(HOPPER, sms=sms))
    assert any(each.split.cluster for each in ranked)
    assert all(each.demand.waves >= 1 for each in ranked)
