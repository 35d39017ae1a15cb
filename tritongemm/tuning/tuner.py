"""The search: compile the shortlist, time each config once, check the fastest, race those and torch, store the best."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from typing import Literal, NamedTuple

import torch
import triton

from tritongemm.benchmark.case import Case
from tritongemm.benchmark.measure import why_skipped
from tritongemm.benchmark.targets import floor_us
from tritongemm.ops.tuned import gpu_of
from tritongemm.policy import table
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Entry, Task, served_rows
from tritongemm.policy.target import Target
from tritongemm.runtime.device import describe_gpu
from tritongemm.tuning import compiling, trials
from tritongemm.tuning.job import Job
from tritongemm.tuning.shortlist import shortlist
from tritongemm.tuning.tasks import task_of
from tritongemm.tuning.workers import Failure, Pool, Worker

_JOBS_AHEAD = 8  # whose configs compile while one is timed
_FINALISTS, _EXHAUSTIVE_FINALISTS = 3, 8
_FINAL_ROUNDS = 5
_OUT_OF_REACH = 1.08  # times the fastest in one round: several times the noise
_WORTHWHILE = 1.01  # a smaller gain over the untuned config is within the noise
_CALLS_ALLOWED = 1000  # a trial's time limit grows by this many calls at the roofline


class Gpu(NamedTuple):
    key: str  # of its tables
    target: Target
    memory: int

    @classmethod
    def first(cls) -> "Gpu":
        device = torch.device("cuda", 0)
        properties = torch.cuda.get_device_properties(device)
        target = describe_gpu(properties)
        return cls(gpu_of(device, target), target, properties.total_memory)


@dataclass(frozen=True)
class Settings:
    budget_s: float | None = None
    retune: bool = False
    exhaustive: bool = False
    compilers: int | None = None
    timeout_s: float = 60
    # These run in a worker, so they must be importable.
    times_us: Callable[[Case, Sequence[Config | None], int], list[float]] = trials.times_us
    verify: Callable[[Case, Config], None] = trials.verify


@dataclass(frozen=True)
class Outcome:
    case: Case
    status: Literal["tuned", "kept", "skipped", "failed"]
    entry: Entry | None = None
    note: str = ""
    rejected: dict[Config, str] = field(default_factory=dict)


class _Started(NamedTuple):
    job: Job
    task: Task
    compiles: dict[Config, Future[None]]  # the untuned config's first


def tune(jobs: Iterable[Job], gpu: Gpu, settings: Settings) -> Generator[Outcome, None, None]:
    """An outcome for each job, whose entry is on disk by then. Once the budget is spent, no other job begins."""
    began = time.monotonic()
    with closing(Pool(settings.compilers)) as pool, closing(Worker()) as worker:
        tuner = _Tuner(gpu, settings, pool, worker)
        started = map(tuner.start, jobs)
        ahead = deque(islice(started, _JOBS_AHEAD))
        while ahead:
            outcome = tuner.finish(ahead.popleft())
            yield outcome
            spent = settings.budget_s is not None and time.monotonic() - began >= settings.budget_s
            if spent and outcome.status != "kept":
                return
            ahead.extend(islice(started, 1))


class _Tuner:
    def __init__(self, gpu: Gpu, settings: Settings, pool: Pool, worker: Worker) -> None:
        self._gpu, self._settings, self._pool, self._worker = gpu, settings, pool, worker
        self._file = table.new_file(gpu.key)
        self._known = table.Table(()) if settings.retune else table.Tables(gpu.key).users

    def start(self, job: Job) -> _Started:
        task, target = task_of(job.case), self._gpu.target
        configs = [] if self._settled(job, task) else shortlist(task, target, job.hints, self._settings.exhaustive)
        compiles = {
            config: self._pool.submit(compiling.TIMEOUT_S, compiling.compile_config, task, config, target)
            for config in configs
        }
        return _Started(job, task, compiles)

    def finish(self, started: _Started) -> Outcome:
        job, task, compiles = started
        if settled := self._settled(job, task):
            return settled
        trial = _Trial(job.case, self._gpu.target, self._settings, self._worker)
        times = trial.run(compiles)
        torch_us = times.pop(None, None)
        if not times or torch_us is None:
            reason = trial.torchs_failure or next(iter(trial.rejected.values()))
            too_large = "out of memory" in reason  # torch's words for it
            return Outcome(job.case, "skipped" if too_large else "failed", note=reason, rejected=trial.rejected)

        untuned, m = next(iter(compiles)), task.problem.m
        best = min(filter(None, times), key=lambda config: times[config] * (1 if config == untuned else _WORTHWHILE))
        stamp = f"{date.today()}, {self._gpu.key}, torch {torch.__version__}, Triton {triton.__version__}"
        entry = Entry(task.name, m, *served_rows(m, best), best, times[best], torch_us, times.get(untuned), stamp)
        table.append(self._file, entry)
        self._known.add(entry)
        return Outcome(job.case, "tuned", entry, rejected=trial.rejected)

    def _settled(self, job: Job, task: Task) -> Outcome | None:
        """The outcome of a job that needs no trial. A recording has every M that came by, so a range settles those."""
        if reason := why_skipped(job.case, self._gpu.target, self._gpu.memory):
            return Outcome(job.case, "skipped", note=reason)
        if job.recorded and all(each.name != task.name for each in job.recorded):
            return Outcome(job.case, "skipped", note="it ran on strided views, and only contiguous operands are timed")
        entry = self._known.find(task, self._gpu.target)
        if entry and (entry.m == task.problem.m or job.recorded):
            return Outcome(job.case, "kept", entry)
        return None


class _Trial:
    """One case's contenders on the GPU. None stands for torch."""

    def __init__(self, case: Case, target: Target, settings: Settings, worker: Worker) -> None:
        self._case, self._settings, self._worker = case, settings, worker
        self._timeout_s = settings.timeout_s + _CALLS_ALLOWED * floor_us(case, case.problem.bytes, target) / 1e6
        self.rejected: dict[Config, str] = {}
        self.torchs_failure = ""

    def run(self, compiles: dict[Config, Future[None]]) -> dict[Config | None, float]:
        """The final times. Torch goes first: where it cannot run, as for lack of memory, no config is to blame."""
        if not self._alone([None], 1):
            return {}
        screened = self._alone(self._compiled(compiles), 1)
        finalists = self._finalists(screened)
        untuned = next(iter(compiles))
        if untuned not in finalists and untuned not in self.rejected and self._is_right(untuned):
            finalists.append(untuned)
        contenders = [None, *finalists]
        try:
            return self._timed(contenders, _FINAL_ROUNDS)
        except Failure:
            return self._alone(contenders, _FINAL_ROUNDS)

    def _finalists(self, screened: dict[Config | None, float]) -> list[Config]:
        """The fastest few that are right, less those that are too far behind to win."""
        most = _EXHAUSTIVE_FINALISTS if self._settings.exhaustive else _FINALISTS
        finalists: list[Config] = []
        for config in sorted(filter(None, screened), key=screened.__getitem__):
            if len(finalists) == most or (finalists and screened[config] > _OUT_OF_REACH * screened[finalists[0]]):
                break
            if self._is_right(config):
                finalists.append(config)
        return finalists

    def _compiled(self, compiles: dict[Config, Future[None]]) -> Iterator[Config]:
        for config, compile in compiles.items():
            try:
                compile.result()
            except Failure as failure:
                self.rejected[config] = str(failure)
            else:
                yield config

    def _alone(self, contenders: Iterable[Config | None], rounds: int) -> dict[Config | None, float]:
        times: dict[Config | None, float] = {}
        for contender in contenders:
            try:
                times |= self._timed([contender], rounds)
            except Failure as failure:
                if contender:
                    self.rejected[contender] = str(failure)
                else:
                    self.torchs_failure = f"torch cannot run it: {failure}"
        return times

    def _timed(self, contenders: list[Config | None], rounds: int) -> dict[Config | None, float]:
        times = self._worker.call(self._timeout_s, self._settings.times_us, self._case, contenders, rounds)
        return {contender: round(us, 3) for contender, us in zip(contenders, times, strict=True)}

    def _is_right(self, config: Config) -> bool:
        try:
            self._worker.call(self._timeout_s, self._settings.verify, self._case, config)
        except Failure as failure:
            self.rejected[config] = str(failure)
        return config not in self.rejected
