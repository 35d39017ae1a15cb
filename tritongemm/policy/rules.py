"""Portable configs by rule, for GPUs and products that the cost model does not cover. None has been measured."""

from dataclasses import replace

from tritongemm.policy import footprint
from tritongemm.policy.config import Config
from tritongemm.policy.flat import CHUNK, Layout
from tritongemm.policy.problem import LINE, Problem, cdiv, next_power_of_2
from tritongemm.policy.target import KIB, Target

MOST_FLAT_ROWS = 512  # above this it pays to unpack the weight once and run the dense kernel
_LEAST_PART = 512  # of K, in a flat product: two steps
_PROGRAM_COST = 192  # filling the pipeline and storing the sums, as so much more of K
_LARGEST_STACKED = 32
_SMALLEST_STACK = 256  # matrices in the batch; fewer fit one wave of any kernel


def stacked(problem: Problem) -> Config | None:
    """The config for a large batch of tiny matrices, on any GPU."""
    sizes = (problem.m, problem.n, problem.k)
    if max(sizes) > _LARGEST_STACKED or problem.batch_count < _SMALLEST_STACK:
        return None
    if problem.gated or problem.batch_invariant or problem.ragged:
        return None
    m, n, k = (max(size, 1) if size <= 8 else _power_of_two(size, 16, _LARGEST_STACKED) for size in sizes)
    if m * n * k > 512:  # tensor cores, whose smallest tile is 16 on a side
        m, n, k = max(m, 16), max(n, 16), max(k, 16)
        return Config(m, n, k, schedule="stacked", stack=4 if max(m, n, k) > 16 else 8)
    return Config(m, n, k, schedule="stacked", stack=max(512 // (m * n), 1))


def portable(problem: Problem, target: Target) -> Config:
    if (layout := problem.coded) and (problem.batch_invariant or problem.batch_count * problem.m <= MOST_FLAT_ROWS):
        return _flat(problem, layout, target)
    return _dense(problem, target)


def _power_of_two(size: int, least: int, most: int) -> int:
    return min(max(next_power_of_2(size), least), most)


def _dense(problem: Problem, target: Target) -> Config:
    """The largest tile that still fills the GPU, then split-K."""
    largest = 64 if problem.exact_fp32 or problem.promoted else 128
    rows = cdiv(problem.m, problem.batch_count) if problem.ragged == "m" else problem.m
    m, n = _power_of_two(rows, 16, largest), _power_of_two(problem.n, 16, largest)

    def tiles() -> int:
        return problem.batch_count * cdiv(rows, m) * cdiv(problem.n, n)

    if problem.batch_invariant:
        m = 64
    elif tiles() < target.sms:
        m, n = min(m, 64), min(n, 64)
    config = Config(m, n, LINE // problem.a.itemsize, 8 if m * n > 64 * 128 else 4, 2 if target.is_amd else 4)
    while config.num_stages > 1 and footprint.shared_bytes(config, problem, target) > target.shared_bytes:
        config = replace(config, num_stages=config.num_stages - 1)
    if not problem.splittable:
        return config
    return replace(config, split_k=max(min(2 * target.sms // max(tiles(), 1), problem.k // (8 * config.block_k)), 1))


def _flat(problem: Problem, layout: Layout, target: Target) -> Config:
    if problem.batch_invariant:  # whatever M is, one chain of instructions runs along K
        return _pipelined(Config(64, 64, CHUNK, flat_b=True), problem, target, 2)
    block_m = _power_of_two(problem.m, 16, 64)
    # Every tile reads the input from the L2. A wider tile shares it where it would be twice the weights' bytes.
    block_n = 128 if problem.m >= 8 * layout.bits else 64
    tiles = max(problem.batch_count * cdiv(problem.m, block_m) * cdiv(problem.n, block_n), 1)
    resident = 4 if block_m * block_n <= 32 * 64 else 2  # the programs that an SM has registers for

    def busiest_sm(parts: int) -> float:
        """Its share of K. A lone program leaves an SM half idle, and each has a cost of its own."""
        return max(cdiv(tiles * parts, target.sms), 1.5) * (problem.k / parts + _PROGRAM_COST + block_m * (parts > 1))

    most_parts = min(resident * target.sms // tiles, problem.k // _LEAST_PART, 8) if problem.may_split_k else 1
    parts = min(range(1, max(most_parts, 1) + 1), key=busiest_sm)
    sharing = min(max(cdiv(tiles * parts, target.sms), 2), resident)
    deepest = Config(block_m, block_n, 256 if resident == 4 else 128, split_k=parts, flat_b=True)
    return _pipelined(deepest, problem, target, sharing)


def _pipelined(deepest: Config, problem: Problem, target: Target, sharing: int) -> Config:
    """The deepest steps, and then the most stages, with which `sharing` programs fit on an SM."""
    room = (target.shared_bytes + KIB) // sharing - footprint.RESERVED_BYTES
    for block_k in (depth for depth in (256, 128, 64) if depth <= deepest.block_k):
        for stages in (2,) if target.is_amd else (4, 3):
            config = replace(deepest, block_k=block_k, num_stages=stages)
            if footprint.shared_bytes(config, problem, target) <= room:
                return config
    return replace(deepest, block_k=CHUNK, num_stages=2)
