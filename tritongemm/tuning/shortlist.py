"""The configs that are worth timing for a task."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from tritongemm.policy.choice import choose, ranking
from tritongemm.policy.config import Config
from tritongemm.policy.entry import Task
from tritongemm.policy.footprint import decoded
from tritongemm.policy.problem import cdiv
from tritongemm.policy.target import Target
from tritongemm.policy.translation import config_for
from tritongemm.tuning.job import Hint

_MOST_RANKED = 14
_MOST_SPLITS = 3  # of one tiling, so that a cost model that overrates it still leaves room for others
_SLOWEST_RANKED = 2.0  # times the fastest prediction
_MOST_HINTS = 8


def shortlist(task: Task, target: Target, hints: Iterable[Hint] = (), exhaustive: bool = False) -> list[Config]:
    """The untuned config, the hints, and then the cost model's best or, where it does not apply, the neighbours."""
    first = choose(*task, target)
    configs = [first, *islice(_translated(hints, task, target), None if exhaustive else _MOST_HINTS)]
    configs += _ranked(task, target, exhaustive) or _around(first, task, target, exhaustive)
    return [config for config in dict.fromkeys(configs) if config == first or task.allows(config, target)]


def _ranked(task: Task, target: Target, exhaustive: bool) -> list[Config]:
    candidates = ranking(task.problem, task.fusion, target)
    if exhaustive:
        return [each.config for each in candidates]
    kept: list[Config] = []
    splits: Counter[Config] = Counter()
    for each in candidates:
        splits[each.form.config] += 1
        if splits[each.form.config] <= _MOST_SPLITS and each.times.total <= _SLOWEST_RANKED * candidates[0].times.total:
            kept.append(each.config)
    return kept[:_MOST_RANKED]


def _translated(hints: Iterable[Hint], task: Task, target: Target) -> Iterator[Config]:
    for name, split_k in hints:
        with suppress(ValueError):  # many names, such as "Default", state no tile
            config = config_for(name, task.problem, target)
            yield replace(config, split_k=max(config.split_k, split_k))


def _around(config: Config, task: Task, target: Target, exhaustive: bool) -> list[Config]:
    near = _neighbours(config, task, target)
    return near + [far for each in near if exhaustive for far in _neighbours(each, task, target)]


def _neighbours(config: Config, task: Task, target: Target) -> list[Config]:
    """Those that can run and differ by one step in one setting, or have a tile twice as large and twice the warps."""
    steps: list[dict[str, Any]] = [{"num_stages": config.num_stages + step} for step in (-1, 1)]
    for name in ("block_m", "block_n", "block_k", "num_warps", "split_k", "stack"):
        steps += [{name: size} for size in (getattr(config, name) // 2, getattr(config, name) * 2)]
    steps += [{name: 2 * getattr(config, name), "num_warps": 2 * config.num_warps} for name in ("block_m", "block_n")]
    if task.problem.coded:
        steps.append({"flat_b": not config.flat_b})
    others = (
        replace(config, **step) for step in steps if all(size is False or 0 < size <= 4096 for size in step.values())
    )
    problem = task.problem
    return [
        other
        for other in others
        if task.allows(other, target)
        and bool(decoded(other, problem)) == other.flat_b
        and other.split_k <= cdiv(problem.k, other.block_k)
        and (other.block_m <= config.block_m or config.block_m < problem.m)
        and (other.block_n <= config.block_n or config.block_n < problem.n)
    ]
