"""The untuned choice runs on its GPU and keeps its promises of memory and compiles, whatever the prices are."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritongemm.policy import Problem, choice, limits, target_named
from tritongemm.policy.choice import choose, ranking
from tritongemm.policy.copies import copied_bytes, workspace_bytes
from tritongemm.policy.flat import Layout
from tritongemm.policy.footprint import split_code
from tritongemm.policy.portions import portions_of
from tritongemm.policy.problem import Fusion, Matrix
from tritongemm.policy.target import TARGETS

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


def test_a_decoding_step_with_a_new_size_ranks_the_kernels_once(monkeypatch):
    ranked = Mock(wraps=ranking)
    monkeypatch.setattr(choice, "ranking", ranked)
    for cached in range(1001, 1004):
        choose(Problem.dense(8, cached, 136), Fusion(), HOPPER)
    assert ranked.call_count == 3


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(("n", "k"), [(1536, 576), (28672, 4096)])
@pytest.mark.parametrize("format", ["lossless", "int8", "int4"])
def test_a_few_rows_decode_a_weight_in_hoppers_mainloop(format, n, k, gated):
    layout = Layout(format, "bf16", n, k, 32 if format == "int4" else 0)
    for m in (1, 16, 33, 64):
        problem = replace(Problem.dense(m, n, k), gated=gated, out=Matrix.dense("bf16", (), m, n // (1 + gated)))
        config = choose(problem.with_flat(layout), Fusion(activation="swiglu" if gated else None), HOPPER)
        assert config.on_hopper and config.flat_b


@pytest.mark.parametrize("sms", [5, 14, 16])
def test_a_slice_of_a_gpu_with_fewer_sms_than_a_gpc_is_priced(sms):
    ranked = ranking(Problem.dense(16, 64, 4096), Fusion(), replace(HOPPER, sms=sms))
    assert any(each.split.cluster for each in ranked)
    assert all(each.demand.waves >= 1 for each in ranked)
