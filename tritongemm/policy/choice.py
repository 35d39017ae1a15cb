"""The config for a problem, chosen without timing anything."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from math import inf, prod
from typing import Any

from tritongemm.policy import limits
from tritongemm.policy.candidates import Candidate, Form, forms, priced
from tritongemm.policy.config import Config
from tritongemm.policy.menu import hopper_menu
from tritongemm.policy.problem import Fusion, Matrix, Problem, cdiv
from tritongemm.policy.target import Target

_LADDER = (16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1408, 2048)  # counts of rows that stand for all
_KERNELS_FOR_A_LAYER = 8  # with two that add parts and two that repack, a layer compiles at most twelve
_LAUNCH_PENALTY_US = 0.7  # a second launch also costs the host 6 us, which an eager loop of small products waits for
_LARGEST_STACKED = 32
_SMALLEST_STACK = 256  # matrices in the batch; fewer fit one wave of any kernel


def choose(problem: Problem, fusion: Fusion, target: Target, cautious: bool = False) -> Config:
    """A `cautious` choice is plain Triton and leaves half of shared memory spare."""
    if cautious:
        return _by_rule(problem, replace(target, shared_bytes=target.shared_bytes // 2))
    if stacked := _stacked(problem):
        return stacked
    ranked = shortlist(problem, fusion, target)
    return ranked[0].config if ranked else _by_rule(problem, target)


def ranking(problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    """All of the cost model's candidates, fastest first. There are none where it does not apply."""
    if not _is_modelled(problem, target):
        return []
    return _ranked(forms(problem, target, hopper_menu()), problem, fusion, target)


def shortlist(problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    """The candidates that the policy chooses among. A layer gets a few kernels for all its small counts of rows."""
    if not _is_modelled(problem, target) or problem.batch or problem.m > _LADDER[-1] or problem.a.column_major:
        return ranking(problem, fusion, target)
    kept = _kernels_for_layer(*_with_rows(problem, fusion, _LADDER[-1]), target)
    return _ranked(kept, problem, fusion, target)


def _is_modelled(problem: Problem, target: Target) -> bool:
    return target.is_hopper and problem.flops > 0 and not _stacked(problem)


def _ranked(among: Iterable[Form], problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    gpu = hopper_menu().gpu
    return sorted((each for form in among for each in priced(form, problem, fusion, target, gpu)), key=_cost)


def _cost(candidate: Candidate) -> float:
    return candidate.times.total + _LAUNCH_PENALTY_US * (candidate.demand.copies + candidate.demand.workspace)


@functools.lru_cache(maxsize=1024)
def _kernels_for_layer(problem: Problem, fusion: Fusion, target: Target) -> list[Form]:
    """Drops the kernel that the ladder would miss least, until few enough are left."""
    rungs = [
        {each.form: _cost(each) for each in reversed(ranking(*_with_rows(problem, fusion, rows), target))}
        for rows in _LADDER
    ]
    kept = list(dict.fromkeys(min(costs, key=costs.__getitem__) for costs in rungs if costs))

    def loss_without(dropped: Form) -> float:
        return prod(min(costs.get(form, inf) for form in kept if form != dropped) for costs in rungs if costs)

    while len(kept) > _KERNELS_FOR_A_LAYER:
        kept.remove(min(kept, key=loss_without))
    return kept


def _with_rows(problem: Problem, fusion: Fusion, rows: int) -> tuple[Problem, Fusion]:
    def resized(matrix: Matrix | None) -> Any:
        return matrix and replace(matrix, rows=rows)

    return (
        replace(problem, a=resized(problem.a), out=resized(problem.out)),
        replace(fusion, addend=resized(fusion.addend), bias=resized(fusion.bias)),
    )


def _power_of_two(size: int, least: int, most: int) -> int:
    return min(max(1 << (size - 1).bit_length(), least), most)


def _stacked(problem: Problem) -> Config | None:
    sizes = (problem.m, problem.n, problem.k)
    if max(sizes) > _LARGEST_STACKED or problem.batch_count < _SMALLEST_STACK:
        return None
    if problem.gated or problem.batch_invariant:
        return None
    m, n, k = (_power_of_two(size, 1, _LARGEST_STACKED) for size in sizes)
    if m * n * k > 512:  # tensor cores, whose smallest tile is 16 on a side
        m, n, k = max(m, 16), max(n, 16), max(k, 16)
        return Config(m, n, k, schedule="stacked", stack=4 if max(m, n, k) > 16 else 8)
    return Config(m, n, k, schedule="stacked", stack=max(512 // (m * n), 1))


def _by_rule(problem: Problem, target: Target) -> Config:
    """For GPUs that were never measured: the largest portable tile that still fills them, then split-K."""
    wide = problem.a.itemsize == 4
    largest = 64 if problem.exact_fp32 else 128
    m, n = _power_of_two(problem.m, 16, largest), _power_of_two(problem.n, 16, largest)

    def tiles() -> int:
        return problem.batch_count * cdiv(problem.m, m) * cdiv(problem.n, n)

    if problem.batch_invariant:
        m = 64
    elif tiles() < target.sms:
        m, n = min(m, 64), min(n, 64)
    config = Config(m, n, 32 if wide else 64, 8 if m * n > 64 * 128 else 4, 2 if target.is_amd else 4)
    while config.num_stages > 1 and limits.shared_bytes(config, problem, target) > target.shared_bytes:
        config = replace(config, num_stages=config.num_stages - 1)
    if not problem.may_split_k or problem.batch_invariant:
        return config
    return replace(config, split_k=max(min(2 * target.sms // max(tiles(), 1), problem.k // (8 * config.block_k)), 1))
