"""A product to tune or to compile, with what its source says about it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tritongemm.benchmark.case import EIGHT_BIT_DTYPES, Case
from tritongemm.policy.entry import Task
from tritongemm.policy.problem import GATED_ACTIVATIONS


class Hint(NamedTuple):
    """Another library's kernel for the product. Its translation becomes a candidate."""

    name: str
    split_k: int = 1


class Job(NamedTuple):
    case: Case
    hints: tuple[Hint, ...] = ()
    recorded: tuple[Task, ...] = ()  # exactly as a program ran it


def merged(jobs: Iterable[Job]) -> list[Job]:
    """One job for each case, in the order in which they first appear."""
    groups: dict[Case, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.case, []).append(job)
    return [
        group[0]
        if len(group) == 1
        else Job(
            case,
            tuple(dict.fromkeys(hint for job in group for hint in job.hints)),
            tuple(dict.fromkeys(task for job in group for task in job.recorded)),
        )
        for case, group in groups.items()
    ]


def with_flat_weight(job: Job, variant: str) -> Job:
    """The same linear layer once it is converted. No other product has a 16-bit weight to convert."""
    case = job.case
    if case.batch > 1 or case.layout[0] == "t" or case.family == "grouped" or case.dtype in EIGHT_BIT_DTYPES:
        return job
    gate = f"+{case.epilogue}" if case.epilogue in GATED_ACTIVATIONS else ""
    return Job(replace(case, layout="nt", variant=variant + gate), job.hints)


def with_gradients(job: Job) -> Iterator[Job]:
    """The job, then the products of its backward pass. A recording has its own, and a flat weight is frozen."""
    yield job
    case = job.case
    if job.recorded or case.layout[0] == "t" or case.dtype in EIGHT_BIT_DTYPES:
        return
    m, n, k, transposed = case.m, case.n, case.k, case.layout[1] == "t"
    variant = "grouped" if case.family == "grouped" else ""
    yield Job(Case(m, k, n, case.dtype, "nn" if transposed else "nt", case.batch, variant))
    if not case.flat:
        rows, cols = (n, k) if transposed and (variant or case.batch == 1) else (k, n)
        yield Job(Case(rows, cols, m, case.dtype, "tn", case.batch, variant))
