"""How a grouped case's tokens are spread over its experts."""

import functools

import numpy as np

from tritongemm.benchmark.case import Case

_EVENNESS = 4.0  # of the Dirichlet distribution: an expert's share is typically half the mean away from it


@functools.lru_cache(maxsize=64)
def token_counts(case: Case) -> list[int]:
    """The same in every run. In a weight gradient each expert has a token if there are enough."""
    gradient = case.problem.ragged == "k"
    tokens = case.k if gradient else case.m
    least = int(gradient and tokens >= case.batch)
    random = np.random.RandomState(0)  # unlike a Generator's, its numbers are the same in every release of NumPy
    shares = random.dirichlet([_EVENNESS] * case.batch)
    return [least + int(count) for count in random.multinomial(tokens - least * case.batch, shares)]


def idle_bytes(case: Case) -> int:
    """The weights of the experts that have no tokens, which need not be read."""
    problem = case.problem
    return token_counts(case).count(0) * case.n * case.k * problem.b.itemsize if problem.ragged == "m" else 0
