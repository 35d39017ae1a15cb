"""The config for a problem, chosen without timing anything."""

from dataclasses import replace

from tritongemm.policy import limits
from tritongemm.policy.candidates import Candidate, candidates
from tritongemm.policy.config import Config
from tritongemm.policy.menu import hopper_menu
from tritongemm.policy.problem import Fusion, Problem, cdiv
from tritongemm.policy.target import Target

_LARGEST_STACKED = 32
_SMALLEST_STACK = 256  # matrices in the batch; fewer fit one wave of any kernel


def choose(problem: Problem, fusion: Fusion, target: Target, cautious: bool = False) -> Config:
    """A `cautious` choice is plain Triton and leaves half of shared memory spare."""
    if cautious:
        return _by_rule(problem, replace(target, shared_bytes=target.shared_bytes // 2))
    if stacked := _stacked(problem):
        return stacked
    ranked = ranking(problem, fusion, target)
    return ranked[0].config if ranked else _by_rule(problem, target)


def ranking(problem: Problem, fusion: Fusion, target: Target) -> list[Candidate]:
    """The cost model's candidates, fastest first. There are none where it does not apply."""
    if not target.is_hopper or not problem.flops or _stacked(problem):
        return []
    return sorted(candidates(problem, fusion, target, hopper_menu()), key=lambda each: each.times.total)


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
