"""Where a new plan meets the tuning tables and the recording. A repeated call never comes here."""

import functools
import os
from collections.abc import Callable
from typing import TypeVar

import torch

from tritongemm.policy.config import Config, ConfigError
from tritongemm.policy.entry import Entry, Task
from tritongemm.policy.recording import record
from tritongemm.policy.table import Tables, gpu_key
from tritongemm.policy.target import Target
from tritongemm.runtime.device import INTERPRETER, target_of

Plan = TypeVar("Plan")

_hits = 0


def hits() -> int:
    return _hits


def gpu_of(device: torch.device, target: Target) -> str:
    """The key of the device's tables."""
    return "interpreter" if target is INTERPRETER else gpu_key(target.arch, torch.cuda.get_device_name(device))


def note(task: Task) -> None:
    if path := os.environ.get("TRITONGEMM_RECORD"):
        record(path, task)


def entry_for(task: Task, device: torch.device) -> Entry | None:
    try:
        target = target_of(device)
    except RuntimeError:  # no kernel of ours runs there, which the caller reports
        return None
    return _tables(gpu_of(device, target)).find(task, target) if target else None


def planned(plan_for: Callable[[Config | None], Plan], entry: Entry | None) -> Plan:
    """The plan for the entry's config, unless there is none or it does not compile within the GPU's limits."""
    global _hits
    if entry is None:
        return plan_for(None)
    try:
        plan = plan_for(entry.config)
    except ConfigError:
        return plan_for(None)
    _hits += 1
    return plan


_tables = functools.cache(Tables)
