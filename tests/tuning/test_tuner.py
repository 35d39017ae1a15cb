"""The tuner's logic, with its real workers and a scripted clock."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from rich.console import Console
from staged_gpu import TORCH_US, USUAL_US, Clock, Miscomputing, trusting

from tritongemm.benchmark.case import Case
from tritongemm.ops.tuned import gpu_of
from tritongemm.policy import table, target_named
from tritongemm.policy.choice import choose, ranking
from tritongemm.policy.entry import Task
from tritongemm.runtime.device import target_of
from tritongemm.tuning import display
from tritongemm.tuning.job import Hint, Job
from tritongemm.tuning.shortlist import shortlist
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.tuner import Gpu, Settings, tune

CASE = Case(24, 64, 256)
JOBS = [Job(replace(CASE, m=m)) for m in (24, 23, 22)]
HOPPER = target_named("sm90")


@pytest.fixture
def gpu(device):
    return Gpu(gpu_of(device, target_of(device)), target_of(device), 2**30)


@pytest.fixture
def configs(gpu):
    return shortlist(task_of(CASE), gpu.target)


def settings(script=None, **options):
    return Settings(**{"compilers": 1, "times_us": Clock(script or {}), "verify": trusting} | options)


def stored(gpu, case=CASE):
    return table.Tables(gpu.key).find(task_of(case), gpu.target)


def statuses(jobs, gpu, **options):
    return [outcome.status for outcome in tune(jobs, gpu, settings(**options))]


def test_a_recorded_view_that_no_entry_would_serve_is_skipped(gpu):
    problem, fusion = task_of(CASE)
    view = Task(replace(problem, a=replace(problem.a, row_stride=CASE.k + 1)), fusion)
    assert statuses([Job(CASE, recorded=(view,))], gpu) == ["skipped"]


def test_the_fastest_right_config_wins_and_a_bad_one_costs_only_itself(gpu, configs):
    _, raises, dies, wrong, best, *_ = configs
    script = {raises: "an illegal address", dies: "dies", wrong: 1.0, best: 50.0}
    (outcome,) = tune(JOBS[:1], gpu, settings(script, verify=Miscomputing((wrong,))))
    entry = stored(gpu)
    assert (entry.config, entry.us, entry.untuned_us, entry.torch_us) == (best, 50.0, USUAL_US, TORCH_US)
    reasons = {raises: "an illegal address", dies: "died with status 9", wrong: "wrong"}
    assert outcome.rejected.keys() == reasons.keys()
    for config, reason in reasons.items():
        assert reason in outcome.rejected[config]
    assert json.loads(json.dumps(display.as_dict(outcome)))["entry"]["us"] == 50.0


def test_a_config_that_hangs_costs_only_itself(gpu, configs):
    """It runs no real check, which a busy machine would not finish within so short a limit."""
    _, hangs, best, *_ = configs
    (outcome,) = tune(JOBS[:1], gpu, settings({hangs: "hangs", best: 50.0}, timeout_s=4))
    assert stored(gpu).config == best
    assert outcome.rejected == {hangs: "no result after 4 s"}


def test_a_gain_within_the_noise_keeps_the_untuned_config(gpu, configs):
    assert statuses(JOBS[:1], gpu, script=dict.fromkeys(configs[1:], 0.995 * USUAL_US)) == ["tuned"]
    assert stored(gpu).config == configs[0]


def test_a_race_that_fails_is_run_one_by_one(gpu, configs):
    assert statuses(JOBS[:1], gpu, times_us=Clock({configs[2]: 9.0}, fails_in_company=True)) == ["tuned"]
    assert stored(gpu).config == configs[2]


def test_nothing_is_stored_where_no_config_runs(gpu, configs, folder):
    (outcome,) = tune(JOBS[:1], gpu, settings(dict.fromkeys(configs, "no such instruction")))
    assert (outcome.status, outcome.note) == ("failed", "no such instruction") and not folder.exists()


def test_a_shape_too_large_is_skipped_with_the_reason(gpu):
    huge, tight = tune([Job(Case(2**16, 2**16, 16)), JOBS[0]], gpu, settings({None: "CUDA out of memory."}))
    assert (huge.status, tight.status) == ("skipped", "skipped")
    assert "takes 8.0 GiB, and the GPU has 1.0" in huge.note and "out of memory" in tight.note


def test_a_spent_budget_stops_and_the_next_run_goes_on(gpu):
    assert statuses(JOBS, gpu, budget_s=0) == ["tuned"]
    assert statuses(JOBS, gpu, budget_s=0) == ["kept", "tuned"]
    assert statuses(JOBS[:1], gpu, retune=True) == ["tuned"]


def test_ctrl_c_keeps_what_is_done(gpu, monkeypatch):
    def interrupted(outcome):
        raise KeyboardInterrupt

    console = Console(record=True, soft_wrap=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(display, "_figures", interrupted)
        display.tune_and_show(JOBS[:2], gpu, settings(), console)
    display.tune_and_show(JOBS[:2], gpu, settings(), console)
    shown = console.export_text()
    assert "1 not reached" in shown and "1 of 2 tuned, 1 tuned before" in shown


def test_a_recordings_rows_are_settled_by_a_range(gpu):
    assert statuses([job._replace(recorded=(task_of(job.case),)) for job in JOBS], gpu) == ["tuned", "kept", "kept"]


def test_tuners_at_once_lose_no_entry(gpu):
    with ThreadPoolExecutor(len(JOBS)) as tuners:
        list(tuners.map(lambda job: statuses([job], gpu), JOBS))
    assert [stored(gpu, job.case).m for job in JOBS] == [job.case.m for job in JOBS]


def test_the_cost_model_prunes_and_a_named_kernel_joins():
    task = task_of(Case(16, 4096, 4096))
    hints = [Hint("Default"), Hint("cutlass_tensorop_h16816gemm_256x128_32x3_nn_align8", split_k=3)]
    pruned, whole = (shortlist(task, HOPPER, hints, exhaustive) for exhaustive in (False, True))
    assert pruned[0] == choose(task.problem, task.fusion, HOPPER)
    assert (pruned[1].block_m, pruned[1].block_n, pruned[1].split_k) == (256, 128, 3)
    assert 5 < len(pruned) <= 16 < len(whole)
    assert {each.config for each in ranking(task.problem, task.fusion, HOPPER)} | set(pruned) == set(whole)


@pytest.mark.parametrize("arch", ["sm90", "sm89"])
def test_a_flat_weight_races_its_own_kernel_and_unpacking(arch):
    configs = shortlist(task_of(Case(256, 4096, 4096, variant="int4")), target_named(arch), exhaustive=True)
    assert {config.flat_b for config in configs} == {True, False}


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["", "int4"])
def test_on_a_gpu_a_product_is_tuned(gpu, variant):
    case = Case(16, 1024, 1024, variant=variant)
    (outcome,) = tune([Job(case)], gpu, Settings())
    assert outcome.status == "tuned" and outcome.entry == stored(gpu, case), outcome
    assert not [reason for reason in outcome.rejected.values() if "cannot run" not in reason]
