"""Cuts a huge fp32 product into portions that run one after another, so that its copies stay under a limit."""

from dataclasses import replace
from typing import NamedTuple

from tritongemm.policy.config import Config
from tritongemm.policy.copies import copied_bytes
from tritongemm.policy.problem import Fusion, Matrix, Problem

MOST_COPIED = 2**30 - 2**26  # of 1 GiB, the rest is for split-K's workspace and the allocator's rounding
_GRAIN = 256  # a cut at a multiple of this keeps every alignment and every tile


class Portion(NamedTuple):
    problem: Problem
    fusion: Fusion
    offsets: tuple[int, ...] = (0,) * 6  # elements into A, B, the output, the addend, the bias and the kept sums


def portions_of(problem: Problem, fusion: Fusion, config: Config) -> list[Portion]:
    """A portion still over the limit is one that no cut shrinks, such as a thin product with a huge K."""
    return _cut(Portion(problem, fusion), config)


def _cut(portion: Portion, config: Config) -> list[Portion]:
    problem = portion.problem
    if problem.dtype != "fp32" or problem.gated or problem.ragged:
        return [portion]
    if (whole := copied_bytes(config, problem)) <= MOST_COPIED:
        return [portion]
    grains = (*[1] * len(problem.batch), _GRAIN, _GRAIN)
    cuts = [
        (_span(portion, dim, 0, middle), _span(portion, dim, middle, size))
        for dim, (size, grain) in enumerate(zip((*problem.batch, problem.m, problem.n), grains, strict=True))
        if (middle := size // 2 // grain * grain)
    ]
    best = min(cuts, key=lambda halves: copied_bytes(config, halves[1].problem), default=None)
    if best is None or copied_bytes(config, best[1].problem) == whole:
        return [portion]
    return [each for half in best for each in _cut(half, config)]


def _span(portion: Portion, dim: int, start: int, stop: int) -> Portion:
    """From `start` to `stop` along one dimension of the output, whose batch dimensions come first."""
    problem, fusion = portion.problem, portion.fusion
    rank = len(problem.batch)

    def part(matrix: Matrix, has_rows: bool = True, has_cols: bool = True) -> tuple[Matrix, int]:
        if dim < rank:
            return matrix, start * matrix.batch_strides[dim]
        if dim == rank:
            return (replace(matrix, rows=stop - start), start * matrix.row_stride) if has_rows else (matrix, 0)
        return (replace(matrix, cols=stop - start), start * matrix.col_stride) if has_cols else (matrix, 0)

    a, b, out = part(problem.a, has_cols=False), part(problem.b, has_rows=False), part(problem.out)
    addend = part(fusion.addend) if fusion.addend else (None, 0)
    bias = start * fusion.bias.col_stride if fusion.bias and dim > rank else 0
    batch = tuple(stop - start if index == dim else size for index, size in enumerate(problem.batch))
    moves = (a[1], b[1], out[1], addend[1], bias, out[1])
    return Portion(
        replace(problem, a=a[0], b=b[0], out=out[0], batch=batch),
        replace(fusion, addend=addend[0]),
        tuple(offset + move for offset, move in zip(portion.offsets, moves, strict=True)),
    )
