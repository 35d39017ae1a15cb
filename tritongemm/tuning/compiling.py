"""Compiles a task's kernels into Triton's cache. It needs no GPU."""

from tritongemm.policy.choice import choose
from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.entry import Task
from tritongemm.policy.portions import portions_of
from tritongemm.policy.target import Target
from tritongemm.runtime.device import interpreting
from tritongemm.runtime.lowering import Lowering
from tritongemm.runtime.plan import compile_within_limits

TIMEOUT_S = 120


def compile_config(task: Task, config: Config, target: Target) -> None:
    """Raises ConfigError where the compiled kernel does not fit the GPU."""
    if interpreting():
        return
    for portion in portions_of(*task, config):
        compile_within_limits(Lowering(portion.problem, portion.fusion, config, target))


def compile_as_run(task: Task, tuned: Config | None, target: Target) -> None:
    """What a call would compile: the table's config if it fits, and else the policy's."""
    if task.dtype == "fp8":
        target.require_fp8()
    try:
        compile_config(task, tuned or choose(*task, target), target)
    except ConfigError:
        if tuned:
            compile_as_run(task, None, target)
        else:
            compile_config(task, choose(*task, target, cautious=True), target)
