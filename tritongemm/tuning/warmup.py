"""Compiles all that a workload runs, so that a later process finds it in Triton's cache."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import torch
import triton
from rich.console import Console

from tritongemm.benchmark.case import Case
from tritongemm.ops.tuned import gpu_of
from tritongemm.policy.entry import Task
from tritongemm.policy.table import Tables
from tritongemm.policy.target import Target
from tritongemm.runtime.device import target_of
from tritongemm.tuning import compiling
from tritongemm.tuning.display import progress_on
from tritongemm.tuning.job import Job
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.workers import Failure, Pool


def warm_up(
    jobs: Iterable[Job], target: Target, tables: Sequence[Tables | None], compilers: int | None, console: Console
) -> bool:
    """Whether everything compiled. Each of `tables` is a GPU to compile for, and None is one with no table."""
    tasks = list(dict.fromkeys(task for job in jobs for task in tasks_of(job)))
    failed = _compile(tasks, target, tables, compilers, console)
    for task, failure in failed.items():
        console.print(f"{task.problem} failed: {failure}", style="red")
    done = len(tasks) - len(failed)
    console.print(f"The kernels of {done} of {len(tasks)} calls on {target.arch} are in {triton.knobs.cache.dir}.")
    return not failed


def compile_for_gpu(tasks: Iterable[Task]) -> None:
    """In parallel, what calls on the current GPU would compile one by one. A failure is left for its call to raise."""
    device = torch.device("cuda", torch.cuda.current_device())
    if target := target_of(device):
        _compile(tasks, target, [Tables(gpu_of(device, target))], None, Console())


def compile_for_benchmark(cases: Iterable[Case], batch_invariant: bool = False) -> None:
    tasks = map(task_of, cases)
    compile_for_gpu(Task(replace(problem, batch_invariant=batch_invariant), fusion) for problem, fusion in tasks)


def _compile(
    tasks: Iterable[Task], target: Target, tables: Sequence[Tables | None], compilers: int | None, console: Console
) -> dict[Task, Failure]:
    entries = ((task, each and each.find(task, target)) for task in tasks for each in tables)
    wanted = dict.fromkeys((task, entry.config if entry else None) for task, entry in entries)
    failed = {}
    with closing(Pool(compilers)) as pool, progress_on(console) as progress:
        compiles = [
            (task, pool.submit(compiling.TIMEOUT_S, compiling.compile_as_run, task, config, target))
            for task, config in wanted
        ]
        for task, compile in progress.track(compiles):
            try:
                compile.result()
            except Failure as failure:
                failed[task] = failure
    return failed


def tasks_of(job: Job) -> Iterator[Task]:
    """Only a recording says whether a layer has a bias, which is compiled in."""
    if job.recorded:
        yield from job.recorded
        return
    yield task_of(job.case, biased=False)
    if job.case.batch == 1 and job.case.layout[0] == "n":
        yield task_of(job.case, biased=True)
