"""How a config cuts a problem into units of work."""

from math import expm1
from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.problem import Problem, cdiv
from tritongemm.policy.target import Target


class Units(NamedTuple):
    """`whole` tiles run all `steps` of K. The last `split` tiles run as `parts` units of at most `span` steps."""

    whole: int
    split: int
    parts: int
    span: int
    steps: int

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.whole + self.split * self.parts

    def stored(self, cluster: bool) -> int:
        """How many parts pass through the workspace."""
        return 0 if cluster else self.split * self.parts


def units_of(config: Config, problem: Problem, target: Target) -> Units:
    """Where M is ragged, the most that any offsets could make."""
    if problem.ragged == "m":
        bands = problem.m // config.block_m + min(problem.batch_count + 1, problem.m)
    else:
        bands = cdiv(problem.batch_count, config.stack) * cdiv(problem.m, config.block_m)
    tiles = bands * cdiv(problem.n, config.block_n)
    return cut(tiles, cdiv(problem.k, config.block_k), config.split_k, config.split_tail, target.sms)


def likely_work(config: Config, problem: Problem) -> tuple[int, int]:
    """The tiles, and the steps of each. Ragged groups are taken to be uneven, so that each wastes half a block."""
    bands, steps = problem.batch_count * cdiv(problem.m, config.block_m), cdiv(problem.k, config.block_k)
    if problem.ragged == "m":
        groups = likely_groups(problem)
        bands = max(groups, cdiv(problem.m, config.block_m) + groups // 2)
    elif problem.ragged == "k":
        steps = steps // problem.batch_count + 1
    return bands * cdiv(problem.n, config.block_n), steps


def likely_groups(problem: Problem) -> int:
    """How many groups have any row, if each row goes to one at random."""
    return max(round(problem.batch_count * -expm1(-problem.m / problem.batch_count)), 1)


def cut(tiles: int, steps: int, split_k: int, split_tail: bool, sms: int) -> Units:
    span = max(cdiv(steps, split_k), 1)
    parts = cdiv(steps, span)  # fewer than asked for where the last would be empty
    split = 0 if parts <= 1 else tiles % sms if split_tail else tiles
    return Units(tiles - split, split, parts if split else 1, span, steps)
