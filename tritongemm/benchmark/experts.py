"""How a grouped case's tokens are spread over its experts."""

import functools

import numpy as np

from tritongemm.benchmark.case import Case

_EVENNESS = 4.0  # of the Dirichlet distribution: an expert's share is typically half the mean away from it


@functools.lru_cache(maxsize=64)
def token_counts(case: Case) -> list[int]:
    """The same in every run. In a weight gradient each expert has a token if there are enough."""
    gradient = case.ragged == "k"
    tokens = case.k if gradient else case.m
    least = int(gradient and tokens >= case.batch)
    random = np.random.RandomState(0)  # unlike a Generator's, its numbers are the same in every release of NumPy
    shares = random.dirichlet([_EVENNESS] * case.batch)
    return [least + int(count) for count in random.multinomial(tokens - least * case.batch, shares)]


def idle_bytes(case: Case) -> int:
    """The weights of the experts that have no tokens, which need not be read."""
    return token_counts(case).count(0) * case.n * case.k * case.problem.b.itemsize if case.ragged == "m" else 0
