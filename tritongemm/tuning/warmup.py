"""Compiles all that a workload runs, so that a later process finds it in Triton's cache."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import triton
from rich.console import Console

from tritongemm.policy.entry import Task
from tritongemm.policy.table import Tables
from tritongemm.policy.target import Target
from tritongemm.tuning import compiling
from tritongemm.tuning.display import progress_on
from tritongemm.tuning.job import Job
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.workers import Failure, Pool


def warm_up(
    jobs: Iterable[Job], target: Target, tables: Sequence[Tables | None], compilers: int | None, console: Console
) -> bool:
    """Whether everything compiled. Each of `tables` is a GPU to compile for, and None is one with no table."""
    tasks = list(dict.fromkeys(task for job in jobs for task in _tasks(job)))
    entries = ((task, each and each.find(task, target)) for task in tasks for each in tables)
    wanted = dict.fromkeys((task, entry.config if entry else None) for task, entry in entries)
    failed = set()
    with closing(Pool(compilers)) as pool, progress_on(console) as progress:
        compiles = [
            (task, pool.submit(compiling.TIMEOUT_S, compiling.compile_as_run, task, config, target))
            for task, config in wanted
        ]
        for task, compile in progress.track(compiles):
            try:
                compile.result()
            except Failure as failure:
                failed.add(task)
                console.print(f"{task.problem} failed: {failure}", style="red")
    done = len(tasks) - len(failed)
    console.print(f"The kernels of {done} of {len(tasks)} calls on {target.arch} are in {triton.knobs.cache.dir}.")
    return not failed


def _tasks(job: Job) -> Iterator[Task]:
    """Only a recording says whether a layer has a bias, which is compiled in."""
    if job.recorded:
        yield from job.recorded
        return
    yield task_of(job.case, biased=False)
    if job.case.batch == 1 and job.case.layout[0] == "n":
        yield task_of(job.case, biased=True)
