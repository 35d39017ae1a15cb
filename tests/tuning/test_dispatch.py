"""The tables and the recording, as real calls meet them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import tritongemm as tg
from tritongemm.benchmark.accuracy import check
from tritongemm.benchmark.case import FLAT_VARIANTS, Case
from tritongemm.benchmark.products import ACTIVATIONS, product_of
from tritongemm.benchmark.suite import read_suite
from tritongemm.ops import plans, tuned
from tritongemm.policy import Config, Problem, table
from tritongemm.policy.choice import choose
from tritongemm.policy.entry import Entry, Task
from tritongemm.policy.problem import Fusion
from tritongemm.policy.recording import record
from tritongemm.runtime import plan
from tritongemm.runtime.device import target_of
from tritongemm.tuning.job import Job, with_gradients
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.workload import read_workload

CONFIG = Config(32, 64, 64, num_stages=2, split_k=2)
PLAIN = Case(24, 64, 128)


@pytest.fixture
def store(device, restart):
    def store(case, config=CONFIG, torch_us=2.0):
        entry = Entry(task_of(case).name, case.m, case.m, case.m, config, 1.0, torch_us)
        table.append(table.new_file(tuned.gpu_of(device, target_of(device))), entry)
        restart()

    return store


@pytest.fixture
def recording(monkeypatch, tmp_path, restart):
    monkeypatch.setenv("TRITONGEMM_RECORD", str(tmp_path / "shapes.csv"))
    return tmp_path / "shapes.csv"


@pytest.fixture
def configs_run(monkeypatch):
    configs, make = [], plan._plan
    monkeypatch.setattr(plan, "_plan", lambda *arguments: configs.append(arguments[2]) or make(*arguments))
    return configs


def hits():
    return tg.stats()["table_hits"]


@pytest.mark.parametrize(
    "case",
    [
        *(replace(PLAIN, variant=variant) for variant in (*ACTIVATIONS, "residual", *FLAT_VARIANTS, "int4+swiglu")),
        Case(24, 64, 256, "fp8", variant="block"),
        Case(24, 64, 128, "int8", variant="row"),
        Case(24, 64, 128, "int8"),
        Case(24, 64, 128, batch=3, variant="grouped"),
        Case(24, 64, 128, layout="tn", batch=3, variant="grouped"),
        Case(1, 64, 131, "fp16", "nn"),
        Case(24, 1, 128, "fp32", "tn"),
        Case(24, 64, 128, "tf32", "tt", batch=2),
    ],
    ids=str,
)
def test_what_is_tuned_is_found_and_what_is_recorded_is_tuned(case, device, store, recording):
    store(
        case, CONFIG if task_of(case).allows(CONFIG, target_of(device)) else choose(*task_of(case), target_of(device))
    )
    before, product = hits(), product_of(case)
    with product.torch_flags():
        assert not check(product, product.inputs(device)).fault
    assert hits() == before + 1
    (job,) = read_workload(recording).jobs
    assert job.recorded == (task_of(case),) and task_of(job.case).name == task_of(case).name
    assert read_suite(recording) == [job.case]


def test_the_tables_config_runs_and_only_the_first_call_looks(device, store, configs_run):
    store(PLAIN)
    a, b = product_of(PLAIN).inputs(device)
    before = hits()
    for _ in range(3):
        tg.matmul(a, b)
    tg.addmm(a.new_ones(PLAIN.n), a, b)
    tg.gemm(a, b, config=Config(16, 64, 64))
    assert configs_run == [CONFIG, CONFIG, Config(16, 64, 64)] and hits() == before + 2
    assert "a tuning table has it for M from 24 to 24" in str(tg.explain(a, b))


def test_modes_and_misaligned_views_pass_the_table_by(device, store, monkeypatch):
    store(PLAIN)
    a, b = product_of(PLAIN).inputs(device)
    before = hits()
    tg.matmul(a.new_zeros(a.numel() + 1)[1:].view(a.shape), b)
    with monkeypatch.context() as patch:
        patch.setattr(plans, "_batch_invariant", True)
        tg.matmul(a, b)
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = (False, False)
    try:
        tg.matmul(a, b)
    finally:
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = True
    assert hits() == before


def test_an_entry_that_does_not_compile_gives_way(device, store, monkeypatch):
    store(PLAIN)
    make = plan._plan

    def refusing(*arguments):
        if arguments[2] == CONFIG:
            raise tg.ConfigError("too much shared memory")
        return make(*arguments)

    monkeypatch.setattr(plan, "_plan", refusing)
    before, product = hits(), product_of(PLAIN)
    assert not check(product, product.inputs(device)).fault and hits() == before


def test_on_an_unmeasured_gpu_enable_takes_what_beat_torch_and_records_all(device, store, recording, monkeypatch):
    cases = [PLAIN, replace(PLAIN, m=25), replace(PLAIN, m=26)]
    store(cases[0], torch_us=1.1)
    store(cases[1], torch_us=1.01)
    monkeypatch.setattr(plans, "_is_measured", lambda device: False)
    taken = []
    for case in cases:
        inputs, before = product_of(case).inputs(device), tg.stats()["taken"]
        with tg.enabled():
            torch.mm(*inputs)
        taken.append(tg.stats()["taken"] - before)
    assert taken == [1, 0, 0]
    assert read_suite(recording) == cases


def test_ranks_share_a_recording_and_repeat_no_row(recording):
    def rank(_):
        for m in range(30):
            record(str(recording), Task(Problem.dense(m, 8, 8), Fusion()))

    with ThreadPoolExecutor(8) as ranks:  # each opens and locks the file, as a process would
        list(ranks.map(rank, range(8)))
    assert read_suite(recording) == [Case(m, 8, 8) for m in range(1, 30)]


def test_a_recording_that_cannot_be_written_costs_no_product_and_no_file(device, recording):
    recording.write_text("my notes\n")
    a = torch.ones(2, 2, device=device)
    with pytest.warns(UserWarning, match="cannot record"):
        assert tg.matmul(a, a).sum() == 8
    assert recording.read_text() == "my notes\n"


@pytest.mark.parametrize("variant", ["", "int4"])
def test_train_names_the_products_that_backward_runs(device, recording, variant):
    x, weight = (torch.ones(rows, 128, dtype=torch.bfloat16, device=device, requires_grad=True) for rows in (24, 64))
    result = tg.linear(x, tg.preshuffle(weight.detach(), variant) if variant else weight)
    result.backward(torch.ones_like(result))
    assert read_suite(recording) == [job.case for job in with_gradients(Job(replace(PLAIN, variant=variant)))]


def test_train_names_the_gradients_of_a_grouped_product(device, recording):
    case = replace(PLAIN, batch=3, variant="grouped")
    a, b, offsets = product_of(case).inputs(device)
    result = tg.grouped_mm(a.requires_grad_(), b.requires_grad_(), offsets)
    result.backward(torch.ones_like(result))
    assert read_suite(recording) == [job.case for job in with_gradients(Job(case))]


def test_a_recording_from_before_scales_and_groups_still_opens(recording):
    record(str(recording), task_of(PLAIN))
    older = recording.read_text().replace(',""scales"":null,""fast_sums"":false,""ragged"":null', "")
    recording.write_text(older)
    assert "scales" not in older and read_workload(recording).jobs[0].recorded == (task_of(PLAIN),)
