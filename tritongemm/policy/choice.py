"""The config for a problem, chosen without timing anything."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from math import inf, prod

from tritongemm.policy import rules
from tritongemm.policy.candidates import Candidate, Form, Kernel, forms, is_priced, priced
from tritongemm.policy.config import Config
from tritongemm.policy.menu import Entry, Menu, hopper_menu
from tritongemm.policy.problem import Fusion, Problem
from tritongemm.policy.stand_in import range_ends, with_rows
from tritongemm.policy.target import Target

# Counts of rows that stand for all. They include multiples of the tiles' odd sides, such as 160 and 1152.
_LADDER = (8, 16, 32, 64, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 896, 1024, 1152, 1408, 1664, 2048)
_DECODING_RUNGS = 2
_KERNELS_FOR_A_LAYER = 8  # with two that add parts and two that repack, a layer compiles at most twelve
_LIKELY_COST = 1.1  # times the least
_MOST_LIKELY = 5  # of the menu's entries
_LAUNCH_PENALTY_US = 0.7  # a second launch also costs the host 6 us, which an eager loop of small products waits for
# Of its loads. On half the SMs, 64x4096x4096 takes 12.8 us in a long run of calls, and 11.3 in the sweep's short ones.
_HALF_EMPTY_PENALTY = 0.1


def choose(problem: Problem, fusion: Fusion, target: Target, cautious: bool = False) -> Config:
    """A `cautious` choice is plain Triton and leaves half of shared memory spare."""
    if cautious:
        return rules.portable(problem, replace(target, shared_bytes=target.shared_bytes // 2))
    if stacked := rules.stacked(problem):
        return stacked
    ranked = shortlist(problem, fusion, target)
    return ranked[0].config if ranked else rules.portable(problem, target)


def ranking(problem: Problem, fusion: Fusion, target: Target, menu: Menu | None = None) -> list[Candidate]:
    """All of the cost model's candidates, fastest first. There are none where it does not apply."""
    if not _is_modelled(problem, target):
        return []
    menu = menu or hopper_menu()
    return _ranked(forms(problem, target, menu), problem, fusion, target, menu)


def shortlist(problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    """The candidates that the policy chooses among. A layer gets a few kernels for all its small counts of rows."""
    if not _is_modelled(problem, target):
        return []
    if problem.batch or problem.m > _LADDER[-1] or problem.a.column_major:
        return _likely(problem, fusion, target)
    # A decoding loop may bring a new N or K in every step, so it prices one rung.
    rungs = next(((rows,) for rows in _LADDER[:_DECODING_RUNGS] if problem.m <= rows), _LADDER)
    return _among(_kernels_for_layer(*with_rows(problem, fusion, _LADDER[-1]), target, rungs), problem, fusion, target)


def _is_modelled(problem: Problem, target: Target) -> bool:
    return target.is_hopper and problem.flops > 0 and not rules.stacked(problem)


def _ranked(among: Iterable[Form], problem: Problem, fusion: Fusion, target: Target, menu: Menu) -> list[Candidate]:
    return sorted((each for form in among for each in priced(form, problem, fusion, target, menu.gpu)), key=_cost)


def _cost(candidate: Candidate) -> float:
    demand, times = candidate.demand, candidate.times
    half_empty = demand.waves == 1 and demand.last_busy <= 0.5 and not demand.workspace
    launches = demand.copies + demand.workspace
    return times.total + _LAUNCH_PENALTY_US * launches + _HALF_EMPTY_PENALTY * half_empty * times.loads


def _likely(problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    """The top of the ranking. A whole one takes milliseconds, and a loop may bring a new size in every step."""
    entries = (entry for end in range_ends(problem, fusion) for entry in _likely_entries(*end, target))
    menu = hopper_menu()._replace(entries=tuple(dict.fromkeys(entries)))
    return ranking(problem, fusion, target, menu) or ranking(problem, fusion, target)


@functools.lru_cache(maxsize=4096)
def _likely_entries(problem: Problem, fusion: Fusion, target: Target) -> list[Entry]:
    ranked = ranking(problem, fusion, target)
    entries = dict.fromkeys(each.form.entry for each in ranked if _cost(each) <= _LIKELY_COST * _cost(ranked[0]))
    return list(entries)[:_MOST_LIKELY]


@functools.lru_cache(maxsize=1024)
def _kernels_for_layer(problem: Problem, fusion: Fusion, target: Target, ladder: tuple[int, ...]) -> list[Kernel]:
    """Drops the kernel that the ladder would miss least, until few enough are left. Decoding keeps its own."""
    rungs = [with_rows(problem, fusion, rows) for rows in ladder]
    winners = [best.kernel for rung in rungs for best in _likely(*rung, target)[:1]]
    kept, decoding = list(dict.fromkeys(winners)), len(set(winners[:_DECODING_RUNGS]))
    if len(kept) <= _KERNELS_FOR_A_LAYER:
        return kept
    costs = [{each.kernel: _cost(each) for each in reversed(_among(kept, *rung, target))} for rung in rungs]

    def loss_without(dropped: Kernel) -> float:
        return prod(min(rung.get(each, inf) for each in kept if each != dropped) for rung in costs if rung)

    while len(kept) > _KERNELS_FOR_A_LAYER:
        kept.remove(min(kept[decoding:], key=loss_without))
    return kept


def _among(kernels: list[Kernel], problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    among = dict.fromkeys(kernel.form for kernel in kernels if is_priced(kernel.form.config, problem))
    ranked = _ranked(among, problem, fusion, target, hopper_menu())
    return [each for each in ranked if each.kernel in kernels]
