"""Compiles a task's kernels into Triton's cache. It needs no GPU."""

from tritongemm.policy.choice import choose
from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.entry import Task
from tritongemm.policy.flat import choose_flat
from tritongemm.policy.portions import portions_of
from tritongemm.policy.target import Target
from tritongemm.runtime.compiler import compiled
from tritongemm.runtime.device import interpreting
from tritongemm.runtime.flat import FlatLowering, unpack_call
from tritongemm.runtime.lowering import Lowering
from tritongemm.runtime.plan import compile_within_limits

TIMEOUT_S = 120


def compile_config(task: Task, config: Config, target: Target) -> None:
    """Raises ConfigError where the compiled kernel does not fit the GPU."""
    if interpreting():
        return
    problem, fusion, weight = task
    if weight and task.runs_flat(config):
        compile_within_limits(FlatLowering(problem, fusion, config, target, weight))
    else:
        _compile_dense(task, config, target)


def compile_as_run(task: Task, tuned: Config | None, target: Target) -> None:
    """What a call would compile: the table's config if it fits, and else the policy's."""
    problem, fusion, weight = task
    if tuned:
        try:
            compile_config(task, tuned, target)
        except ConfigError:
            compile_as_run(task, None, target)
    elif flat := weight and choose_flat(problem, weight, target):
        compile_config(task, flat, target)
    else:
        try:
            _compile_dense(task, choose(problem, fusion, target), target)
        except ConfigError:
            _compile_dense(task, choose(problem, fusion, target, cautious=True), target)


def _compile_dense(task: Task, config: Config, target: Target) -> None:
    for portion in portions_of(task.problem, task.fusion, config):
        compile_within_limits(Lowering(portion.problem, portion.fusion, config, target))
    if task.weight:
        compiled(unpack_call(task.weight, target), target)
