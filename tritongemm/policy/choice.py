"""The config for a problem, chosen without timing anything."""

from tritongemm.policy.config import Config
from tritongemm.policy.problem import Fusion, Problem, cdiv
from tritongemm.policy.target import Target


def choose(problem: Problem, fusion: Fusion, target: Target, cautious: bool = False) -> Config:
    m, n = (
        min(max(16, 1 << (size - 1).bit_length()), 128 if problem.a.itemsize == 2 else 64)
        for size in (problem.m, problem.n)
    )
    split = (
        problem.k >= 512
        and problem.may_split_k
        and not problem.batch_invariant
        and cdiv(problem.m, m) * cdiv(problem.n, n) < 3
    )
    return Config(m, max(n, 32), 64, split_k=2 if split else 1)
