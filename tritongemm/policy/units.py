"""How a config cuts a problem into units of work."""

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


def units_of(config: Config, problem: Problem, target: Target) -> Units:
    tiles = cdiv(problem.batch_count, config.stack) * cdiv(problem.m, config.block_m) * cdiv(problem.n, config.block_n)
    return cut(tiles, cdiv(problem.k, config.block_k), config.split_k, config.split_tail, target.sms)


def cut(tiles: int, steps: int, split_k: int, split_tail: bool, sms: int) -> Units:
    span = max(cdiv(steps, split_k), 1)
    parts = cdiv(steps, span)  # fewer than asked for where the last would be empty
    split = 0 if parts <= 1 else tiles % sms if split_tail else tiles
    return Units(tiles - split, split, parts if split else 1, span, steps)
